"""Modules that take the place of PyTorch's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nested, nn

from .._ops.norm import RMS_EPS, count_axes, layer_norm, rms_norm
from .support import takes

# PyTorch's own forwards, or None for one that was replaced before this import.
_LAYER_NORM, _RMS_NORM = (
    it.forward if getattr(it.forward, "__globals__", {}).get("__name__") == it.__module__ else None
    for it in (nn.LayerNorm, nn.RMSNorm)
)


class Norm(nn.Module):
    """A norm that our kernel computes, and that a layer can fuse with its neighbours."""

    def _fused_options(self: Any, x: Tensor) -> dict[str, Any] | None:
        """fused_norm's arguments, or None if it does not give this module's result for `x`."""
        # A user's subclass or patch may compute something else.
        is_ours = type(self).forward in _OURS
        if not (is_ours and takes(x)) or _is_patched(self) or torch._C._is_any_autocast_enabled():
            return None
        is_rms = isinstance(self, nn.RMSNorm)
        return {
            "normalized_shape": self.normalized_shape,
            "weight": self.weight,
            "bias": None if is_rms else self.bias,
            "eps": RMS_EPS if self.eps is None else self.eps,
            "rms": is_rms,
            "weight_offset": 0.0,
        }


class LayerNorm(nn.LayerNorm, Norm):
    """torch.nn.LayerNorm, with the same arguments and state_dict, computed by ferrotile."""

    def forward(self, input: Tensor) -> Tensor:
        if _is_patched(self):
            return super().forward(input)
        if _is_unusual(input):
            return _unusual(self, input, LayerNorm.forward, nn.LayerNorm.forward)
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(nn.RMSNorm, Norm):
    """torch.nn.RMSNorm, with the same arguments and state_dict, computed by ferrotile."""

    def forward(self, x: Tensor) -> Tensor:
        if _is_patched(self):
            return super().forward(x)
        if _is_unusual(x):
            return _unusual(self, x, RMSNorm.forward, nn.RMSNorm.forward)
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


_OURS = (LayerNorm.forward, RMSNorm.forward)


def _is_patched(norm: nn.Module) -> bool:
    """Whether PyTorch's class has been given another forward."""
    if isinstance(norm, nn.RMSNorm):
        return nn.RMSNorm.forward is not _RMS_NORM
    return nn.LayerNorm.forward is not _LAYER_NORM


def _is_unusual(x: object) -> bool:
    """Whether PyTorch's module may take `x`, and our function does not. A tracer's proxy is not."""
    return isinstance(x, Tensor) and (x.is_nested or not takes(x))


def _unusual(
    norm: LayerNorm | RMSNorm, x: Tensor, ours: Callable[..., Tensor], theirs: Callable[..., Tensor]
) -> Tensor:
    """Takes a nested tensor apart, and leaves other types and devices to PyTorch."""
    if not x.is_nested:
        return theirs(norm, x)
    if x.layout != torch.jagged:
        return nested.as_nested_tensor([ours(norm, part) for part in x.unbind()])
    jagged: Any = x
    count_axes(x, norm.normalized_shape)
    return nested.nested_tensor_from_jagged(
        ours(norm, x.values()), jagged.offsets(), jagged.lengths(), jagged._ragged_idx
    )
