"""Runs a script with PyTorch's products of bfloat16 taken in float32, and rounded once.

    python widened.py SCRIPT [ARGUMENT...]

PyTorch's own kernel also sums in float32, but without AVX-512 it is nine times slower.
"""

import runpy
import sys

import torch


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    dtype = a.dtype
    if dtype == b.dtype == torch.bfloat16:
        a, b = a.float(), b.float()
    # The form with `out` is another operation, so it is still PyTorch's.
    return torch.mm(a, b, out=a.new_empty(0)).to(dtype)


if __name__ == "__main__":
    library = torch.library.Library("aten", "IMPL")
    library.impl("mm", product, "CPU")
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
