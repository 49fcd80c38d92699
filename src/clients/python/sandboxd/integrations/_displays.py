"""What a model is told of a display. `sbx mcp` has the same rules, in display_text.cpp."""

from __future__ import annotations

import json
import re
from collections.abc import Collection

from .. import Result
from .._connection import Json
from .._result import image_url_of

# By the start of the MIME type.
_DRAWING_TYPES = {
    "application/vnd.plotly": "a Plotly figure",
    "application/vnd.vegalite": "a Vega-Lite chart",
    "application/vnd.vega": "a Vega chart",
    "application/vnd.jupyter.widget": "a widget",
    "application/javascript": "JavaScript",
    "application/pdf": "a PDF",
    "image/svg+xml": "an SVG picture",
    "image/": "a picture",
    "audio/": "audio",
    "video/": "a video",
}
# By a tag in the HTML.
_DRAWING_TAGS = {
    "<audio": "audio",
    "<video": "a video",
    "<iframe": "an embedded page",
    "<svg": "an SVG picture",
    "<img": "HTML with a picture",
    "<script": "HTML with a script",
}
# Scripts, styles and embedded files would crowd out the words.
_BULK = [("<script", "</script>"), ("<style", "</style>"), ("<svg", "</svg>"), ('"data:', '"'), ("'data:", "'")]


def _form_text(bundle: Json, kind: str) -> str:
    form = bundle.get(kind, "")
    return form if isinstance(form, str) else json.dumps(form, ensure_ascii=False, separators=(",", ":"))


def _is_text(kind: str) -> bool:
    return kind.startswith("text/") or kind == "application/json"


def _drawing_in(bundle: Json) -> str:
    """Empty if the display is only text."""
    html = _form_text(bundle, "text/html")
    names = [name for start, name in _DRAWING_TYPES.items() if any(kind.startswith(start) for kind in bundle)]
    names += [name for tag, name in _DRAWING_TAGS.items() if tag in html]
    names += [f"{kind} that is neither text nor a picture" for kind in bundle if not _is_text(kind)]
    return names[0] if names else ""


def _is_default_repr(text: str) -> bool:
    """Such as <IPython.core.display.HTML object>, or <Styler at 0x7f00>."""
    is_bracketed = text.startswith("<") and text.endswith(">") and "\n" not in text
    return is_bracketed and (text.endswith(" object>") or " at 0x" in text)


def _readable_html(html: str) -> str:
    for start, end in _BULK:
        html = re.sub(rf"{start}.*?(?={end}|\Z)", f"{start}...", html, flags=re.DOTALL)
    return html


def _content_of(bundle: Json) -> str:
    if markdown := _form_text(bundle, "text/markdown"):
        return markdown
    plain = _form_text(bundle, "text/plain")
    if plain and not _is_default_repr(plain):
        return plain
    for kind in ("text/latex", "application/json", "text/html", *bundle):
        if kind in bundle and _is_text(kind) and kind != "text/plain":
            return _readable_html(_form_text(bundle, kind)) if kind == "text/html" else _form_text(bundle, kind)
    return plain


def display_text(bundle: Json | None, shown_images: Collection[str] = ()) -> str:
    """`shown_images` are the URLs of the pictures that the model gets beside the text."""
    if bundle is None:
        return ""
    if not bundle:
        return "[a display that could not be read]"
    if shown_images and image_url_of(bundle) in shown_images:
        return _form_text(bundle, "text/plain")
    content, drawing = _content_of(bundle), _drawing_in(bundle)
    return f"[{drawing}, which cannot be shown here]\n{content}".rstrip("\n") if drawing else content


def skipped_note(result: Result) -> str:
    return f"[displays left out: {len(result.skipped)}; show fewer or smaller ones]" if result.skipped else ""
