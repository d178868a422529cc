"""A plain, autotuned Triton product. With DISABLE_MMA_V3=1 it uses mma.sync, as our sm_80 does."""

import os
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

# The tile of c, its depth along K, the warps and the stages.
CONFIGURATIONS = [
    triton.Config({"height": m, "width": n, "depth": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in (
        (128, 256, 64, 8, 3),
        (256, 128, 64, 8, 3),
        (128, 128, 64, 4, 3),
        (128, 128, 64, 8, 4),
        (128, 128, 32, 4, 4),
        (128, 64, 64, 4, 4),
        (64, 128, 64, 4, 4),
        (64, 64, 64, 4, 4),
        (64, 64, 128, 4, 4),
        (64, 32, 128, 4, 5),
        (32, 64, 128, 4, 4),
        (16, 64, 128, 4, 5),
        (16, 32, 256, 2, 4),
    )
]


def _product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    """Tiles are numbered down bands of 8. K is a multiple of the depth."""
    in_band = 8 * tl.cdiv(n, width)
    top, within = tl.program_id(0) // in_band * 8, tl.program_id(0) % in_band
    tall = min(tl.cdiv(m, height) - top, 8)
    rows = (top + within % tall) * height + tl.arange(0, height)[:, None]
    columns = within // tall * width + tl.arange(0, width)[None, :]
    left = a + rows * k + tl.arange(0, depth)[None, :]
    right = b + columns * k + tl.arange(0, depth)[:, None]
    sums = tl.zeros((height, width), tl.float32)
    for _ in range(k // depth):
        sums = tl.dot(tl.load(left, rows < m, 0.0), tl.load(right, columns < n, 0.0), sums)
        left += depth
        right += depth
    tl.store(c + rows * n + columns, sums.to(tl.bfloat16), (rows < m) & (columns < n))


_TUNED = triton.autotune(
    CONFIGURATIONS, ["m", "n", "k"], do_bench=partial(triton.testing.do_bench, warmup=2, rep=6)
)(triton.jit(_product, do_not_specialize=["m"]))


def linear(a: Tensor, b: Tensor) -> Tensor:
    if (os.environ.get("DISABLE_MMA_V3"), os.environ.get("FERROTILE_CUDA_TARGET")) != (
        "1",
        "sm_80",
    ):
        raise RuntimeError("set DISABLE_MMA_V3=1 and FERROTILE_CUDA_TARGET=sm_80")
    (m, k), n = a.shape, len(b)
    c = torch.empty(m, n, dtype=a.dtype, device=a.device)
    tiled = _TUNED[lambda it: (triton.cdiv(m, it["height"]) * triton.cdiv(n, it["width"]),)]
    tiled(a, b, c, m, n, k)
    return c
