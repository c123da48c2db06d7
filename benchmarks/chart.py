"""Saved results as an SVG: one small panel of bars for each main or busy workload."""

import math
from pathlib import Path
from typing import Any

from .clients import PEERS, TUNED
from .report import number
from .targets import Json, median
from .workloads import BUSY, MAIN

_CLIENTS = ("tffs", *PEERS)
_OURS, _DEFAULT, _TUNED = "#1a66d2", "#b4b9c0", "#50565e"
_COLUMNS = 5


def draw(results: Json, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    races = {name: race for name, race in results["workloads"].items() if name in MAIN | BUSY}
    rows = max(1, math.ceil(len(races) / _COLUMNS))
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure(figsize=(9, 0.4 + 2 * rows), layout="constrained")
        panels = list(figure.subplots(rows, _COLUMNS, sharey=True, squeeze=False).flat)
        for panel, (name, race) in zip(panels, races.items(), strict=False):
            _panel(panel, name, race)
        for panel in panels[len(races) :]:
            panel.set_visible(False)
        keys = {"tffs": _OURS, "peer at its defaults": _DEFAULT, "peer tuned": _TUNED}
        figure.legend(
            handles=[Patch(color=colour, label=label) for label, colour in keys.items()],
            title="Seconds on a modelled network: shorter is better",
            loc="outside upper center",
            ncols=3,
            frameon=False,
        )
        figure.savefig(path, format="svg", metadata={"Date": None})


def _panel(panel: Any, name: str, race: Json) -> None:
    for row, client in enumerate(_CLIENTS):
        bars = [(median(race, client), _OURS if client == "tffs" else _DEFAULT)]
        bars += [(median(race, client + TUNED), _TUNED)]
        bars = [bar for bar in bars if bar[0]]
        for index, (seconds, colour) in enumerate(bars):
            y = row + 0.44 * (index - (len(bars) - 1) / 2)
            drawn = panel.barh(y, seconds, 0.4, color=colour)
            panel.bar_label(drawn, [number(seconds)], padding=2, fontsize=7.5)
    panel.set_title(name, loc="left", fontweight="bold")
    panel.set_yticks(range(len(_CLIENTS)), _CLIENTS)
    panel.set_ylim(len(_CLIENTS) - 0.5, -0.5)
    panel.set_xticks([])
    panel.margins(x=0.3)
    panel.tick_params(length=0)
    panel.spines[["top", "right", "bottom"]].set_visible(False)
