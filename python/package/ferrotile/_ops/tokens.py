"""Embedding, sampling and prefetching."""

from typing import Any

import torch
from torch import Tensor

from .._dispatch.autograd import Arguments, Backward, Needs
from .._dispatch.operation import define


def embed(tokens: Tensor, table: Tensor, *, scale: float = 1.0) -> Tensor:
    """Each token's row of `table`, times `scale`. A token that the table lacks gives NaN.

    Args:
        tokens: Of any shape, in int32 or int64.
        table: [V, H], in float32, float16 or bfloat16.
    """
    rows: Tensor = _EMBED({"tokens": tokens.reshape(-1), "table": table, "scale": scale})
    return rows.view(*tokens.shape, rows.shape[1])


def sample(
    logits: Tensor,
    *,
    temperature: float = 0.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    repetition_penalty: float = 1.0,
    seeds: Tensor | None = None,
    positions: Tensor | None = None,
    seen: Tensor | None = None,
    softcap: float | None = None,
) -> tuple[Tensor, Tensor]:
    """An int64 token from each row of logits, and its float32 log-probability.

    That is by the logits' own softmax, and has no gradient. A row that has a NaN, +inf or only
    -inf gives -1 and NaN.

    Args:
        logits: [B, V], in float32, float16 or bfloat16.
        temperature: With 0 the best token is taken, and of equals the lowest.
        top_k: Allows only so many of the best tokens, or with 0 all. A tie adds none.
        top_p: Then only the fewest of the best that have this share of what is left.
        min_p: And only those that have this share of the best one's probability.
        repetition_penalty: Divides the logit of each token in `seen`, or multiplies a negative one.
        seeds: int64 [B], which a temperature needs.
        positions: int32 [B]. A row's random numbers depend on its seed and this alone.
        seen: int32 [B, ceil(V / 32)], in which token t is bit t % 32 of word t // 32. The token
            that is drawn gets its bit set.
        softcap: First turns each logit x into softcap * tanh(x / softcap).
    """
    if (seeds is None) != (positions is None):
        raise ValueError("seeds and positions must be given together")
    if top_k < 0:
        raise ValueError(f"top_k is {top_k}, but must not be negative")
    tokens = logits.new_empty(logits.shape[:1], dtype=torch.int64)
    logprobs = torch.empty_like(tokens, dtype=torch.float32)
    args = {"logits": logits.detach(), "tokens": tokens, "logprobs": logprobs, "seen": seen}
    args |= {"seeds": seeds, "positions": positions}
    rule = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    _SAMPLE({**args, **rule, "repetition_penalty": repetition_penalty, "softcap": softcap})
    return tokens, logprobs


def prefetch(first: Tensor, second: Tensor) -> None:
    """Has L2 fetch two contiguous weights while the operation before this one runs.

    It changes no result. It pays behind attention to a short context, in a graph on Hopper.
    """
    _PREFETCH({"first": first.detach(), "second": second.detach()})


def _allocate(args: Arguments) -> Tensor:
    table: Tensor = args["table"]
    if table.dim() != 2:
        raise ValueError(f"table has shape {list(table.shape)}, but must be [V, H]")
    out = args["out"] = table.new_empty(args["tokens"].shape[0], table.shape[1])
    return out


def _rule(ctx: Any, args: Arguments, _needs: Needs, _result: Tensor) -> Backward:
    ctx.save_for_backward(args["tokens"])
    count, scale = args["table"].shape[0], args["scale"]

    def backward(tokens: Tensor, dout: Tensor) -> dict[str, Tensor]:
        # A token that the table lacks gets a row of its own, which is dropped.
        known = tokens.where((tokens >= 0) & (tokens < count), count)
        sums = torch.ops.aten.embedding_dense_backward(dout * scale, known, count + 1, -1, False)
        return {"table": sums[:count]}

    return backward


_EMBED = define("embed(Tensor tokens, Tensor table, float scale) -> Tensor", _allocate, _rule)
_PREFETCH = define("prefetch(Tensor first, Tensor second) -> ()")
_SAMPLE = define(
    "sample(Tensor logits, Tensor(a!) tokens, Tensor(b!) logprobs, Tensor(c!)? seen, Tensor? seeds,"
    " Tensor? positions, float temperature, int top_k, float top_p, float min_p,"
    " float repetition_penalty, float? softcap) -> ()"
)
