"""The norm with everything that can be fused into it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, contiguous_format, empty_like
from torch.compiler import is_compiling

from .. import _native
from .._dispatch.autograd import Backward
from .._dispatch.operation import PLAIN, check_writable, define
from .cast import empty_as
from .norm import count_axes
from .norm_backward import norm_backward, type_if
from .quantize import Rule


@dataclass(frozen=True, eq=False, match_args=False)
class NormResult:
    """What fused_norm gives. A tensor that was not asked for is None."""

    out: Tensor
    """The normalised values in the input's shape, or their quantised codes."""
    residual: Tensor | None
    """The sum that was normalised, in the residual's type."""
    scale: Tensor | None
    """The dynamic scales, of shape [..., groups]: a code times its scale is a value."""
    mean: Tensor | None
    """Each row's mean in float32, with a 1 in place of each normalised dimension."""
    inv_std: Tensor | None
    """Each row's 1 / sqrt(variance + eps), shaped as the mean is."""


torch.export.register_dataclass(NormResult, serialized_type_name="ferrotile.NormResult")

# out, residual_out, scale, mean, inv_std.
_Outputs = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]


def fused_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    rms: bool = False,
    input_bias: Tensor | None = None,
    residual: Tensor | None = None,
    store_residual: bool | None = None,
    weight_offset: float = 0.0,
    smooth_scale: Tensor | None = None,
    quant_dtype: torch.dtype | None = None,
    quant_group: int | None = None,
    quant_max: float | None = None,
    static_scale: Tensor | None = None,
    save_stats: bool = False,
    round_residual: bool = False,
    round_before_weight: bool = False,
    welford: bool = True,
    two_pass: bool = False,
    fast_div: bool = True,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
    scale_dtype: torch.dtype = torch.float32,
    scale_rule: Rule = "round_up",
    mean: Tensor | None = None,
    inv_std: Tensor | None = None,
) -> NormResult:
    """Adds, normalises and quantises in one pass over memory, with float32 arithmetic.

        s = input + input_bias + residual
        n = (s - mean) * inv_std
        v = (n * (weight + weight_offset) + bias) * smooth_scale
        out = v, or quantised: nearest(v / scale) within ±Q, where scale = max|v| / Q

    Args:
        rms: RMSNorm in place of layernorm: the mean is taken as 0.
        store_residual: Whether s is returned. By default it is if there is a residual.
        quant_dtype: torch.int8, an fp8 type or torch.float4_e2m1fn_x2, to quantise.
        quant_group: A scale for each 32, 64 or 128 columns, in place of one for each row.
        quant_max: Q, by default the largest value of quant_dtype.
        static_scale: One float32 element to divide by, in place of dynamic scales.
        save_stats: Whether mean and inv_std are returned.
        round_residual: Normalises s as rounded to the residual's type, as a separate add would.
        round_before_weight: Rounds n to the input's type, as Llama does in transformers.
        welford: Off, statistics come from plain sums, which need a mean small beside the deviation.
        two_pass: Reads each row twice in place of keeping it on chip. The results are the same.
        fast_div: Off, IEEE division replaces the GPU's reciprocal.
        out: Receives the result in place of a new tensor. It may be the input.
        residual_out: Receives s in place of a new tensor. It may be the residual.
        scale_dtype: torch.float8_e8m0fnu gives powers of two. With quant_group=32 that is MX.
        scale_rule: How such a power is chosen.
        mean: float32, shaped as a saved one, in place of a computed one. RMSNorm takes none.
        inv_std: Likewise. Layernorm takes both or neither, and gradients take them as constants.
    """
    if save_stats and (mean is not None or inv_std is not None):
        raise ValueError("save_stats is on, but the statistics are given and not computed")
    axes = count_axes(input, normalized_shape)
    if store_residual is None:
        store_residual = residual is not None
    inputs = (input, weight, bias, input_bias, residual, smooth_scale, static_scale)
    wanted = (quant_dtype, store_residual, save_stats)
    switches = (round_residual, round_before_weight, welford, two_pass, fast_div)
    options = (axes, quant_group, eps, rms, weight_offset, quant_max, *switches, scale_rule)

    route = 0 if is_compiling() else _native.route(*inputs, out, residual_out, mean, inv_std)
    if out is not None or residual_out is not None:
        if route != PLAIN and not is_compiling():
            _refuse_negated(out=out, residual_out=residual_out)
        result = _allocate(inputs, wanted, options, scale_dtype, out, residual_out)
        _FUSED_NORM_INTO[route](*inputs, *result, *options, mean, inv_std)
    elif route == PLAIN:
        result = _allocate(inputs, wanted, options, scale_dtype)
        _native.norm(inputs, result, options, (mean, inv_std))
    else:
        present = _FUSED_NORM[route](*inputs, *wanted, *options, scale_dtype, mean, inv_std)
        has_scale = quant_dtype is not None and static_scale is None
        result = (
            present[0],
            present[1] if store_residual else None,
            present[2 if store_residual else 1] if has_scale else None,
            present[-2] if save_stats else None,
            present[-1] if save_stats else None,
        )
    return NormResult(*result)


def _refuse_negated(**outputs: Tensor | None) -> None:
    """The dispatcher would fail on one before it reached the operation."""
    for name, tensor in outputs.items():
        if isinstance(tensor, Tensor) and tensor.is_neg():
            raise ValueError(
                f"{name} is a lazily negated view, which cannot be written: "
                f"pass {name}.resolve_neg()"
            )


