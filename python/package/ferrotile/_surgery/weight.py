"""Weights that hold codes and scales, and show only their values. An fp8 layer's is here."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from .._ops.quantize import Block, convert_fp8, quantize

BLOCK = 128
OCP = torch.float8_e4m3fn

_aten = torch.ops.aten
_FROZEN = (
    "a quantised weight is frozen, and takes only copy_ of whole, unquantised values: "
    "call ferrotile.restore to train it, merge into it or change it otherwise"
)


class _ReadOnly(Tensor):
    """Each operation takes its values. A write would be lost, so it is an error, in a view too."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def values_(self) -> Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        schema, kwargs = op._schema, kwargs or {}
        # Composite operations such as `to` may come whole, and may or may not give a view.
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        given = dict(zip((it.name for it in schema.arguments), args, strict=False)) | kwargs
        for it in schema.arguments:
            is_written = it.alias_info is not None and it.alias_info.is_write
            if is_written and any(
                isinstance(t, _ReadOnly) for t in tree_leaves(given.get(it.name))
            ):
                raise RuntimeError(_FROZEN)
        is_view = op.is_view and isinstance(args[0], _ReadOnly)
        args, kwargs = tree_map_only(_ReadOnly, lambda it: it.values_(), (args, kwargs))
        result = op(*args, **kwargs)
        return tree_map_only(Tensor, _View, result) if is_view else result

    def __repr__(self) -> str:  # type: ignore[override]
        return f"quantised {self.values_()!r}"

    def tolist(self) -> Any:
        return self.values_().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = self.values_().numpy(force=force)
        array.flags.writeable = False
        return array


class _View(_ReadOnly):
    held: Tensor

    def __new__(cls, held: Tensor) -> Any:
        view = _like(cls, held, held.dtype)
        view.held = held
        return view

    def values_(self) -> Tensor:
        return self.held


class Frozen(_ReadOnly):
    """A parameter, with the type and the shape of the weight that it stands for."""

    codes: Tensor

    def moved_(self, move: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Any:
        """The weight of that type whose parts `move` gives."""
        raise NotImplementedError

    def _take(self, new: Tensor) -> None:
        """In place, since a captured graph keeps the addresses."""
        raise NotImplementedError

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    # What measures a model's memory asks these.
    itemsize = property(lambda self: self.element_size())
    nbytes = property(lambda self: self.codes.nbytes)

    def element_size(self) -> int:
        return 1

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, other: Tensor) -> None:
        if type(other) is not type(self):
            raise RuntimeError(_FROZEN)
        become(self, other.detach())

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, options = args[0] if args else None, kwargs or {}
        if isinstance(first, Frozen):
            if op in (_aten.detach.default, _aten.alias.default):
                alias = _like(type(first), first, first.dtype)
                alias.__dict__ = first.__dict__
                return alias
            if op is _aten.copy_.default:
                if args[1].dtype.itemsize == 1:
                    raise RuntimeError(_FROZEN)
                if not first.is_meta:
                    first._take(args[1])
                return first
            device = options.get("device") or first.device
            if op is _aten._to_copy.default and device != first.device:  # noqa: SIM102
                if options.get("dtype", first.dtype) == first.dtype:
                    return first.moved_(lambda it: it.to(device), first.dtype)
        return super().__torch_dispatch__(op, types, args, kwargs)

    __deepcopy__ = None  # type: ignore[assignment]


