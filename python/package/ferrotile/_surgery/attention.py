"""Attention modules, whose own forward runs with our kernel for RoPE and the norms before it."""

import ast
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from . import probe
from .fp8 import Coding, Fed, shared_coding
from .modules import Norm
from .rotation import Rotation, angles, rotate, rotation_of
from .source import Source, only_argument, source_of
from .support import edited, is_too_small, takes
from .swap import Fusion, change_class, is_bare, is_current, subclass

# The global function that transformers' models, and those modelled on them, call.
_ROTATE = "apply_rotary_pos_emb"
_INPUT = "hidden_states"


class AttentionRecipe(NamedTuple):
    rotation: Rotation
    forward: Any
    norms: tuple[str, ...]
    """The children that normalise each head, if they wait for the rotation."""
    inputs: tuple[str, ...]
    """The children that take the input, if nothing else reads it."""


class Attention(Fusion, Fed):
    _recipe: AttentionRecipe
    _fuses = "RoPE"

    @staticmethod
    def _should_fuse(module: nn.Module) -> bool:
        code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
        return code is not None and _ROTATE in code.co_names

    @staticmethod
    def _recipe_of(module: nn.Module) -> Any:
        return _recipe_of(module)

    @classmethod
    def _recipe_within(cls, module: nn.Module, ancestors: Sequence[nn.Module]) -> Any:
        recipe = _recipe_of(module)
        return recipe if recipe is not None and _runs(module, recipe, ancestors) else None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not is_current(self):
            edited(self._original.__name__)
            return super().forward(*args, **kwargs)
        x = args[0] if args else kwargs.get(_INPUT)
        if is_too_small(self, x):
            return super().forward(*args, **kwargs)
        if isinstance(x, Tensor) and (coding := self._coding(x)) is not None and takes(x):
            if args:
                args = (coding.encode(x), *args[1:])
            else:
                kwargs[_INPUT] = coding.encode(x)
        return self._recipe.forward(self, *args, **kwargs)

    def _coding(self, x: Tensor) -> Coding | None:
        return shared_coding(self, self._recipe.inputs, x) if is_current(self) else None

    def _ferrotile_heads(self, name: str, x: Any, is_turned: bool) -> Any:
        heads = _Heads(getattr(self, name), x, is_turned)
        return heads if isinstance(heads.norm, Norm) and is_bare(heads.norm) else _normed(heads)

    def _ferrotile_normed(self, heads: Any) -> Any:
        return _normed(heads)

    def _ferrotile_rotate(self, theirs: Any, q: Any, k: Any, cos: Any, sin: Any) -> Any:
        rotation = self._recipe.rotation
        # The compiler cannot look at the tables' values, and fuses the model's own code.
        if is_compiling():
            return theirs(_normed(q), _normed(k), cos, sin)
        # The kernels library keeps a stand-in for the function here, whose forward it may replace.
        is_replaced = not all(map(is_bare, vars(self).get("_kernel_funcs", {}).values()))
        if theirs is not rotation.function or is_replaced or not rotation.facts.hold(theirs):
            edited(_ROTATE)
            return theirs(_normed(q), _normed(k), cos, sin)
        norms = _fused_norms(q, k)
        x = [_turned(it, it.x) if norms else _normed(it) for it in (q, k)]
        if (tables := angles(rotation, *x, cos, sin)) is not None:  # type: ignore[call-arg]
            return rotate(rotation.interleaved, *x, *tables, **norms)
        return theirs(*(map(_normed, (q, k)) if norms else x), cos, sin)


class _Heads(NamedTuple):
    """Their norm waits for the rotation, which is all that reads them."""

    norm: Any
    x: Any
    is_turned: bool


def _turned(heads: _Heads, x: Tensor) -> Tensor:
    return x.transpose(1, 2) if heads.is_turned else x


def _normed(it: Any) -> Any:
    return _turned(it, it.norm(it.x)) if isinstance(it, _Heads) else it


def _fused_norms(q: Any, k: Any) -> dict[str, Any]:
    """rope's arguments for both norms, if it can do them."""
    if not (isinstance(q, _Heads) and isinstance(k, _Heads)):
        return {}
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


