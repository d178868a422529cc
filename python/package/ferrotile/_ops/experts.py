"""The experts of a mixture."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .._dispatch.autograd import Arguments, Backward, Needs
from .._dispatch.operation import define
from .gate import Activation, act_mul
from .gemm import gemm, grouped_gemm, input_gradient
from .packed import PackedWeight

_LAYERS = ("gate_up", "down")


def experts(
    x: Tensor,
    indices: Tensor,
    weights: Tensor,
    gate_up: Tensor | PackedWeight,
    down: Tensor | PackedWeight,
    *,
    activation: Activation = "silu",
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    interleaved: bool = False,
    limit: float | None = None,
    alpha: float | None = None,
) -> Tensor:
    """Each token's weighted sum of down[e](activation(gate) * up), over its experts e.

    Args:
        x: [..., H], in float16 or bfloat16, and so is the result.
        indices: int32 or int64 [..., k]. E chooses no expert, and any other index that is no
            expert's makes its token NaN.
        weights: [..., k], in float32, float16 or bfloat16.
        gate_up: [E, 2 I, H], in x's type or packed. The gate's rows come first. For a tensor of
            [E, H, 2 I], as gpt-oss has, pass its .mT.
        down: [E, H, I], likewise.
        gate_up_bias: [E, 2 I], in float32, float16 or bfloat16.
        down_bias: [E, H], likewise.
        interleaved: The gate is the even rows of gate_up, and up the odd ones.
        limit: First clamps the gate to at most this, and up to within this of 0.
        alpha: Takes gpt-oss's form of SiLU's gate: gate * sigmoid(alpha * gate) * (up + 1).
    """
    args = {
        "x": x,
        "indices": indices,
        "weights": weights,
        **_layer("gate_up", gate_up, gate_up_bias),
        **_layer("down", down, down_bias),
        "activation": activation,
        "interleaved": interleaved,
        "limit": limit,
        "alpha": alpha,
    }
    result: Tensor = _EXPERTS(args)
    return result


def _layer(name: str, given: Tensor | PackedWeight, bias: Tensor | None) -> Arguments:
    """A packing is the group, N and K."""
    parts: tuple[object, ...] = given, None, "", ()
    if isinstance(given, PackedWeight):
        parts = given.data, given.order, given.format, (given.group, *given.shape[-2:])
    names = (name + it for it in ("", "_order", "_format", "_packing", "_bias"))
    return dict(zip(names, (*parts, bias), strict=True))


def _matrices(name: str, args: Arguments) -> Tensor | PackedWeight:
    """What `_layer` was given."""
    data: Tensor = args[name]
    if not args[f"{name}_format"]:
        return data
    group, *size = args[f"{name}_packing"]
    return PackedWeight(
        data, args[f"{name}_order"], args[f"{name}_format"], group, (len(data), *size)
    )


def _allocate(args: Arguments) -> Tensor:
    x, indices, weights = args["x"], args["indices"], args["weights"]
    if (
        0 in (x.dim(), indices.dim())
        or x.shape[:-1] != indices.shape[:-1]
        or weights.shape != indices.shape
    ):
        raise ValueError(
            f"x, indices and weights have shapes {list(x.shape)}, {list(indices.shape)} and "
            f"{list(weights.shape)}, but must be [..., H], [..., k] and [..., k]"
        )
    out: Tensor = x.new_empty(x.shape)
    args["out"] = out
    return out


def _rule(ctx: Any, args: Arguments, needs: Needs, _result: Tensor) -> Backward:
    saved = [name for name, it in args.items() if isinstance(it, Tensor)]
    ctx.save_for_backward(*[args[name] for name in saved])
    options = {name: it for name, it in args.items() if name not in saved}

    def backward(*tensors: Tensor) -> dict[str, Tensor]:
        given = dict(zip([*saved, "gradient"], tensors, strict=True))
        return dict(
            zip(needs, _BACKWARD(options | given | {"wanted": " ".join(needs)}), strict=True)
        )

    return backward


def _allocate_backward(args: Arguments) -> list[Tensor]:
    args["found"] = {
        name: args[name].new_empty(args[name].shape) for name in args["wanted"].split()
    }
    return list(args["found"].values())


def _launch_backward(args: Arguments) -> None:
    """Computes the first product again, so that the forward pass keeps nothing for it."""
    found, gate_up, down = args["found"], *[_matrices(name, args) for name in _LAYERS]
    x, dy, indices, weights = (
        it.reshape(math.prod(it.shape[:-1]), it.shape[-1])
        for it in map(args.__getitem__, ("x", "gradient", "indices", "weights"))
    )
    count, top_k = down.shape[0], indices.shape[1]
    is_spoilt = ((indices < 0) | (indices > count)).any(1, keepdim=True)
    keys, pairs = indices.where(indices >= 0, count).flatten().sort(stable=True)
    everyone = torch.arange(count, dtype=keys.dtype, device=keys.device)
    ends = torch.searchsorted(keys, everyone, right=True, out_int32=True)
    slots = pairs.argsort().view(indices.shape)
    tokens, is_used = pairs // max(top_k, 1), (keys < count)[:, None]
    x, dy = x[tokens], dy[tokens]
    weights = weights.flatten()[pairs, None].float().where(is_used, 0.0)

    both = grouped_gemm(x, gate_up, ends, args["gate_up_bias"])
    dgated = _transposed(dy, down, ends).float()
    gated, dboth = _gate(args, both.float(), dgated * weights)
    dboth = dboth.to(x.dtype)

    def give(name: str, gradient: Tensor) -> None:
        found[name].copy_(gradient.masked_fill(is_spoilt, math.nan).view(found[name].shape))

    if "x" in found:
        give("x", _transposed(dboth, gate_up, ends)[slots].sum(1, dtype=torch.float32))
    if "weights" in found:
        dweights = (dgated * gated).sum(1, keepdim=True)
        if (bias := args["down_bias"]) is not None:
            dweights += (dy.float() * bias[keys.clamp(max=count - 1)]).sum(1, keepdim=True)
        give("weights", dweights.where(is_used, 0.0).flatten()[slots])
    if found.keys() - {"x", "weights"}:
        sides = (x, dboth), (gated.to(x.dtype), (dy * weights).to(x.dtype))
        for expert, rows in _spans(ends):
            for name, (a, dc) in zip(_LAYERS, sides, strict=True):
                if name in found:
                    found[name][expert] = gemm(dc[rows].T, a[rows], transpose_b=False)
                if f"{name}_bias" in found:
                    found[f"{name}_bias"][expert] = dc[rows].sum(0, dtype=torch.float32)


def _spans(ends: Tensor) -> Iterator[tuple[int, slice]]:
    """Each expert and its rows. It waits for the device."""
    return enumerate(slice(*span) for span in pairwise([0, *ends.tolist()]))


def _transposed(dc: Tensor, matrices: Tensor | PackedWeight, ends: Tensor) -> Tensor:
    """The gradient of a grouped product's input."""
    if isinstance(matrices, PackedWeight):
        return input_gradient(dc, matrices, ends)
    return grouped_gemm(dc, matrices, ends, transpose_b=False)


