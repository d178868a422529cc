"""Draws the lines of JSON that `generate.py` printed, one for each model."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# Each bar's label, its side, its figure and its colour.
BARS = [
    ("transformers, compiled", "compiled", "tokens_per_s", "#8c8c8c"),
    ("transformers after optimize", "optimize", "tokens_per_s", "#6baed6"),
    ("ferrotile generate", "command", "tokens_per_s", "#1f5fa8"),
    ("The memory's limit", "command", "limit_tokens_per_s", "#dddddd"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="the file of those lines")
    parser.add_argument("svg", type=Path, help="the picture to write")
    args = parser.parse_args()
    reports = [json.loads(line) for line in args.json.read_text().splitlines()]

    # Text stays text, and the same results give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(8.5, 1.8), layout="constrained")
    row = figure.subplots(1, len(reports), sharey=True, squeeze=False)[0]
    labels, _, _, colours = zip(*BARS, strict=True)
    for axes, report in zip(row, reports, strict=True):
        rates = [report[side][name] for _, side, name, _ in BARS]
        axes.bar_label(axes.barh(labels, rates, color=colours), fmt="%.0f", padding=3)
        axes.set(title=report["model"], xticks=[], xmargin=0.12)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    row[0].invert_yaxis()
    figure.suptitle(f"Tokens a second for one sequence in bf16, on an {reports[0]['device']}")
    figure.savefig(args.svg, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
