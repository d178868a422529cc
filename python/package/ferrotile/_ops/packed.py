"""Weights that stay quantised."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.types import Device

from .. import _native
from .._dispatch.autograd import Arguments
from .._dispatch.operation import define

Format = Literal["int4", "mxfp4", "nvfp4", "fp8", "mxfp8"]

# The most columns that share a packed scale.
_STEP = 128


class Quantized(NamedTuple):
    """Quantised matrices in plain order, as CPU tensors.

    w[n, order[j]] = (code[n, j] - zero[n, j // group]) * scale[n, j // group] * factor[n]
    """

    format: str
    shape: tuple[int, ...]
    """[N, K] or [G, N, K]."""
    group: int
    codes: Tensor
    """uint8 [..., N, bytes]. Of two 4-bit codes, the first is the low half."""
    scales: Tensor
    """float32 [..., N, ceil(K / group)]."""
    zeros: Tensor | None = None
    """For int4, uint8 in that shape, from 0 to 16. Without them, all are 8."""
    factors: Tensor | None = None
    """float32 [..., N]. Without them, all are 1."""
    order: Tensor | None = None
    """int32 [K]."""

    def pack(self, device: Device = None) -> "PackedWeight":
        """On that device, or else the CPU."""
        data = _native.pack(self)
        data = data if len(self.shape) == 3 else data.squeeze_(0)
        order = None if self.order is None else self.order.flatten().clone()
        weight = PackedWeight(data, order, self.format, self.group, tuple(self.shape))
        return weight.to(data.device if device is None else device)


@dataclass(frozen=True, eq=False, repr=False)
class PackedWeight:
    """Quantised weights, which gemm and grouped_gemm take as b. pack_weight makes them.

    A pickle holds plain codes and scales. Store that, and never `data`, which any release may lay
    out anew.
    """

    data: Tensor
    """uint8 [bytes] or [G, bytes]."""
    order: Tensor | None
    """int32 [K]: the input that each column of codes multiplies, if that is not its own."""
    format: str
    group: int
    """The columns that share a scale."""
    shape: tuple[int, ...]
    """[N, K] or [G, N, K]."""

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + (0 if self.order is None else self.order.nbytes)

    def to(self, device: Device) -> "PackedWeight":
        order = None if self.order is None else self.order.to(device=device)
        return replace(self, data=self.data.to(device=device), order=order)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """The values that products use: exactly in float32, or rounded to bfloat16 or float16."""
        return widen(self, dtype, 0, self.shape[-2])

    def unpack(self) -> Quantized:
        """The plain form of those values."""
        plain = Quantized(*_native.unpack(self.data, self.format, self.group, self.shape[-2:]))
        # A wide group's scale was packed once for each step.
        every = -(-self.group // _STEP)
        return plain._replace(
            group=self.group,
            scales=plain.scales[..., ::every].contiguous(),
            zeros=None if plain.zeros is None else plain.zeros[..., ::every].contiguous(),
            order=None if self.order is None else self.order.cpu(),
        )

    def __repr__(self) -> str:
        details = f"shape={list(self.shape)}, group={self.group}, device='{self.device}'"
        return f"PackedWeight({self.format!r}, {details})"

    def __deepcopy__(self, _memo: object) -> "PackedWeight":
        order = None if self.order is None else self.order.clone()
        return replace(self, data=self.data.clone(), order=order)

    def __getstate__(self) -> dict[str, Any]:
        # An empty tensor stands for the device, so that torch.load's map_location moves it.
        plain = self.unpack()
        return {**plain._asdict(), "place": self.data.new_empty(0), "check": _checksum(plain)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        plain = Quantized(*[state[name] for name in Quantized._fields])
        if _checksum(plain) != state["check"]:
            raise ValueError(
                "a PackedWeight's scales are not those that were saved: the file is damaged, or is "
                "in torch.save's old format, which gives tensors their values too late"
            )
        vars(self).update(vars(plain.pack(state["place"].device)))


def _checksum(plain: Quantized) -> int:
    return int(plain.scales.view(torch.int32).sum())


def pack_weight(weight: Tensor, format: Format, *, group: int | None = None) -> PackedWeight:
    """Quantises a weight on the CPU, and packs it on the weight's own device.

    Args:
        weight: [N, K], or [G, N, K] for experts, in float32, bfloat16 or float16.
        format: What the codes are.
        group: The columns that share a scale. For int4 it is 32, 64, K or a multiple of 128, and
            128 by default. For fp8 it is K, the default, or a multiple of 128. The others have
            their own.
    """
    return Quantized(*_native.quantize_weight(weight, format, group)).pack(weight.device)


WEIGHTS = "Tensor weights, Tensor? order, str format, int group, int[2] size"
"""A packed weight, in a schema. An exported program has its bytes, so a release that lays them out
anew must rename the operations that take them."""


def arguments(weight: PackedWeight) -> Arguments:
    """Those of `WEIGHTS`."""
    return {
        "weights": weight.data,
        "order": weight.order,
        "format": weight.format,
        "group": weight.group,
        "size": weight.shape[-2:],
    }


def widen(weight: PackedWeight, dtype: torch.dtype, first_row: int, rows: int) -> Tensor:
    """Some rows of each matrix."""
    slab = {"dtype": dtype, "first_row": first_row, "rows": rows}
    result: Tensor = _WIDEN({**arguments(weight), **slab})
    return result


def _allocate(args: Arguments) -> Tensor:
    weights: Tensor = args["weights"]
    shape = *weights.shape[:-1], args["rows"], args["size"][1]
    out = args["out"] = weights.new_empty(shape, dtype=args["dtype"])
    return out


_WIDEN = define(f"widen({WEIGHTS}, ScalarType dtype, int first_row, int rows) -> Tensor", _allocate)
