"""Quantising, and the ways back from codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .. import _native
from .._dispatch.operation import check_writable, define
from .cast import empty_as

Block = Literal["row", "tensor"] | tuple[int, int]
Rule = Literal["floor", "round_up", "even"]

# As rows and columns, where 0 stands for all of them.
_WHOLE_BLOCKS = {"row": (1, 0), "tensor": (0, 0)}


@dataclass(frozen=True, eq=False, match_args=False)
class Quantized:
    """Codes and their scales: a code times its block's scale is a value."""

    out: Tensor
    """The codes. torch.float4_e2m1fn_x2 holds two an element, which halves the last dimension."""
    scale: Tensor
    """A value for each block, with as many dimensions as the codes."""


torch.export.register_dataclass(Quantized, serialized_type_name="ferrotile.Quantized")


def quantize(
    x: Tensor,
    dtype: torch.dtype,
    *,
    block: Block = "row",
    scale_dtype: torch.dtype = torch.float32,
    scale_rule: Rule = "round_up",
    quant_max: float | None = None,
    static_scale: Tensor | None = None,
    scale_out: Tensor | None = None,
) -> Quantized:
    """nearest(x / scale) within ±Q, where scale = max|x| / Q over each block.

    Every device gives the same bits. MX is block=(1, 32) with scale_dtype=torch.float8_e8m0fnu.

    Args:
        dtype: torch.int8, an fp8 type or torch.float4_e2m1fn_x2.
        block: "row", "tensor", or rows and columns of the last two dimensions. Edges may be short.
        scale_dtype: float32, bfloat16, float16, or float8_e8m0fnu for powers of two.
        scale_rule: How a power of two is chosen.
        quant_max: Q, by default the largest value of dtype.
        static_scale: Scales to divide by, in place of computed ones.
        scale_out: Receives the scales in place of a new tensor. It may have any strides.
    """
    options = ("silu", sides(block), scale_rule, quant_max)
    return quantized((x, None, static_scale), dtype, scale_dtype, scale_out, options)


def dequantize(codes: Tensor, scale: Tensor, dtype: torch.dtype, *, block: Block = "row") -> Tensor:
    """codes * scale in float32, rounded to dtype: float32, bfloat16 or float16."""
    run = _DEQUANTIZE[0 if is_compiling() else _native.route(codes, scale)]
    result: Tensor = run(codes, scale, dtype, sides(block))
    return result


def convert_fp8(codes: Tensor, scale: Tensor, dtype: torch.dtype) -> Quantized:
    """OCP fp8 as FNUZ or the other way round, with a factor of two moved into the scales.

    Each value is kept exactly, or it raises ValueError: for an infinity, a scale whose type lacks
    the result, and an FNUZ code above 224 in e4m3 or 28672 in e5m2. Codes that came from OCP are
    never that large. To find these it waits for the GPU. In a captured graph they become NaN.
    """
    run = _CONVERT[0 if is_compiling() else _native.route(codes, scale)]
    return Quantized(*run(codes, scale, dtype))


def sides(block: Block) -> Sequence[int]:
    if isinstance(block, str):
        if block in _WHOLE_BLOCKS:
            return _WHOLE_BLOCKS[block]
    elif isinstance(block, (tuple, list)) and len(block) == 2 and block[0] > 0 and block[1] > 0:
        return block
    raise ValueError(f'block is {block!r}, but must be "row", "tensor" or two positive integers')


def quantized(
    inputs: tuple[Tensor, Tensor | None, Tensor | None],
    dtype: torch.dtype,
    scale_dtype: torch.dtype,
    scale_out: Tensor | None,
    options: tuple[Any, ...],
) -> Quantized:
    """The inputs are x, up and static_scale; the options act, block, scale_rule and quant_max."""
    route = 0 if is_compiling() else _native.route(*inputs, scale_out)
    if scale_out is not None:
        out = empty_as(inputs[0], dtype)
        _QUANTIZE_INTO[route](*inputs, out, scale_out, *options)
        return Quantized(out, scale_out)
    result = _QUANTIZE[route](*inputs, dtype, scale_dtype, *options)
    return Quantized(result[0], result[1] if inputs[2] is None else inputs[2])


def _allocate(
    x: Tensor,
    _up: object,
    static_scale: Tensor | None,
    dtype: torch.dtype,
    scale_dtype: torch.dtype,
    _act: object,
    block: Sequence[int],
    *_options: object,
) -> list[Tensor]:
    out = empty_as(x, dtype)
    if static_scale is not None:
        return [out]
    shape, (rows, columns) = list(x.shape), block
    if rows == 0:
        shape = [1] * len(shape)
    elif shape:
        shape[-1] = (shape[-1] + columns - 1) // columns if columns else 1
    if rows > 1 and len(shape) > 1:
        shape[-2] = (shape[-2] + rows - 1) // rows
    return [out, x.new_empty(shape, dtype=scale_dtype)]


def _quantize(*args: Any) -> list[Tensor]:
    result = _allocate(*args)
    _native.quantize(args[:3], (result[0], result[1] if args[2] is None else None), args[5:])
    return result


def _quantize_into(*args: Any) -> None:
    check_writable(scale_out=args[4])
    _native.quantize(args[:3], args[3:5], args[5:])
    torch.autograd.graph.increment_version(args[3:5])


def _dequantize(codes: Tensor, scale: Tensor, dtype: torch.dtype, block: Sequence[int]) -> Tensor:
    out = empty_as(codes, dtype)
    _native.dequantize(codes, scale, out, block)
    return out


def _allocate_twins(codes: Tensor, scale: Tensor, dtype: torch.dtype) -> list[Tensor]:
    return [empty_as(codes, dtype), empty_as(scale, scale.dtype)]


def _convert(codes: Tensor, scale: Tensor, dtype: torch.dtype) -> list[Tensor]:
    result = _allocate_twins(codes, scale, dtype)
    _native.convert_fp8(codes, scale, *result)
    # A launch on a stream cannot look at values, so the CPU is asked whether it would refuse them.
    if codes.is_cuda and not torch.cuda.is_current_stream_capturing():
        _convert(_distinct(codes), scale.cpu(), dtype)
    return result


def _distinct(codes: Tensor) -> Tensor:
    """Each code that occurs, once, on the CPU."""
    counts = codes.view(torch.uint8).flatten().bincount().cpu()
    return counts.nonzero().flatten().to(torch.uint8).view(codes.dtype)


_INPUTS = "Tensor x, Tensor? up, Tensor? static_scale"
_OPTIONS = "str act, int[2] block, str scale_rule, float? quant_max"
_QUANTIZE = define(
    f"quantize({_INPUTS}, ScalarType dtype, ScalarType scale_dtype, {_OPTIONS}) -> Tensor[]",
    _quantize,
    _allocate,
)
_QUANTIZE_INTO = define(
    f"quantize_into({_INPUTS}, Tensor(a!) out, Tensor(b!) scale, {_OPTIONS}) -> ()",
    _quantize_into,
    lambda *_args: None,
)
_DEQUANTIZE = define(
    "dequantize(Tensor codes, Tensor scale, ScalarType dtype, int[2] block) -> Tensor",
    _dequantize,
    lambda codes, _scale, dtype, _block: empty_as(codes, dtype),
)
_CONVERT = define(
    "convert_fp8(Tensor codes, Tensor scale, ScalarType dtype) -> Tensor[]",
    _convert,
    _allocate_twins,
)
