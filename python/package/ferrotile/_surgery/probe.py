"""Finds out what a module computes, by running a twin of it with random weights on the CPU."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from .support import LACKED, STEADY

_MOST_ELEMENTS = 1 << 20


def attempt(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """None if it raises, as another library's code may in any way on a probe, or falls back."""
    LACKED.clear()
    try:
        result = call(*args, **kwargs)
    except Exception:
        return None
    return None if LACKED else result


def apart(probe: Callable[..., Any]) -> Callable[..., Any]:
    """Attempts it on a thread, which has none of the caller's modes, hooks or profilers."""

    @wraps(probe)
    def run(*args: Any) -> Any:
        with warnings.catch_warnings(), ThreadPoolExecutor(1) as thread:
            warnings.simplefilter("ignore")
            result = thread.submit(attempt, probe, *args).result()
        LACKED.clear()
        return result

    return run


def remembered(probe: Callable[[nn.Module], Any]) -> Callable[[nn.Module], Any]:
    """A module takes the recipe of another of its class, if it has the same facts."""
    known: dict[Any, list[Any]] = {}

    @apart
    def recipe_of(module: nn.Module) -> Any:
        shapes = [(name, it.shape) for name, it in module.named_parameters(recurse=False)]
        kind = type(module)
        recipes = known.setdefault((kind, kind.forward, *module._modules, *shapes), [])
        recipe = next((it for it in recipes if it.facts.hold(module)), None)
        if recipe is None and (recipe := probe(module)) is not None:
            recipes.append(recipe)
        return recipe

    return recipe_of


def normal(shape: Sequence[int], seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(tuple(shape), dtype=torch.float32, generator=generator)


def is_linear(module: nn.Module) -> bool:
    """True of an adapter around a linear layer too."""
    return isinstance(getattr(module, "out_features", None), int)


def has_one_argument(module: nn.Module) -> bool:
    return len(inspect.signature(type(module).forward).parameters) == 2


class Stub(nn.Module):
    """Takes a linear layer's place: it keeps its input, and gives a result that ignores that."""

    def __init__(self, result: Tensor | int) -> None:
        """Given a width, it draws a result for each row of the input."""
        super().__init__()
        self.result, self.inputs = result, list[Tensor]()

    def forward(self, input: Tensor) -> Tensor:
        self.inputs.append(input)
        if isinstance(self.result, int):
            return normal((*input.shape[:-1], self.result), self.result)
        return self.result.clone()


def twin_of(module: nn.Module, stubs: Mapping[str, Stub] | None = None) -> Any:
    """A copy with no hooks. It reads no weights, which may be on any device or on none."""
    twin: Any = object.__new__(type(module))
    nn.Module.__init__(twin)
    for name, own in vars(module).items():
        vars(twin).setdefault(name, copy.copy(own) if type(own) in (list, dict, set) else own)
    vars(twin)[STEADY] = True
    vars(twin).pop("forward", None)
    vars(twin).pop("_compiled_call_impl", None)
    if hasattr(getattr(twin, "config", None), "_attn_implementation_internal"):
        twin.config = copy.copy(twin.config)
        twin.config._attn_implementation_internal = "eager"
    for seed, (name, own) in enumerate(module._parameters.items(), 100):
        twin._parameters[name] = None if own is None else nn.Parameter(_like(own, seed))
    for name, held in module._buffers.items():
        is_real = held is not None and not held.is_meta
        twin._buffers[name] = (
            None if held is None else held.cpu().clone() if is_real else _like(held, 99)
        )
    for name, child in module._modules.items():
        twin._modules[name] = stubs[name] if stubs and name in stubs else child and twin_of(child)
    return twin


def _like(tensor: Tensor, seed: int) -> Tensor:
    if not 0 < tensor.numel() <= _MOST_ELEMENTS:
        raise ValueError("a probe takes only small parameters")
    return normal(tensor.shape, seed)


def with_gradients(results: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    weights = [normal(it.shape, seed).to(it.dtype) for seed, it in enumerate(results, 200)]
    return [*results, *torch.autograd.grad(results, inputs, weights, materialize_grads=True)]


def are_close(ours: Sequence[Tensor] | None, theirs: Sequence[Tensor]) -> bool:
    """Whether each row differs by no more than a few of its type's roundings."""

    def is_close(a: Tensor, b: Tensor) -> bool:
        limit = max(2e-5, 4 * torch.finfo(b.dtype).eps) * b.double().norm(dim=-1)
        return bool(((a.double() - b.double()).norm(dim=-1) <= limit + 1e-30).all())

    return (
        ours is not None
        and [(it.shape, it.dtype) for it in ours] == [(it.shape, it.dtype) for it in theirs]
        and all(map(is_close, ours, theirs))
    )
