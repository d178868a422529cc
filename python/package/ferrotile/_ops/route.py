"""The routing of a mixture of experts."""

from typing import Any, Literal

import torch
from torch import Tensor

from .._dispatch.autograd import Arguments, Backward, Needs
from .._dispatch.operation import define


def route(
    logits: Tensor,
    top_k: int,
    *,
    scoring: Literal["softmax", "sigmoid"] = "softmax",
    normalize: bool = False,
    bias: Tensor | None = None,
    groups: int | None = None,
    top_groups: int | None = None,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The float32 weights and the int64 indices of each token's best experts, as [..., top_k].

    The best comes first, and of equals the lower index. A NaN logit makes its token's weights NaN.

    Args:
        logits: [..., E], in float32, float16 or bfloat16.
        scoring: How they become scores.
        normalize: Divides the chosen scores by their sum. With softmax that is the softmax of the
            chosen logits, as in gpt-oss.
        bias: [E]. It is added to the scores to choose by, and does not enter the weights.
        groups: Cuts the experts into so many equal groups, and chooses within the `top_groups`
            best. A group is as good as its best score, or with a bias as the sum of its best two.
        scale: Multiplies the weights last.
    """
    if (groups is None) != (top_groups is None):
        raise ValueError("groups and top_groups must be given together")
    args = {
        "logits": logits,
        "top_k": top_k,
        "scoring": scoring,
        "normalize": normalize,
        "bias": bias.detach() if isinstance(bias, Tensor) else bias,
        "groups": 1 if groups is None else groups,
        "top_groups": 1 if top_groups is None else top_groups,
        "scale": scale,
    }
    weights, indices = _ROUTE(args)
    return weights, indices


def _allocate(args: Arguments) -> tuple[Tensor, Tensor]:
    logits, top_k = args["logits"], args["top_k"]
    if logits.dim() == 0 or not 1 <= top_k <= logits.shape[-1]:
        raise ValueError(
            f"logits has shape {list(logits.shape)} and top_k is {top_k}, but they must be "
            "[..., E] and from 1 to E"
        )
    args["weights"] = logits.new_empty(*logits.shape[:-1], top_k, dtype=torch.float32)
    args["indices"] = logits.new_empty(*logits.shape[:-1], top_k, dtype=torch.int64)
    return args["weights"], args["indices"]


def _rule(ctx: Any, args: Arguments, _needs: Needs, result: tuple[Tensor, Tensor]) -> Backward:
    ctx.save_for_backward(args["logits"], *result)
    is_sigmoid, normalize, scale = args["scoring"] == "sigmoid", args["normalize"], args["scale"]

    def backward(
        logits: Tensor, weights: Tensor, indices: Tensor, dweights: Tensor, _dindices: object
    ) -> dict[str, Tensor]:
        # The gradients of the weights' logarithms, and so of the scores'.
        logits, found = logits.float(), dweights * weights
        total, start = found.sum(-1, keepdim=True), torch.zeros_like(logits, dtype=torch.float32)
        if normalize:
            found = found - weights / (scale or 1.0) * total
        elif not is_sigmoid:
            start = logits.softmax(-1) * -total
        if is_sigmoid:
            found = found * (-logits.gather(-1, indices)).sigmoid()
        return {"logits": start.scatter(-1, indices, start.gather(-1, indices) + found)}

    return backward


_ROUTE = define(
    "route_tokens(Tensor logits, int top_k, str scoring, bool normalize, Tensor? bias, int groups,"
    " int top_groups, float scale) -> (Tensor, Tensor)",
    _allocate,
    _rule,
)
