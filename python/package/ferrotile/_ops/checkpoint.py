"""The layouts in which checkpoints store quantised layers. The library describes each of them."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .packed import Quantized

# The types that are written, by the library's names.
_TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8_e4m3": torch.float8_e4m3fn,
    "u8": torch.uint8,
    "s32": torch.int32,
    "s64": torch.int64,
}


class Layout:
    """That of a `quantization_config`. A variant that cannot be read is a ValueError that names it.

    A quantised layer's tensors are called `layer + separator + part`. `parts` begins with the codes
    and the scales; GPTQ's `g_idx` without `desc_act`, and `weight_shape`, may be absent.
    """

    def __init__(self, quantization_config: Mapping[str, Any]) -> None:
        self._text = json.dumps(dict(quantization_config), default=str)
        self._native = _native.Layout(self._text)
        self.parts: tuple[str, ...] = tuple(self._native.parts())
        self.separator: str = self._native.separator()

    @classmethod
    def of(
        cls, format: str, group: int | None = None, *, zeros: bool = False, order: bool = False
    ) -> "Layout":
        """compressed-tensors' layout. A group of -1 is a whole row, and None is `pack_weight`'s.

        Only int4 can have zero points, or a permutation of K.
        """
        return cls(json.loads(_native.Layout.of(format, group, zeros, order).config([])))

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (json.loads(self._text),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._native == other._native

    def __hash__(self) -> int:
        return hash(self.parts)

    def config(self, ignore: Iterable[str] = ()) -> dict[str, Any]:
        """The `quantization_config` of a model whose linear layers have this layout, but those."""
        config: dict[str, Any] = json.loads(self._native.config(list(ignore)))
        return config

    def read(self, tensors: Mapping[str, Tensor]) -> Quantized:
        """A layer's weights, from its tensors by part. A bias and activations' scales are ignored.

        The shape is [G, N, K] if the codes stack matrices.
        """
        parts = [(name, _name(it.dtype), it.shape, _bytes(it)) for name, it in tensors.items()]
        codes = tensors.get(self.parts[0])
        return Quantized(*self._native.read(parts, codes is not None and codes.dim() > 2))

    def write(self, weights: Quantized, dtype: torch.dtype) -> dict[str, Tensor]:
        """A layer's tensors by part, for a model of that type. Scales take another float if that
        one would round them. GPTQ's, AWQ's and ModelOpt's layouts are not written.
        """
        parts = self._native.write(weights, _name(dtype))
        return {name: data.view(_TYPES[kind]).view(shape) for name, kind, shape, data in parts}


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _bytes(tensor: Tensor) -> Tensor:
    # The second step gives a single element a stride of 1 too.
    return tensor.detach().contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8)
