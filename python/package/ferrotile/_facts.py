"""What a probe's verdict rests on, so that each call can see that it is still so."""

import copy
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ._watch import Unconfirmed, Watch

_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device)
_CODE = (type, FunctionType, BuiltinFunctionType, ModuleType)
_MISSING = "<missing>"
_MOST = 64


class _Globals:
    def __init__(self, scope: dict[str, Any]) -> None:
        self.__dict__ = scope


class Facts:
    """The attributes, globals and closed-over values that the watched code could have read.

    The subject is a module or a function. Its own attributes are found by their paths from it, so
    the facts say which other modules are like it too.
    """

    def __init__(self, subject: Any, watch: Watch, called: tuple[str, ...] = ()) -> None:
        """The children that are `called` still run, so they may change."""
        self._facts: list[tuple[Any, tuple[str, ...], bool, Any]] = []
        asks = [code for code in watch.scopes if {"getattr", "hasattr"} & set(code.co_names)]
        self._optional = {it for code in asks for it in code.co_consts if isinstance(it, str)}
        self._names = watch.names | self._optional
        if isinstance(subject, nn.Module):
            self._follow(None, (), subject, (), {"forward", *called})
            kinds = type(subject).__mro__[1:-2] if "forward" in self._names else ()
            for kind in filter(lambda it: "forward" in vars(it), kinds):
                self._note(kind, ("forward",), vars(kind)["forward"], ())
            self._note_cells(type(subject).forward, ())
        else:
            self._note_cells(subject, ())
        for code, scope in watch.scopes.items():
            for name in filter(scope.__contains__, code.co_names):
                self._note(_Globals(scope), (name,), scope[name], ())

    def hold(self, subject: Any) -> bool:
        for holder, path, is_value, expected in self._facts:
            found = subject if holder is None else holder
            for name in path:
                found = getattr(found, name, _MISSING)
            if not (
                type(found) is type(expected) and found == expected
                if is_value
                else found is expected
            ):
                return False
        return True

    def _add(self, holder: Any, path: tuple[str, ...], value: Any) -> None:
        if len(self._facts) == _MOST:
            raise Unconfirmed("it depends on too much")
        self._facts.append(
            (
                holder,
                path,
                not isinstance(value, _CODE),
                copy.deepcopy(value) if not isinstance(value, _CODE) else value,
            )
        )

    def _note(self, holder: Any, path: tuple[str, ...], value: Any, above: tuple[Any, ...]) -> None:
        is_torchs = isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "torch"
        if isinstance(value, Tensor) or is_torchs or any(value is it for it in above):
            return
        if isinstance(value, MethodType):
            self._note(holder, (*path, "__self__"), value.__self__, above)
            self._note(holder, (*path, "__func__"), value.__func__, above)
        elif isinstance(value, (*_PLAIN, *_CODE, tuple, list, set, dict)):
            if not all(isinstance(it, _PLAIN + _CODE) for it in _leaves(value)):
                raise Unconfirmed("it reads a collection of objects")
            self._add(holder, path, value)
            self._note_cells(value, above)
            if isinstance(value, type | ModuleType):
                self._follow(holder, path, value, above, set())
        else:
            self._add(holder, (*path, "__class__"), type(value))
            self._follow(holder, path, value, above, set())

    def _follow(
        self, holder: Any, path: tuple[str, ...], value: Any, above: tuple[Any, ...], but: set[str]
    ) -> None:
        names = self._names
        if isinstance(value, nn.Module):
            names = {it for it in names if not hasattr(nn.Module, it)} - {"training"} | {"forward"}
        for name in sorted(names - but):
            found = getattr(value, name, _MISSING)
            if not name.startswith("__") and (found is not _MISSING or name in self._optional):
                self._note(holder, (*path, name), found, (*above, value))

    def _note_cells(self, function: Any, above: tuple[Any, ...]) -> None:
        if isinstance(function, FunctionType):
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            ):
                if name != "__class__":
                    self._note(cell, ("cell_contents",), cell.cell_contents, (*above, function))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | set | dict):
        for it in value.values() if isinstance(value, dict) else value:
            yield from _leaves(it)
    else:
        yield value
