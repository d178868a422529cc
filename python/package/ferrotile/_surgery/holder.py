"""Modules that have quantised weights, and the linear layer whose weight is packed."""

import traceback
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._ops.gemm import gemm
from .packed import Packed, matrices_of, packed_in
from .saving import WIDENED, describe_saves
from .support import HALVES, lack, needs_gradient, product_type, takes
from .swap import Swapped, change_class, is_current, subclass, with_parameters
from .weight import Frozen, become


class Holder(Swapped):
    """Moves, saves and loads them. Its own code runs, and reads their values."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # Code that takes one expert after another would dequantise them all for each.
        stacks = {name: it.clone() for name, it in packed_in(self).items() if it.dim() == 3}
        module = with_parameters(self, stacks) if stacks else self
        return self._original.forward(module, *args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to` and its like move the codes and their scales, and cast only what they stand for."""
        own: dict[str, Any] = self._parameters
        weights: Any = {name: it for name, it in own.items() if isinstance(it, Frozen)}
        for weight in weights.values():
            _move(weight, fn)
        self._parameters.update(dict.fromkeys(weights))
        try:
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._parameters.update(weights)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, weight in packed_in(self).items():
            if self in WIDENED.get():
                destination[prefix + name] = weight.values_()
            elif not (keep_vars or weight.is_meta or _is_offloading()):
                del destination[prefix + name]
                destination.update(weight.parts_(prefix + name))

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        """Takes codes with their scales, or a weight that is not quantised."""
        for name, weight in packed_in(self).items():
            weight.gather_(state, prefix + name)
        super()._load_from_state_dict(state, prefix, *args)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        describe_saves()


class PackedLinear(Holder):
    """If its weight is replaced by a plain tensor, as FSDP does, it is a plain linear layer."""

    weight: Any
    bias: Tensor | None

    def forward(self, input: Tensor) -> Any:
        weight = self.weight
        if not (isinstance(weight, Packed) and is_current(self)) or needs_gradient(weight):
            lack("a layer whose packed weight is sharded, replaced or trained, or that has changed")
            return self._original.forward(self, input)
        if takes(input) and is_for_packed(dtype := product_type(input)):
            return gemm(input.to(dtype), matrices_of(weight), self.bias)
        return F.linear(input, weight.to(input.dtype), self.bias)


def is_for_packed(dtype: torch.dtype) -> bool:
    if dtype not in HALVES:
        lack(f"packed weights with {dtype} inputs (use bfloat16, float16 or autocast)")
    return dtype in HALVES


def hold(module: nn.Module) -> None:
    """Gives a module that has packed weights a class that knows them."""
    if not isinstance(module, Holder):
        # A fusion would be confirmed anew when it is unpickled, and lose this class.
        original: Any = module._original if isinstance(module, Swapped) else type(module)
        kind = PackedLinear if original.forward is nn.Linear.forward else Holder
        change_class(module, subclass(original, kind, None))
    describe_saves()


@torch.inference_mode(False)
def _move(weight: Frozen, fn: Callable[[Tensor], Tensor]) -> None:
    like = fn(torch.empty(0, dtype=weight.dtype, device=weight.device))

    def moved(part: Tensor) -> Tensor:
        result = fn(part)
        return result if result.dtype == part.dtype else part.to(like.device)

    become(weight, weight.moved_(moved, like.dtype))


def _is_offloading() -> bool:
    """accelerate keeps a state dict, and needs it to have each parameter under its own name."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "accelerate.big_modeling" in modules
