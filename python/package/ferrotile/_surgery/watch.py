"""Watches another library's code run, to learn whether one run says what every run does.

It does if the code only applies smooth operations to its inputs, changes nothing, and takes no
branch on a tensor's shape or values. Two smooth functions that agree on random inputs agree on all
others, so a clamp cannot hide beyond a probe's range.
"""

import dis
import gc
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_CASTS = {"to", "float", "double", "half", "bfloat16", "type", "type_as", "contiguous", "clone"}
# Autocast leaves the types of these alone.
_EXACT = _CASTS | {"add", "radd", "sub", "rsub", "mul", "rmul", "neg"}
_ARITHMETIC = _EXACT | {"div", "truediv", "rdiv", "rtruediv", "pow", "square", "sqrt", "rsqrt"}
_RESHAPES = {"view", "view_as", "reshape", "flatten", "unflatten", "unsqueeze", "squeeze"}
_PARTS = {"getitem", "chunk", "split", "narrow", "unbind", "cat", "concat", "concatenate", "stack"}

NORM = _ARITHMETIC | _RESHAPES | {"mean", "sum", "var", "var_mean", "layer_norm", "rms_norm"}
GATE = _ARITHMETIC | _RESHAPES | _PARTS | {"silu", "gelu", "sigmoid", "tanh", "erf", "dropout"}
CLAMPED_GATE = GATE | {"clamp"}
ROTATION = _EXACT | _RESHAPES | _PARTS | {"transpose", "repeat_interleave", "repeat", "expand"}

_SHAPES = {"shape", "size", "dim", "ndim", "numel", "len"}
_DEVICES = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
_BUILTINS = {"isinstance", "getattr", "hasattr", "len", "dict.get", "object.__getattribute__"}
_WRITES = {f"{how}_{what}" for how in ("STORE", "DELETE") for what in ("ATTR", "GLOBAL", "SUBSCR")}
# The functions of PyTorch's that lead to a module's code or to an operation.
_WAYS_IN = {"wrapped_call_impl", "getattr", "forward", "wrapped"}
_TRUSTED = {"torch", "ferrotile", *sys.stdlib_module_names}


class Unconfirmed(Exception):
    pass


