"""Casts between element types."""

import torch
from torch import Tensor, contiguous_format, empty_like

from .._dispatch.autograd import Arguments
from .._dispatch.operation import define

_PAIRS = torch.float4_e2m1fn_x2


def cast(
    input: Tensor,
    dtype: torch.dtype,
    *,
    saturate: bool = True,
    seed: int | None = None,
    first_index: int = 0,
) -> Tensor:
    """A new contiguous tensor of `dtype`, with the same bits on every device.

    Each value is rounded once, to nearest even, also to an integer type, where Tensor.to truncates.
    torch.float4_e2m1fn_x2 holds two values an element, so it halves the last dimension.

    Args:
        saturate: Clamps finite values to the range of dtype. Off, they overflow as infinity does.
        seed: Rounds stochastically, by a hash of this 64-bit seed and the element's index.
        first_index: The index of the first element, so that pieces get the bits of the whole.
    """
    args = {
        "input": input,
        "dtype": dtype,
        "saturate": saturate,
        "seed": None if seed is None else _signed("seed", seed),
        "first_index": 0 if first_index == 0 else _signed("first_index", first_index),
    }
    result: Tensor = _CAST(args)
    return result


def _signed(name: str, value: int) -> int:
    """The same 64 bits as an int64, which is the only integer that an operation can take."""
    if not -(1 << 63) <= value < 1 << 64:
        raise ValueError(f"{name} is {value}, which does not fit 64 bits")
    return value if value < 1 << 63 else value - (1 << 64)


def empty_as(input: Tensor, dtype: torch.dtype) -> Tensor:
    """A new contiguous tensor for the values of `input`, in `dtype`."""
    if dtype is not _PAIRS and input.dtype is not _PAIRS:
        return empty_like(input, dtype=dtype, memory_format=contiguous_format)
    reads, writes = (2 if side == _PAIRS else 1 for side in (input.dtype, dtype))
    if input.dim() == 0 or input.shape[-1] * reads % writes != 0:
        raise ValueError(
            f"input has shape {list(input.shape)}, but {_PAIRS} needs a last dimension, and an "
            "even number of values along it"
        )
    return input.new_empty((*input.shape[:-1], input.shape[-1] * reads // writes), dtype=dtype)


def _allocate(args: Arguments) -> Tensor:
    out = args["out"] = empty_as(args["input"], args["dtype"])
    return out


_CAST = define(
    "cast(Tensor input, ScalarType dtype, bool saturate=True, SymInt? seed=None,"
    " SymInt first_index=0) -> Tensor",
    _allocate,
)
