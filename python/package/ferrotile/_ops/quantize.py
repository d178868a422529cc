"""Quantising, and the ways back from codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .. import _native
from .._dispatch.autograd import Arguments
from .._dispatch.operation import define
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
    return quantized(
        x, None, "silu", dtype, block, scale_dtype, scale_rule, quant_max, static_scale, scale_out
    )


def dequantize(codes: Tensor, scale: Tensor, dtype: torch.dtype, *, block: Block = "row") -> Tensor:
    """codes * scale in float32, rounded to dtype: float32, bfloat16 or float16."""
    args = {"codes": codes, "scale": scale, "dtype": dtype, "block": _sides(block)}
    result: Tensor = _DEQUANTIZE(args)
    return result


def convert_fp8(codes: Tensor, scale: Tensor, dtype: torch.dtype) -> Quantized:
    """OCP fp8 as FNUZ or the other way round, with a factor of two moved into the scales.

    Each value is kept exactly, or it raises ValueError: for an infinity, a scale whose type lacks
    the result, and an FNUZ code above 224 in e4m3 or 28672 in e5m2. Codes that came from OCP are
    never that large. To find these it waits for the GPU. In a captured graph they become NaN.
    """
    return Quantized(*_CONVERT({"codes": codes, "scale": scale, "dtype": dtype}))


def _sides(block: Block) -> Sequence[int]:
    if isinstance(block, str):
        if block in _WHOLE_BLOCKS:
            return _WHOLE_BLOCKS[block]
    elif isinstance(block, (tuple, list)) and len(block) == 2 and block[0] > 0 and block[1] > 0:
        return block
    raise ValueError(f'block is {block!r}, but must be "row", "tensor" or two positive integers')


def quantized(
    x: Tensor,
    up: Tensor | None,
    act: str,
    dtype: torch.dtype,
    block: Block = "row",
    scale_dtype: torch.dtype = torch.float32,
    scale_rule: Rule = "round_up",
    quant_max: float | None = None,
    static_scale: Tensor | None = None,
    scale_out: Tensor | None = None,
) -> Quantized:
    """Of `x`, or with `up` of act(x) * up."""
    args: Arguments = {
        "x": x,
        "up": up,
        "static_scale": static_scale,
        "dtype": dtype,
        "scale_dtype": scale_dtype,
        "act": act,
        "block": _sides(block),
        "scale_rule": scale_rule,
        "quant_max": quant_max,
    }
    if scale_out is not None:
        args["out"], args["scale"] = empty_as(x, dtype), scale_out
        _QUANTIZE_INTO(args)
        return Quantized(args["out"], scale_out)
    result = _QUANTIZE(args)
    return Quantized(result[0], result[1] if static_scale is None else static_scale)


def _allocate(args: Arguments) -> list[Tensor]:
    x = args["x"]
    args["out"], args["scale"] = empty_as(x, args["dtype"]), None
    if args["static_scale"] is not None:
        return [args["out"]]
    shape, (rows, columns) = list(x.shape), args["block"]
    if rows == 0:
        shape = [1] * len(shape)
    elif shape:
        shape[-1] = (shape[-1] + columns - 1) // columns if columns else 1
    if rows > 1 and len(shape) > 1:
        shape[-2] = (shape[-2] + rows - 1) // rows
    args["scale"] = x.new_empty(shape, dtype=args["scale_dtype"])
    return [args["out"], args["scale"]]


def _allocate_values(args: Arguments) -> Tensor:
    out = args["out"] = empty_as(args["codes"], args["dtype"])
    return out


def _allocate_twins(args: Arguments) -> list[Tensor]:
    args["scale_out"] = empty_as(args["scale"], args["scale"].dtype)
    return [_allocate_values(args), args["scale_out"]]


def _convert(args: Arguments) -> None:
    _native.convert_fp8(args)
    # A launch on a stream cannot look at values, so the CPU is asked whether it would refuse them.
    if args["codes"].is_cuda and not torch.cuda.is_current_stream_capturing():
        args["codes"], args["scale"] = _doubtful(args["codes"]), args["scale"].cpu()
        _allocate_twins(args)
        _native.convert_fp8(args)


def _doubtful(codes: Tensor) -> Tensor:
    """Each code that occurs, once, on the CPU. All of OCP's e4m3 have twins, and are not read."""
    if codes.dtype == torch.float8_e4m3fn:
        return codes.new_empty(0, device="cpu")
    counts = codes.view(torch.uint8).flatten().bincount().cpu()
    return counts.nonzero().flatten().to(torch.uint8).view(codes.dtype)


_INPUTS = "Tensor x, Tensor? up, Tensor? static_scale"
_OPTIONS = "str act, int[2] block, str scale_rule, float? quant_max"
_QUANTIZE = define(
    f"quantize({_INPUTS}, ScalarType dtype, ScalarType scale_dtype, {_OPTIONS}) -> Tensor[]",
    _allocate,
)
_QUANTIZE_INTO = define(
    f"quantize_into({_INPUTS}, Tensor(a!) out, Tensor(b!) scale, {_OPTIONS}) -> ()",
    launch=_native.quantize,
)
_DEQUANTIZE = define(
    "dequantize(Tensor codes, Tensor scale, ScalarType dtype, int[2] block) -> Tensor",
    _allocate_values,
)
_CONVERT = define(
    "convert_fp8(Tensor codes, Tensor scale, ScalarType dtype) -> Tensor[]",
    _allocate_twins,
    launch=_convert,
)
