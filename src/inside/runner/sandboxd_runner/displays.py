"""Objects as Jupyter's MIME bundles."""

import sys
from io import BytesIO

from . import frames, native
from .ending import encode, write_error
from .on_demand import load, standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
JSON_ROOM = 4 << 20  # of one result, as src/contract/outcome.cpp has it

# The ids of those that a session's call has shown. At its end it shows only those again that have changed since.
shown_figures: set[int] = set()
json_bytes = 0  # sent for this result
shell: "Any" = None  # a session's IPython, once it has started


def tell_of_failure(shown: object, method: str, error: Exception) -> None:
    if not isinstance(error, NotImplementedError):  # by which an object declines
        write_error(f"{type(shown).__name__}.{method} failed, so that form is not displayed: {error!r}\n")


def rich_form(shown: object, method: str, **options: None) -> object:
    """A form that fails is left out, since there is always the plain one."""
    try:
        # By its type, or a class would seem to have the method, and so would a mock or a proxy.
        form = getattr(shown, method)(**options) if hasattr(type(shown), method) else None
    except Exception as error:
        tell_of_failure(shown, method, error)
        return None
    return form[0] if isinstance(form, tuple) and form else form  # without the metadata


def displays_itself(shown: object) -> bool:
    if not hasattr(type(shown), "_ipython_display_"):
        return False
    try:
        shown._ipython_display_()  # type: ignore[attr-defined]
    except Exception as error:  # such as for want of IPython
        tell_of_failure(shown, "_ipython_display_", error)
        return False
    return True


def forms_of(shown: object) -> dict[str, object]:
    """Empty for an object that has displayed itself."""
    if shell:
        return dict(shell.display_formatter.format(shown)[0])
    if displays_itself(shown):
        return {}
    given = rich_form(shown, "_repr_mimebundle_", include=None, exclude=None)
    forms: dict[str, object] = {"text/plain": repr(shown), **(given if isinstance(given, dict) else {})}
    for mime_type, method in METHODS.items():
        if mime_type not in forms and (form := rich_form(shown, method)) is not None:
            forms[mime_type] = form
    complete(shown, forms)
    return forms


def is_figure(shown: object) -> bool:
    figures = sys.modules.get("matplotlib.figure")
    return bool(figures and isinstance(shown, figures.Figure))


def complete(shown: "Any", forms: dict[str, object]) -> None:
    """Adds what a model needs: a picture of a figure, and words in place of a plain form that says nothing."""
    if is_figure(shown):
        if "image/png" not in forms and "image/jpeg" not in forms:
            image = BytesIO()
            shown.savefig(image, format="png", bbox_inches="tight")
            forms["image/png"] = image.getvalue()
        shown.stale = False
        shown_figures.add(id(shown))
    elif len(forms) > 1 and str(forms["text/plain"]).startswith(("<", "alt.")):
        forms["text/plain"] = load("descriptions").of_object(shown, forms)


def json_of(form: object) -> bytes:
    json = standard("json")
    text: str = json.dumps(form, default=repr)
    if "NaN" in text or "Infinity" in text:  # JSON has neither
        text = json.dumps(json.loads(text, parse_constant=lambda name: None))
    return text.encode()


def part(mime_type: str, form: object) -> tuple[int, bytes] | None:
    is_text = mime_type.startswith("text/") or mime_type.endswith("xml")
    if isinstance(form, str):
        is_base64 = mime_type.startswith("image/") and not is_text
        return frames.TEXT_PART, encode(form.replace("\n", "") if is_base64 else form)
    if isinstance(form, bytes):
        return frames.TEXT_PART if is_text else frames.BINARY_PART, form
    if form is not None and mime_type.endswith("json"):
        return frames.JSON_PART, json_of(form)
    return None


def parts_of(forms: dict[str, object]) -> dict[str, tuple[int, bytes]]:
    """The supervisor would leave out JSON that has no room, and not say so."""
    global json_bytes
    parts, notes = {}, b""
    for mime_type, form in forms.items():
        if not (made := part(mime_type, form)):
            continue
        size = len(made[1]) if made[0] == frames.JSON_PART else 0
        if json_bytes + size > JSON_ROOM:
            notes += encode(f"\n[{mime_type} is left out: it has {size} bytes, and a result holds 4 MiB of JSON]")
        else:
            json_bytes += size
            parts[mime_type] = made
    if notes:
        parts["text/plain"] = frames.TEXT_PART, (parts.get("text/plain", (0, b""))[1] + notes).lstrip(b"\n")
    return parts


def send(kind: int, forms: dict[str, object]) -> bool:
    parts = b"".join(
        frames.frame(part_kind, mime_type.encode() + b"\0" + content)
        for mime_type, (part_kind, content) in parts_of(forms).items()
    )
    return not parts or native.send(frames.frame(kind, parts))


def publish(forms: dict[str, object]) -> None:
    if not (may_send() and send(frames.DISPLAY, forms)):
        print(forms.get("text/plain", ""))


def display(shown: object, is_raw: bool = False) -> None:
    forms = {**shown} if is_raw else forms_of(shown)  # type: ignore[dict-item]
    if forms:
        (shell.display_pub.publish if shell else publish)(forms)  # %%capture replaces the shell's publisher


def may_send() -> bool:
    """A session replaces this, since a display must belong to one of its calls."""
    return True
