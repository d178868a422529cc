"""Matrix products."""

import math
from functools import partial, reduce
from typing import Any, Literal

import torch
from torch import Tensor

from .._dispatch.autograd import Arguments, Backward, Needs
from .._dispatch.operation import define
from .packed import WEIGHTS, PackedWeight, arguments, widen

# The most packed weights that a gradient widens at once, unless 16 rows of each matrix are more.
_SLAB = 1 << 25

# The options that packed weights have no use for, with their defaults.
_UNPACKED = dict.fromkeys(["a_scale", "b_scale", "a_block_scale", "b_block_scale", "scheduler"]) | {
    "transpose_b": True,
    "fast_accum": False,
}


def gemm(
    a: Tensor,
    b: Tensor | PackedWeight,
    bias: Tensor | None = None,
    *,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    transpose_b: bool = True,
    scheduler: Literal["default", "intrawave", "interwave"] | None = None,
    fast_accum: bool = False,
    residual: Tensor | None = None,
    a_block_scale: Tensor | None = None,
    b_block_scale: Tensor | None = None,
) -> Tensor:
    """(a @ b.T) * a_scale * b_scale + bias + residual: torch.nn.functional.linear, with scales.

    Args:
        a: [..., K], in float16, bfloat16, int8 or an fp8 type. The result is [..., N].
        b: [N, K], in a's type. A PackedWeight takes a 16-bit a, and of the options only bias,
            out_dtype and residual.
        bias: [N], in float32, float16 or bfloat16.
        a_scale: In those types, one for each row as [...] or [..., 1], or one for all.
        b_scale: Likewise, one for each column as [N], [N, 1] or [1, N], or one for all.
        out_dtype: float32, float16 or bfloat16. By default a's type, or float32 if that has 8 bits.
        transpose_b: Off, b is [K, N].
        scheduler: The GPU's pipeline, by default chosen by shape. The results are the same.
        fast_accum: Sum in the matrix unit alone, which is faster and may pass the error bound.
        residual: [..., N], in float32, float16 or bfloat16. It is added in float32.
        a_block_scale: float32 [..., ceil(K / 128)], for each 128 elements of an 8-bit a.
        b_block_scale: float32 [ceil(N / 128), ceil(K / 128)], for each 128 x 128 of an 8-bit b.
    """
    args = {
        "a": a,
        "b": b,
        "bias": bias,
        "a_scale": a_scale,
        "b_scale": b_scale,
        "out_dtype": out_dtype,
        "transpose_b": transpose_b,
        "scheduler": scheduler,
        "fast_accum": fast_accum,
        "residual": residual,
        "a_block_scale": a_block_scale,
        "b_block_scale": b_block_scale,
        "ends": None,
    }
    result: Tensor = _packed(args) if isinstance(b, PackedWeight) else _GEMM(args)
    return result


def grouped_gemm(
    a: Tensor,
    b: Tensor | PackedWeight,
    ends: Tensor,
    bias: Tensor | None = None,
    *,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    transpose_b: bool = True,
    fast_accum: bool = False,
    residual: Tensor | None = None,
    a_block_scale: Tensor | None = None,
    b_block_scale: Tensor | None = None,
) -> Tensor:
    """gemm for a mixture of experts: each of G groups of a's rows has a b of its own.

    Args:
        a: [M, K]. The result is [M, N].
        b: [G, N, K]. bias, b_scale and b_block_scale have a first dimension of G too.
        ends: int32 [G], where each group's rows end. Only the device reads it. Rows after the last
            end are multiplied by nothing. If an end is less than the one before it or more than M,
            all rows from that one on are NaN.
    """
    if not isinstance(ends, Tensor):
        raise TypeError(f"ends must be a tensor on a's device, not {type(ends).__name__}")
    args = {
        "a": a,
        "b": b,
        "bias": bias,
        "a_scale": a_scale,
        "b_scale": b_scale,
        "out_dtype": out_dtype,
        "transpose_b": transpose_b,
        "scheduler": None,
        "fast_accum": fast_accum,
        "residual": residual,
        "a_block_scale": a_block_scale,
        "b_block_scale": b_block_scale,
        "ends": ends,
    }
    result: Tensor = _packed(args) if isinstance(b, PackedWeight) else _GEMM(args)
    return result


def _allocate(args: Arguments) -> Tensor:
    a, b, out_dtype, transpose_b = args["a"], args["b"], args["out_dtype"], args["transpose_b"]
    has_groups = args["ends"] is not None
    if a.dim() == 0 or b.dim() != 2 + has_groups or a.shape[-1] != b.shape[-2 + transpose_b]:
        raise ValueError(
            f"a has shape {list(a.shape)} and b has shape {list(b.shape)}, but they must be "
            f"[..., K] and [{'G, ' * has_groups}{'N, K' if transpose_b else 'K, N'}]"
        )
    if out_dtype is None:
        out_dtype = torch.float32 if a.dtype.itemsize == 1 else a.dtype
    out: Tensor = a.new_empty(*a.shape[:-1], b.shape[-1 - transpose_b], dtype=out_dtype)
    args["out"] = out
    return out


