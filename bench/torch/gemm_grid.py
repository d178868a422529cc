"""Times ferrotile.gemm beside cuBLAS on the linear layers of real models, on cuda:0.

Needs torch 2.11 and the ferrotile wheel. Each call follows a small PyTorch kernel, as in a model.
"""

import argparse
import json
import math
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import meter
import torch
import torch.nn.functional as F
import triton_mma
from meter import Outputs
from torch import Tensor

import ferrotile

ROWS = (1, 16, 64, 256, 1024, 4096)

# On a row's |result - reference| / |reference|. Rounding once to bf16 gives about 0.002.
LIMIT = 0.01

# Where groups end, in 256ths of the rows.
ENDS = (21, 30, 77, 103, 140, 201, 212, 256)
BLOCK = 128

Call = Callable[..., Tensor]


class Side(NamedTuple):
    """A call, how it makes its inputs for M, N and K, and what its result should be."""

    call: Call
    draw: Callable[[int, int, int], Outputs]
    reference: Call


def normal(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(shape, device=meter.DEVICE, dtype=torch.bfloat16).to(dtype)


def scales(*shape: int) -> Tensor:
    return torch.rand(shape, device=meter.DEVICE) + 0.5


def draw_plain(m: int, n: int, k: int, dtype: torch.dtype = torch.bfloat16) -> Outputs:
    return normal(dtype, m, k), normal(dtype, n, k)


def draw_rows(m: int, n: int, k: int) -> Outputs:
    return (*draw_plain(m, n, k, torch.float8_e4m3fn), scales(m, 1), scales(1, n))


def draw_blocks(m: int, n: int, k: int) -> Outputs:
    a, b = draw_plain(m, n, k, torch.float8_e4m3fn)
    return a, b, scales(m, k // BLOCK), scales(math.ceil(n / BLOCK), k // BLOCK)


def draw_groups(m: int, n: int, k: int) -> Outputs:
    ends = torch.tensor([end * m // 256 for end in ENDS], dtype=torch.int32, device=meter.DEVICE)
    return normal(torch.bfloat16, m, k), normal(torch.bfloat16, len(ENDS), n, k), ends


def product(a: Tensor, b: Tensor) -> Tensor:
    return meter.sampled((a,))[0] @ b.float().double().t()


def product_by_rows(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return product(a.float() * a_scale, b) * b_scale


def product_by_blocks(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    b_scale = b_scale.repeat_interleave(BLOCK, 0)[: len(b)].repeat_interleave(BLOCK, 1)
    return product(a.float() * a_scale.repeat_interleave(BLOCK, 1), b.float() * b_scale)


def product_by_groups(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    groups = torch.searchsorted(ends, torch.arange(len(a), device=a.device), right=True)
    pairs = zip(*meter.sampled((a, groups[:, None])), strict=True)
    return torch.stack([b[int(group)].double() @ row for row, group in pairs])


def by_rows(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return ferrotile.gemm(a, b, a_scale=a_scale, b_scale=b_scale, out_dtype=torch.bfloat16)


def peer_by_rows(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return torch._scaled_mm(a, b.t(), a_scale, b_scale, out_dtype=torch.bfloat16)


def by_blocks(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    dtype = torch.bfloat16
    return ferrotile.gemm(a, b, a_block_scale=a_scale, b_block_scale=b_scale, out_dtype=dtype)


def peer_by_groups(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    return torch._grouped_mm(a, b.mT, ends)


def backward(draw: Callable[[int, int, int], Outputs]) -> tuple[Side, Side]:
    """Our side and the peer's of a product that a gradient takes."""
    ours = Side(partial(ferrotile.gemm, transpose_b=False), draw, lambda a, b: product(a, b.T))
    return ours, ours._replace(call=torch.mm)


def draw_for_dx(m: int, n: int, k: int) -> Outputs:
    return normal(torch.bfloat16, m, n), normal(torch.bfloat16, n, k)


def draw_for_dw(m: int, n: int, k: int) -> Outputs:
    return normal(torch.bfloat16, m, n).T, normal(torch.bfloat16, m, k)


LINEAR = Side(F.linear, draw_plain, product)
BY_ROWS = Side(by_rows, draw_rows, product_by_rows)
BY_GROUPS = Side(ferrotile.grouped_gemm, draw_groups, product_by_groups)

# Our side, the peer's, the values of M, and the bytes of `b` for each N and K.
MODES = {
    "bf16": (LINEAR._replace(call=ferrotile.gemm), LINEAR, ROWS, 2),
    "fast_accum": (LINEAR._replace(call=partial(ferrotile.gemm, fast_accum=True)), LINEAR, ROWS, 2),
    "fp8-rows": (BY_ROWS, BY_ROWS._replace(call=peer_by_rows), ROWS, 1),
    "fp8-blocks": (Side(by_blocks, draw_blocks, product_by_blocks), BY_ROWS, ROWS, 1),
    "groups": (BY_GROUPS, BY_GROUPS._replace(call=peer_by_groups), ROWS[-1:], 2 * len(ENDS)),
    "dx": (*backward(draw_for_dx), ROWS[-2:], 2),
    "dw": (*backward(draw_for_dw), ROWS[-2:], 2),
}
# These take their own environment, so they run only when they are named.
BESIDE_TRITON = {
    f"triton-{mode}": (MODES[mode][0], LINEAR._replace(call=triton_mma.linear), ROWS, 2)
    for mode in ("bf16", "fast_accum")
}


def time_side(side: Side, sets: list[Outputs]) -> float:
    def check(inputs: Outputs, outputs: Outputs) -> None:
        meter.require_close("c", meter.sampled(outputs)[0], side.reference(*inputs), LIMIT)

    return meter.microseconds(meter.behind_another(lambda *x: (side.call(*x),)), sets, check)


def time_cell(ours: Side, theirs: Side, count: int, shape: list[int]) -> list[float]:
    """Our microseconds and the peer's: each the mean of two turns, so neither is always first."""
    sets = {draw: [draw(*shape) for _ in range(count)] for draw in {ours.draw, theirs.draw}}
    times = [time_side(side, sets[side.draw]) for side in (ours, theirs, theirs, ours)]
    return [(times[0] + times[3]) / 2, (times[1] + times[2]) / 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", default=meter.LAYERS, help="NxK, separated by commas")
    parser.add_argument("--modes", nargs="+", default=MODES, choices=MODES | BESIDE_TRITON)
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)

    name, cells = torch.cuda.get_device_name(), []
    print(f"{name}, PyTorch {torch.__version__}. The peer's time over ours, for M = {ROWS}.")
    for mode in args.modes:
        (our_side, peer, rows, size), ratios = (MODES | BESIDE_TRITON)[mode], []
        for layer in args.layers.split(","):
            n, k = map(int, layer.split("x"))
            for m in rows:
                count = meter.set_count(size * n * k + 2 * m * (n + k))
                ours, theirs = time_cell(our_side, peer, count, [m, n, k])
                cells.append({"mode": mode, "shape": [m, n, k], "ours": ours, "peer": theirs})
                ratios.append(theirs / ours)
            print(f"{layer:>12}", *(f"{ratio:5.2f}" for ratio in ratios[-len(rows) :]), flush=True)
        means = [statistics.geometric_mean(ratios[at :: len(rows)]) for at in range(len(rows))]
        print(f"{'mean':>12}", *(f"{mean:5.2f}" for mean in means))
        print(f"{mode}: {statistics.geometric_mean(ratios):.3f}, and {min(ratios):.3f} at worst\n")
    if args.json:
        args.json.write_text(json.dumps({"device": name, "rows": ROWS, "cells": cells}) + "\n")


if __name__ == "__main__":
    main()
