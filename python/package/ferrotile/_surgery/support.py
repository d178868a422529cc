"""What our kernels take, and the warning when a swapped module has to run its original code."""

import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from .. import _native
from .._dispatch.autograd import autocast_type
from .._dispatch.emulate import EMULATED

HALVES = (torch.bfloat16, torch.float16)
FLOATS = (torch.float32, *HALVES)

FEWEST_CPU_TOKENS = 1024
# On a swapped module that must compute alike at every size and in training: an invariant model's,
# and a probe's twin.
STEADY = "_ferrotile_steady"

# What has been warned about since the last swap.
LACKED: set[str] = set()


@cache
def _is_fnuz_gpu(index: int) -> bool | None:
    try:
        return _native.is_fnuz(index)
    except RuntimeError:
        return None


def native_fp8(kind: str, index: int | None) -> torch.dtype | None:
    """The e4m3 that a device multiplies, or None if we have no kernels for it."""
    if kind not in ("cuda", "cpu", "meta"):
        return None
    is_fnuz = _is_fnuz_gpu(index or 0) if kind == "cuda" else _native.is_fnuz(None)
    return None if is_fnuz is None else torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn


# As torch.compiler.assume_constant_result does, which would import the compiler.
vars(native_fp8)["_dynamo_marked_constant"] = True


def lack(what: str) -> None:
    if not is_compiling() and what not in LACKED:
        LACKED.add(what)
        message = f"ferrotile has no kernel for {what}, so PyTorch's own code runs there"
        warnings.warn(message, stacklevel=2)


def edited(name: str) -> None:
    lack(f"{name} as it has been changed since the swap")


def takes(x: object) -> bool:
    """Whether our kernels take `x`. If it is a tensor that they do not, this warns once."""
    if not isinstance(x, Tensor):
        return False
    if x.dtype not in FLOATS:
        lack(str(x.dtype))
    elif not x.is_cpu and native_fp8(x.device.type, x.device.index) is None:
        lack(f"the device {x.device}")
    elif x.is_nested or x.layout != torch.strided or hasattr(x, "device_mesh"):
        lack("nested, sparse or distributed tensors")
    else:
        return True
    return False


def has_few_tokens(module: nn.Module, x: Any, times: float = 1.0) -> bool:
    """Whether it is [batch, tokens, ...] on the CPU, under `times` the fewest tokens that gain."""
    return (
        type(x) is Tensor
        and x.is_cpu
        and not (EMULATED or is_compiling() or x.is_nested or STEADY in vars(module))
        and x.dim() > 2
        and x.shape[0] * x.shape[1] < FEWEST_CPU_TOKENS * times
    )


def is_too_small(module: nn.Module, x: Any) -> bool:
    """Whether fusing would cost more than it saves. It saves more in a backward pass."""
    return not module.training and has_few_tokens(module, x)


def is_plain(x: object) -> bool:
    """Whether it is a tensor of no other library's kind."""
    return type(x) in (Tensor, nn.Parameter)


def product_type(x: Any) -> torch.dtype:
    """The type in which PyTorch would multiply it."""
    return autocast_type(x) or x.dtype


def version_of(x: Tensor) -> int:
    """A count of its changes in place. An inference tensor keeps none."""
    return 0 if x.is_inference() else x._version


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(it is not None and it.requires_grad for it in tensors)
