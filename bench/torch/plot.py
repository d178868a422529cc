"""Draws the results that `compare.py --json` saved."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="the file that compare.py saved")
    parser.add_argument("svg", type=Path, help="the picture to write")
    args = parser.parse_args()
    report = json.loads(args.json.read_text())
    operations = list(dict.fromkeys(cell["op"] for cell in report["results"]))
    shapes = dict.fromkeys((cell["rows"], cell["width"]) for cell in report["results"])

    # Text stays text, and the same results give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(8.5, 1.2 + 0.22 * len(operations)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="#555555", linewidth=1)
    for shape, marker in zip(shapes, "o^sDv<>P*X", strict=False):
        cells = [cell for cell in report["results"] if (cell["rows"], cell["width"]) == shape]
        places = [operations.index(cell["op"]) for cell in cells]
        label = " x ".join(map(str, shape))
        axes.plot([cell["speedup"] for cell in cells], places, marker, alpha=0.75, label=label)
    axes.set_xscale("log")
    ticks = (0.8, 1, 1.25, 1.5, 2, 2.5)
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set_yticks(range(len(operations)), operations)
    axes.invert_yaxis()
    axes.grid(color="#e5e5e5")
    axes.set_xlabel("The best of eager, torch.compile and Liger-Kernel over ours: more is faster")
    figure.suptitle(f"bf16 on {report['device']}, each call behind a PyTorch kernel")
    figure.legend(loc="outside lower center", ncols=len(shapes), frameon=False)
    figure.savefig(args.svg, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
