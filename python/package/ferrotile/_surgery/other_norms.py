"""Other libraries' norm classes, each confirmed by a probe, since their names mislead."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._ops.fused import fused_norm
from .._ops.norm import RMS_EPS
from . import probe
from .facts import Facts
from .modules import Norm
from .support import FLOATS, edited, lack, takes
from .swap import Confirmed, is_current, only_input, subclass
from .watch import NORM, Watch

# The size of each row of a probe. The small ones show eps.
_SIZES = (1e-12, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1, 10, 1e4, 1e8, 1e11)
# For a norm that takes any width. No group divides both.
_WIDTHS = (64, 67)
# With the same roundings nearly all 16-bit results are equal, and with others three quarters.
_LEAST_EQUAL = 0.95


class Way(NamedTuple):
    """How a class rounds, for one type of input and one of weight."""

    dtype: torch.dtype
    weight_dtype: torch.dtype | None
    round_before_weight: bool = False
    rounds_offset: bool = False
    minds_autocast: bool = False


class NormRecipe(NamedTuple):
    rms: bool
    offset: float
    eps: float
    weight: str | None
    bias: str | None
    ways: tuple[Way, ...]
    shape: tuple[int, ...] | None = None
    """None if it takes rows of any width."""
    facts: Any = None


class OtherNorm(Confirmed, Norm):
    _recipe: NormRecipe

    @staticmethod
    def _recipe_of(module: nn.Module) -> Any:
        return _recipe_of(module) if _may_be_one(module) else None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x = only_input(args, kwargs)
        options = self._fused_options(x)
        return super().forward(*args, **kwargs) if options is None else fused_norm(x, **options).out

    def _fused_options(self, x: Tensor) -> dict[str, Any] | None:
        rms, offset, eps, weight_name, bias_name, ways, shape, facts = self._recipe
        if not takes(x):
            return None
        if not (is_current(self) and facts.hold(self)):
            edited(self._original.__name__)
            return None
        weight = None if weight_name is None else getattr(self, weight_name)
        weight_dtype = None if weight is None else weight.dtype
        for way in ways:
            if way.dtype == x.dtype and way.weight_dtype == weight_dtype:
                break
        else:
            lack(f"{self._original.__name__} on {x.dtype} with weights of {weight_dtype}")
            return None
        if way.minds_autocast and torch._C._is_any_autocast_enabled():
            lack(f"{self._original.__name__} under autocast")
            return None
        shape = shape or x.shape[-1:]
        is_whole = weight is None or (weight.shape == shape and not hasattr(weight, "device_mesh"))
        if x.dim() == 0 or x.shape[-len(shape) :] != shape or not is_whole:
            lack("a norm whose weight is broadcast or distributed")
            return None
        return {
            "normalized_shape": shape,
            "weight": weight + offset if way.rounds_offset and weight is not None else weight,
            "bias": None if bias_name is None else getattr(self, bias_name),
            "eps": eps,
            "rms": rms,
            "weight_offset": 0.0 if way.rounds_offset else offset,
            "round_before_weight": way.round_before_weight,
        }


def _may_be_one(module: nn.Module) -> bool:
    shapes = [it.shape for it in module.parameters(recurse=False)]
    is_torchs = str(getattr(type(module).forward, "__module__", "")).startswith("torch.")
    return not (is_torchs or module._modules) and len(shapes) <= 2 and len(set(shapes)) <= 1


@probe.remembered
def _recipe_of(module: nn.Module) -> NormRecipe | None:
    if not probe.has_one_argument(module):
        return None
    twin = probe.twin_of(module)
    shape: Any = next((it.shape for it in twin.parameters()), None)
    shape = shape or getattr(module, "normalized_shape", None)
    shape = (shape,) if isinstance(shape, int) else shape and tuple(shape)
    inputs = [_input(it) for it in ([shape] if shape else zip(_WIDTHS))]
    watch = Watch(NORM, is_width_fixed=bool(shape))
    theirs = _behaviour(twin, inputs, watch.run)
    steps, facts = watch.steps, Facts(module, watch)
    for recipe in _candidates(twin, steps):
        recipe = recipe._replace(shape=shape, facts=facts)
        if probe.are_close(probe.attempt(_behaviour, _as(twin, recipe), inputs), theirs):
            pairs = product(FLOATS, FLOATS if recipe.weight else (None,))
            ways = [probe.attempt(_way, twin, recipe, watch, steps, Way(*it)) for it in pairs]
            return recipe._replace(ways=tuple(filter(None, ways)), facts=Facts(module, watch))
    return None


def _input(shape: tuple[int, ...]) -> Tensor:
    sizes = torch.tensor(_SIZES, dtype=torch.float32).reshape(-1, *[1] * len(shape))
    return ((probe.normal((len(_SIZES), *shape), 0) + 0.5) * sizes).requires_grad_()


def _candidates(twin: nn.Module, steps: list[tuple[Any, ...]]) -> Iterator[NormRecipe]:
    names: list[Any] = [name for name, _ in twin.named_parameters()]
    floats = [it for _, *floats in steps for it in floats if 0 <= it < 1]
    offsets = (0.0, 1.0) if names else (0.0,)
    way = Way(torch.float32, torch.float32 if names else None)
    for order, eps, rms, offset in product(
        permutations(names), (*floats, RMS_EPS, 1e-5, 0.0), (True, False), offsets
    ):
        weight, bias = [*order, None, None][:2]
        yield NormRecipe(rms, offset, eps, weight, bias, (way,))


def _as(twin: nn.Module, recipe: NormRecipe) -> Any:
    """Ours, on the same parameters."""
    ours = object.__new__(subclass(type(twin), OtherNorm, recipe))
    vars(ours).update(vars(twin))
    return ours


def _behaviour(norm: nn.Module, inputs: list[Tensor], run: Any = nn.Module.__call__) -> Any:
    """Its results for 1 to 3 leading dimensions, and their gradients."""
    views = (x.unflatten(0, lead) for x in inputs for lead in ((-1,), (2, -1), (3, 2, -1)))
    return probe.with_gradients([run(norm, x) for x in views], [*inputs, *norm.parameters()])


def _way(twin: Any, recipe: NormRecipe, watch: Watch, steps: Any, way: Way) -> Way | None:
    """The roundings that give the class's own results for these types, if any do."""
    twin = probe.twin_of(twin).to(way.weight_dtype or way.dtype)
    x = probe.normal((2, 6, *(recipe.shape or _WIDTHS[-1:])), 0) + 0.5
    x = x.to(way.dtype).requires_grad_()
    theirs = watch.run(twin, x)
    if theirs.dtype != way.dtype or watch.steps != steps:
        return None
    for rounds_offset, rounds in product((False, True), repeat=2):
        way = Way(*way[:2], rounds, rounds_offset, watch.minds_autocast)
        ours = _as(twin, recipe._replace(ways=(way,)))(x)
        if way.dtype == torch.float32:
            if probe.are_close([ours], [theirs]):
                return way
        elif (ours == theirs).float().mean() >= _LEAST_EQUAL:
            return way
    return None
