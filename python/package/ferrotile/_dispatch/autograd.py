"""Ties operations to their gradients, and makes it an error to ask for one that does not exist."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

Arguments = dict[str, Any]
Kernel = Callable[[Arguments], Any]

Needs = Mapping[str, torch.dtype]
"""The arguments that need a gradient, in the schema's order, with their types."""

Backward = Callable[..., Mapping[str, Tensor | None]]
"""From the saved tensors and then the results' gradients, the arguments' gradients by name."""

Rule = Callable[[Any, Arguments, Needs, Any], Backward | str]
"""Takes autograd's context first and the result last.

It saves tensors in the context, and its result holds none. Or it says what has no gradient.
"""


def autocast_type(x: Tensor) -> torch.dtype | None:
    """The type that autocast gives products on its device, if autocast is on there."""
    kind = x.device.type
    is_autocast = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_autocast else None


LIBRARY = torch.library.Library("ferrotile", "DEF")


def tensors(args: Sequence[object]) -> list[Tensor]:
    return [arg for arg in args if isinstance(arg, Tensor)]


def _has_tangent(tensor: Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def _no_gradient(name: str, case: str) -> NotImplementedError:
    if name.endswith("_backward"):
        name, case = name.removesuffix("_backward"), "for a second derivative"
    return NotImplementedError(
        f"ferrotile.{name} has no backward pass{case and ' '}{case}, so that gradient cannot be "
        "taken through it: use PyTorch's own operation, or detach the result"
    )


def autograd_kernel(
    name: str, op: Any, rule: Rule | None, inputs: Sequence[str], by_name: Callable[..., Arguments]
) -> Callable[..., Any]:
    """`inputs` names the operation's tensors."""
    writes_arguments = op._schema.is_mutable
    gives_list = any(isinstance(result.type, torch.ListType) for result in op._schema.returns)

    def kernel(keys: torch.DispatchKeySet, *values: Any) -> Any:
        def run(_args: object = None) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return op.redispatch(keys & torch._C._after_autograd_keyset, *values)

        if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors(values))):
            raise _no_gradient(name, "for forward-mode AD")
        if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*values)):
            return run()
        if torch._C._are_functorch_transforms_active():
            raise _no_gradient(name, "under torch.func")
        if writes_arguments:
            raise NotImplementedError(
                "ferrotile has no backward pass for a call that writes to its arguments, and a "
                "tensor requires grad: call it under torch.no_grad() or torch.inference_mode()"
            )
        args = by_name(values)
        result = _Tracked.apply((name, rule, inputs, run, args), *[args[it] for it in inputs])
        return list(result) if gives_list else result

    return kernel


class _Tracked(torch.autograd.Function):
    """Any operation, with its rule."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *_tensors: Tensor | None) -> Any:
        name, rule, inputs, kernel, args = call
        result = kernel(args.copy())
        needs = {it: args[it].dtype for it in compress(inputs, ctx.needs_input_grad[1:])}
        backward = rule(ctx, args, needs, result) if rule else ""
        if isinstance(backward, str):
            backward = _refusal(name, backward, args, needs)
        ctx.rule = backward, inputs, needs
        return tuple(result) if isinstance(result, list) else result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        backward, inputs, needs = ctx.rule
        found = backward(*ctx.saved_tensors, *gradients)
        return None, *[found.get(it) if it in needs else None for it in inputs]


# Function.apply itself only adds support for torch.func, whose calls are dispatched.
track = super(torch.autograd.Function, _Tracked).apply


def _refusal(name: str, case: str, args: Arguments, needs: Needs) -> Backward:
    """torch.compile traces the backward pass whether or not it will run. So the error comes from an
    operation in that pass, which traces as if it gave the gradient."""
    layouts = {it: (args[it].shape, dtype) for it, dtype in needs.items()}

    def backward(*gradients: Tensor) -> dict[str, Tensor]:
        refuse = torch.ops.ferrotile._refuse_backward
        return {it: refuse(gradients, name, *layout, case) for it, layout in layouts.items()}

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
