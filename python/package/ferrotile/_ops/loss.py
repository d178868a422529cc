"""A language model's head with its cross-entropy."""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.compiler import is_compiling

from .. import _native
from .._dispatch.autograd import Arguments, autocast_type
from .._dispatch.operation import define

# The most logits that a chunk of float32 tokens has.
_WIDE_LOGITS = 1 << 27


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_index: int = -100,
    softcap: float | None = None,
) -> Tensor:
    """cross_entropy(linear(x, weight), labels) in float32, which never holds all the logits.

    Args:
        x: [..., H], in float16, bfloat16 or float32. The logits are rounded to its type, or to
            autocast's.
        weight: [V, H], in x's type.
        labels: int64 or int32 [...]. One that is neither a row of weight nor ignored gives NaN.
        reduction: "none" gives each token's loss, which is minus its label's log-probability. The
            mean is over the tokens that are not ignored.
        softcap: First turns each logit z into softcap * tanh(z / softcap).
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction is {reduction!r}, but must be "mean", "sum" or "none"')
    if weight.dim() != 2 or x.shape != (*labels.shape, weight.shape[1]) or len(weight) == 0:
        raise ValueError(
            f"x, weight and labels have shapes {list(x.shape)}, {list(weight.shape)} and "
            f"{list(labels.shape)}, but must be [..., H], [V, H] and [...], with V at least 1"
        )
    if labels.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"labels is {labels.dtype}, but must be int64 or int32")
    if not (softcap is None or 0 < softcap < math.inf):
        raise ValueError(f"softcap is {softcap}, but must be positive and finite")
    options = {
        "dtype": autocast_type(x),
        "ignore_index": ignore_index,
        "softcap": softcap,
        "wanted": [torch.is_grad_enabled() and it.requires_grad for it in (x, weight)],
    }
    tensors = x.reshape(labels.numel(), weight.shape[1]), weight, labels.reshape(-1)
    if reduction == "none":
        losses: Tensor = _Each.apply(*tensors, options)
        return losses.view(labels.shape)
    total: Tensor = _Sum.apply(*tensors, options)
    return total if reduction == "sum" else divided(total, (labels != ignore_index).sum())


def divided(total: Tensor, count: Tensor | float) -> Tensor:
    """With a count of 0 it is NaN, and has a gradient of 0, as PyTorch's loss does."""
    if not isinstance(count, Tensor):
        return total / count if count else total + math.nan
    count = count.to(total.device)
    return (total / count.where(count != 0, 1)).where(count != 0, math.nan)


def _run(x: Tensor, weight: Tensor, labels: Tensor, dlosses: Any, options: Arguments) -> Any:
    """The losses, and each gradient or None. The weight's is float32."""
    x, weight = (it.detach().to(options["dtype"] or it.dtype) for it in (x, weight))
    if weight.dtype != x.dtype:
        raise TypeError(f"weight is {weight.dtype}, but x is {x.dtype}")
    given = {"x": x, "weight": weight, "labels": labels, "dlosses": dlosses}
    found = list(_LOSS(options | given))
    return [found.pop(0) if is_wanted else None for is_wanted in (True, *options["wanted"])]


class _Each(torch.autograd.Function):
    """The gradients depend on each token's own, so the logits are computed again for them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, labels: Tensor, options: Arguments) -> Any:
        ctx.save_for_backward(x, weight, labels)
        ctx.options = options
        return _run(x, weight, labels, None, options | {"wanted": [False, False]})[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dlosses: Tensor) -> Any:
        x, weight, labels = ctx.saved_tensors
        _, dx, dweight = _run(x, weight, labels, dlosses, ctx.options)
        return dx, dweight, None, None


class _Sum(torch.autograd.Function):
    """The gradients are found with the loss, but for a factor, which saves a product."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, labels: Tensor, options: Arguments) -> Any:
        losses, dx, dweight = _run(x, weight, labels, None, options)
        ctx.save_for_backward(dx, dweight)
        ctx.types = x.dtype, weight.dtype
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, factor: Tensor) -> Any:
        is_last = not (is_compiling() or torch._C._autograd._get_current_graph_task_keep_graph())

        def scaled(gradient: Any, dtype: torch.dtype) -> Any:
            if gradient is None:
                return None
            # The CPU would put the product in a third tensor before it narrowed that.
            is_reused = is_last and (gradient.dtype == dtype or gradient.is_cpu)
            out = gradient if is_reused else torch.empty_like(gradient, dtype=dtype)
            # With dimensions, the factor is not rounded to the gradient's type.
            return torch.mul(gradient, factor.view(1, 1), out=out).to(dtype)

        (dx, dweight), types = ctx.saved_tensors, ctx.types
        return scaled(dx, types[0]), scaled(dweight, types[1]), None, None


def _allocate(args: Arguments) -> list[Tensor]:
    x, wanted = args["x"], args["wanted"]
    args["losses"] = x.new_empty(x.shape[:1], dtype=torch.float32)
    args["dx"] = x.new_empty(x.shape) if wanted[0] else None
    args["dweight"] = args["losses"].new_empty(args["weight"].shape) if wanted[1] else None
    return [it for it in map(args.get, ("losses", "dx", "dweight")) if it is not None]


def _launch(args: Arguments) -> None:
    """We have no product in float32, so there the chunks are PyTorch's work."""
    x, weight, labels, dlosses, cap = (
        args[it] for it in ("x", "weight", "labels", "dlosses", "softcap")
    )
    if x.dtype != torch.float32:
        return _native.linear_cross_entropy(args)
    is_used, known = labels != args["ignore_index"], labels.clamp(0, len(weight) - 1).long()
    shares = torch.where(known == labels, x.new_ones(()), math.nan).where(is_used, 0.0)
    factors = shares if dlosses is None else (shares * dlosses).where(is_used, 0.0)
    step = max(_WIDE_LOGITS // len(weight), 256)
    for first in range(0, max(len(x), 1), step):
        rows = slice(first, first + step)
        logits = torch.mm(x[rows], weight.T, out=x.new_empty(0))
        logits = logits if cap is None else logits.div_(cap).tanh_().mul_(cap)
        logprobs, own = logits.log_softmax(1), known[rows, None]
        args["losses"][rows] = (logprobs.gather(1, own)[:, 0] * -shares[rows]).where(
            is_used[rows], 0.0
        )
        if any(args["wanted"]):
            slopes = logprobs.exp_()
            slopes.scatter_(1, own, slopes.gather(1, own) - 1).mul_(factors[rows, None])
            if cap is not None:
                slopes *= logits.div_(cap).square_().neg_().add_(1)
            if args["dx"] is not None:
                torch.mm(slopes, weight, out=args["dx"][rows])
            if args["dweight"] is not None:
                args["dweight"].addmm_(slopes.T, x[rows], beta=min(first, 1))


_LOSS = define(
    "linear_cross_entropy(Tensor x, Tensor weight, Tensor labels, Tensor? dlosses,"
    " int ignore_index, float? softcap, bool[2] wanted) -> Tensor[]",
    _allocate,
    launch=_launch,
)
