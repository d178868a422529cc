"""Follows quantised rows through transformers' conversions of a checkpoint.

Those join, split and rename plain weights. So they are given a weight of one column, which holds
each row's number, and the quantised rows are then taken in the order that comes out.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._ops.packed import Quantized
from .packed import ROW_FIELDS

_SHIFT = 32


def numbered(shape: Sequence[int], source: int = 0) -> Tensor:
    """For weights of [..., N, K], as [..., N, 1]."""
    numbers = torch.arange(math.prod(shape[:-1]), device="cpu") + (source << _SHIFT)
    return numbers.view(*shape[:-1], 1)


def sources_of(numbers: Tensor) -> list[int]:
    found: list[int] = (numbers >> _SHIFT).unique().tolist()
    return found


def gathered(sources: Mapping[int, Quantized], numbers: Tensor) -> Quantized:
    """The rows that have those numbers, which are [..., N, 1]."""
    used, which = (numbers[..., 0] >> _SHIFT).unique(return_inverse=True)
    first, *others = layers = [sources[it] for it in used.tolist()]
    for other in others:
        if other.shape[-1] != first.shape[-1] or not _is_same(other.order, first.order):
            raise ValueError(
                "the layers that it joins differ in their widths, or in their permutations of K "
                "(GPTQ's desc_act, or actorder)"
            )
    counts = torch.tensor([math.prod(it.shape[:-1]) for it in layers], device="cpu")
    rows = (counts.cumsum(0) - counts)[which] + numbers[..., 0] % (1 << _SHIFT)
    fields: dict[str, Any] = {}
    for name in ROW_FIELDS:
        if any(getattr(it, name) is not None for it in layers):
            parts = [_field(it, name).flatten(0, len(it.shape) - 2) for it in layers]
            fields[name] = (torch.cat(parts) if others else parts[0])[rows]
    return first._replace(shape=(*rows.shape, first.shape[-1]), **fields)


def _field(plain: Quantized, name: str) -> Tensor:
    """Or what its absence means."""
    found: Tensor | None = getattr(plain, name)
    if found is not None:
        return found
    if name == "zeros":
        return torch.full_like(plain.scales, 8, dtype=torch.uint8)
    return plain.scales.new_ones(plain.shape[:-1])


def _is_same(one: Tensor | None, other: Tensor | None) -> bool:
    return one is other if one is None or other is None else torch.equal(one, other)
