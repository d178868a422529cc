"""All that a captured step could depend on, but for the contents of the model's tensors."""

from contextlib import suppress
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as _hooks

from ..._surgery.invariant import after, before
from ..._surgery.optimize import REPLAYS

_PLAIN = {type(None), bool, int, float, str, torch.dtype, torch.device}
_CODE = (type, FunctionType, BuiltinFunctionType, ModuleType, Enum)
# What every module has, and either changes no result or is looked at apart.
_SKIPPED = {*vars(nn.Module()), REPLAYS, "generation_config"} - {
    "training",
    "_parameters",
    "_buffers",
}


def snapshot(model: nn.Module) -> list[Any] | None:
    """Two are equal if one capture serves both. None if code would miss a replay, as a hook would.

    It holds no tensor and no module, and so keeps no memory alive.
    """
    if _hooks._global_forward_hooks or _hooks._global_forward_pre_hooks:
        return None
    found, seen, modules = list[Any](), dict[int, Any](), list(model.named_modules())
    for name, module in modules:
        own = vars(module)
        hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
        if any(it not in (before, after) for it in hooks) or "forward" in own:
            return None
        found += name, type(module), [_frozen(own[it], seen) for it in own if it not in _SKIPPED]
    for kind in dict.fromkeys(it for _, module in modules for it in type(module).__mro__[:-2]):
        for it in vars(kind).values():
            _add_code(it, found, seen)
    return found


def _add_code(function: Any, found: list[Any], seen: dict[int, Any]) -> None:
    """A method, with the globals that it, what it wraps, or a function of its file can call."""
    if type(function) is not FunctionType or id(function) in seen:
        return
    seen[id(function)], scope = function, function.__globals__
    found.append(function)
    for it in function.__closure__ or ():
        with suppress(ValueError):
            _add_code(it.cell_contents, found, seen)
    for value in map(scope.get, function.__code__.co_names):
        # The kernels library makes a module of a function.
        if isinstance(value, nn.Module):
            _add_code(type(value).forward, found, seen)
        elif type(value) is FunctionType and value.__globals__ is scope:
            _add_code(value, found, seen)
        elif isinstance(value, _CODE):
            found.append(value)


def _frozen(value: Any, seen: dict[int, Any]) -> Any:
    if type(value) in _PLAIN or isinstance(value, _CODE):
        return value
    if isinstance(value, dict):
        return [(key, _frozen(it, seen)) for key, it in value.items()]
    if isinstance(value, list | tuple | set | frozenset):
        return [_frozen(it, seen) for it in value]
    if isinstance(value, MethodType):
        return value.__func__
    if isinstance(value, partial):
        return _frozen([value.func, value.args, value.keywords], seen)
    is_new = not (id(value) in seen or isinstance(value, nn.Module))
    seen[id(value)] = value
    parts = _frozen(getattr(value, "__dict__", {}), seen) if is_new else None
    if type(value) not in (Tensor, nn.Parameter):
        return type(value), parts
    # A kernel is given a number on the host by value.
    number = value.tolist() if value.is_cpu and value.dim() == 0 else None
    return value.data_ptr(), value.dtype, value.shape, value.stride(), number, parts
