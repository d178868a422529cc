"""Layernorm and RMSNorm, with the signatures of torch.nn.functional."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, contiguous_format, empty_like
from torch.compiler import is_compiling

from .. import _native
from .._dispatch.autograd import Backward
from .._dispatch.operation import autocast_like_torch, define
from .norm_backward import norm_backward, type_if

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
    run = _LAYER_NORM[0 if is_compiling() else _native.route(input, weight, bias)]
    result: Tensor = run(input, normalized_shape, weight, bias, eps)
    return result


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """torch.nn.functional.rms_norm. As there, eps is by default float32's for every input type."""
    run = _RMS_NORM[0 if is_compiling() else _native.route(input, weight)]
    result: Tensor = run(input, normalized_shape, weight, eps)
    return result


def count_axes(input: Tensor, normalized_shape: Sequence[int]) -> int:
    """How many trailing dimensions are normalised, once they are seen to be the input's."""
    if isinstance(normalized_shape, int):
        raise TypeError(f"normalized_shape must be a sequence, such as ({normalized_shape},)")
    axes = len(normalized_shape)
    if axes == 0 or tuple(input.shape)[-axes:] != tuple(normalized_shape):
        raise ValueError(
            f"normalized_shape is {list(normalized_shape)}, but must be one or more of the last "
            f"dimensions of the input, whose shape is {list(input.shape)}"
        )
    return axes


def _run(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    rms: bool = False,
) -> Tensor:
    axes = count_axes(input, normalized_shape)
    out = empty_like(input, memory_format=contiguous_format)
    _native.norm(
        (input, weight, bias, None, None, None, None),
        (out, None, None, None, None),
        (axes, None, eps, rms, 0.0, None, False, False, True, False, True, "round_up"),
    )
    return out


def _run_rms(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    return _run(input, normalized_shape, weight, None, RMS_EPS if eps is None else eps, True)


def _fake(input: Tensor, normalized_shape: Sequence[int], *_others: object) -> Tensor:
    count_axes(input, normalized_shape)
    return empty_like(input, memory_format=contiguous_format)


def _rule(
    ctx: Any,
    needs: Sequence[bool],
    _result: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    rms: bool = False,
) -> Backward:
    ctx.save_for_backward(input, weight)
    axes, dbias = len(normalized_shape), None if bias is None else type_if(needs[3], bias)

    def backward(input: Tensor, weight: Tensor | None, dy: Tensor) -> dict[int, Tensor | None]:
        dweight = None if weight is None else type_if(needs[2], weight)
        wanted = (type_if(needs[0], input), None, dweight, dbias, None)
        others = (None, None, weight, None, None, None)
        return dict(
            enumerate(norm_backward(input, dy, others, wanted, (axes, eps, rms, 0.0, False, False)))
        )

    return backward


def _rms_rule(
    ctx: Any,
    needs: Sequence[bool],
    result: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Backward:
    eps = RMS_EPS if eps is None else eps
    return _rule(ctx, needs, result, input, normalized_shape, weight, None, eps, True)


_LAYER_NORM = define(
    "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None,"
    " float eps=1e-05) -> Tensor",
    _run,
    _fake,
    _rule,
)
_RMS_NORM = define(
    "rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None)"
    " -> Tensor",
    _run_rms,
    _fake,
    _rms_rule,
)
autocast_like_torch("layer_norm")
autocast_like_torch("rms_norm")
