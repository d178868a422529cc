"""Attention, and its gradients."""

from typing import Any

from torch import Tensor, contiguous_format, empty_like, float32, zeros_like

from .._dispatch.autograd import Arguments, Backward, Needs
from .._dispatch.operation import define


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    scale: float | None = None,
    k_starts: Tensor | None = None,
    k_ends: Tensor | None = None,
    pages: Tensor | None = None,
    ends: Tensor | None = None,
    pad_queries: bool = False,
    return_lse: bool = False,
) -> Any:
    """Scaled dot-product attention, whose bits for a token depend only on it and on its keys.

    Args:
        q: [B, Sq, H, D] in float16 or bfloat16, as the result is. D is a multiple of 8 up to 256.
        k: [B, Sk, Hk, D], as v is. Hk divides H.
        causal: A query sees only the keys up to its own. The last query is at the last key.
        window: A query sees only that many keys, which end with its own.
        softcap: Makes each score s into softcap * tanh(s / softcap).
        sinks: [H]: a score for each head that joins the denominator.
        scale: What the products are multiplied by. The default is 1 / sqrt(D).
        k_starts: int32 [B]: each sequence's first key.
        k_ends: int32 [B]: where its keys end, and so where its last query is.
        pages: int32 [B, P]: its pages, where k and v are [pages, page size, Hk, D].
        ends: int32 [B]: where each sequence ends, where they are packed as [T, heads, D].
        pad_queries: The last query is at the last of all Sk keys, as with padding on the right.
        return_lse: Also returns the logarithm of each denominator, as float32 [B, Sq, H].

    A query that sees no key gives zeros. A bad start, end or page gives NaN.
    """
    args = {
        "q": q,
        "k": k,
        "v": v,
        "pages": pages,
        "sinks": sinks,
        "k_starts": k_starts,
        "k_ends": k_ends,
        "ends": ends,
        "causal": causal,
        "pad_queries": pad_queries,
        "window": window,
        "softcap": softcap,
        "scale": scale,
    }
    out, lse = _ATTENTION(args)
    return (out, lse) if return_lse else out


def _allocate(args: Arguments) -> tuple[Tensor, Tensor]:
    q = args["q"]
    out = args["out"] = empty_like(q, memory_format=contiguous_format)
    lse = args["lse"] = q.new_empty(q.shape[:-1], dtype=float32)
    return out, lse


def _allocate_gradients(args: Arguments) -> list[Tensor]:
    names = [name for name in _TRAINED if args[name] is not None]
    args["dsinks"] = None
    args.update({f"d{name}": empty_like(args[name]) for name in names})
    return [args[f"d{name}"] for name in names]


def _rule(ctx: Any, args: Arguments, _needs: Needs, result: tuple[Tensor, ...]) -> Backward | str:
    if args["pages"] is not None:
        return "with pages"
    names = (*_TRAINED, "k_starts", "k_ends", "ends")
    options = {it: args[it] for it in ("causal", "pad_queries", "window", "softcap", "scale")}
    ctx.save_for_backward(*[args[name] for name in names], *result)
    ctx.set_materialize_grads(False)

    def backward(*tensors: Any) -> dict[str, Tensor]:
        given = dict(zip((*names, "out", "lse", "dout", "dlse"), tensors, strict=True))
        if given["dout"] is None:
            given["dout"] = zeros_like(given["out"])
        return dict(zip(_TRAINED, _BACKWARD(given | options), strict=False))

    return backward


_TRAINED = ("q", "k", "v", "sinks")
_SHARED = (
    "Tensor? sinks, Tensor? k_starts, Tensor? k_ends, Tensor? ends, bool causal, bool pad_queries,"
    " int? window, float? softcap, float? scale"
)
_ATTENTION = define(
    f"attention(Tensor q, Tensor k, Tensor v, Tensor? pages, {_SHARED}) -> (Tensor, Tensor)",
    _allocate,
    _rule,
)
_BACKWARD = define(
    "attention_backward(Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Tensor dout,"
    f" Tensor? dlse, {_SHARED}) -> Tensor[]",
    _allocate_gradients,
)
