"""Our ties to transformers, which import that library only once it is needed."""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .._surgery.quantizing import Scheme

_WATCHED = "transformers.modeling_utils"


def from_pretrained(
    name_or_folder: str | os.PathLike[str], *, quantize: Scheme | None = None, **options: Any
) -> Any:
    """An optimised transformers model, of the checkpoint's class, whose quantised weights stay so.

    Args:
        quantize: As for optimize, but each layer is quantised as it is read.
        options: Those of transformers' from_pretrained, such as dtype and device_map, and
            optimize's `invariant`.
    """
    if not _is_recent():
        raise ImportError("ferrotile.from_pretrained needs transformers 5 or later")
    return import_module(".loading", __name__).load(name_or_folder, quantize, options)


def _is_recent() -> bool:
    """Masks and the loader were otherwise before version 5."""
    return int(import_module("transformers").__version__.partition(".")[0]) >= 5


def register() -> None:
    """Adds our attention and our steps of generation, now or once transformers has loaded."""
    if _WATCHED not in sys.modules:
        sys.meta_path.insert(0, _Watcher)
    elif _is_recent():
        import_module(".implementation", __name__)
        import_module(".generation", __name__)


class _Watcher:
    @staticmethod
    def find_spec(name: str, path: Any, _target: object = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == _WATCHED else None
        if spec is not None:
            load = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                load(module)
                register()

            spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]
