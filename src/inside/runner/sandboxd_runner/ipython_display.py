"""Makes IPython.display work with no shell, so that in a job get_ipython() can stay None, as under plain Python."""

import sys

from . import displays
from .on_demand import standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from types import ModuleType
    from typing import Any


def has_shell() -> bool:
    """In a session, asking starts it."""
    return bool(standard("IPython").get_ipython())


def has_publisher() -> bool:
    """The plain one only prints. A job's shell has that, as after set_matplotlib_formats."""
    shell = standard("IPython").get_ipython()
    return bool(shell) and type(shell.display_pub) is not sys.modules["IPython.core.displaypub"].DisplayPublisher


def unless(condition: "Callable[[], bool]", original: "Any", ours: "Callable[..., object]") -> object:
    def choose(*arguments: object, **options: object) -> object:
        return (original if condition() else ours)(*arguments, **options)

    return standard("functools").wraps(original)(choose)


def adapt(module: "ModuleType") -> None:
    def display(
        *objects: "Any",
        raw: bool = False,
        include: "Container[str] | None" = None,
        exclude: "Container[str] | None" = None,
        display_id: object = None,
        **options: object,
    ) -> object:
        for shown in objects:
            forms = shown if raw else displays.forms_of(shown)
            kinds = [kind for kind in forms if (not include or kind in include) and kind not in (exclude or ())]
            displays.display({kind: forms[kind] for kind in kinds}, is_raw=True)
        return module.DisplayHandle(None if display_id is True else display_id) if display_id else None

    def publish(data: dict[str, object], *arguments: object, **options: object) -> None:
        displays.publish(data)

    vars(module).update(
        display=unless(has_shell, module.display, display),
        publish_display_data=unless(has_publisher, module.publish_display_data, publish),
        clear_output=unless(has_publisher, module.clear_output, lambda wait=False: None),
    )
