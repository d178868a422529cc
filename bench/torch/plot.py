"""Draws the results that `compare.py --json` saved."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

TITLES = {"layernorm": "Layernorm", "rmsnorm": "RMSNorm", "add-rmsnorm-fp8": "Add, RMSNorm, fp8"}
SERIES = {
    "ferrotile": ("ferrotile", "#d55e00"),
    "compiled": ("torch.compile", "#0072b2"),
    "liger": ("Liger-Kernel", "#8ec6e8"),
    "eager": ("PyTorch eager", "#b5b5b5"),
}
BAR = 0.2


def draw_operation(axes: Axes, cells: list[dict[str, Any]]) -> None:
    times = [{"ferrotile": cell["microseconds"], **cell["peer_microseconds"]} for cell in cells]
    if any(None in by_peer.values() for by_peer in times):
        sys.exit("error: a peer failed in this run")
    for place, (key, (label, colour)) in enumerate(SERIES.items()):
        rates = [cell["bytes"] / time[key] / 1e6 for cell, time in zip(cells, times, strict=True)]
        centres = [row + (place - (len(SERIES) - 1) / 2) * BAR for row in range(len(cells))]
        axes.barh(centres, rates, BAR, label=label, color=colour)
    axes.set_yticks(range(len(cells)), [f"{cell['rows']} x {cell['width']}" for cell in cells])
    axes.set_ylim(len(cells) - 0.5, -0.5)
    axes.set_title(TITLES[cells[0]["op"]])
    axes.set_xlabel("TB/s")
    axes.tick_params(length=0)
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#e5e5e5")
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="the file that compare.py saved")
    parser.add_argument("svg", type=Path, help="the picture to write")
    args = parser.parse_args()
    report = json.loads(args.json.read_text())

    # Text stays text, and the same results give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(8.5, 3.8), layout="constrained")
    operations = dict.fromkeys(cell["op"] for cell in report["results"])
    panels = figure.subplots(1, len(operations), sharex=True, sharey=True, squeeze=False)[0]
    for axes, operation in zip(panels, operations, strict=True):
        draw_operation(axes, [cell for cell in report["results"] if cell["op"] == operation])
    figure.suptitle(f"bf16 on {report['device']['name']}: tensor bytes over time, more is faster")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(SERIES), frameon=False)
    figure.savefig(args.svg, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    try:
        main()
    except (OSError, json.JSONDecodeError) as failure:
        sys.exit(f"error: {failure}")
