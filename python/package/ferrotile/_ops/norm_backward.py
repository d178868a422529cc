"""The norms' backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .. import _native
from .._dispatch.operation import define

# axes, eps, rms, weight_offset, round_residual and round_before_weight.
Options = tuple[int, float, bool, float, bool, bool]


def norm_backward(
    input: Tensor,
    gradient: Tensor,
    others: Sequence[Tensor | None],
    wanted: Sequence[torch.dtype | None],
    options: Options,
) -> list[Tensor | None]:
    """The gradients of the input, the residual, the weight, the bias and the input's bias.

    Args:
        others: The residual, the stored sum's gradient, the weight, input_bias, mean and inv_std.
        wanted: The type of each gradient, or None.
    """
    run = _NORM_BACKWARD[0 if is_compiling() else _native.route(input, gradient, *others)]
    present = iter(run(input, gradient, *others, *wanted, *options))
    return [None if dtype is None else next(present) for dtype in wanted]


def type_if(is_wanted: bool, tensor: Tensor | None) -> torch.dtype | None:
    return tensor.dtype if is_wanted and tensor is not None else None


def _allocate(input: Tensor, *args: Any) -> list[Tensor | None]:
    shapes = (input.shape,) * 2 + (input.shape[-args[12] :],) * 3
    return [
        None if dtype is None else input.new_empty(shape, dtype=dtype)
        for shape, dtype in zip(shapes, args[7:12], strict=True)
    ]


def _run(*args: Any) -> list[Tensor]:
    outputs = _allocate(*args)
    _native.norm_backward(args[0], args[1], args[2:8], outputs, args[13:])
    return [output for output in outputs if output is not None]


_NORM_BACKWARD = define(
    "norm_backward(Tensor input, Tensor gradient, Tensor? residual, Tensor? dsum, Tensor? weight,"
    " Tensor? input_bias, Tensor? mean, Tensor? inv_std, ScalarType? dinput, ScalarType? dresidual,"
    " ScalarType? dweight, ScalarType? dbias, ScalarType? dinput_bias, int axes, float eps,"
    " bool rms, float weight_offset, bool round_residual, bool round_before_weight) -> Tensor[]",
    _run,
    lambda *args: [output for output in _allocate(*args) if output is not None],
)
