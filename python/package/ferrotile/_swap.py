"""Changes a module's class in place, so that it keeps its parameters, its hooks and its name."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MethodType
from typing import Any

from torch import nn
from torch.nn.modules import module as _hooks

_SUBCLASSES: dict[tuple[type, type, Hashable], type] = {}


class Swapped(nn.Module):
    """Comes before a module's own class. The recipe is what a probe confirmed of that one.

    Pickled models name `rebuild`, the subclasses of this and their recipes, so those must stay.
    """

    _original: Any
    _recipe: Any

    def __reduce_ex__(self, _protocol: object) -> tuple[Any, ...]:
        kind = type(self).__bases__[0]
        return rebuild, (self._original, kind, self._recipe), self.__getstate__()  # type: ignore[no-untyped-call]


def subclass(original: type, kind: type[Swapped], recipe: Hashable) -> Any:
    key = (original, kind, recipe)
    if key not in _SUBCLASSES:
        # transformers and accelerate know some classes by their names.
        members = {"_original": original, "_recipe": recipe, "__module__": original.__module__}
        _SUBCLASSES[key] = type(original.__name__, (kind, original), members)
    return _SUBCLASSES[key]


def rebuild(original: Any, kind: type[Swapped], recipe: Hashable) -> Any:
    return object.__new__(subclass(original, kind, recipe))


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
        or "forward" in module.__dict__
    )


def ancestors(model: nn.Module, name: str) -> list[nn.Module]:
    """The modules that hold the one of that name, the nearest first."""
    path = name.split(".")
    return [model.get_submodule(".".join(path[:at])) for at in reversed(range(len(path)))]


def first_input(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if args:
        return args[0]
    return kwargs["hidden_states"] if "hidden_states" in kwargs else next(iter(kwargs.values()))


class View:
    """Stands for a module in that module's own forward, with other calls for some children."""

    # So a forward that sets attributes, which would be lost, fails its probe.
    __slots__ = ("_calls", "_module")
    # transformers' wrapper for checkpointing looks here to see that it is not the outermost one.
    forward = None

    def __init__(self, module: nn.Module, calls: Mapping[str, Callable[..., Any]]) -> None:
        self._module, self._calls = module, calls

    def __getattr__(self, name: str) -> Any:
        if name in ("_calls", "_module"):
            raise AttributeError(name)
        return self._calls[name] if name in self._calls else getattr(self._module, name)
