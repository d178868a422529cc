"""Rotary position embedding."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, contiguous_format, empty_like
from torch.compiler import is_compiling

from .. import _native
from .._dispatch.autograd import Backward
from .._dispatch.operation import check_writable, define
from .norm_backward import norm_backward, type_if


def rope(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    positions: Tensor | None = None,
    interleaved: bool = False,
    q_weight: Tensor | None = None,
    k_weight: Tensor | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    inplace: bool = False,
) -> tuple[Tensor, Tensor]:
    """Turns each pair (a, b) of q and k into (a cos - b sin, b cos + a sin), in float32.

    Args:
        q: [..., heads, D]. k may differ in its heads, and both may be views of one QKV tensor.
        cos: [positions, R / 2], as sin is. They turn the first R of D.
        positions: int32 or int64, which broadcasts to [...]. A token outside the tables gives NaN.
            By default a token's position is its index in the dimension before the heads.
        interleaved: Pair i is 2i and 2i + 1, as in GPT-J, in place of i and i + R / 2.
        q_weight: [D], to apply RMSNorm to each head of q first. k_weight does so for k.
        eps: What those norms add to the mean square.
        weight_offset: Is added to their weights in float32. Gemma's is 1.
        inplace: Overwrites and returns q and k, in place of making new tensors.
    """
    inputs = (q, k, cos, sin, positions, q_weight, k_weight)
    route = 0 if is_compiling() else _native.route(*inputs)
    if inplace:
        _ROPE_IN_PLACE[route](*inputs, interleaved, eps, weight_offset, False)
        return q, k
    q, k = _ROPE[route](*inputs, interleaved, eps, weight_offset, False)
    return q, k


def _allocate(q: Tensor, k: Tensor, *_others: object) -> tuple[Tensor, Tensor]:
    return (
        empty_like(q, memory_format=contiguous_format),
        empty_like(k, memory_format=contiguous_format),
    )


def _run(*args: Any) -> tuple[Tensor, Tensor]:
    result = _allocate(*args)
    _native.rope(args[:7], result, args[7:])
    return result


def _in_place(*args: Any) -> None:
    check_writable(q=args[0], k=args[1])
    _native.rope(args[:7], None, args[7:])
    torch.autograd.graph.increment_version(args[:2])


def _rule(ctx: Any, needs: Sequence[bool], _result: object, *args: Any) -> Backward | str:
    """Turns the gradients back, and takes them through the norms."""
    if needs[2] or needs[3]:
        return "for cos and sin"
    interleaved, eps, weight_offset, inverse = args[7:]
    heads = (None if args[5 + side] is None else args[side] for side in (0, 1))
    ctx.save_for_backward(*heads, *args[2:7])

    def backward(*saved: Any) -> dict[int, Tensor | None]:
        inputs: Any = (*saved[7:], *saved[2:5], None, None)
        run = _ROPE[0 if is_compiling() else _native.route(*inputs)]
        found = dict(enumerate(run(*inputs, interleaved, eps, 0.0, not inverse)))
        for side in (0, 1):
            x, weight = saved[side], saved[5 + side]
            if weight is not None and (needs[side] or needs[5 + side]):
                wanted = (
                    type_if(needs[side], x),
                    None,
                    type_if(needs[5 + side], weight),
                    None,
                    None,
                )
                others = (None, None, weight, None, None, None)
                options = (1, eps, True, weight_offset, False, False)
                found[side], _, found[5 + side], *_ = norm_backward(
                    x, found[side], others, wanted, options
                )
        return found

    return backward


_OTHERS = (
    "Tensor cos, Tensor sin, Tensor? positions, Tensor? q_weight, Tensor? k_weight,"
    " bool interleaved, float eps, float weight_offset, bool inverse"
)
_ROPE = define(f"rope(Tensor q, Tensor k, {_OTHERS}) -> (Tensor, Tensor)", _run, _allocate, _rule)
_ROPE_IN_PLACE = define(
    f"rope_(Tensor(a!) q, Tensor(b!) k, {_OTHERS}) -> ()", _in_place, lambda *_args: None
)
