"""Linear layers with fp8 weights, and the codes that fused kernels feed them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_compiling

from ._gemm import gemm
from ._quantize import Block, convert_fp8, dequantize, quantize
from ._support import native_fp8, needs_gradient, takes
from ._swap import Swapped, is_bare

BLOCK = 128
OCP = torch.float8_e4m3fn


class Codes:
    """A quantised input, with what a module may ask of the tensor that it stands for."""

    def __init__(self, out: Tensor, scale: Tensor, dtype: torch.dtype) -> None:
        self.out, self.scale, self.dtype = out, scale, dtype
        self.shape, self.device = out.shape, out.device


class Coding(NamedTuple):
    """How a layer wants its input quantised: with a scale for each `group` columns, or each row."""

    dtype: torch.dtype
    group: int | None

    @property
    def block(self) -> Block:
        return "row" if self.group is None else (1, self.group)

    def encode(self, x: Tensor) -> Codes:
        result = quantize(x, self.dtype, block=self.block)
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
        child = getattr(parent, name)
        own = child._coding(x) if isinstance(child, Fed) and is_bare(child) else None
        if own is None or (coding is not None and own != coding):
            return None
        coding = own
    return coding


class LinearRecipe(NamedTuple):
    scale: str
    """The name of the parameter that has the scales."""
    has_blocks: bool
    was_trained: bool

    @property
    def block(self) -> Block:
        return (BLOCK, BLOCK) if self.has_blocks else "row"


class Linear(Fed):
    """The weight is frozen. It has its device's form of e4m3, and OCP's in a state dict."""

    _recipe: LinearRecipe
    weight: Tensor
    bias: Tensor | None

    def forward(self, input: Any) -> Tensor:
        if isinstance(input, Codes):
            return _product(input, *self._weights(input.out.dtype), self.bias, self._recipe)
        if not takes(input):
            return F.linear(input, self._widened().to(input.dtype), self.bias)
        coding = self._coding_on(input.device)
        weights = self._weights(coding.dtype)
        if needs_gradient(input, self.bias, *weights):
            result: Tensor = _Frozen.apply(input, self.bias, *weights, coding, self._recipe)
            return result
        return _product(coding.encode(input), *weights, self.bias, self._recipe)

    def _coding(self, x: Tensor) -> Coding | None:
        return None if needs_gradient(x, self.bias, self.weight) else self._coding_on(x.device)

    def _coding_on(self, device: torch.device) -> Coding:
        dtype = native_fp8(device.type, device.index) or OCP
        return Coding(dtype, BLOCK if self._recipe.has_blocks else None)

    def _weights(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The codes in that form, which the layer then keeps, and their scales."""
        weight, scale = self.weight, getattr(self, self._recipe.scale)
        if weight.dtype == dtype:
            return weight, scale
        if is_compiling() or not is_bare(self):
            return _converted(weight, scale, dtype)
        with torch.inference_mode(False):
            self._hold(*_converted(weight, scale, dtype))
        return self._weights(dtype)

    def _hold(self, weight: Tensor, scale: Tensor) -> None:
        self.weight = nn.Parameter(weight, requires_grad=False)
        setattr(self, self._recipe.scale, nn.Parameter(scale, requires_grad=False))

    def _widened(self) -> Tensor:
        """The weight in float32, by PyTorch's operations, which every device has."""
        scale: Tensor = getattr(self, self._recipe.scale).float()
        if not self._recipe.has_blocks:
            return self.weight.float() * scale.reshape(-1, 1)
        rows, columns = self.weight.shape
        scale = scale.repeat_interleave(BLOCK, 0)[:rows].repeat_interleave(BLOCK, 1)[:, :columns]
        return self.weight.float() * scale

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to` and its like move the codes and their scales, but do not cast them."""
        kept = (self.weight, getattr(self, self._recipe.scale))

        def apply(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            is_cast = result.dtype != tensor.dtype and any(tensor is it for it in kept)
            return tensor.to(result.device) if is_cast else result

        return super()._apply(apply, recurse)  # type: ignore[no-untyped-call]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        self._recode(destination, prefix, OCP)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """Takes a weight that is not quantised too."""
        key = prefix + "weight"
        if key in state_dict and state_dict[key].itemsize > 1:
            scale_dtype = getattr(self, self._recipe.scale).dtype
            block = self._recipe.block
            result = quantize(state_dict[key], OCP, block=block, scale_dtype=scale_dtype)
            state_dict[key], state_dict[prefix + self._recipe.scale] = result.out, result.scale
        self._recode(state_dict, prefix, self.weight.dtype)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _recode(self, state: dict[str, Tensor], prefix: str, dtype: torch.dtype) -> None:
        weight, scale = prefix + "weight", prefix + self._recipe.scale
        if weight in state and scale in state and state[weight].dtype != dtype:
            state[weight], state[scale] = _converted(state[weight], state[scale], dtype)


def _converted(weight: Tensor, scale: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    result = convert_fp8(weight.detach(), scale.detach(), dtype)
    return result.out, result.scale


def _product(x: Codes, weight: Tensor, scale: Tensor, bias: Any, recipe: LinearRecipe) -> Tensor:
    kind = x.device.type
    is_autocast = kind != "meta" and torch.is_autocast_enabled(kind)
    dtype = torch.get_autocast_dtype(kind) if is_autocast else x.dtype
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
        ctx.block = recipe.block
        return _product(coding.encode(x), weight, scale, bias, recipe)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        (weight, scale), (for_x, for_bias, *_) = ctx.saved_tensors, ctx.needs_input_grad
        if ctx.block == "row":
            scale = scale.reshape(-1, 1).expand(len(weight), 1)
        dx = dy @ dequantize(weight, scale, dy.dtype, block=ctx.block) if for_x else None
        dbias = dy.reshape(-1, dy.shape[-1]).sum(0) if for_bias else None
        return dx, dbias, None, None, None, None
