"""Compiles c = a x b^T for an AMD GPU with Triton, which needs no GPU for that.

Reads a JSON list of configurations. Writes each code object to the path that it names, and prints
a JSON list of the LDS bytes that each needs.
"""

import json
import os
import sys
from pathlib import Path
from typing import TypedDict

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


class Configuration(TypedDict):
    """The types are those of a, b and c, by Triton's names."""

    path: str
    processor: str
    wave_size: int
    types: tuple[str, str, str]
    tile: tuple[int, int, int]
    waves: int
    instruction_size: int
    route: str
    stages: int
    is_awkward: bool


def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
    is_awkward: tl.constexpr,
) -> None:
    """One tile of c. Only an awkward product is masked, along K, and its b has N contiguous."""
    tl.assume(n > 0)
    tl.assume(k > 0)
    rows = tl.program_id(0) * tile_m + tl.arange(0, tile_m)
    columns = tl.program_id(1) * tile_n + tl.arange(0, tile_n)
    depths = tl.arange(0, tile_k)
    a += rows[:, None] * k + depths[None, :]
    wide: tl.constexpr = tl.int32 if c.dtype.element_ty == tl.int32 else tl.float32
    sums = tl.zeros((tile_m, tile_n), wide)
    if is_awkward:
        b += columns[None, :] + depths[:, None] * n
        for step in range(tl.cdiv(k, tile_k)):
            inside = depths < k - step * tile_k
            left, right = tl.load(a, inside[None, :], 0), tl.load(b, inside[:, None], 0)
            sums = tl.dot(left, right, sums, out_dtype=wide)
            a += tile_k
            b += tile_k * n
    else:
        b += columns[None, :] * k + depths[:, None]
        for _ in range(k // tile_k):
            sums = tl.dot(tl.load(a), tl.load(b), sums, out_dtype=wide)
            a += tile_k
            b += tile_k
    tl.store(c + rows[:, None] * n + columns[None, :], sums.to(c.dtype.element_ty))


def build(configuration: Configuration) -> int:
    """Writes the code object, and returns its LDS bytes."""
    os.environ["TRITON_HIP_USE_ASYNC_COPY"] = str(int(configuration["route"] != "Registers"))
    constants = dict(zip(("tile_m", "tile_n", "tile_k"), configuration["tile"], strict=True))
    constants["is_awkward"] = configuration["is_awkward"]
    signature = {name: f"*{ty}" for name, ty in zip("abc", configuration["types"], strict=True)}
    signature |= {"n": "i32", "k": "i32"} | dict.fromkeys(constants, "constexpr")
    # What Triton's launcher finds out about aligned tensors of under 2 GiB, which get buffer loads.
    aligned, small = ["tt.divisibility", 16], ["tt.pointer_range", 32]
    pointer = [aligned] if configuration["route"] == "Global" else [aligned, small]
    facts = {(at,): pointer if at < 3 else [aligned] for at in range(5)}
    options = {
        "num_warps": configuration["waves"],
        "matrix_instr_nonkdim": configuration["instruction_size"],
        "num_stages": configuration["stages"],
        "kpack": 1 if configuration["processor"] == "gfx950" else 2,
        "waves_per_eu": 2,
    }
    source = ASTSource(triton.jit(matmul), signature, constants, facts)
    target = GPUTarget("hip", configuration["processor"], configuration["wave_size"])
    kernel = triton.compile(source, target=target, options=options)
    Path(configuration["path"]).write_bytes(kernel.asm["hsaco"])
    return int(kernel.metadata.shared)


if __name__ == "__main__":
    json.dump([build(configuration) for configuration in json.load(sys.stdin)], sys.stdout)
