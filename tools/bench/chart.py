"""The chart of docs/internals/performance.md, drawn by a job of the `data` policy."""

import json

from .contestants import CELL_FLOOR, FLOOR, FRESH, JUDGE, NO_SANDBOX, SBX_RUN, WARM, Arena
from .paced import Latencies
from .report import figure, percentile

DRAW = """
import json, sys
import matplotlib.pyplot as plt

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif", "font.size": 9})
chart = json.load(sys.stdin)
figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for axis, panel in zip(axes, chart["panels"]):
    bars = axis.barh(chart["names"], panel["values"], color=chart["colours"], log=panel["is_log"])
    axis.bar_label(bars, panel["labels"], padding=3)
    axis.set_title(panel["title"], loc="left", fontsize=10)
    axis.margins(x=0.15)
    axis.spines[["top", "right"]].set_visible(False)
axes[0].set_xlim(left=0.1)
axes[0].xaxis.set_major_formatter("{x:g}")
axes[0].minorticks_off()
axes[0].invert_yaxis()
figure.savefig(sys.stdout, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
"""
OURS, PEER, UNCONFINED = "#1f6feb", "#6e7781", "#d0d7de"
COLOURS = dict.fromkeys([WARM, FRESH, JUDGE, SBX_RUN], OURS) | dict.fromkeys(
    [NO_SANDBOX, CELL_FLOOR, FLOOR], UNCONFINED
)


def draw(arena: Arena, latencies: Latencies, rates: dict[str, float]) -> str:
    names = [name for name in latencies if name in rates]

    def panel(title: str, values: list[float], is_log: bool) -> dict[str, object]:
        return {"title": title, "values": values, "labels": [figure(value) for value in values], "is_log": is_log}

    panels = [
        panel("print(1), paced: median ms (log scale)", [percentile(latencies[name], 0.5) for name in names], True),
        panel("print(1), sustained: jobs a second", [rates[name] for name in names], False),
    ]
    chart = {"names": names, "colours": [COLOURS.get(name, PEER) for name in names], "panels": panels}
    return arena.service.control.run(code=DRAW, stdin=json.dumps(chart), policy=arena.policy)
