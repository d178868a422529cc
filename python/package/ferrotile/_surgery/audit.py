"""Watches a forward pass for an operation that could make a token's bits depend on the others."""

import traceback
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .products import UNEVEN

_LIBRARIES = {"ferrotile", "c10d", "_c10d_functional", "_dtensor", "fsdp", "prim", "profiler"}
# Beside views and pointwise operations: those that only move, compare or make elements.
_EXACT = {
    *("_to_copy", "copy", "clone", "_unsafe_view", "cat", "stack", "repeat", "constant_pad_nd"),
    *("embedding", "index", "index_select", "index_copy", "gather", "scatter", "masked_scatter"),
    *("sort", "max", "min", "amax", "amin", "argmax", "argmin", "any", "all", "equal", "nonzero"),
    *("roll", "flip", "tril", "triu", "fill", "masked_fill", "zero", "_local_scalar_dense"),
    *(f"new_{it}" for it in ("empty", "zeros", "ones", "full")),
    *(f"{it}_like" for it in ("empty", "zeros", "ones", "full")),
}
# Each row of these has a wave, or a thread of the CPU, to itself.
_SOFTMAXES, _LONGEST_SOFTMAX = ("_softmax", "_log_softmax"), 1024


def refusal(name: str, module: nn.Module, reason: str) -> ValueError:
    where = f"{name!r}, a {type(module).__name__}" if name else f"the {type(module).__name__}"
    return ValueError(f"invariant=True cannot cover {where}: {reason}")


class Audit(TorchDispatchMode):
    def __init__(self, names: Mapping[nn.Module, str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names = names

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with self:
            if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        if (fault := _fault(op, args, kwargs)) is not None:
            for frame, _ in traceback.walk_stack(None):
                module = frame.f_locals.get("self")
                if isinstance(module, nn.Module) and module in self.names:
                    raise refusal(self.names[module], module, fault)
        return op(*args, **kwargs)


def _fault(op: Any, args: Any, kwargs: Any) -> str | None:
    name = op._opname.rstrip("_")
    if torch.Tag.nondeterministic_seeded in op.tags and "attention" not in name:
        return f"it draws random numbers with {op}, as dropout does"
    tensors = [it for it in tree_leaves((args, kwargs)) if isinstance(it, Tensor)]
    narrow = [it for it in tensors if it.is_floating_point() and it.dtype != torch.float64]
    if not narrow or op.namespace in _LIBRARIES or op.is_view or name in _EXACT:
        return None
    if name in _SOFTMAXES and args[1] in (-1, args[0].dim() - 1):
        is_alone = args[0].shape[-1] <= _LONGEST_SOFTMAX
    elif name == "index_put":
        is_alone = not any((*args[3:], kwargs.get("accumulate")))
    else:
        is_alone = torch.Tag.pointwise in op.tags and not (name in UNEVEN and narrow[0].is_cpu)
    return (
        None if is_alone else f"it calls {op} on {narrow[0].dtype}, which may vary with the batch"
    )
