"""Rotary position embedding."""

from typing import Any

from torch import Tensor, contiguous_format, empty_like

from .. import _native
from .._dispatch.autograd import Arguments, Backward, Needs
from .._dispatch.operation import define
from .norm_backward import norm_backward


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
    v: Tensor | None = None,
    k_cache: Tensor | None = None,
    v_cache: Tensor | None = None,
    slots: Tensor | None = None,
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
        v: Has k's shape. It, the caches and `slots` are given together or not at all.
        k_cache: [pages, page size, heads, D], as v_cache is. They get the turned k, and v as it is.
        slots: [...], in int32 or int64: each token's page * page size + offset. A slot that is
            negative or past the end writes nothing.
    """
    args = {
        "q": q,
        "k": k,
        "cos": cos,
        "sin": sin,
        "positions": positions,
        "q_weight": q_weight,
        "k_weight": k_weight,
        "interleaved": interleaved,
        "eps": eps,
        "weight_offset": weight_offset,
        "inverse": False,
    }
    new, in_place = _ROPE, _ROPE_IN_PLACE
    if v is not None or k_cache is not None or v_cache is not None or slots is not None:
        caching = {"v": v, "k_cache": k_cache, "v_cache": v_cache, "slots": slots}
        for name, tensor in caching.items():
            if tensor is None:
                raise ValueError(f"{name} is missing: v, k_cache, v_cache and slots go together")
        args |= caching
        new, in_place = _CACHING, _CACHING_IN_PLACE
    if inplace:
        in_place(args)
    else:
        q, k = new(args)
    return q, k


def _allocate(args: Arguments) -> tuple[Tensor, Tensor]:
    args.setdefault("slots", None)
    q = args["q_out"] = empty_like(args["q"], memory_format=contiguous_format)
    k = args["k_out"] = empty_like(args["k"], memory_format=contiguous_format)
    return q, k


def _allocate_none(args: Arguments) -> None:
    args.setdefault("slots", None)
    args["q_out"] = args["k_out"] = None


def _rule(ctx: Any, args: Arguments, needs: Needs, _result: object) -> Backward | str:
    """Turns the gradients back, and takes them through the norms."""
    if "cos" in needs or "sin" in needs:
        return "for cos and sin"
    q_weight, k_weight = args["q_weight"], args["k_weight"]
    q, k = None if q_weight is None else args["q"], None if k_weight is None else args["k"]
    ctx.save_for_backward(q, k, q_weight, k_weight, args["cos"], args["sin"], args["positions"])
    turn = {"interleaved": args["interleaved"], "inverse": not args["inverse"], **_NO_NORMS}
    norm = {"axes": 1, "rms": True, "eps": args["eps"], "weight_offset": args["weight_offset"]}

    def backward(*tensors: Any) -> dict[str, Tensor]:
        q, k, q_weight, k_weight, cos, sin, positions, dq, dk = tensors
        dq, dk = _ROPE({"q": dq, "k": dk, "cos": cos, "sin": sin, "positions": positions, **turn})
        found = {"q": dq, "k": dk}
        for head, x, weight in (("q", q, q_weight), ("k", k, k_weight)):
            names = {"input": head, "weight": f"{head}_weight"}
            wanted = {role: needs[name] for role, name in names.items() if name in needs}
            if weight is not None and wanted:
                back = norm_backward(wanted, input=x, gradient=found[head], weight=weight, **norm)
                found |= {names[role]: it for role, it in back.items()}
        return found

    return backward


_NO_NORMS = {"q_weight": None, "k_weight": None, "eps": 1e-6, "weight_offset": 0.0}
_OTHERS = (
    "Tensor cos, Tensor sin, Tensor? positions, Tensor? q_weight, Tensor? k_weight,"
    " bool interleaved, float eps, float weight_offset, bool inverse"
)
_ROPE = define(f"rope(Tensor q, Tensor k, {_OTHERS}) -> (Tensor, Tensor)", _allocate, _rule)
_ROPE_IN_PLACE = define(
    f"rope_(Tensor(a!) q, Tensor(b!) k, {_OTHERS}) -> ()", _allocate_none, launch=_native.rope
)
_CACHES = "Tensor v, Tensor(c!) k_cache, Tensor(d!) v_cache, Tensor slots"
_CACHING = define(
    f"rope_and_cache(Tensor q, Tensor k, {_CACHES}, {_OTHERS}) -> (Tensor, Tensor)",
    _allocate,
    launch=_native.rope,
)
_CACHING_IN_PLACE = define(
    f"rope_and_cache_(Tensor(a!) q, Tensor(b!) k, {_CACHES}, {_OTHERS}) -> ()",
    _allocate_none,
    launch=_native.rope,
)
