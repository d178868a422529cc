"""What a probe's verdict rests on, so that each call can see that it is still so."""

import copy
import operator
from collections.abc import Iterator
from enum import Enum
from functools import partial
from numbers import Number
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .watch import Unconfirmed, Watch

_PLAIN = (type(None), Number, str, Enum, torch.dtype, torch.device)
_CODE = (type, FunctionType, BuiltinFunctionType, ModuleType)
_PARTS = {MethodType: ("__self__", "__func__"), partial: ("func", "args", "keywords")}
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
        self._facts: list[tuple[Any, tuple[str, ...], Any, Any]] = []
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
        for holder, path, test, expected in self._facts:
            found = subject if holder is None else holder
            for name in path:
                # Dynamo gives the default for a method's parts, if there is a default.
                is_part = name in _PARTS[MethodType] and isinstance(found, MethodType)
                found = getattr(found, name) if is_part else getattr(found, name, _MISSING)
            if not test(found, expected):
                return False
        return True

    def _add(self, holder: Any, path: tuple[str, ...], test: Any, expected: Any) -> None:
        if len(self._facts) == _MOST:
            raise Unconfirmed("it depends on too much")
        self._facts.append((holder, path, test, expected))

    def _note(self, holder: Any, path: tuple[str, ...], value: Any, above: tuple[Any, ...]) -> None:
        is_torchs = isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "torch"
        if is_torchs or any(value is it for it in above):
            return
        if isinstance(value, Tensor):
            self._add(holder, path, isinstance, Tensor)
        elif isinstance(value, _CODE):
            self._add(holder, path, operator.is_, value)
            self._note_cells(value, above)
            if isinstance(value, type | ModuleType):
                self._follow(holder, path, value, above, set())
        elif isinstance(value, (*_PLAIN, tuple, list, set, frozenset, dict)):
            if not all(isinstance(it, _PLAIN + _CODE) for it in _leaves(value)):
                raise Unconfirmed("it reads a collection of objects")
            self._add(holder, path, _equals, copy.deepcopy(value))
        elif parts := _PARTS.get(type(value)):
            for name in parts:
                self._note(holder, (*path, name), getattr(value, name), above)
        elif hasattr(value, "__dict__"):
            self._add(holder, (*path, "__class__"), operator.is_, type(value))
            self._follow(holder, path, value, above, set())
        else:
            self._add(holder, path, operator.is_, value)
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


def _equals(found: Any, expected: Any) -> bool:
    return type(found) is type(expected) and bool(found == expected)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | set | frozenset | dict):
        for it in value.values() if isinstance(value, dict) else value:
            yield from _leaves(it)
    else:
        yield value
