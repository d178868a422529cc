"""Linear layers with fp8 weights, and the codes that fused kernels feed them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_compiling

from .._ops.gemm import gemm
from .._ops.quantize import Block, dequantize, quantize
from .holder import Holder
from .saving import WIDENED, Described
from .support import STEADY, lack, native_fp8, needs_gradient, product_type, takes
from .swap import Swapped, is_bare, is_current
from .weight import BLOCK, OCP, Weight, are_codes, block_of, recoded, weight_of


class Codes:
    """A quantised input. It goes only where the source shows that no more is asked of it."""

    def __init__(self, out: Tensor, scale: Tensor, dtype: torch.dtype) -> None:
        self.out, self.scale, self.dtype = out, scale, dtype
        self.shape, self.device = out.shape, out.device


class Coding(NamedTuple):
    """How a layer wants its input quantised: with a scale for each `group` columns, or each row."""

    dtype: torch.dtype
    group: int | None

    def block(self) -> Block:
        return "row" if self.group is None else (1, self.group)

    def encode(self, x: Tensor) -> Codes:
        result = quantize(x, self.dtype, block=self.block())
        return Codes(result.out, result.scale, x.dtype)


class Fed(Swapped):
    """A module that may take codes."""

    def _coding(self, x: Tensor) -> Coding | None:
        """How it takes `x`, which our kernels take, if it does so as codes."""
        raise NotImplementedError


def shared_coding(parent: nn.Module, names: Sequence[str], x: Tensor) -> Coding | None:
    """How all of those children take `x`, if they agree and no hook would see the codes."""
    coding = None
    for name in names:
        child = getattr(parent, name, None)
        if child is None:
            continue
        own = child._coding(x) if isinstance(child, Fed) and is_bare(child) else None
        if own is None or (coding is not None and own != coding):
            return None
        coding = own
    return coding


class LinearRecipe(NamedTuple):
    scale: str
    """The scales' name in a state dict."""
    has_blocks: bool
    was_trained: bool
    is_loaded: bool = False
    """Whether the codes came from a checkpoint, whose description the model has."""


class Linear(Fed, Holder, Described):
    """If its `Weight` is replaced by a plain tensor, as FSDP does, it is a plain linear layer."""

    _recipe: LinearRecipe
    _scale: Tensor
    """The weight's, which outlasts that when accelerate offloads it."""
    weight: Any
    bias: Tensor | None

    def forward(self, input: Any) -> Any:
        if isinstance(input, Codes):
            return _product(input, *self._parts(input.out.dtype), self.bias, self._recipe)
        if not (takes(input) and self._is_fp8()):
            weight = self._whole()
            if not is_current(self):
                return self._original.forward(self, input)
            is_plain = not isinstance(weight, Weight)
            return F.linear(input, weight if is_plain else weight.to(input.dtype), self.bias)
        coding = self._coding_on(input.device)
        parts = self._parts(coding.dtype)
        if needs_gradient(input, self.bias):
            return _Frozen.apply(input, self.bias, *parts, coding, self._recipe)
        return _product(coding.encode(input), *parts, self.bias, self._recipe)

    def _is_fp8(self) -> bool:
        weight = self.weight
        if isinstance(weight, Weight) and is_current(self) and not needs_gradient(weight):
            return True
        lack(
            "an fp8 layer whose weight is sharded, replaced or trained, or whose class has changed"
        )
        return False

    def _coding(self, x: Tensor) -> Coding | None:
        is_fed = self._is_fp8() and not (needs_gradient(x, self.bias) or hasattr(self, STEADY))
        return self._coding_on(x.device) if is_fed else None

    def _coding_on(self, device: torch.device) -> Coding:
        dtype = native_fp8(device.type, device.index) or OCP
        return Coding(dtype, BLOCK if self._recipe.has_blocks else None)

    def _whole(self) -> Any:
        """The weight, with the scales that accelerate does not bring back."""
        weight = self.weight
        if isinstance(weight, Weight) and weight.scale is None:
            weight.scale, weight.has_blocks = self._scale.to(weight.device), self._recipe.has_blocks
        return weight

    def _parts(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The codes in that form, which the weight then keeps, and their scales."""
        weight = self._whole()
        if weight.codes.dtype == dtype or is_compiling():
            return recoded(weight.codes, weight.scale, dtype)
        with torch.inference_mode(False):
            weight.codes, weight.scale = recoded(weight.codes, weight.scale, dtype)
        return weight.codes, weight.scale

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._whole()
        return super()._apply(*args, **kwargs)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        weight = self._whole()
        if isinstance(weight, Weight):
            codes, scale = recoded(weight.codes, weight.scale, OCP)
            if self in WIDENED.get():
                destination[prefix + "weight"] = weight.values_()
            else:
                destination[prefix + "weight"] = codes
                destination[prefix + self._recipe.scale] = scale
            if not scale.is_meta:
                self._scale = scale

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *args: Any) -> None:
        """Takes codes with their scales, or a weight that is not quantised."""
        key, weight = prefix + "weight", self._whole()
        if key in state:
            scale, has_blocks = (
                state.pop(prefix + self._recipe.scale, None),
                self._recipe.has_blocks,
            )
            if scale is not None and are_codes(state[key]):
                codes = state[key] if state[key].dtype.itemsize == 1 else state[key].to(OCP)
                state[key] = weight_of(codes, scale, has_blocks, weight.dtype)
            elif state[key].dtype.itemsize == 1:
                raise ValueError(f"{key} has fp8 codes, but {self._recipe.scale} is missing")
        super()._load_from_state_dict(state, prefix, metadata, *args)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # In format 1 the codes and the scales were two parameters.
        if (scale := self._parameters.pop(self._recipe.scale, None)) is not None:
            dtype = scale.dtype if self.bias is None else self.bias.dtype
            has_blocks = self._recipe.has_blocks
            self.weight = weight_of(self.weight.detach(), scale.detach(), has_blocks, dtype)


def _product(x: Codes, weight: Tensor, scale: Tensor, bias: Any, recipe: LinearRecipe) -> Tensor:
    dtype = product_type(x)
    if recipe.has_blocks:
        return gemm(
            x.out, weight, bias, a_block_scale=x.scale, b_block_scale=scale, out_dtype=dtype
        )
    # What fast sums lose is small beside the codes' own error.
    return gemm(
        x.out, weight, bias, a_scale=x.scale, b_scale=scale, out_dtype=dtype, fast_accum=True
    )


class _Frozen(torch.autograd.Function):
    """The input's gradient goes through the dequantised weight, so that adapters can train."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Any, weight: Tensor, scale: Tensor, coding: Coding, recipe: Any
    ) -> Tensor:
        ctx.save_for_backward(weight, scale)
        ctx.block = block_of(recipe.has_blocks)
        return _product(coding.encode(x), weight, scale, bias, recipe)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        (weight, scale), (for_x, for_bias, *_) = ctx.saved_tensors, ctx.needs_input_grad
        if ctx.block == "row":
            scale = scale.reshape(-1, 1).expand(len(weight), 1)
        dx = dy @ dequantize(weight, scale, dy.dtype, block=ctx.block) if for_x else None
        dbias = dy.reshape(-1, dy.shape[-1]).sum(0) if for_bias else None
        return dx, dbias, None, None, None, None
