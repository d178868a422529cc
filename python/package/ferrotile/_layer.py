"""Transformer layers, whose own forward runs with a residual's sum fused into the norm after it.

The child before the sum gives an `_Addend`, whose `+` runs the fused kernel. The norm is then asked
for what that kernel has already computed.
"""

from functools import partial
from inspect import Parameter
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from . import _probe
from ._fp8 import Codes, shared_coding
from ._fused import fused_norm
from ._modules import Norm
from ._support import needs_gradient
from ._swap import Swapped, View, first_input, is_bare


class LayerRecipe(NamedTuple):
    fused: tuple[str, ...]
    """The child whose result is added and the norm of that sum, or nothing."""
    feeds: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Norms, each with the children that alone take its result."""


class Layer(Swapped):
    _recipe: LayerRecipe

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        state, (fused, feeds) = _Pass(self), self._recipe
        calls = {name: partial(state.normalise, name) for name in (*dict(feeds), *fused[1:])}
        # The compiler cannot trace a tensor plus another kind of object, and makes its own sum.
        if fused and not is_compiling():
            calls[fused[0]] = partial(state.produce, fused[0])
        return self._original.forward(View(self, calls), *args, **kwargs)


class _Pass:
    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.sum: Tensor | None = None
        self.normed: Any = None

    def produce(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self.layer, name)(*args, **kwargs)
        if isinstance(result, tuple):
            return (_Addend(self, result[0]), *result[1:])
        return _Addend(self, result)

    def add(self, x: Tensor, residual: Tensor) -> Any:
        name = self.layer._recipe.fused[1]
        is_alike = (x.shape, x.dtype, x.device) == (residual.shape, residual.dtype, residual.device)
        options = self.options(name, x, residual) if is_alike else None
        if options is None:
            return residual + x
        rounds = "quant_dtype" not in options
        result = fused_norm(x, residual=residual, round_residual=rounds, **options)
        self.sum, self.normed = result.residual, _as_input(result.out, result.scale, x.dtype)
        return self.sum

    def normalise(self, name: str, x: Tensor) -> Any:
        if self.sum is not None and x is self.sum and name == self.layer._recipe.fused[1]:
            return self.normed
        options = self.options(name, x, None)
        if options is None:
            return getattr(self.layer, name)(x)
        result = fused_norm(x, **options)
        return _as_input(result.out, result.scale, x.dtype)

    def options(self, name: str, x: Tensor, residual: Tensor | None) -> dict[str, Any] | None:
        """fused_norm's, with which it quantises if all that take the result want that."""
        norm = getattr(self.layer, name)
        options = norm._fused_options(x) if isinstance(norm, Norm) and is_bare(norm) else None
        if options is None or needs_gradient(residual, options["weight"], options["bias"]):
            return options
        coding = shared_coding(self.layer, dict(self.layer._recipe.feeds).get(name, ()), x)
        if coding is None or len(options["normalized_shape"]) > 1:
            return options
        # Roundings to 16 bits are lost in fp8's, and would take a slower kernel.
        quantisation = {"quant_dtype": coding.dtype, "quant_group": coding.group}
        return {**options, **quantisation, "round_before_weight": False}


def _as_input(out: Tensor, scale: Tensor | None, dtype: torch.dtype) -> Tensor | Codes:
    return out if scale is None else Codes(out, scale, dtype)


class _Addend:
    def __init__(self, state: _Pass, x: Tensor) -> None:
        self.state, self.x = state, x

    def __add__(self, residual: Tensor) -> Any:
        return self.state.add(self.x, residual)

    __radd__ = __add__


def is_layer(module: nn.Module) -> bool:
    """Whether it has a norm, and two children that are more than one layer each."""
    children = list(module.children())
    parts = [it for it in children if it._modules and next(it.parameters(), None) is not None]
    has_list = any(isinstance(it, nn.ModuleList) for it in parts)
    return len(parts) >= 2 and not has_list and any(isinstance(it, Norm) for it in children)


def recipe_of(module: nn.Module) -> LayerRecipe | None:
    # What attention gives beside its result differs between models and versions.
    recipes = (_probe.attempt(_recipe_with, module, others) for others in (1, 2, 0))
    return next(filter(None, recipes), None)


def _recipe_with(module: nn.Module, others: int) -> LayerRecipe | None:
    stubs = {
        name: _probe.Stub(None, _probe.SCALES, others if "att" in name else 0)
        for name, child in module.named_children()
        if not isinstance(child, Norm) and next(child.parameters(), None) is not None
    }
    twin = _probe.twin_of(module, stubs)
    norms = [name for name, child in twin.named_children() if isinstance(child, Norm)]
    weight = next(getattr(twin, norms[0]).parameters(), None)
    x = _probe.normal((*_probe.SHAPE[:2], _probe.SHAPE[2] if weight is None else len(weight)))
    needed = {
        it.name: None
        for it in _probe.arguments(module)[1:]
        if it.default is Parameter.empty and it.kind is Parameter.POSITIONAL_OR_KEYWORD
    }

    def run(**calls: Any) -> Any:
        return type(twin).forward(View(twin, calls), x, **needed)

    trace: list[tuple[str, Any, Any]] = []

    def traced(name: str, /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(twin, name)(*args, **kwargs)
        out = result[0] if isinstance(result, tuple) else result
        trace.append((name, first_input(args, kwargs), out))
        return result

    twin.eval()
    run(**{name: partial(traced, name) for name, _ in twin.named_children()})
    names = [name for name, *_ in trace]
    recipes = (
        LayerRecipe((before, norm))
        for (before, _, addend), (norm, total, _) in pairwise(trace)
        if norm in norms and names.count(before) == 1 and torch.equal(total, x + addend)
    )
    found = _probe.confirm(twin, lambda: twin(x, **needed), Layer, recipes) or LayerRecipe(())
    feeds = [
        (norm, _probe.takers(twin, lambda codes: run(**{norm: lambda _: codes}), x))  # noqa: B023
        for norm in norms
        if names.count(norm) == 1
    ]
    found = found._replace(feeds=tuple(feed for feed in feeds if feed[1]))
    return found if any(found) else None
