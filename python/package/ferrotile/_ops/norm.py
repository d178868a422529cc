"""Layernorm and RMSNorm, with the signatures of torch.nn.functional."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, contiguous_format, empty_like

from .. import _native
from .._dispatch.autograd import Arguments, Backward, Needs
from .._dispatch.operation import autocast_like_torch, define
from .norm_backward import norm_backward

# PyTorch takes the epsilon of the type that it computes in, not that of the input.
RMS_EPS = torch.finfo(torch.float32).eps


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """torch.nn.functional.layer_norm, for float16, bfloat16 and float32."""
    args = {
        "input": input,
        "normalized_shape": normalized_shape,
        "weight": weight,
        "bias": bias,
        "eps": eps,
    }
    result: Tensor = _LAYER_NORM(args)
    return result


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """torch.nn.functional.rms_norm. As there, eps is by default float32's for every input type."""
    args = {"input": input, "normalized_shape": normalized_shape, "weight": weight, "eps": eps}
    result: Tensor = _RMS_NORM(args)
    return result


def count_axes(input: Tensor, normalized_shape: Sequence[int]) -> int:
    """How many trailing dimensions are normalised, once they are seen to be the input's."""
    if isinstance(normalized_shape, int):
        raise TypeError(f"normalized_shape must be a sequence, such as ({normalized_shape},)")
    axes, shape = len(normalized_shape), input.shape
    if axes == 1 and len(shape) > 0 and shape[-1] == normalized_shape[0]:
        return 1
    if axes == 0 or tuple(shape)[-axes:] != tuple(normalized_shape):
        raise ValueError(
            f"normalized_shape is {list(normalized_shape)}, but must be one or more of the last "
            f"dimensions of the input, whose shape is {list(shape)}"
        )
    return axes


def _allocate(args: Arguments, rms: bool = False) -> Tensor:
    input = args["input"]
    args["axes"], args["rms"] = count_axes(input, args["normalized_shape"]), rms
    out = args["out"] = empty_like(input, memory_format=contiguous_format)
    return out


def _allocate_rms(args: Arguments) -> Tensor:
    args["bias"], args["eps"] = None, RMS_EPS if args["eps"] is None else args["eps"]
    return _allocate(args, True)


def _rule(ctx: Any, args: Arguments, needs: Needs, _result: Tensor, rms: bool = False) -> Backward:
    ctx.save_for_backward(args["input"], args["weight"])
    axes, eps = len(args["normalized_shape"]), RMS_EPS if args["eps"] is None else args["eps"]
    return lambda input, weight, dy: norm_backward(
        needs, input=input, gradient=dy, weight=weight, axes=axes, eps=eps, rms=rms
    )


_LAYER_NORM = define(
    "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None,"
    " float eps=1e-05) -> Tensor",
    _allocate,
    _rule,
    _native.norm,
)
_RMS_NORM = define(
    "rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None)"
    " -> Tensor",
    _allocate_rms,
    partial(_rule, rms=True),
    _native.norm,
)
autocast_like_torch("layer_norm")
autocast_like_torch("rms_norm")
