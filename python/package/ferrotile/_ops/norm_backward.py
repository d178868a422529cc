"""The norms' backward pass."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._dispatch.autograd import Arguments
from .._dispatch.operation import define

# What may have a gradient, in the order of the results, and that gradient's name in the schema.
_GRADIENTS = {it: f"d{it}" for it in ("input", "residual", "weight", "bias", "input_bias")}
_DEFAULTS = {
    **dict.fromkeys(("residual", "dsum", "input_bias", "mean", "inv_std", *_GRADIENTS.values())),
    "weight_offset": 0.0,
    "round_residual": False,
    "round_before_weight": False,
}


def norm_backward(wanted: Mapping[str, torch.dtype], **given: Any) -> dict[str, Tensor]:
    """The gradients of the arguments that `wanted` names, in its types.

    The keywords are the schema's. `dsum` is the stored sum's gradient.
    """
    args, names = _DEFAULTS | given, [it for it in _GRADIENTS if it in wanted]
    for name in names:
        args[_GRADIENTS[name]] = wanted[name]
    return dict(zip(names, _NORM_BACKWARD(args), strict=True))


def _allocate(args: Arguments) -> list[Tensor]:
    """Each gradient takes the place of its type."""
    input, results = args["input"], []
    for name in _GRADIENTS.values():
        if args[name] is not None:
            shape = input.shape if name in ("dinput", "dresidual") else input.shape[-args["axes"] :]
            args[name] = input.new_empty(shape, dtype=args[name])
            results.append(args[name])
    return results


_NORM_BACKWARD = define(
    "norm_backward(Tensor input, Tensor gradient, Tensor? residual, Tensor? dsum, Tensor? weight,"
    " Tensor? input_bias, Tensor? mean, Tensor? inv_std, ScalarType? dinput, ScalarType? dresidual,"
    " ScalarType? dweight, ScalarType? dbias, ScalarType? dinput_bias, int axes, float eps,"
    " bool rms, float weight_offset, bool round_residual, bool round_before_weight) -> Tensor[]",
    _allocate,
)
