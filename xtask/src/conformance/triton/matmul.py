"""Compiles c = a x b^T for an AMD GPU with Triton, which needs no GPU for that.

Reads a JSON list of configurations. Writes each code object to the path that it names, and prints
a JSON list of the LDS bytes that each needs.
"""

import json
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


def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    """One tile of c. The tiles divide the matrices, so nothing is masked."""
    tl.assume(n > 0)
    tl.assume(k > 0)
    rows = tl.program_id(0) * tile_m + tl.arange(0, tile_m)
    columns = tl.program_id(1) * tile_n + tl.arange(0, tile_n)
    depths = tl.arange(0, tile_k)
    a += rows[:, None] * k + depths[None, :]
    b += columns[None, :] * k + depths[:, None]
    wide: tl.constexpr = tl.int32 if c.dtype.element_ty == tl.int32 else tl.float32
    sums = tl.zeros((tile_m, tile_n), wide)
    for _ in range(k // tile_k):
        sums = tl.dot(tl.load(a), tl.load(b), sums, out_dtype=wide)
        a += tile_k
        b += tile_k
    tl.store(c + rows[:, None] * n + columns[None, :], sums.to(c.dtype.element_ty))


def build(configuration: Configuration) -> int:
    """Writes the code object, and returns its LDS bytes."""
    tile = dict(zip(("tile_m", "tile_n", "tile_k"), configuration["tile"], strict=True))
    signature = {name: f"*{ty}" for name, ty in zip("abc", configuration["types"], strict=True)}
    signature |= {"n": "i32", "k": "i32"} | dict.fromkeys(tile, "constexpr")
    # What Triton's launcher finds out about aligned tensors of under 2 GiB.
    aligned, small = ["tt.divisibility", 16], ["tt.pointer_range", 32]
    facts = {(at,): [aligned, small] if at < 3 else [aligned] for at in range(5)}
    options = {
        "num_warps": configuration["waves"],
        "matrix_instr_nonkdim": configuration["instruction_size"],
        "num_stages": 2,
        "kpack": 1 if configuration["processor"] == "gfx950" else 2,
        "waves_per_eu": 2,
    }
    source = ASTSource(triton.jit(matmul), signature, tile, facts)
    target = GPUTarget("hip", configuration["processor"], configuration["wave_size"])
    kernel = triton.compile(source, target=target, options=options)
    Path(configuration["path"]).write_bytes(kernel.asm["hsaco"])
    return int(kernel.metadata.shared)


if __name__ == "__main__":
    json.dump([build(configuration) for configuration in json.load(sys.stdin)], sys.stdout)
