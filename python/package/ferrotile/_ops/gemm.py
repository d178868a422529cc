"""Matrix products."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .. import _native
from .._dispatch.autograd import Backward
from .._dispatch.operation import define


def gemm(
    a: Tensor,
    b: Tensor,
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
        b: [N, K], in a's type.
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
    first, later = (a, b, bias, a_scale, b_scale), (residual, a_block_scale, b_block_scale, None)
    run = _GEMM[0 if is_compiling() else _native.route(*first, *later)]
    result: Tensor = run(*first, out_dtype, transpose_b, scheduler, fast_accum, *later)
    return result


def grouped_gemm(
    a: Tensor,
    b: Tensor,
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
    first, later = (a, b, bias, a_scale, b_scale), (residual, a_block_scale, b_block_scale, ends)
    run = _GEMM[0 if is_compiling() else _native.route(*first, *later)]
    result: Tensor = run(*first, out_dtype, transpose_b, None, fast_accum, *later)
    return result


def _allocate(
    a: Tensor, b: Tensor, out_dtype: torch.dtype | None, transpose_b: bool, has_groups: bool
) -> Tensor:
    if a.dim() == 0 or b.dim() != 2 + has_groups or a.shape[-1] != b.shape[-2 + transpose_b]:
        raise ValueError(
            f"a has shape {list(a.shape)} and b has shape {list(b.shape)}, but they must be "
            f"[..., K] and [{'G, ' * has_groups}{'N, K' if transpose_b else 'K, N'}]"
        )
    if out_dtype is None:
        out_dtype = torch.float32 if a.dtype.itemsize == 1 else a.dtype
    return a.new_empty((*a.shape[:-1], b.shape[-1 - transpose_b]), dtype=out_dtype)


def _run(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    transpose_b: bool = True,
    scheduler: str | None = None,
    fast_accum: bool = False,
    residual: Tensor | None = None,
    a_block_scale: Tensor | None = None,
    b_block_scale: Tensor | None = None,
    ends: Tensor | None = None,
) -> Tensor:
    c = _allocate(a, b, out_dtype, transpose_b, ends is not None)
    optional = (bias, a_scale, b_scale, residual, a_block_scale, b_block_scale, ends)
    _native.gemm(a, b, c, optional, transpose_b, scheduler, fast_accum)
    return c


def _fake(
    a: Tensor,
    b: Tensor,
    _bias: object = None,
    _a_scale: object = None,
    _b_scale: object = None,
    out_dtype: torch.dtype | None = None,
    transpose_b: bool = True,
    _scheduler: object = None,
    _fast_accum: object = None,
    _residual: object = None,
    _a_block_scale: object = None,
    _b_block_scale: object = None,
    ends: Tensor | None = None,
) -> Tensor:
    return _allocate(a, b, out_dtype, transpose_b, ends is not None)


def _rule(
    ctx: Any,
    needs: Sequence[bool],
    _result: Tensor,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    _out_dtype: object = None,
    transpose_b: bool = True,
    _scheduler: object = None,
    fast_accum: bool = False,
    residual: Tensor | None = None,
    *others: Tensor | None,
) -> Backward | str:
    if a.dtype.itemsize != 2 or any(it is not None for it in (a_scale, b_scale, *others)):
        return "for scales, groups or 8-bit inputs"
    ctx.save_for_backward(a if needs[1] else None, b if needs[0] else None)
    dtype, dbias = a.dtype, bias.dtype if bias is not None and needs[2] else None
    times = partial(gemm, transpose_b=False, fast_accum=fast_accum)
    has_residual = residual is not None

    def backward(a: Tensor | None, b: Tensor | None, dc: Tensor) -> dict[int, Tensor | None]:
        found = {9: dc if has_residual else None}
        dc = dc.to(dtype).contiguous()
        if b is not None:
            found[0] = times(dc, b, transpose_b=not transpose_b)
        dc = _rows(dc)
        if a is not None:
            found[1] = times(dc.T, _rows(a)) if transpose_b else times(_rows(a).T, dc)
        if dbias is not None:
            # Eight rows of ones have the layout that is quick for any number of dc's rows.
            ones = dc.new_ones(dc.shape[0], 8).T
            found[2] = gemm(ones, dc, transpose_b=False, out_dtype=dbias)[0]
        return found

    return backward


def _rows(tensor: Tensor) -> Tensor:
    return tensor[None] if tensor.dim() == 1 else tensor.flatten(0, -2)


_GEMM = define(
    "gemm(Tensor a, Tensor b, Tensor? bias=None, Tensor? a_scale=None, Tensor? b_scale=None,"
    " ScalarType? out_dtype=None, bool transpose_b=True, str? scheduler=None,"
    " bool fast_accum=False, Tensor? residual=None, Tensor? a_block_scale=None,"
    " Tensor? b_block_scale=None, Tensor? ends=None) -> Tensor",
    _run,
    _fake,
    _rule,
)
