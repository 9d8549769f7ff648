"""Draws whole-models.svg from the tables of performance.md. Run it after changing them."""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

HERE = Path(__file__).parent


def ratios(heading: str) -> list[tuple[str, float]]:
    section, found, case = (HERE / "performance.md").read_text().split(f"### {heading}\n")[1].split("\n#")[0], [], ""
    for line in re.findall(r"^\|.*", section, re.M)[2:]:
        name, peer, _, ratio, *_ = (cell.strip(" *`") for cell in line.split("|")[1:])
        case = name or case
        found += [(f"{case}: {peer}", float(ratio))] if ratio else []
    return found


def draw() -> None:
    tables = {heading: ratios(heading) for heading in ("Whole models on the GPU", "Whole models on the CPU")}
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    panels = figure.subplots(2, sharex=True, height_ratios=[*map(len, tables.values())])
    for axes, (heading, rows) in zip(panels, tables.items(), strict=True):
        names, values = zip(*rows[::-1], strict=True)
        bars = axes.barh(names, [x - 1 for x in values], left=1, color=["C0" if x >= 1 else "C3" for x in values])
        axes.bar_label(bars, [f"{x:g}" for x in values], padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=heading, xscale="log", xlim=(0.5, 20))
    panels[-1].set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
    panels[-1].minorticks_off()
    panels[-1].set_xlabel("Pentad's speed over the peer's")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pentad"}):
        figure.savefig(HERE / "whole-models.svg", metadata={"Date": None})


if __name__ == "__main__":
    draw()
