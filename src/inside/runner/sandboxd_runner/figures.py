"""Makes matplotlib's figures displays."""

import sys

from . import displays
from .on_demand import PYPLOT, standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

# As on a desktop, show() closes the figures. A savefig() that follows still means the last one, as under plain Agg.
last_shown: "list[Any]" = []


def open_figures() -> "list[Any]":
    managers = sys.modules["matplotlib._pylab_helpers"].Gcf.figs
    return [managers[number].canvas.figure for number in sorted(managers)]


def show_and_close(skipped: set[int]) -> None:
    pyplot = sys.modules[PYPLOT]
    if figures := open_figures():
        last_shown[:] = [pyplot.gcf()]
        try:
            for figure in figures:
                if id(figure) not in skipped or figure.stale:
                    displays.display(figure)
        finally:
            pyplot.close("all")


def show_those_left_open() -> None:
    if PYPLOT in sys.modules:
        show_and_close(displays.shown_figures)
    displays.shown_figures.clear()


def adapt(pyplot: "ModuleType") -> None:
    wraps = standard("functools").wraps
    save_current = pyplot.savefig

    def show(*arguments: object, **options: object) -> None:
        show_and_close(set())

    def savefig(*arguments: object, **options: object) -> object:
        save = last_shown[0].savefig if last_shown and not open_figures() else save_current
        return save(*arguments, **options)

    vars(pyplot).update(show=wraps(pyplot.show)(show), savefig=wraps(save_current)(savefig))
    pyplot.FigureManagerBase.show = lambda manager: displays.display(manager.canvas.figure)