class Watch(TorchFunctionMode):
    """Allows the operations that it is given, and gathers what the code depends on."""

    def __init__(self, allowed: set[str], is_width_fixed: bool = False) -> None:
        super().__init__()
        self.scopes: dict[CodeType, dict[str, Any]] = {}
        """Each function that ran and is not PyTorch's, with its globals."""
        self.names: set[str] = set()
        """The attributes that it may have read."""
        self.steps: list[tuple[Any, ...]] = []
        """The last run's operations but for casts, each with its floats."""
        self.minds_autocast = False
        """Whether autocast might change the last run."""
        self._allowed, self._known = allowed, dict[int, Tensor]()
        self._is_busy = self._pretends = self._branches = self._reads_shapes = False
        self._objection: str | None = None
        self._is_width_fixed = is_width_fixed

    def run(self, call: Any, *inputs: Tensor, known: Iterable[Tensor] = ()) -> Any:
        """The result, which is the same in training and eval mode, and when told of a GPU."""
        is_module, runs = isinstance(call, nn.Module), []
        known = (*inputs, *known, *(call.parameters() if is_module else ()))
        self._types = {torch.float32, torch.float64, *(it.dtype for it in known)}
        self.minds_autocast = False
        for self._pretends, is_training in product((True, False), {False, is_module}):
            self._known, self.steps = {id(it): it for it in known}, []
            result = self._watched(call.train(is_training) if is_module else call, inputs)
            self._require(all(id(it) in self._known for it in tree_leaves(result)), "its result")
            runs.append((self.steps, tree_leaves(result)))
        for steps, leaves in runs:
            self._require(
                steps == self.steps and all(map(torch.equal, leaves, runs[0][1])), "modes"
            )
        self._require(not (self._branches and self._reads_shapes), "a branch on a shape")
        return result

    def _watched(self, call: Callable[..., Any], inputs: Sequence[Tensor]) -> Any:
        # A collection would run other objects' finalisers here.
        collects = gc.isenabled()
        gc.disable()
        try:
            with self:
                sys.setprofile(self._see)
                try:
                    return call(*inputs)
                finally:
                    sys.setprofile(None)
        finally:
            if collects:
                gc.enable()

    def _require(self, holds: object, what: str) -> None:
        """The objection outlasts code that catches it."""
        self._objection = self._objection or (None if holds else what)
        if self._objection:
            raise Unconfirmed(self._objection)

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        self._is_busy = True
        try:
            return self._operate(func, args, kwargs or {})
        finally:
            self._is_busy = False

    def _operate(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        args, kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), (args, kwargs))
        leaves = tree_leaves((args, kwargs))
        tensors = [it for it in leaves if isinstance(it, Tensor)]
        self._require(all(id(it) in self._known for it in tensors), "a tensor that is no input")
        if name in _DEVICES and self._pretends:
            return _DEVICES[name]
        if name in _SHAPES or name in _DEVICES or name == "dtype":
            is_width = name == "size" and leaves[1:] == [-1] and self._is_width_fixed
            self._reads_shapes |= name in _SHAPES and not is_width
            return func(*args, **kwargs)
        floats = [it for it in leaves if isinstance(it, float)]
        self._require(name in self._allowed and torch.is_grad_enabled(), name)
        self._require(name != "dropout" or not any(floats), name)
        result = func(*args, **kwargs)
        for it in tree_leaves(result):
            self._require(it.dtype in self._types, "a cast to another type")
            self._known[id(it)] = it
        if name not in _CASTS:
            self.steps.append((name, *floats))
        self.minds_autocast |= name not in _EXACT and any(it.itemsize < 4 for it in tensors)
        return result

    def _see(self, frame: FrameType, event: str, callee: Any) -> None:
        if self._is_busy:
            return
        if event == "c_call" and _is_theirs(frame):
            self._see_builtin(callee)
        elif event == "call" and _is_theirs(frame):
            self._read(frame)
        elif event == "call":
            module, name = frame.f_globals["__name__"], frame.f_code.co_name.strip("_")
            if name == "forward":
                self.names.update(frame.f_code.co_names)
            if module == "torch.amp.autocast_mode":
                self.minds_autocast = True
            elif _is_theirs(frame.f_back) and module != "contextlib":
                is_harmless = name in _WAYS_IN | _SHAPES | self._allowed | {"torch_function"}
                self._require(is_harmless and module not in sys.stdlib_module_names, name)

    def _see_builtin(self, callee: Any) -> None:
        owner, name = callee.__self__, callee.__name__
        if "autocast" in name:
            self.minds_autocast = True
        elif not isinstance(owner, Tensor | str | tuple | float | int):
            module = owner.__name__ if isinstance(owner, ModuleType) else callee.__module__ or ""
            is_operation = module.startswith("torch") and name in self._allowed
            is_pure = module == "math" or callee.__qualname__ in _BUILTINS
            self._require(is_operation or is_pure or name == "__getattribute__", name)

    def _read(self, frame: FrameType) -> None:
        code = frame.f_code
        if code not in self.scopes:
            self.scopes[code] = frame.f_globals
            self.names.update(code.co_names)
            for step in dis.get_instructions(code):
                is_outer = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
                self._require(step.opname not in _WRITES and not is_outer, "an effect")
                self._branches |= "JUMP_IF" in step.opname or step.opname == "COMPARE_OP"


def _is_theirs(frame: FrameType | None) -> bool:
    name = "torch" if frame is None else frame.f_globals.get("__name__", "")
    return name.partition(".")[0] not in _TRUSTED
