"""Other libraries' norm classes, each confirmed by a probe, since their names mislead."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import _probe
from ._fused import fused_norm
from ._modules import Norm
from ._support import FLOATS, lack, takes
from ._swap import Swapped, first_input, subclass

# The size of each row of a probe. The small ones show eps, and the large ones a clamp.
_SIZES = (1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1, 1, 1, 10, 100, 1e4)
_WIDTH = 64
# With the same roundings nearly all 16-bit results are equal, and with others three quarters.
_LEAST_EQUAL = 0.95


class Way(NamedTuple):
    """How a class rounds, for one type of input and one of weight."""

    dtype: torch.dtype
    weight_dtype: torch.dtype | None
    round_before_weight: bool = False
    rounds_offset: bool = False


class NormRecipe(NamedTuple):
    rms: bool
    offset: float
    eps: str | float
    """An attribute's name, or a constant."""
    weight: str | None
    bias: str | None
    ways: tuple[Way, ...]


class OtherNorm(Swapped, Norm):
    _recipe: NormRecipe

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x = first_input(args, kwargs)
        options = self._fused_options(x)
        return super().forward(*args, **kwargs) if options is None else fused_norm(x, **options).out

    def _fused_options(self, x: Tensor) -> dict[str, Any] | None:
        if not takes(x):
            return None
        rms, offset, eps, weight_name, bias_name, ways = self._recipe
        weight = None if weight_name is None else getattr(self, weight_name)
        shape = x.shape[-1:] if weight is None else weight.shape
        weight_dtype = None if weight is None else weight.dtype
        for way in ways:
            if way.dtype == x.dtype and way.weight_dtype == weight_dtype:
                break
        else:
            lack(f"{self._original.__name__} on {x.dtype} with weights of {weight_dtype}")
            return None
        if x.dim() == 0 or x.shape[-len(shape) :] != shape or hasattr(weight, "device_mesh"):
            lack("a norm whose weight is broadcast or distributed")
            return None
        return {
            "normalized_shape": shape,
            "weight": weight + offset if way.rounds_offset and weight is not None else weight,
            "bias": None if bias_name is None else getattr(self, bias_name),
            "eps": getattr(self, eps) if isinstance(eps, str) else eps,
            "rms": rms,
            "weight_offset": 0.0 if way.rounds_offset else offset,
            "round_before_weight": way.round_before_weight,
        }


def probe_key(module: nn.Module) -> tuple[object, ...] | None:
    """Equal for modules on which a probe finds the same. None for one that cannot be a norm."""
    shapes = {name: it.shape for name, it in module.named_parameters(recurse=False)}
    # A buffer that a checkpoint fills could be a weight, which a probe would take for a constant.
    stored = set(module._buffers) - module._non_persistent_buffers_set
    is_torchs = type(module).forward.__module__.startswith("torch.")
    if is_torchs or module._modules or stored or len(shapes) > 2 or len(set(shapes.values())) > 1:
        return None
    plain = (bool, int, float, str, tuple, type(None))
    own = [(name, it) for name, it in vars(module).items() if not name.startswith("_")]
    settings = [(name, repr(it) if isinstance(it, plain) else id(it)) for name, it in own]
    return type(module), *shapes.items(), *settings


def recipe_of(module: nn.Module) -> NormRecipe | None:
    if len(_probe.arguments(module)) != 1:
        return None
    twin = _probe.twin_of(module)
    shape = next((it.shape for it in twin.parameters()), None)
    shape = shape or getattr(module, "normalized_shape", _WIDTH)
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    sizes = torch.tensor(_SIZES, dtype=torch.float32).reshape(-1, *[1] * len(shape))
    x = ((_probe.normal((len(_SIZES), *shape)) + 0.5) * sizes).unflatten(0, (2, -1))
    theirs = _behaviour(twin, x)
    for recipe in _candidates(twin):
        if _probe.are_close(_probe.attempt(_behaviour, _as(twin, recipe), x), theirs):
            ways = [_way(twin, recipe, x, *types) for types in _types(recipe)]
            return recipe._replace(ways=tuple(way for way in ways if way is not None))
    return None


def _candidates(twin: nn.Module) -> Iterator[NormRecipe]:
    names: list[Any] = [name for name, _ in twin.named_parameters()]
    floats = [name for name, it in vars(twin).items() if type(it) is float and 0 <= it < 1]
    offsets = (0.0, 1.0) if names else (0.0,)
    way = Way(torch.float32, torch.float32 if names else None)
    for order, eps, rms, offset in product(
        permutations(names), (*floats, 1e-5, 1e-6), (True, False), offsets
    ):
        yield NormRecipe(rms, offset, eps, *(*order, None, None)[:2], (way,))  # type: ignore[call-arg,arg-type]


def _as(twin: nn.Module, recipe: NormRecipe) -> Any:
    """Ours, on the same parameters."""
    ours = object.__new__(subclass(type(twin), OtherNorm, recipe))
    vars(ours).update(vars(twin))
    return ours


@torch.enable_grad()
def _behaviour(norm: nn.Module, x: Tensor) -> list[Tensor]:
    """Its gradients, and its results in each mode and for 1 to 3 leading dimensions."""
    x = x.clone().requires_grad_()
    y = norm.train()(x)
    gradients = torch.autograd.grad(y, (x, *norm.parameters()), _probe.normal(y.shape, 1))
    return [*gradients, y, norm.eval()(x.flatten(0, 1)), norm(x.unflatten(1, (2, -1)))]


def _types(recipe: NormRecipe) -> Iterator[tuple[torch.dtype, torch.dtype | None]]:
    return product(FLOATS, FLOATS if recipe.weight else (None,))


def _way(twin: Any, recipe: NormRecipe, x: Tensor, dtype: torch.dtype, own: Any) -> Way | None:
    """The roundings that give the class's own results for these types, if any do."""
    twin, x = _probe.twin_of(twin).to(own or dtype), (_probe.normal(x.shape) + 0.5).to(dtype)
    theirs = _probe.attempt(twin, x)
    if theirs is None or theirs.dtype != dtype:
        return None
    for rounds_offset, rounds in product((False, True), repeat=2):
        way = Way(dtype, own, rounds, rounds_offset)
        ours = _as(twin, recipe._replace(ways=(way,)))(x)
        if dtype == torch.float32:
            if _probe.are_close([ours], [theirs]):
                return way
        elif (ours == theirs).float().mean() >= _LEAST_EQUAL:
            return way
    return None
