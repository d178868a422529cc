"""Attention modules, whose own forward runs with our kernel for RoPE and the norms before it."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from types import CellType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import _probe
from ._fp8 import Coding, Fed, shared_coding
from ._modules import Norm
from ._rope import rope
from ._support import lack, needs_gradient, takes
from ._swap import View, first_input, is_bare

# The global function that transformers' models, and those modelled on them, call.
_ROTATE = "apply_rotary_pos_emb"


class AttentionRecipe(NamedTuple):
    interleaved: bool
    table: str
    """Where a table has each pair's angle: in its "half", its "evens" or "all" of it."""
    norms: tuple[str, ...]
    """The children that normalise each head, if they are fused."""
    inputs: tuple[str, ...] = ()
    """The children that take the input, if nothing else reads it."""


class Attention(Fed):
    _recipe: AttentionRecipe
    _forward: Any

    def __init_subclass__(cls) -> None:
        forward = cls._original.forward
        theirs = inspect.unwrap(forward).__globals__[_ROTATE]
        cls._forward = staticmethod(_rebound(forward, partial(_rotate, theirs, cls._recipe)))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x = first_input(args, kwargs)
        if takes(x) and (coding := self._coding(x)) is not None:
            codes = coding.encode(x)
            if args:
                args = (codes, *args[1:])
            else:
                kwargs = {name: codes if it is x else it for name, it in kwargs.items()}
        # A layer that is given no tables does not rotate, and its norms cannot wait for that.
        tables = kwargs.get("position_embeddings", args[1] if len(args) > 1 else None)
        names = self._recipe.norms if isinstance(tables, tuple | list) else ()
        norms = {name: getattr(self, name) for name in names}
        if not (norms and all(isinstance(it, Norm) and is_bare(it) for it in norms.values())):
            return self._forward(self, *args, **kwargs)
        view = View(self, {name: partial(_Unnormed, norm) for name, norm in norms.items()})
        return self._forward(view, *args, **kwargs)

    def _coding(self, x: Tensor) -> Coding | None:
        return shared_coding(self, self._recipe.inputs, x)


def _rebound(function: Any, rotate: Callable[..., Any]) -> Any:
    """A copy of `function`, and of the decorators around it, that finds `rotate` as the global."""
    scope, cells, inner = (
        function.__globals__,
        function.__closure__,
        vars(function).get("__wrapped__"),
    )
    if inner is None:
        # With the name, the compiler would look the globals up in that module.
        scope = {key: it for key, it in scope.items() if key != "__name__"} | {_ROTATE: rotate}
    elif any(cell.cell_contents is inner for cell in cells or ()):
        ours = CellType(_rebound(inner, rotate))
        cells = tuple(ours if cell.cell_contents is inner else cell for cell in cells)
    else:
        raise TypeError("a decorator hides the forward")
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class _Unnormed:
    """Heads whose norm waits for the rotation."""

    def __init__(self, norm: Norm, x: Tensor) -> None:
        self.norm, self.x = norm, x

    def transpose(self, first: int, second: int) -> "_Unnormed":
        return _Unnormed(self.norm, self.x.transpose(first, second))


def _rotate(
    theirs: Callable[..., Any], recipe: AttentionRecipe, q: Any, k: Any, cos: Any, sin: Any
) -> Any:
    """q and k are [batch, heads, tokens, D], and the tables [batch or 1, tokens, width]."""
    norms = _fused_norms(q, k) if isinstance(q, _Unnormed) and isinstance(k, _Unnormed) else {}
    if norms and _suits(q.x, k.x, cos, sin):
        q, k = q.x, k.x
    else:
        q, k = (it.norm(it.x) if isinstance(it, _Unnormed) else it for it in (q, k))
        if not _suits(q, k, cos, sin):
            return theirs(q, k, cos, sin)
        norms = {}
    q, k, batch = q.transpose(1, 2), k.transpose(1, 2), (q.shape[0], q.shape[2])
    is_shared = cos.shape[0] == 1
    if not is_shared:
        q, k = q.flatten(0, 1), k.flatten(0, 1)
    cos, sin = (_angles(it.flatten(0, 1), recipe.table) for it in (cos, sin))
    q, k = rope(q, k, cos, sin, interleaved=recipe.interleaved, **norms)
    if not is_shared:
        q, k = q.unflatten(0, batch), k.unflatten(0, batch)
    return q.transpose(1, 2), k.transpose(1, 2)


