"""Loads what most jobs never use, at the moment when one does."""

import builtins
import sys
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

PYPLOT = "matplotlib.pyplot"

own_modules: "dict[str, ModuleType]" = {}
working_folder = "/workspace"


def remember_runner() -> None:
    own_modules.update((name, module) for name, module in sys.modules.items() if name.startswith("sandboxd_runner"))


def standard(name: str) -> "ModuleType":
    """Imports a module for our own use, which no file of the job's can stand in for."""
    if module := sys.modules.get(name):
        return module
    path = sys.path
    sys.path = [folder for folder in path if folder not in ("", ".", working_folder)]
    try:
        __import__(name)
    finally:
        sys.path = path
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


def display(*objects: object, raw: bool = False) -> None:
    """Add each object to the result's `displays`. With `raw`, each is a dict of MIME types already."""
    for shown in objects:
        load("displays").display(shown, raw)


class PyplotFinder:
    """Adapts pyplot as it is imported. A backend of ours would be undone by the common matplotlib.use("Agg")."""

    @classmethod
    def find_spec(cls, name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        spec = PathFinder.find_spec(name, path) if name == PYPLOT else None
        if spec and (loader := spec.loader):
            execute = loader.exec_module

            def execute_and_adapt(module: "ModuleType") -> None:
                del loader.exec_module
                execute(module)
                if cls in sys.meta_path:
                    sys.meta_path.remove(cls)
                load("figures").adapt(module)

            loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


def offer_displays() -> None:
    vars(builtins)["display"] = display
    if PyplotFinder not in sys.meta_path and PathFinder.find_spec("matplotlib", sys.path[1:]):
        sys.meta_path.insert(0, PyplotFinder)
