"""A parameter that holds packed weights. What is stored of it is a checkpoint's layout."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._ops.checkpoint import Layout
from .._ops.packed import PackedWeight, Quantized, pack_weight
from .support import FLOATS, native_fp8
from .weight import Frozen, shell


class Form(NamedTuple):
    format: Any
    group: int
    shape: tuple[int, ...]
    """[N, K] or [G, N, K]."""
    layout: Layout
    """That of a state dict."""
    is_transposed: bool = False
    """Whether the parameter is [..., K, N]."""
    was_trained: bool = True


class Packed(Frozen):
    """Pickled models name `_unpickled`."""

    order: Tensor | None
    form: Form

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        """accelerate calls this with a weight that it has moved."""
        return nn.Parameter(data, requires_grad)

    def values_(self) -> Tensor:
        matrices, device = matrices_of(self), self.device
        if native_fp8(device.type, device.index) is None:
            matrices = matrices.to("cpu")
        values = matrices.dequantize(self.dtype if self.dtype in FLOATS else torch.float32)
        values = values.to(device, self.dtype)
        return values.mT.contiguous() if self.form.is_transposed else values

    def moved_(self, move: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Any:
        order = None if self.order is None else move(self.order)
        return _of(move(self.codes), order, self.form, dtype)

    def _take(self, new: Tensor) -> None:
        form, order = self.form, self.order
        if isinstance(new, Packed) and _are_alike(self, new):
            self.codes.copy_(new.codes)
            if order is not None and new.order is not None:
                order.copy_(new.order)
            return
        values = new.to(self.device, self.dtype).expand(self.shape).clone()
        if not torch.equal(values, self.values_()):
            values = _narrowed(values.mT if form.is_transposed else values)
            values = values if order is None else values[..., order]
            self.codes.copy_(pack_weight(values, form.format, group=form.group).data)

    def parts_(self, key: str) -> dict[str, Tensor]:
        """Its state dict entries: codes and scales, or values if the layout cannot say them."""
        plain = matrices_of(self).unpack()
        if len(plain.shape) == 3 and key.endswith("gate_up_proj") and plain.shape[1] % 2 == 0:
            # A checkpoint may have given the gate and up each a scale of its own.
            plain = _regrouped(plain, 2 * plain.shape[0], plain.shape[1] // 2)
        try:
            parts = self.form.layout.write(plain, _narrowed(torch.empty(0, dtype=self.dtype)).dtype)
        except ValueError:
            return {key: self.values_()}
        return {key + part.removeprefix("weight"): it for part, it in parts.items()}

    def gather_(self, state: dict[str, Any], key: str) -> None:
        """Puts one weight in place of the entries that `parts_` gave, if `state` has such."""
        form = self.form
        names = {part: key + part.removeprefix("weight") for part in form.layout.parts}
        codes = state.get(names[form.layout.parts[0]])
        if codes is None or not is_coded(codes):
            if codes is not None and names[form.layout.parts[1]] in state:
                raise ValueError(f"the codes of {key} have been cast to {codes.dtype}")
            return
        parts = {part: state.pop(name) for part, name in names.items() if name in state}
        plain = read(form.layout, key, parts)
        if len(form.shape) == len(plain.shape) == 3 and plain.shape[0] == 2 * form.shape[0]:
            plain = _regrouped(plain, form.shape[0], 2 * plain.shape[1])
        device = "cpu" if self.is_meta else self.device
        state[key] = _wrap(plain.pack(device), self.dtype, *form[3:])

    def element_size(self) -> Any:
        return self.codes.nbytes / max(self.numel(), 1)

    def __reduce_ex__(self, _protocol: object) -> Any:
        form = self.form
        return _unpickled, (matrices_of(self), self.dtype, form.layout.config(), *form[4:])

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["codes"] if self.order is None else ["codes", "order"], (self.form, self.dtype)

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Tensor], rest: Any, *_layout: Any) -> Any:
        return _of(parts["codes"], parts.get("order"), *rest)


def matrices_of(weight: Packed) -> PackedWeight:
    """Dynamo cannot trace this as a method, since it gives no tensor."""
    form = weight.form
    return PackedWeight(weight.codes, weight.order, form.format, form.group, form.shape)


def _of(codes: Tensor, order: Tensor | None, form: Form, dtype: torch.dtype) -> Any:
    *stack, n, k = form.shape
    shape = (*stack, k, n) if form.is_transposed else form.shape
    weight = shell(Packed, shape, dtype=dtype, device=codes.device)
    vars(weight).update(codes=codes, order=order, form=form, _is_param=True)
    return weight


def _wrap(weight: PackedWeight, dtype: torch.dtype, *rest: Any) -> Any:
    form = Form(weight.format, weight.group, weight.shape, *rest)
    return _of(weight.data, weight.order, form, dtype)


def _unpickled(weight: PackedWeight, dtype: torch.dtype, description: Any, *rest: Any) -> Any:
    return _wrap(weight, dtype, Layout(description), *rest)


def from_values(weight: Tensor, format: Any, group: int | None, is_transposed: bool) -> Any:
    values = weight.detach().mT if is_transposed else weight.detach()
    matrices, layout = pack_weight(values, format, group=group), Layout.of(format, group)
    return _wrap(matrices, weight.dtype, layout, is_transposed, weight.requires_grad)


def from_plain(
    plain: Quantized, layout: Layout, dtype: torch.dtype, device: Any, is_transposed: bool = False
) -> Any:
    return _wrap(plain.pack(device), dtype, layout, is_transposed)


def read(layout: Layout, name: str, parts: dict[str, Tensor]) -> Quantized:
    try:
        return layout.read(parts)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def is_coded(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() or tensor.dtype.itemsize == 1


def is_transposed(module: nn.Module) -> bool:
    """Whether its weights are [..., K, N], as some experts' and GPT-2's are."""
    return getattr(module, "is_transposed", type(module).__name__ == "Conv1D") is True


def packed_in(module: nn.Module) -> dict[str, Packed]:
    own: dict[str, Any] = module._parameters
    return {name: it for name, it in own.items() if isinstance(it, Packed)}


def _are_alike(one: Packed, other: Packed) -> bool:
    return one.form[:5] == other.form[:5] and (one.order is None) == (other.order is None)


def _narrowed(values: Tensor) -> Tensor:
    return values if values.dtype in FLOATS else values.float()


def _regrouped(plain: Quantized, matrices: int, rows: int) -> Quantized:
    """The same rows, as that many matrices."""
    fields = {name: getattr(plain, name) for name in ROW_FIELDS}
    return plain._replace(
        shape=(matrices, rows, plain.shape[-1]),
        **{
            name: it.reshape(matrices, rows, *it.shape[2:])
            for name, it in fields.items()
            if it is not None
        },
    )


ROW_FIELDS = ("codes", "scales", "zeros", "factors")
"""Those of the plain form that have something for each row."""
