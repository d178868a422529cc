"""The norm with everything that can be fused into it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, contiguous_format, empty_like

from .. import _native
from .._dispatch.autograd import Arguments, Backward, Needs
from .._dispatch.operation import define
from .cast import empty_as
from .norm import count_axes
from .norm_backward import norm_backward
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
    if store_residual is None:
        store_residual = residual is not None
    args: Arguments = {
        "input": input,
        "weight": weight,
        "bias": bias,
        "input_bias": input_bias,
        "residual": residual,
        "smooth_scale": smooth_scale,
        "static_scale": static_scale,
        "quant_dtype": quant_dtype,
        "store_residual": store_residual,
        "save_stats": save_stats,
        "axes": count_axes(input, normalized_shape),
        "quant_group": quant_group,
        "eps": eps,
        "rms": rms,
        "weight_offset": weight_offset,
        "quant_max": quant_max,
        "round_residual": round_residual,
        "round_before_weight": round_before_weight,
        "welford": welford,
        "two_pass": two_pass,
        "fast_div": fast_div,
        "scale_rule": scale_rule,
        "scale_dtype": scale_dtype,
        "given_mean": mean,
        "given_inv_std": inv_std,
    }
    if out is not None or residual_out is not None:
        _allocate(args, out, residual_out)
        _FUSED_NORM_INTO(args)
        return NormResult(*[args[it] for it in ("out", "residual_out", "scale", "mean", "inv_std")])
    present, has_scale = _FUSED_NORM(args), quant_dtype is not None and static_scale is None
    return NormResult(
        present[0],
        present[1] if store_residual else None,
        present[2 if store_residual else 1] if has_scale else None,
        present[-2] if save_stats else None,
        present[-1] if save_stats else None,
    )


def _allocate(
    args: Arguments, out: Tensor | None = None, total: Tensor | None = None
) -> list[Tensor]:
    """Gives the outputs that are present. The caller may bring the result's and the sum's."""
    input, residual, quant_dtype = args["input"], args["residual"], args["quant_dtype"]
    group = args["quant_group"]
    if out is None and quant_dtype is None:
        out = empty_like(input, memory_format=contiguous_format)
    elif out is None:
        out = empty_as(input, quant_dtype)
    elif out.dtype != (dtype := quant_dtype or input.dtype):
        raise ValueError(f"out is {out.dtype}, but must be {dtype}: quant_dtype, else the input's")
    if args["store_residual"] and total is None:
        dtype = (input if residual is None else residual).dtype
        total = empty_like(input, dtype=dtype, memory_format=contiguous_format)
    if group is not None and group < 1:
        raise ValueError(f"quant_group is {group}, but must be 32, 64 or 128")

    present, scale, mean, inv_std = [out] if total is None else [out, total], None, None, None
    if quant_dtype is not None and args["static_scale"] is None:
        shape, axes = tuple(input.shape), args["axes"]
        groups = 1 if group is None else (math.prod(shape[-axes:]) + group - 1) // group
        present.append(scale := input.new_empty(*shape[:-axes], groups, dtype=args["scale_dtype"]))
    if args["save_stats"]:
        shape, axes = tuple(input.shape), args["axes"]
        mean = input.new_empty(shape[:-axes] + (1,) * axes, dtype=torch.float32)
        present += mean, (inv_std := empty_like(mean))
    args["out"], args["residual_out"] = out, total
    args["scale"], args["mean"], args["inv_std"] = scale, mean, inv_std
    return present


def _rule(ctx: Any, args: Arguments, needs: Needs, result: Sequence[Tensor]) -> Backward | str:
    if args["quant_dtype"] is not None or args["smooth_scale"] is not None:
        return "for a result that is quantised or smoothed"
    if "given_mean" in needs or "given_inv_std" in needs:
        return "for statistics that are given"
    input, residual, input_bias = args["input"], args["residual"], args["input_bias"]
    has_sum = args["store_residual"]
    is_wide = residual is not None and residual.dtype != input.dtype
    ctx.mark_non_differentiable(*result[1 + has_sum :] if args["save_stats"] else ())
    ctx.set_materialize_grads(False)

    # A residual of the input's type has the input's gradient.
    wanted = dict(needs)
    if "residual" in needs and not is_wide:
        wanted["input"] = wanted.pop("residual")
    is_sum_exact = args["round_residual"] or input.dtype == torch.float32
    if has_sum and is_sum_exact and not (is_wide or "input_bias" in needs):
        input, residual, input_bias = result[1], None, None
    given = args["given_mean"], args["given_inv_std"]
    ctx.save_for_backward(input, residual, input_bias, args["weight"], *given)
    options = {it: args[it] for it in _KEPT}

    def backward(*tensors: Any) -> dict[str, Any]:
        saved, (dy, *others) = dict(zip(_SAVED, tensors, strict=False)), tensors[len(_SAVED) :]
        dy = torch.zeros_like(saved["input"]) if dy is None else dy
        dsum = others[0] if has_sum else None
        found = norm_backward(wanted, gradient=dy, dsum=dsum, **saved, **options)
        return found if is_wide else {**found, "residual": found.get("input")}

    return backward


_SAVED = ("input", "residual", "input_bias", "weight", "mean", "inv_std")
_KEPT = ("axes", "eps", "rms", "weight_offset", "round_residual", "round_before_weight")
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
    _allocate,
    _rule,
)
_FUSED_NORM_INTO = define(
    f"fused_norm_into({_INPUTS}, Tensor(a!) out, Tensor(b!)? residual_out, Tensor(c!)? scale,"
    f" Tensor(d!)? mean, Tensor(e!)? inv_std, {_OPTIONS}, {_GIVEN}) -> ()",
    launch=_native.fused_norm,
)
