"""The kernels that an application has written in Rust."""

import keyword
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .. import _native
from .._dispatch.operation import define


def load_kernels(path: str | PathLike[str]) -> SimpleNamespace:
    """A function for each kernel in a file that the `ferrotile-build` command has made.

    Each takes its kernel's parameters, by position or by name, and writes its outputs in place.
    It runs on the tensors' GPU and current stream, or for CPU tensors inside `emulate`. The file
    holds machine code, so load only one that you trust.
    """
    try:
        return SimpleNamespace(**_functions(Path(path).read_bytes()))
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


@cache
def _functions(bundle: bytes) -> dict[str, Callable[..., None]]:
    digest = sha256(bundle).hexdigest()[:16]
    return {it.name: _function(it, digest) for it in _native.load_kernels(bundle)}


def _function(kernel: "_native.Kernel", digest: str) -> Callable[..., None]:
    sorts = {name + "_" * keyword.iskeyword(name): sort for name, sort in kernel.parameters}
    name, names = kernel.name, tuple(sorts)
    optional = {it: None for it, sort in sorts.items() if sort.endswith("?")}
    operation = define(
        f"{name}_{digest}({', '.join(f'{sort} {it}' for it, sort in sorts.items())}) -> ()",
        launch=lambda args: kernel([args[it] for it in names]),
    )

    def call(*values: Any, **named: Any) -> None:
        given = dict(zip(names, values))  # noqa: B905
        args = {**optional, **given, **named}
        is_repeated = any(it in given for it in named)
        if len(values) > len(names) or is_repeated or set(args) != set(names):
            raise TypeError(f"{name} takes each of {', '.join(names)} once")
        operation(args)

    call.__name__ = name
    return call