@probe.apart
def _recipe_of(module: nn.Module) -> AttentionRecipe | None:
    forward = type(module).forward
    source, own = source_of(forward), inspect.unwrap(forward)
    if source is None or (rotation := rotation_of(own.__globals__[_ROTATE])) is None:
        return None
    edits, norms, this = dict[ast.AST, str](), list[str](), source.this
    for call in filter(_is_rotation, ast.walk(source.function)):
        arguments = "{func}, {args0}, {args1}, {args2}, {args3}"
        edits[call] = f"{this}._ferrotile_rotate({arguments})"
        waiting, last = _waiting_norms(module, source, call)
        for variable, value, norm in waiting:
            norms.append(name := str(source.child(norm)))
            edits[norm] = f"{this}._ferrotile_heads({name!r}, {{args0}}, {value is not norm})"
            if value is not norm:
                edits |= {value: "{func}", value.func: "{value}"}
            if isinstance(last, ast.If):
                catch_up = f"{variable} = {this}._ferrotile_normed({variable})"
                edits[last] = f"{edits.get(last, '{it}')}\n{catch_up}"
    # Codes pass through each decorator, so it must be one that does not look at them.
    is_plain = own is inspect.unwrap(forward, stop=lambda it: not _is_known(it))
    is_first = [it.arg for it in source.function.args.args[1:2]] == [_INPUT]
    inputs = source.takers(source.reads(_INPUT)) if is_plain and is_first else ()
    return (
        AttentionRecipe(rotation, source.rewritten(edits), tuple(norms), inputs) if edits else None
    )


def _is_known(decorator: Any) -> bool:
    return decorator.__globals__["__name__"].partition(".")[0] in ("transformers", "kernels")


def _is_rotation(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name), [_, _, _, _] as args, []) if name == _ROTATE:
            return not any(isinstance(it, ast.Starred) for it in args)
    return False


def _waiting_norms(module: nn.Module, source: Source, rotation: Any) -> tuple[list[Any], Any]:
    """For q and k, the variable, its expression and the norm in that, if nothing reads the variable
    but the rotation. And the statement with that, which gives both new values or is an `if`."""
    found, body = list[Any](), source.function.body
    end, last = next((at, it) for at, it in enumerate(body) if rotation in ast.walk(it))
    names = [getattr(it, "id", None) for it in rotation.args[:2]]
    assignment: Any = source.parents[rotation]
    if not (
        isinstance(assignment, ast.Assign)
        and assignment in (last, *(last.body if isinstance(last, ast.If) else ()))
        and [getattr(it, "id", "") for it in getattr(assignment.targets[0], "elts", ())] == names
    ):
        return [], last
    for at in reversed(range(end)):
        if len(found) == 2 or _may_write(body[at + 1]):
            break
        match body[at]:
            case ast.Assign([ast.Name(name)], value) if name in names:
                norm = _unturned(value)
                is_norm = isinstance(module._modules.get(source.child(norm) or ""), Norm)
                is_unread = source.reads(name, at + 1, end + 1) == [
                    rotation.args[names.index(name)]
                ]
                if is_norm and is_unread and only_argument(norm) is not None:
                    found.append((name, value, norm))
    return found if len(found) == 2 else [], last


def _unturned(value: ast.expr) -> ast.expr:
    match value:
        case ast.Call(ast.Attribute(inner, "transpose"), [ast.Constant(1), ast.Constant(2)], []):
            return inner
    return value


def _may_write(statement: ast.stmt) -> bool:
    """Whether it may change a tensor in place, as far as its names say."""
    return any(
        isinstance(it, ast.AugAssign)
        or (isinstance(it, ast.Subscript) and isinstance(it.ctx, ast.Store))
        or (isinstance(it, ast.Attribute) and it.attr.endswith("_"))
        or (isinstance(it, ast.keyword) and it.arg in ("out", "inplace"))
        for it in ast.walk(statement)
    )


@probe.apart
def _runs(module: nn.Module, recipe: AttentionRecipe, ancestors: Sequence[nn.Module]) -> bool:
    """Whether a twin gives the same with our kernel, on the model's own tables."""
    children: dict[str, Any] = dict(module.named_children())
    stubs = {n: probe.Stub(it.out_features) for n, it in children.items() if probe.is_linear(it)}
    twin, x, seen = probe.twin_of(module, stubs).eval(), probe.normal((2, 6, 64), 0), []
    tables = _tables(ancestors, x)
    for kind in (type(module), subclass(type(module), Attention, recipe)):
        change_class(twin, kind)
        result = twin(x, position_embeddings=tables, attention_mask=None)
        seen.append([result[0] if isinstance(result, tuple) else result])
        for stub in stubs.values():
            seen[-1] += stub.inputs
            stub.inputs.clear()
    return probe.are_close(*seen)


def _tables(ancestors: Sequence[nn.Module], x: Tensor) -> Any:
    """From the nearest rotary embedding. One with several kinds of layer names each in a buffer."""
    positions = torch.arange(x.shape[0] * x.shape[1]).reshape(x.shape[:2])
    for child in (child for ancestor in ancestors for child in ancestor.children()):
        for name in child._buffers:
            if name.endswith("inv_freq"):
                kind = name.removesuffix("inv_freq").rstrip("_")
                return probe.twin_of(child)(x, positions, *filter(None, [kind]))
    raise LookupError("the model has no rotary embedding")
