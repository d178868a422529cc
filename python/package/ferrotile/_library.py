"""Registers operations with PyTorch's dispatcher, and makes a gradient through them an error."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

Kernel = Callable[..., Any]

_LIBRARY = torch.library.Library("ferrotile", "DEF")


class Routes(NamedTuple):
    """The ways to run an operation, which `_native.route` chooses from. The compiler needs the first."""

    dispatched: Kernel
    plain: Kernel
    tracked: Kernel


PLAIN = Routes._fields.index("plain")


def define(schema: str, kernel: Kernel, fake: Kernel) -> Routes:
    """Defines an operation with `kernel` for real tensors, and `fake` for those with no data."""
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.ferrotile, name).default

    def checked_fake(*args: Any) -> Any:
        # One meta tensor among real ones leads here too, and must not give an unwritten result.
        devices = {str(tensor.device) for tensor in _tensors(args)}
        if len(devices) > 1:
            raise ValueError(f"{name}'s tensors are on {' and '.join(sorted(devices))}")
        return fake(*args)

    for key in ("CPU", "CUDA"):
        _LIBRARY.impl(name, kernel, key)
    _LIBRARY.impl(name, _autograd_kernel(name, op), "Autograd", with_keyset=True)
    torch.library.register_fake(op, checked_fake, lib=_LIBRARY)
    return Routes(op, kernel, op if op._schema.is_mutable else partial(_track, name, kernel))


def autocast_like_torch(name: str) -> None:
    """Has autocast on a GPU run `name` in float32, if this PyTorch does that for its own."""
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA"):
        torch.library.register_autocast(f"ferrotile::{name}", "cuda", torch.float32, lib=_LIBRARY)


def check_writable(**outputs: Tensor | None) -> None:
    """Refuses what PyTorch's own operations would not write."""
    if not torch.is_inference_mode_enabled():
        for name, tensor in outputs.items():
            if tensor is not None and tensor.is_inference():
                raise RuntimeError(
                    f"{name} is an inference tensor, which cannot be written outside "
                    "torch.inference_mode(): pass a clone of it"
                )


def _tensors(args: Sequence[object]) -> list[Tensor]:
    return [arg for arg in args if isinstance(arg, Tensor)]


def _has_tangent(tensor: Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def _no_gradient(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"ferrotile.{name} has no backward pass, so no gradient can be taken through it: "
        "train with PyTorch's own operation, or detach the result"
    )


def _autograd_kernel(name: str, op: Any) -> Kernel:
    writes_arguments = op._schema.is_mutable
    gives_list = any(isinstance(result.type, torch.ListType) for result in op._schema.returns)

    def kernel(keys: torch.DispatchKeySet, *args: Any) -> Any:
        def run() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return op.redispatch(keys & torch._C._after_autograd_keyset, *args)

        tensors = _tensors(args)
        if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):
            raise _no_gradient(name)
        tracked = [tensor for tensor in tensors if tensor.requires_grad]
        if not (tracked and torch.is_grad_enabled()):
            return run()
        if torch._C._are_functorch_transforms_active():
            raise _no_gradient(name)
        if writes_arguments:
            raise NotImplementedError(
                "ferrotile has no backward pass, and cannot write to its arguments while a "
                "tensor requires grad: call it under torch.no_grad() or torch.inference_mode()"
            )
        result = _WithoutBackward.apply(name, run, *tracked)
        return list(result) if gives_list else result

    return kernel


class _WithoutBackward(torch.autograd.Function):
    """Lets the forward pass run, and fails a backward pass that reaches it."""

    @staticmethod
    def forward(ctx: Any, name: str, run: Kernel, *tracked: Tensor) -> Any:
        ctx.operation = name
        ctx.layouts = [(tensor.shape, tensor.dtype) for tensor in tracked]
        result = run()
        return tuple(result) if isinstance(result, list) else result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        refuse = torch.ops.ferrotile._refuse_backward
        return None, None, *(refuse(gradients, ctx.operation, *layout) for layout in ctx.layouts)


class _Tracked(torch.autograd.Function):
    """As _WithoutBackward, for an eager call."""

    @staticmethod
    def forward(ctx: Any, name: str, kernel: Kernel, *args: Any) -> Any:
        ctx.operation = name
        result = kernel(*args)
        return tuple(result) if isinstance(result, list) else result

    @staticmethod
    def backward(ctx: Any, *_gradients: Tensor) -> Any:
        raise _no_gradient(ctx.operation)


# Function.apply itself only adds support for torch.func, whose calls are dispatched.
_track = super(torch.autograd.Function, _Tracked).apply


# torch.compile traces the backward pass whether or not it will run. So the error comes from an
# operation in that pass, which traces as if it gave the gradient.
def _refuse_backward(_gradients: list[Tensor], name: str, *_layout: object) -> Tensor:
    raise _no_gradient(name)


def _traced_backward(
    gradients: list[Tensor], _name: str, shape: list[int], dtype: torch.dtype
) -> Tensor:
    return gradients[0].new_empty(shape, dtype=dtype)


_LIBRARY.define(
    "_refuse_backward(Tensor[] gradients, str name, SymInt[] shape, ScalarType dtype) -> Tensor"
)
_LIBRARY.impl("_refuse_backward", _refuse_backward, "CompositeExplicitAutograd")
torch.library.register_fake("ferrotile::_refuse_backward", _traced_backward, lib=_LIBRARY)
