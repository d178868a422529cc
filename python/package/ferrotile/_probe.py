"""Finds out what a module computes, by running a twin of it with random weights on the CPU."""

import copy
import inspect
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ._fp8 import Codes
from ._support import LACKED
from ._swap import Swapped, change_class, first_input, subclass

# The batch, the tokens and the width of an input whose width does not matter.
SHAPE = (2, 6, 64)
# For each token. They show a clamp, and tell one activation from another.
SCALES = (0.1, 1, 1, 3, 30, 1000)
_MOST_ELEMENTS = 1 << 20


@contextmanager
def apart() -> Iterator[None]:
    """Keeps the caller's modes from the probes, and those from the caller's random numbers."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(0)
        try:
            yield
        finally:
            LACKED.clear()


def normal(shape: Sequence[int], seed: int | None = None) -> Tensor:
    generator = None if seed is None else torch.Generator().manual_seed(seed)
    return torch.randn(tuple(shape), dtype=torch.float32, generator=generator)


def is_linear(module: nn.Module) -> bool:
    """True of an adapter around a linear layer too."""
    return isinstance(getattr(module, "out_features", None), int)


def arguments(module: nn.Module) -> list[inspect.Parameter]:
    return list(inspect.signature(type(module).forward).parameters.values())[1:]


class Stub(nn.Module):
    """Takes a child's place: it keeps its inputs, and gives random values."""

    def __init__(self, width: int | None, scales: Sequence[float] = (1,), others: int = 0) -> None:
        """With `others`, the result is a tuple that has so many Nones too."""
        super().__init__()
        self.width, self.scales, self.others = width, torch.tensor(scales).float()[:, None], others
        self.seed = int(torch.randint(1 << 30, ()))
        self.inputs: list[Any] = []

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x = first_input(args, kwargs)
        self.inputs.append(x)
        result = normal((*x.shape[:-1], self.width or x.shape[-1]), self.seed) * self.scales
        return (result, *[None] * self.others) if self.others else result


def twin_of(module: nn.Module, stubs: Mapping[str, Stub] | None = None) -> Any:
    """A copy with no hooks. It reads no weights, which may be on any device or on none."""
    twin: Any = object.__new__(type(module))
    nn.Module.__init__(twin)
    vars(twin).update(vars(module) | vars(twin))
    vars(twin).pop("forward", None)
    if hasattr(getattr(twin, "config", None), "_attn_implementation_internal"):
        twin.config = copy.copy(twin.config)
        twin.config._attn_implementation_internal = "eager"
    for name, own in module._parameters.items():
        twin._parameters[name] = None if own is None else nn.Parameter(_like(own))
    for name, held in module._buffers.items():
        is_real = held is not None and not held.is_meta
        twin._buffers[name] = (
            None if held is None else held.cpu().clone() if is_real else _like(held)
        )
    for name, child in module._modules.items():
        twin._modules[name] = stubs[name] if stubs and name in stubs else child and twin_of(child)
    return twin


def _like(tensor: Tensor) -> Tensor:
    if not 0 < tensor.numel() <= _MOST_ELEMENTS:
        raise ValueError("a probe takes only small parameters")
    return normal(tensor.shape)


def attempt(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """None if it raises, as another library's code may in any way on a probe, or falls back."""
    LACKED.clear()
    try:
        result = call(*args, **kwargs)
    except Exception:
        return None
    return None if LACKED else result


def are_close(ours: Sequence[Tensor] | None, theirs: Sequence[Tensor]) -> bool:
    """Whether each row differs by no more than float32's roundings."""
    return (
        ours is not None
        and [(it.shape, it.dtype) for it in ours] == [(it.shape, it.dtype) for it in theirs]
        and all(
            bool(((a - b).norm(dim=-1) <= 2e-5 * b.norm(dim=-1) + 1e-30).all())
            for a, b in zip(ours, theirs, strict=True)
        )
    )


def _stubs(twin: nn.Module) -> dict[str, Stub]:
    return {name: child for name, child in twin.named_children() if isinstance(child, Stub)}


def _behaviour(twin: nn.Module, run: Callable[[], Any]) -> list[Tensor]:
    """Its result and all that its stubs were given, when it is training and when not."""
    seen = []
    for is_training in (False, True):
        twin.train(is_training)
        for stub in _stubs(twin).values():
            stub.inputs.clear()
        torch.default_generator.manual_seed(0)
        result = run()
        seen += [result[0] if isinstance(result, tuple) else result]
        seen += [x for stub in _stubs(twin).values() for x in stub.inputs]
    return seen


def confirm(
    twin: nn.Module, run: Callable[[], Any], kind: type[Swapped], recipes: Iterable[Hashable]
) -> Any:
    """The first recipe with which `twin` behaves as it does now, or None."""
    original, theirs = type(twin), attempt(_behaviour, twin, run)
    for recipe in recipes if theirs else ():
        change_class(twin, subclass(original, kind, recipe))
        is_same = attempt(are_close, attempt(_behaviour, twin, run), theirs)
        change_class(twin, original)
        if is_same:
            return recipe
    return None


def takers(twin: nn.Module, run: Callable[[Any], Any], x: Tensor) -> tuple[str, ...]:
    """The stubs that `run` gives `x` to, if it does nothing else with its values."""
    codes = Codes(x, x, x.dtype)
    for stub in _stubs(twin).values():
        stub.inputs.clear()
    if any(attempt(_in_mode, twin, mode, run, codes) is None for mode in (False, True)):
        return ()
    return tuple(
        name for name, stub in _stubs(twin).items() if any(it is codes for it in stub.inputs)
    )


def _in_mode(twin: nn.Module, is_training: bool, run: Callable[[Any], Any], x: object) -> Any:
    twin.train(is_training)
    return run(x)
