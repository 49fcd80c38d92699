"""Displays, each with what a model is told of it. `sbx mcp` and the Python adapters must agree on them."""

DEFAULT = "<IPython.core.display.HTML object>"
UNSEEN = ", which cannot be shown here]"

DISPLAYS = [
    (
        {"application/vnd.plotly.v1+json": {"data": []}, "text/html": "<script>", "text/plain": "2 bars"},
        f"[a Plotly figure{UNSEEN}\n2 bars",
    ),
    ({"application/vnd.vegalite.v5+json": {}}, f"[a Vega-Lite chart{UNSEEN}"),
    ({"image/svg+xml": "<svg/>", "text/plain": "<SVG object>"}, f"[an SVG picture{UNSEEN}\n<SVG object>"),
    ({"application/pdf": "JVBERg==", "text/plain": "a page"}, f"[a PDF{UNSEEN}\na page"),
    ({"application/javascript": "f()"}, f"[JavaScript{UNSEEN}"),
    ({"application/vnd.jupyter.widget-view+json": {}, "text/plain": "Slider(0)"}, f"[a widget{UNSEEN}\nSlider(0)"),
    ({"application/x-own": "?"}, f"[application/x-own that is neither text nor a picture{UNSEEN}"),
    (
        {"text/html": '<audio src="data:audio/wav;base64,AAAA">', "text/plain": DEFAULT},
        f'[audio{UNSEEN}\n<audio src="data:...">',
    ),
    (
        {"text/html": "<script>draw()</script>", "text/plain": "alt.Chart(...)"},
        f"[HTML with a script{UNSEEN}\nalt.Chart(...)",
    ),
    (
        {"text/html": "<style>b {}</style><b>7</b>", "text/plain": "<pandas.Styler at 0x7f>"},
        "<style...</style><b>7</b>",
    ),
    ({"text/html": "<table>", "text/plain": "a table"}, "a table"),
    ({"text/latex": "$x$", "text/plain": DEFAULT}, "$x$"),
    ({"text/markdown": "**a**", "text/plain": DEFAULT}, "**a**"),
    ({"application/json": {"a": ["é"]}, "text/plain": DEFAULT}, '{"a":["é"]}'),
    ({"text/csv": "a,b"}, "a,b"),
    ({"text/plain": DEFAULT}, DEFAULT),
]
TOO_MANY = "for number in range(5000): display(number)"