def _rule(ctx: Any, args: Arguments, needs: Needs, _result: Tensor) -> Backward | str:
    dtype, transpose_b, fast_accum = args["a"].dtype, args["transpose_b"], args["fast_accum"]
    others = ("a_scale", "b_scale", "a_block_scale", "b_block_scale", "ends")
    if dtype.itemsize != 2 or any(args[it] is not None for it in others):
        return "for scales, groups or 8-bit inputs"
    ctx.save_for_backward(args["a"] if "b" in needs else None, args["b"] if "a" in needs else None)

    def backward(a: Tensor | None, b: Tensor | None, dc: Tensor) -> dict[str, Tensor]:
        found, times = {"residual": dc}, partial(gemm, transpose_b=False, fast_accum=fast_accum)
        dc = dc.to(dtype).contiguous()
        if b is not None:
            found["a"] = times(dc, b, transpose_b=not transpose_b)
        dc = _rows(dc)
        if a is not None:
            found["b"] = times(dc.T, _rows(a)) if transpose_b else times(_rows(a).T, dc)
        if "bias" in needs:
            found["bias"] = _column_sums(dc, None, needs["bias"])
        return found

    return backward


def _column_sums(dc: Tensor, ends: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Over all rows, or over each group's."""
    if ends is None:
        # Eight rows of ones have the layout that is quick for any number of dc's rows.
        return gemm(dc.new_ones(dc.shape[0], 8).T, dc, transpose_b=False, out_dtype=dtype)[0]
    is_before = (torch.arange(dc.shape[0], device=dc.device)[:, None] < ends).to(dc.dtype)
    is_inside = is_before.diff(prepend=dc.new_zeros(dc.shape[0], 1))
    return gemm(is_inside.T, dc, transpose_b=False, out_dtype=dtype)


def _packed(args: Arguments) -> Any:
    for name, default in _UNPACKED.items():
        if args[name] is not default:
            raise ValueError(f"b is a PackedWeight, so {name} must be left as {default}")
    args.update(arguments(args["b"]))
    return _PACKED_GEMM(args)


def _allocate_packed(args: Arguments) -> Tensor:
    a, weights, (n, k) = args["a"], args["weights"], args["size"]
    has_groups = args["ends"] is not None
    if a.dim() == 0 or weights.dim() != 1 + has_groups or a.shape[-1] != k:
        raise ValueError(
            f"a has shape {list(a.shape)} and b has shape {[*weights.shape[:-1], n, k]}, but they "
            f"must be [..., K] and [{'G, ' * has_groups}N, K]"
        )
    out: Tensor = a.new_empty(*a.shape[:-1], n, dtype=args["out_dtype"])
    args["out"] = out
    return out


def _packed_rule(ctx: Any, args: Arguments, needs: Needs, _result: Tensor) -> Backward:
    dtype, format, group, size = args["a"].dtype, args["format"], args["group"], args["size"]
    ctx.save_for_backward(args["weights"], args["order"], args["ends"])

    def backward(
        data: Tensor, order: Tensor | None, ends: Tensor | None, dc: Tensor
    ) -> dict[str, Tensor]:
        found, dc = {"residual": dc}, dc.to(dtype).contiguous()
        if "a" in needs:
            b = PackedWeight(data, order, format, group, (*data.shape[:-1], *size))
            found["a"] = input_gradient(dc, b, ends)
        if "bias" in needs:
            found["bias"] = _column_sums(_rows(dc), ends, needs["bias"])
        return found

    return backward


def input_gradient(dc: Tensor, b: PackedWeight, ends: Tensor | None) -> Tensor:
    """dc @ b, for which only a slab of b's rows is widened at a time."""
    *groups, n, k = b.shape
    rows = max(_SLAB // max(math.prod([*groups, k]), 1) // 16, 1) * 16

    def add(total: Tensor | None, first: int) -> Tensor:
        part = dc[..., first : first + rows]
        times = gemm if ends is None else partial(grouped_gemm, ends=ends)
        slab = widen(b, dc.dtype, first, min(rows, n - first))
        dtype = torch.float32 if first + rows < n else dc.dtype
        return times(part, slab, transpose_b=False, residual=total, out_dtype=dtype)

    return reduce(add, range(rows, n, rows), add(None, 0))


def _rows(tensor: Tensor) -> Tensor:
    return tensor[None] if tensor.dim() == 1 else tensor.flatten(0, -2)


_GEMM = define(
    "gemm(Tensor a, Tensor b, Tensor? bias=None, Tensor? a_scale=None, Tensor? b_scale=None,"
    " ScalarType? out_dtype=None, bool transpose_b=True, str? scheduler=None,"
    " bool fast_accum=False, Tensor? residual=None, Tensor? a_block_scale=None,"
    " Tensor? b_block_scale=None, Tensor? ends=None) -> Tensor",
    _allocate,
    _rule,
)
_PACKED_GEMM = define(
    f"packed_gemm(Tensor a, {WEIGHTS}, Tensor? bias=None, Tensor? residual=None, Tensor? ends=None,"
    " ScalarType? out_dtype=None) -> Tensor",
    _allocate_packed,
    _packed_rule,
)