def _angles(table: Tensor, where: str) -> Tensor:
    if where == "half":
        return table[:, : table.shape[1] // 2]
    return table[:, ::2] if where == "evens" else table


def _suits(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> bool:
    if not takes(q):
        return False
    if (
        (q.dim(), k.dim(), cos.dim()) == (4, 4, 3)
        and (q.dtype, q.shape[0], q.shape[2:]) == (k.dtype, k.shape[0], k.shape[2:])
        and (cos.shape[0] == 1 or cos.shape[0] == q.shape[0])
        and cos.shape[1] == q.shape[2]
        and cos.dtype in (q.dtype, torch.float32)
        and not needs_gradient(cos, sin)
    ):
        return True
    lack("RoPE with these shapes or types, or with tables that are trained")
    return False


def _fused_norms(q: _Unnormed, k: _Unnormed) -> dict[str, Any]:
    """rope's arguments for both norms, if it can do them."""
    first, second = q.norm._fused_options(q.x), k.norm._fused_options(k.x)
    if first is None or second is None:
        return {}
    for it in (first, second):
        if (
            not it["rms"]
            or it["bias"] is not None
            or it["weight"] is None
            or it["weight"].dim() > 1
        ):
            return {}
    if (first["eps"], first["weight_offset"]) != (second["eps"], second["weight_offset"]):
        return {}
    weights = {"q_weight": first["weight"], "k_weight": second["weight"]}
    return {"eps": first["eps"], "weight_offset": first["weight_offset"], **weights}


def calls_rope(module: nn.Module) -> bool:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and _ROTATE in code.co_names


def recipe_of(module: nn.Module, ancestors: Sequence[nn.Module]) -> AttentionRecipe | None:
    """The probe takes the model's own tables, since only those show where a pair's angle is."""
    x, tables = _probe.normal(_probe.SHAPE), _tables(ancestors)
    children: dict[str, Any] = dict(module.named_children())
    stubs = {n: _probe.Stub(it.out_features) for n, it in children.items() if _probe.is_linear(it)}
    twin = _probe.twin_of(module, stubs)
    norms = tuple(name for name, child in children.items() if isinstance(child, Norm))

    def run(x: object) -> Any:
        return twin(x, position_embeddings=tables, attention_mask=None)

    recipes = (
        AttentionRecipe(interleaved, table, fused)
        for table, interleaved, fused in product(
            ("half", "evens", "all"), (False, True), dict.fromkeys((norms, ()))
        )
    )
    found: AttentionRecipe | None = _probe.confirm(twin, lambda: run(x), Attention, recipes)
    return found and found._replace(inputs=_probe.takers(twin, run, x))


def _tables(ancestors: Sequence[nn.Module]) -> Any:
    """From the nearest rotary embedding. One with several kinds of layer names each in a buffer."""
    batch, tokens, _ = _probe.SHAPE
    positions = torch.arange(batch * tokens).reshape(batch, tokens)
    for child in (child for ancestor in ancestors for child in ancestor.children()):
        for name in child._buffers:
            if name.endswith("inv_freq"):
                kind = name.removesuffix("inv_freq").rstrip("_")
                x = _probe.normal(_probe.SHAPE)
                return _probe.twin_of(child)(x, positions, *filter(None, [kind]))
    raise LookupError("the model has no rotary embedding")
