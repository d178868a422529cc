"""Ties operations to their gradients, and makes it an error to ask for one that does not exist."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

Kernel = Callable[..., Any]

Backward = Callable[..., Mapping[int, Tensor | None]]
"""From the saved tensors and then the results' gradients, the arguments' gradients by position."""

Rule = Callable[..., Backward | str]
"""Takes autograd's context, which arguments need a gradient, the result, and the arguments.

It saves tensors in the context, and its result holds none. Or it says what has no gradient.
"""

LIBRARY = torch.library.Library("ferrotile", "DEF")


def tensors(args: Sequence[object]) -> list[Tensor]:
    return [arg for arg in args if isinstance(arg, Tensor)]


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(it is not None and it.requires_grad for it in tensors)


def _has_tangent(tensor: Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def _no_gradient(name: str, case: str) -> NotImplementedError:
    if name.endswith("_backward"):
        name, case = name.removesuffix("_backward"), "for a second derivative"
    return NotImplementedError(
        f"ferrotile.{name} has no backward pass{case and ' '}{case}, so that gradient cannot be "
        "taken through it: use PyTorch's own operation, or detach the result"
    )


def autograd_kernel(name: str, op: Any, rule: Rule | None) -> Kernel:
    writes_arguments = op._schema.is_mutable
    gives_list = any(isinstance(result.type, torch.ListType) for result in op._schema.returns)

    def kernel(keys: torch.DispatchKeySet, *args: Any) -> Any:
        def run(*args: Any) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return op.redispatch(keys & torch._C._after_autograd_keyset, *args)

        if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors(args))):
            raise _no_gradient(name, "for forward-mode AD")
        if not needs_gradient(*tensors(args)):
            return run(*args)
        if torch._C._are_functorch_transforms_active():
            raise _no_gradient(name, "under torch.func")
        if writes_arguments:
            raise NotImplementedError(
                "ferrotile has no backward pass for a call that writes to its arguments, and a "
                "tensor requires grad: call it under torch.no_grad() or torch.inference_mode()"
            )
        result = _Tracked.apply((name, rule, run), *args)
        return list(result) if gives_list else result

    return kernel


class _Tracked(torch.autograd.Function):
    """Any operation, with its rule."""

    @staticmethod
    def forward(ctx: Any, operation: tuple[str, Rule | None, Kernel], *args: Any) -> Any:
        name, rule, kernel = operation
        result, needs = kernel(*args), ctx.needs_input_grad[1:]
        backward = rule(ctx, needs, result, *args) if rule else ""
        ctx.rule = _refusal(name, backward, needs, args) if isinstance(backward, str) else backward
        return tuple(result) if isinstance(result, list) else result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        found = ctx.rule(*ctx.saved_tensors, *gradients)
        return tuple(
            found.get(at - 1) if it else None for at, it in enumerate(ctx.needs_input_grad)
        )


# Function.apply itself only adds support for torch.func, whose calls are dispatched.
track = super(torch.autograd.Function, _Tracked).apply


def _refusal(name: str, case: str, needs: Sequence[bool], args: Sequence[Any]) -> Backward:
    """torch.compile traces the backward pass whether or not it will run. So the error comes from an
    operation in that pass, which traces as if it gave the gradient."""
    layouts = {at: (arg.shape, arg.dtype) for at, arg in enumerate(args) if needs[at]}

    def backward(*gradients: Tensor) -> dict[int, Tensor]:
        refuse = torch.ops.ferrotile._refuse_backward
        return {at: refuse(gradients, name, *layout, case) for at, layout in layouts.items()}

    return backward


def _refuse(
    _gradients: object, name: str, _shape: object, _dtype: object, case: str = ""
) -> Tensor:
    raise _no_gradient(name, case)


def _traced(
    gradients: list[Tensor], _name: str, shape: list[int], dtype: torch.dtype, _case: str = ""
) -> Tensor:
    return gradients[0].new_empty(shape, dtype=dtype)


LIBRARY.define(
    "_refuse_backward(Tensor[] gradients, str name, SymInt[] shape, ScalarType dtype,"
    ' str case="") -> Tensor'
)
LIBRARY.impl("_refuse_backward", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake("ferrotile::_refuse_backward", _traced, lib=LIBRARY)
