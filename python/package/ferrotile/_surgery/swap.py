"""Changes a module's class in place, so that it keeps its parameters, its hooks and its name."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from types import MethodType
from typing import Any

from torch import nn
from torch.nn.modules import module as _hooks


@dataclass(eq=False)
class _Swap:
    """One object, since the compiler guards a class's attributes once for each module."""

    recipe: Any
    original: Any
    theirs: Any
    """The original class's forward at the swap. `ours` is the new class's."""
    ours: Any


class Swapped(nn.Module):
    """Comes before a module's own class. The recipe is what was confirmed of that one.

    Pickled models name `rebuild`, the subclasses of this and their recipes: see `_stored`.
    """

    _original: Any
    _ferrotile_swap: _Swap
    _shows_signature = False
    """Whether its forward has the original's signature, which transformers reads."""

    @property
    def _recipe(self) -> Any:
        return self._ferrotile_swap.recipe

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        kind = type(self).__bases__[0]
        stored = None if isinstance(self, Confirmed) else self._recipe
        return rebuild, (self._original, kind, stored), self.__getstate__()  # type: ignore[no-untyped-call]


class Confirmed(Swapped):
    """Is confirmed again when it is unpickled, since its class may have changed meanwhile."""

    @staticmethod
    def _recipe_of(module: nn.Module) -> Any:
        """How we compute a module that is not swapped, or None. It does not raise."""
        raise NotImplementedError

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        kind, original = type(self).__bases__[0], self._original
        change_class(self, original)
        if (recipe := kind._recipe_of(self)) is not None:  # type: ignore[attr-defined]
            change_class(self, subclass(original, kind, recipe))


class Fusion(Confirmed):
    """A kind of module in which `optimize` fuses some steps into one kernel."""

    _fuses: str
    """Those steps, in a report's words."""

    @staticmethod
    def _should_fuse(module: nn.Module) -> bool:
        """Whether it looks like one, so that leaving it is worth a line in the report."""
        raise NotImplementedError

    @classmethod
    def _recipe_within(cls, module: nn.Module, ancestors: Sequence[nn.Module]) -> Any:
        """`_recipe_of`, with whatever more the rest of the model can confirm."""
        return cls._recipe_of(module)

    @staticmethod
    def _is_fused_by(recipe: Any) -> bool:
        """A recipe may serve only to feed codes to fp8 layers."""
        return True


def subclass(original: Any, kind: type, recipe: Hashable) -> Any:
    return _subclass(original, original.forward, kind, recipe)


@cache
def _subclass(original: Any, forward: Any, kind: Any, recipe: Hashable) -> Any:
    # transformers and accelerate know some classes by their names.
    members = {"_original": original, "__module__": original.__module__}
    if kind._shows_signature:
        members["forward"] = wraps(forward)(lambda *args, **kwargs: kind.forward(*args, **kwargs))
    new: Any = type(original.__name__, (kind, original), members)
    new._ferrotile_swap = _Swap(recipe, original, forward, new.forward)
    return new


def rebuild(original: Any, kind: type[Swapped], recipe: Hashable) -> Any:
    return object.__new__(subclass(original, kind, recipe))


def is_current(module: Swapped) -> bool:
    """Whether its original class still has the forward that ours stands for."""
    swap = module._ferrotile_swap
    return swap.original.forward is swap.theirs


def _holders(module: nn.Module) -> list[str]:
    """A wrapper such as accelerate's hides the class's forward, and keeps it in an attribute."""
    own = MethodType(type(module).forward, module)
    return [key for key, held in vars(module).items() if type(held) is MethodType and held == own]


def is_wrapped(module: nn.Module) -> bool:
    """Whether the old forward would still run after a change of class."""
    return "forward" in vars(module) and not _holders(module)


def change_class(module: nn.Module, new: type[nn.Module]) -> None:
    holders = _holders(module)
    module.__class__ = new
    vars(module).update(dict.fromkeys(holders, MethodType(new.forward, module)))


def is_bare(module: nn.Module) -> bool:
    """Whether nothing watches its calls, so that a fused kernel may take the place of one."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _hooks._global_forward_hooks
        or _hooks._global_forward_pre_hooks
        or _hooks._global_backward_hooks
        or _hooks._global_backward_pre_hooks
        or "forward" in module.__dict__
        or type(module).__call__ is not nn.Module.__call__
        or (isinstance(module, Swapped) and type(module).forward is not module._ferrotile_swap.ours)
    )


def with_parameters(module: nn.Module, parameters: Mapping[str, Any]) -> Any:
    """A shallow copy, which has those in place of its own."""
    other = object.__new__(type(module))
    vars(other).update(vars(module), _parameters={**module._parameters, **parameters})
    return other


def ancestors(model: nn.Module, name: str) -> list[nn.Module]:
    """The modules that hold the one of that name, the nearest first."""
    path = name.split(".")
    return [model.get_submodule(".".join(path[:at])) for at in reversed(range(len(path)))]


def only_input(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The argument of a call that has one, or else None."""
    if len(args) + len(kwargs) != 1:
        return None
    return args[0] if args else next(iter(kwargs.values()))