class Weight(Frozen):
    """An fp8 layer's. Pickled models name `_unpickled`."""

    codes: Tensor
    """In their device's form of e4m3."""
    scale: Any
    has_blocks: bool

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        """accelerate calls this with a weight that it has moved, or with a state dict's codes."""
        if isinstance(data, Weight):
            return nn.Parameter(data, requires_grad)
        if not (data.is_meta or are_codes(data)):
            raise RuntimeError(_FROZEN)
        return weight_of(data.to(OCP), None, False, data.dtype)

    def moved_(self, move: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Any:
        scale = None if self.scale is None else move(self.scale)
        return weight_of(move(self.codes), scale, self.has_blocks, dtype)

    def values_(self) -> Tensor:
        if self.scale is None:
            raise RuntimeError("an offloaded fp8 weight has no values outside its layer's forward")
        return widened(self.codes, self.scale, self.has_blocks, self.dtype)

    def _take(self, new: Tensor) -> None:
        if not (isinstance(new, Weight) and new.scale.numel() == self.scale.numel()):
            values = new.to(self.device, self.dtype).expand(self.shape).clone()
            if torch.equal(values, self.values_()):
                return
            block: Block = "tensor" if self.scale.numel() == 1 else block_of(self.has_blocks)
            if (new := quantised(values, block, self.scale.dtype)) is None:
                raise ValueError("fp8 cannot hold a weight that is infinite, nearly so, or NaN")
        other: Any = new.to(self.device)
        codes, scale = recoded(other.codes, other.scale, self.codes.dtype)
        self.codes.copy_(codes)
        self.scale.copy_(scale.reshape(self.scale.shape))

    def __reduce_ex__(self, _protocol: object) -> Any:
        """As bytes, since the pickle module cannot load PyTorch's fp8 tensors."""
        codes = (self.codes.view(torch.uint8), self.codes.dtype)
        return _unpickled, (*codes, self.scale, self.has_blocks, self.dtype)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["codes", "scale"], (self.has_blocks, self.dtype)

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Tensor], rest: Any, *_layout: Any) -> Any:
        return weight_of(parts["codes"], parts["scale"], *rest)


@torch.inference_mode(False)
def shell(kind: Any, shape: Sequence[int], **layout: Any) -> Any:
    """It is never an inference tensor, which could not be a view of a parameter."""
    return Tensor._make_wrapper_subclass(kind, shape, **layout)


def _like(kind: Any, like: Tensor, dtype: torch.dtype) -> Any:
    return shell(kind, like.shape, strides=like.stride(), dtype=dtype, device=like.device)


def _unpickled(bits: Tensor, form: torch.dtype, *others: Any) -> Any:
    return weight_of(bits.view(form), *others)


def weight_of(codes: Tensor, scale: Tensor | None, has_blocks: bool, dtype: torch.dtype) -> Any:
    weight = _like(Weight, codes, dtype)
    vars(weight).update(codes=codes, scale=scale, has_blocks=has_blocks, _is_param=True)
    return weight


def become(parameter: Any, new: Any) -> None:
    """Gives a parameter the contents of `new`, so that an optimiser that holds it still does.

    torch.utils.swap_tensors would refuse one that a graph has seen.
    """
    own = {key: it for key, it in vars(parameter).items() if key not in _HELD}
    parameter.__class__, new.__class__ = new.__class__, parameter.__class__
    parameter.__dict__, new.__dict__ = own | new.__dict__, parameter.__dict__
    torch._C._swap_tensor_impl(parameter, new)


_HELD = ("codes", "scale", "has_blocks", "order", "form", "_is_param")


def widened(codes: Tensor, scale: Tensor, has_blocks: bool, dtype: torch.dtype) -> Tensor:
    """By PyTorch's operations, which every device has."""
    scale, (rows, columns) = scale.float(), codes.shape
    if has_blocks:
        scale = scale.repeat_interleave(BLOCK, 0)[:rows].repeat_interleave(BLOCK, 1)[:, :columns]
    values = codes.float().mul_(scale if has_blocks else scale.reshape(-1, 1))
    most = min(torch.finfo(dtype).max, torch.finfo(torch.float32).max)
    return values.clamp_(-most, most).to(dtype)


def recoded(codes: Tensor, scale: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The same values, in that form of e4m3."""
    if codes.dtype == dtype:
        return codes, scale
    result = convert_fp8(codes, scale, dtype)
    return result.out, result.scale


def block_of(has_blocks: bool) -> Block:
    return (BLOCK, BLOCK) if has_blocks else "row"


def quantised(values: Tensor, block: Block, scale_dtype: torch.dtype, scale: Any = None) -> Any:
    """A weight, or None if a code's value would not be finite in the type of `values`."""
    result = quantize(values, OCP, block=block, scale_dtype=scale_dtype, static_scale=scale)
    largest = (result.scale.float() * torch.finfo(OCP).max).to(values.dtype)
    if scale is None and not largest.isfinite().all():
        return None
    return weight_of(result.out, result.scale, isinstance(block, tuple), values.dtype)


def are_codes(values: Tensor) -> bool:
    """Whether they are codes, though they may have been cast to a wider type."""
    return values.dtype.itemsize == 1 or torch.equal(values.to(OCP).to(values.dtype), values)