def _allocate(
    inputs: Sequence[Any],
    wanted: Sequence[Any],
    options: Sequence[Any],
    scale_dtype: torch.dtype,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> _Outputs:
    """The outputs, not yet written. The sequences are parts of the operation's arguments."""
    input, _, _, _, residual, _, static_scale = inputs
    quant_dtype, store_residual, save_stats = wanted
    axes, group = options[:2]
    dtype = input.dtype if quant_dtype is None else quant_dtype
    if out is None:
        out = empty_as(input, dtype)
    elif out.dtype != dtype:
        raise ValueError(f"out is {out.dtype}, but must be {dtype}: quant_dtype, else the input's")
    if store_residual and residual_out is None:
        dtype = (input if residual is None else residual).dtype
        residual_out = empty_like(input, dtype=dtype, memory_format=contiguous_format)
    if group is not None and group < 1:
        raise ValueError(f"quant_group is {group}, but must be 32, 64 or 128")

    scale = mean = inv_std = None
    shape = tuple(input.shape)
    if quant_dtype is not None and static_scale is None:
        groups = 1 if group is None else (math.prod(shape[-axes:]) + group - 1) // group
        scale = input.new_empty((*shape[:-axes], groups), dtype=scale_dtype)
    if save_stats:
        mean = input.new_empty(shape[:-axes] + (1,) * axes, dtype=torch.float32)
        inv_std = empty_like(mean)
    return out, residual_out, scale, mean, inv_std


def _parts(args: tuple[Any, ...]) -> tuple[Any, Any, Any, Any, Any]:
    """The dispatcher leaves out the last arguments where they have their defaults."""
    args += ("round_up", torch.float32, None, None)[len(args) - 21 :]
    return args[:7], args[7:10], args[10:22], args[22], args[23:]


def _run(*args: Any) -> list[Tensor]:
    inputs, wanted, options, scale_dtype, given = _parts(args)
    outputs = _allocate(inputs, wanted, options, scale_dtype)
    _native.norm(inputs, outputs, options, given)
    return _present(outputs)


def _fake(*args: Any) -> list[Tensor]:
    return _present(_allocate(*_parts(args)[:4]))


def _run_into(*args: Any) -> None:
    args += ("round_up", None, None)[len(args) - 23 :]
    outputs = args[7:12]
    check_writable(out=outputs[0], residual_out=outputs[1])
    _native.norm(args[:7], outputs, args[12:24], args[24:])
    # Another operation may have saved one of them for its own backward pass.
    torch.autograd.graph.increment_version(_present(outputs))


def _rule(ctx: Any, needs: Sequence[bool], result: Sequence[Tensor], *args: Any) -> Backward | str:
    inputs, (quant_dtype, has_sum, save_stats), options, _, given = _parts(args)
    input, weight, _, input_bias, residual, smooth_scale, _ = inputs
    axes, _, eps, rms, weight_offset, _, round_residual, round_before_weight, *_ = options
    if quant_dtype is not None or smooth_scale is not None:
        return "for a result that is quantised or smoothed"
    if any(needs[23:]):
        return "for statistics that are given"
    ctx.mark_non_differentiable(*result[1 + has_sum :] if save_stats else ())
    ctx.set_materialize_grads(False)

    # A residual of the input's type has the input's gradient.
    is_wide = residual is not None and residual.dtype != input.dtype
    wanted = (
        type_if(needs[0] or (needs[4] and not is_wide), input),
        type_if(needs[4] and is_wide, residual),
        *(type_if(needs[at], inputs[at]) for at in (1, 2, 3)),
    )
    if has_sum and not (is_wide or needs[3]) and (round_residual or input.dtype == torch.float32):
        input, residual, input_bias = result[1], None, None
    ctx.save_for_backward(input, residual, weight, input_bias, *given)
    own = (axes, eps, rms, weight_offset, round_residual, round_before_weight)

    def backward(input: Tensor, residual: Tensor | None, *rest: Any) -> dict[int, Tensor | None]:
        dy, dsum = rest[4], rest[5] if has_sum else None
        dy = torch.zeros_like(input) if dy is None else dy
        dx, dresidual, *sums = norm_backward(input, dy, (residual, dsum, *rest[:4]), wanted, own)
        return dict(enumerate((dx, *sums, dresidual if is_wide else dx)))

    return backward


def _present(tensors: Sequence[Tensor | None]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]


_INPUTS = (
    "Tensor input, Tensor? weight, Tensor? bias, Tensor? input_bias, Tensor? residual,"
    " Tensor? smooth_scale, Tensor? static_scale"
)
_OPTIONS = (
    "int axes, int? quant_group, float eps, bool rms, float weight_offset, float? quant_max,"
    " bool round_residual, bool round_before_weight, bool welford, bool two_pass, bool fast_div,"
    ' str scale_rule="round_up"'
)
_GIVEN = "Tensor? given_mean=None, Tensor? given_inv_std=None"
_FUSED_NORM = define(
    f"fused_norm({_INPUTS}, ScalarType? quant_dtype, bool store_residual, bool save_stats,"
    f" {_OPTIONS}, ScalarType scale_dtype=float, {_GIVEN}) -> Tensor[]",
    _run,
    _fake,
    _rule,
)
_FUSED_NORM_INTO = define(
    f"fused_norm_into({_INPUTS}, Tensor(a!) out, Tensor(b!)? residual_out, Tensor(c!)? scale,"
    f" Tensor(d!)? mean, Tensor(e!)? inv_std, {_OPTIONS}, {_GIVEN}) -> ()",
    _run_into,
    lambda *_args: None,
)
