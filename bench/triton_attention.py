"""Counts the loop of a flash attention that Triton compiles for each AMD GPU: see README.md."""

import re
from collections import Counter

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

WAVE_SIZES = {"gfx90a": 64, "gfx942": 64, "gfx950": 64, "gfx1100": 32, "gfx1201": 32}


def attention(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, keys: tl.tensor, factor: tl.tensor
) -> None:
    """128 queries of one head of 128 meet their keys 64 at a time, with no mask."""
    rows = (tl.program_id(0) * 128 + tl.arange(0, 128))[:, None] * 128 + tl.arange(0, 128)[None, :]
    step = tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128)[None, :]
    queries, sums = tl.load(q + rows), tl.zeros((128, 128), tl.float32)
    top, total = tl.full((128,), -1e30, tl.float32), tl.zeros((128,), tl.float32)
    for first in range(0, keys, 64):
        scores = tl.dot(queries, tl.trans(tl.load(k + first * 128 + step)))
        new_top = tl.maximum(top, tl.max(scores, 1) * factor)
        weights, keep = tl.exp2(scores * factor - new_top[:, None]), tl.exp2(top - new_top)
        values = tl.load(v + first * 128 + step)
        sums = tl.dot(weights.to(tl.bfloat16), values, sums * keep[:, None])
        top, total = new_top, total * keep + tl.sum(weights, 1)
    tl.store(out + rows, (sums / total[:, None]).to(tl.bfloat16))


def count(processor: str, stages: int) -> float:
    """The other vector, LDS and memory instructions for each matrix one."""
    signature = dict.fromkeys(("q", "k", "v", "out"), "*bf16") | {"keys": "i32", "factor": "fp32"}
    facts = {(at,): [["tt.divisibility", 16], ["tt.pointer_range", 32]] for at in range(4)}
    kernel = triton.compile(
        ASTSource(triton.jit(attention), signature, {}, facts),
        target=GPUTarget("hip", processor, WAVE_SIZES[processor]),
        options={"num_warps": 8, "matrix_instr_nonkdim": 16, "num_stages": stages},
    )
    (loop,) = re.finditer(
        r"(\.LBB\w+):[^\n]*Loop Header(.*)branch\w* \1\n", kernel.asm["amdgcn"], re.S
    )
    kinds = Counter(
        re.findall(r"^\t(v_mfma|v_wmma|v_|ds_|buffer_|global_|scratch_)", loop[2], re.M)
    )
    matrix = kinds["v_mfma"] + kinds["v_wmma"]
    return (kinds.total() - matrix) / matrix


if __name__ == "__main__":
    print(f"Triton {triton.__version__}: other vector instructions for each matrix one")
    for name in WAVE_SIZES:
        print(f"{name:8} {min(count(name, stages) for stages in (1, 2)):.2f}")