def _gate(args: Arguments, both: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The gate's result, and from its `gradient` that of its inputs."""
    axis, limit, alpha = 2 if args["interleaved"] else 1, args["limit"] or math.inf, args["alpha"]
    gate, up = both.unflatten(1, (-1, 2) if axis == 2 else (2, -1)).unbind(axis)
    a, b = gate.clamp(max=limit), up.clamp(-limit, limit)
    if alpha:
        # SiLU of alpha times the gate is alpha times too large.
        a, b = a * alpha, (b + 1) / alpha
    da, db = torch.ops.ferrotile.act_mul_backward(a, b, gradient, args["activation"], [True, True])
    if alpha:
        da, db = da * alpha, db / alpha
    halves = da.masked_fill(gate > limit, 0.0), db.masked_fill(up.abs() > limit, 0.0)
    return act_mul(a, b, args["activation"]), torch.stack(halves, axis).flatten(1)


_BLOCK = (
    "Tensor x, Tensor indices, Tensor weights, "
    + "".join(
        f"Tensor {it}, Tensor? {it}_order, str {it}_format, int[] {it}_packing, Tensor? {it}_bias, "
        for it in _LAYERS
    )
    + "str activation, bool interleaved, float? limit, float? alpha"
)
_EXPERTS = define(f"experts({_BLOCK}) -> Tensor", _allocate, _rule)
_BACKWARD = define(
    f"experts_backward({_BLOCK}, Tensor gradient, str wanted) -> Tensor[]",
    _allocate_backward,
    launch=_launch_backward,
)
