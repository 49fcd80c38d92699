"""Makes a display of what libraries would show in a window or a browser. None of this needs IPython."""

from . import descriptions, displays
from .on_demand import standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

# The others open a browser, or embed megabytes of plotly.js.
STATIC_RENDERERS = ("json", "png", "jpeg", "jpg", "svg", "pdf")


def adapt_plotly(module: "ModuleType") -> None:
    renderers = module.renderers
    for name in set(renderers) - set(STATIC_RENDERERS):
        renderers[name] = renderers["plotly_mimetype"]
    if not module.env_renderer:
        renderers.default = "plotly_mimetype"

    def show(fig: object, renderer: str | None = None, validate: bool = True, **options: object) -> None:
        figure = module.validate_coerce_fig_to_dict(fig, validate)
        forms = renderers._build_mime_bundle(figure, renderers_string=renderer, **options)
        displays.display({"text/plain": descriptions.of_plotly(figure), **forms}, is_raw=True)
        renderers._perform_external_rendering(figure, renderers_string=renderer, **options)

    vars(module)["show"] = standard("functools").wraps(module.show)(show)


def adapt_pillow(module: "ModuleType") -> None:
    class Viewer(module.Viewer):  # type: ignore[misc,name-defined]
        def show_image(self, image: object, **options: object) -> int:
            displays.display(image)
            return 1

    module.register(Viewer(), order=0)


def adapt_bokeh(module: "ModuleType") -> None:
    def show(shown: "Any", state: "Any", *arguments: object, **options: object) -> None:
        if state.file:
            module.save(shown, state=state)
        page = standard("bokeh.embed").file_html(shown, standard("bokeh.resources").CDN)
        displays.display({"text/plain": descriptions.of_bokeh(shown), "text/html": page}, is_raw=True)

    vars(module)["_show_with_state"] = standard("functools").wraps(module._show_with_state)(show)
