"""Times the ferrotile package beside PyTorch eager, torch.compile and Liger-Kernel on cuda:0.

Each call follows a small kernel of PyTorch's, as in a model, and its time includes that one's.
Needs torch 2.11, liger-kernel 0.8.7 and torchao 0.18. Every kernel is compared with float64 first.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import meter
import torch
from meter import Kernel, Outputs
from operations import OPERATIONS, TRAINING

Json = dict[str, Any]

SHAPES = "1x4096,32x8192,3328x4096,32768x1024,16384x8192"
TRAINING_SHAPES = "3328x4096,32768x768,16384x4096,16384x8192,8192x16384"
KNOWN = OPERATIONS | TRAINING
PEERS = ("eager", "compiled", "liger")
LINE = "{:22} {:>11} {:>9} {:>9} {:>9} {:>9} {:>8} {:>9}"

# The driver's copy slows down past this size, and unless its size is a multiple of a page.
LARGEST_COPY = 224 << 20
PAGE = 4096


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", help=f"any of {','.join(KNOWN)}")
    parser.add_argument("--shapes", help=f"default: {SHAPES}, or {TRAINING_SHAPES}")
    parser.add_argument("--training", action="store_true", help="time forward and backward passes")
    parser.add_argument("--alone", action="store_true", help="time no peer")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results, for plot.py")
    args = parser.parse_args()
    args.ops = args.ops or ",".join(TRAINING if args.training else OPERATIONS)
    args.shapes = args.shapes or (TRAINING_SHAPES if args.training else SHAPES)
    if not set(args.ops.split(",")) <= set(KNOWN):
        parser.error(f"--ops takes any of {', '.join(KNOWN)}")
    return args


def microseconds(kernel: Kernel, sets: list[Outputs]) -> float:
    return meter.microseconds(meter.behind_another(kernel), sets, lambda *_: None)


def copy_rate(moved: int) -> float:
    """The bytes a microsecond of a copy that reads and writes about that many."""
    size = min(-(-moved // 2 // PAGE) * PAGE, LARGEST_COPY)
    data = torch.randint(256, (size,), dtype=torch.uint8, device=meter.DEVICE)
    sets: list[Outputs] = [(data.clone(),) for _ in range(meter.set_count(2 * size))]
    return 2 * size / microseconds(lambda data: (data.clone(),), sets)


def compare(name: str, rows: int, width: int, is_alone: bool) -> Json:
    operation = KNOWN[name]
    moved, shared = int(rows * width * operation.bytes_per_element), operation.shared(rows, width)
    own = operation.own(rows, width)
    sets = [(*map(torch.clone, own), *shared) for _ in range(meter.set_count(moved))]
    times = {}
    for who, kernel in {
        "ferrotile": operation.ours,
        **({} if is_alone else operation.peers()),
    }.items():
        operation.check(kernel, (*own, *shared))
        times[who] = microseconds(kernel, sets)
    ours = times.pop("ferrotile")
    return {
        "op": name,
        "rows": rows,
        "width": width,
        "bytes": moved,
        "microseconds": ours,
        "peer_microseconds": times,
        "share_of_copy": moved / ours / copy_rate(moved),
        "speedup": min(times.values(), default=ours) / ours,
    }


def print_cell(cell: Json) -> None:
    times = [cell["microseconds"], *map(cell["peer_microseconds"].get, PEERS)]
    line = LINE.format(
        cell["op"],
        f"{cell['rows']}x{cell['width']}",
        *("-" if time is None else f"{time:.2f}" for time in times),
        f"{cell['share_of_copy']:.1%}",
        f"{cell['speedup']:.3f}" if cell["peer_microseconds"] else "-",
    )
    print(line, flush=True)


def main() -> None:
    args = arguments()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    device = torch.cuda.get_device_name(meter.DEVICE)
    print(f"{device}, PyTorch {torch.__version__}. Median microseconds, bf16.")
    print(LINE.format("operation", "shape", "ferrotile", *PEERS, "of copy", "best/ours"))
    cells: list[Json] = []
    for name in args.ops.split(","):
        for shape in args.shapes.split(","):
            rows, width = map(int, shape.split("x"))
            cells.append(compare(name, rows, width, args.alone))
            print_cell(cells[-1])
            if args.json:
                args.json.write_text(json.dumps({"device": device, "results": cells}, indent=1))
    if not args.alone:
        speedups = [cell["speedup"] for cell in cells]
        mean = statistics.geometric_mean(speedups)
        print(
            f"The best peer's time over ours: geometric mean {mean:.3f}, lowest {min(speedups):.3f}"
        )


if __name__ == "__main__":
    main()
