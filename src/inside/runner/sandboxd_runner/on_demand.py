"""Loads what most jobs never use, at the moment when one does."""

import builtins
import sys
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

PYPLOT = "matplotlib.pyplot"

# For a library's module, the runner's module and function that adapt it. A session adds its own.
adapters = {
    PYPLOT: ("figures", "adapt"),
    "matplotlib.font_manager": ("fonts", "adapt"),
    "matplotlib._mathtext": ("fonts", "adapt_mathtext"),
    "IPython.core.display_functions": ("ipython_display", "adapt"),
    "plotly.io._renderers": ("viewers", "adapt_plotly"),
    "PIL.ImageShow": ("viewers", "adapt_pillow"),
    "bokeh.io.showing": ("viewers", "adapt_bokeh"),
}

own_modules: "dict[str, ModuleType]" = {}
working_folder = "/workspace"


def remember_runner() -> None:
    own_modules.update((name, module) for name, module in sys.modules.items() if name.startswith("sandboxd_runner"))


def without_job_files(action: "Callable[[], object]") -> None:
    """No file of the job's can stand in for what the action imports."""
    path = sys.path
    sys.path = [folder for folder in path if folder not in ("", ".", working_folder)]
    try:
        action()
    finally:
        sys.path = path


def standard(name: str) -> "ModuleType":
    """Imports a module for our own use."""
    if module := sys.modules.get(name):
        return module
    without_job_files(lambda: __import__(name))
    return sys.modules[name]


def load(name: str) -> "ModuleType":
    """Gives one of the runner's modules. They are in sys.modules only meanwhile."""
    name = f"sandboxd_runner.{name}"
    if name not in own_modules:
        sys.modules.update(own_modules)
        try:
            __import__(name)
            remember_runner()
        finally:
            for own in own_modules:
                sys.modules.pop(own, None)
            sys.path_importer_cache.pop("/.sandboxd/sandboxd_runner", None)
    return own_modules[name]


def display(*objects: object, raw: bool = False, **options: object) -> object:
    """Add each object to the result's `displays`. With `raw`, each is a dict of MIME types already.

    Further options are those of IPython.display.display, and need IPython.
    """
    if options:
        return standard("IPython.display").display(*objects, raw=raw, **options)
    for shown in objects:
        load("displays").display(shown, raw)
    return None


def adapt(name: str, library: "ModuleType") -> None:
    own, function = adapters[name]
    try:
        getattr(load(own), function)(library)
    except Exception as error:  # a version that we do not know must still be importable
        print(f"sandboxd: {name} may not behave as in a notebook: {error!r}", file=sys.stderr)


class AdaptingFinder:
    """Adapts each library as it is imported. Settings would be undone, as by the common matplotlib.use("Agg")."""

    @classmethod
    def find_spec(cls, name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        spec = PathFinder.find_spec(name, path) if name in adapters else None
        if spec and (loader := spec.loader):
            execute = loader.exec_module

            def execute_and_adapt(module: "ModuleType") -> None:
                del loader.exec_module
                execute(module)
                adapt(name, module)

            loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


def offer_displays() -> None:
    vars(builtins)["display"] = display
    if AdaptingFinder not in sys.meta_path:
        sys.meta_path.insert(0, AdaptingFinder)
