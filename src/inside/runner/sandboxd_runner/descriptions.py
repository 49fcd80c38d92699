"""Says in plain text what a rich display holds, for a reader who cannot see it."""

from .on_demand import standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

MAX_CHARACTERS = 4000
MAX_TRACES = 20
MAX_HTML_CHARACTERS = 1 << 20
# A repr that names only the type.
OPAQUE = r"<[\w.<>]+( object)?( at 0x\w+)?>"
PLOTLY_ARRAYS = ("z", "x", "y", "values", "r", "lat", "locations", "labels")
ALTAIR_PARTS = ("layer", "hconcat", "vconcat", "concat")


def shortened(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}\n[... the rest is in the rich form ...]"


def of_object(shown: "Any", forms: dict[str, object]) -> object:
    """Gives the plain form itself if that says something, or if nothing better can be said."""
    plain = forms["text/plain"]
    if type(shown).__module__.startswith("altair."):
        return shortened("\n".join([str(plain), *altair_lines(shown.to_dict(validate=False))]))
    if not standard("re").fullmatch(OPAQUE, str(plain)):
        return plain
    if isinstance(source := forms.get("text/markdown") or forms.get("text/latex"), str) and "text/html" not in forms:
        return shortened(source)
    if isinstance(html := forms.get("text/html"), str):
        return shortened(text_in(html)) or plain
    if isinstance(svg := forms.get("image/svg+xml"), str) and (labels := text_in(svg)):
        return shortened(f"An SVG picture with the text: {labels}")
    if "application/json" in forms:
        return shortened(standard("json").dumps(forms["application/json"], default=repr, ensure_ascii=False))
    return plain


def text_in(markup: str) -> str:
    """With a line for each paragraph or row of a table."""
    re = standard("re")
    text = re.sub(r"(?is)<(script|style|metadata)\b.*?(</\1>|\Z)|<!--.*?(-->|\Z)", "", markup[:MAX_HTML_CHARACTERS])
    text = re.sub(r"\s+", " ", text)
    text = re.sub(r"(?i)</t[dh]>\s*(?=<t[dh]\b)", " | ", text)
    text = re.sub(r"(?i)</?(br|p|div|tr|li|h\d|caption|pre|text)\b[^<>]*>", "\n", text)
    text = standard("html").unescape(re.sub(r"<[a-zA-Z/!?][^<>]*>", "", text))
    return "\n".join(" ".join(line.split()) for line in text.split("\n") if line.strip())


def title_of(holder: "Any") -> str:
    title = holder.get("title") if isinstance(holder, dict) else None
    return str((title.get("text") if isinstance(title, dict) else title) or "")


def size_of(array: "Any") -> str:
    if isinstance(array, dict):  # plotly 6 packs numbers as base64, with a type such as "f8"
        size = len(array["bdata"].rstrip("=")) * 3 // 4 // int(array["dtype"][1])
        return str(array.get("shape", size)).replace(", ", " x ")
    if len(array) and isinstance(array[0], list | tuple):
        return f"{len(array)} x {len(array[0])}"
    return " x ".join(map(str, getattr(array, "shape", [len(array)])))


def of_trace(trace: "dict[str, Any]") -> str:
    words = [trace.get("type", "scatter")]
    if trace.get("name"):
        words.append(repr(trace["name"]))
    if trace.get("mode"):
        words.append(f"({trace['mode']})")
    for key in PLOTLY_ARRAYS:
        if hasattr(array := trace.get(key), "__len__") and not isinstance(array, str):
            return f"{' '.join(words)}: {size_of(array)} values"
    return " ".join(words)


def of_plotly(figure: "dict[str, Any]") -> str:
    layout, traces = figure.get("layout", {}), figure.get("data", [])
    lines = [f"A plotly figure titled {title!r}" if (title := title_of(layout)) else "A plotly figure"]
    for name, axis in (*layout.items(), *layout.get("scene", {}).items()):
        if name[1:].startswith("axis") and (title := title_of(axis)):
            lines.append(f"{name}: {title}")
    lines += [f"trace: {of_trace(trace)}" for trace in traces[:MAX_TRACES]]
    if len(traces) > MAX_TRACES:
        lines.append(f"and {len(traces) - MAX_TRACES} more traces")
    if frames := figure.get("frames"):
        lines.append(f"frames of animation: {len(frames)}")
    return shortened("\n".join(lines))


def altair_lines(chart: "dict[str, Any]") -> "Iterator[str]":
    if title := title_of(chart):
        yield f"title: {title}"
    if mark := chart.get("mark"):
        channels = {name: each for name, each in chart.get("encoding", {}).items() if isinstance(each, dict)}
        fields = [f"{name}={each.get('field') or each.get('aggregate', 'fixed')}" for name, each in channels.items()]
        yield f"{mark['type'] if isinstance(mark, dict) else mark}: {', '.join(fields)}"
    for inner in [each for key in ALTAIR_PARTS for each in chart.get(key, [])] + [chart.get("spec")]:
        if inner:
            yield from altair_lines(inner)


def of_bokeh(shown: "Any") -> str:
    models = standard("bokeh.models")
    roots = shown if isinstance(shown, list | tuple) else [shown]
    lines = []
    for plot in (plot for root in roots for plot in root.select({"type": models.Plot})):
        title = getattr(plot.title, "text", "")
        glyphs = ", ".join(type(each.glyph).__name__ for each in plot.renderers if hasattr(each, "glyph"))
        lines.append(f"A bokeh plot{f' titled {title!r}' if title else ''}: {glyphs}")
    return shortened("\n".join(lines)) or f"A bokeh {type(shown).__name__}"
