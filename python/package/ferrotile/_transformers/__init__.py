"""Registers our attention with transformers as "ferrotile", without importing that library."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_WATCHED = "transformers.modeling_utils"


def register() -> None:
    """Does it now if transformers has loaded its models' base, and otherwise once it does."""
    if _WATCHED not in sys.modules:
        sys.meta_path.insert(0, _Watcher)
    # Masks took other arguments before version 5.
    elif int(sys.modules["transformers"].__version__.partition(".")[0]) >= 5:
        import_module(".implementation", __name__)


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
