"""A head's logits, which are computed only if something reads them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .support import version_of
from .weight import shell

_aten = torch.ops.aten
# What models and trainers do to logits that they may never read.
_DIVIDE, _TANH, _MULTIPLY, _CAST = _aten.div.Tensor, _aten.tanh.default, _aten.mul.Tensor, "cast"


@dataclass
class Source:
    x: Tensor
    weight: Tensor
    dtype: torch.dtype
    """That of the product."""
    linear: Callable[[Tensor, Tensor], Tensor]
    version: int = field(init=False)

    def __post_init__(self) -> None:
        self.version = version_of(self.weight)

    def outlast_changes(self) -> None:
        """Copies x, and a weight that an optimiser may change or FSDP free before a reading."""
        self.x, distributed = self.x.detach().clone(), torch.distributed
        if self.weight.requires_grad or (
            distributed.is_available() and distributed.is_initialized()
        ):
            self.weight = self.weight.detach().to(self.dtype, copy=True)
            self.version = version_of(self.weight)

    def operands(self) -> tuple[Tensor, Tensor]:
        if version_of(self.weight) != self.version:
            raise RuntimeError(
                "the head's frozen weight has changed since these logits were asked for, and they "
                "are computed only when they are read: clone them before you change it"
            )
        return self.x.detach().to(self.dtype), self.weight.detach().to(self.dtype)


class Logits(Tensor):
    """Autograd knows it as a product's result. An operation on it computes that first."""

    source: Source
    steps: tuple[tuple[Any, Any], ...]
    """What has been done to the product since, each with its argument."""
    held: list[Tensor]
    """The values, once they are known. Its aliases share the list."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def softcap(self) -> tuple[float | None] | None:
        """Its cap, if nothing else has been done to it, and nothing has had its values."""
        match [step for step in self.steps if step != (_CAST, torch.float32)]:
            case [] if not self.held:
                return (None,)
            case [(first, cap), (second, _), (third, again)] if not self.held and cap == again > 0:
                return (cap,) if (first, second, third) == (_DIVIDE, _TANH, _MULTIPLY) else None
        return None

    def retain_grad(self) -> None:
        raise RuntimeError(
            "the loss was computed without these logits, so its gradient does not pass through "
            "them: call the model with no labels, and take the loss from its logits"
        )

    def values_(self) -> Tensor:
        if not self.held:
            # They take the place of this one, whatever modes their reader is in.
            with torch.inference_mode(self.is_inference()), torch._C._DisableAutocast():
                values = self.source.linear(*self.source.operands())
                for op, argument in self.steps:
                    arguments = () if argument is None else (argument,)
                    values = values.to(argument) if op is _CAST else op(values, *arguments)
            self.held.append(values)
        return self.held[0]

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kwargs = args[0] if args else None, kwargs or {}
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if isinstance(first, Logits):
            source, steps, dtype = first.source, first.steps, first.dtype
            if op is _aten.detach.default:
                return _of(source, steps, dtype, first.held)
            is_scaled = op in (_DIVIDE, _MULTIPLY) and type(args[1]) in (int, float)
            if not first.held and (is_scaled or op is _TANH):
                return _of(source, (*steps, (op, args[1] if is_scaled else None)), dtype, [])
            if not first.held and op is _aten._to_copy.default and _only_casts(first, kwargs):
                return _of(source, (*steps, (_CAST, kwargs["dtype"])), kwargs["dtype"], [])
            if torch.Tag.inplace_view in op.tags:
                first.held = [values := op(first.values_().detach(), *args[1:], **kwargs)]
                with torch._C._DisableTorchDispatch():
                    return first.as_strided_(values.shape, values.stride())
        plain, kwargs = tree_map_only(Logits, Logits.values_, (args, kwargs))
        result = op(*plain, **kwargs)
        return first if op._opname.endswith("_") else result


def _only_casts(logits: Logits, options: dict[str, Any]) -> bool:
    is_here = options.get("device") in (None, logits.device)
    return is_here and options.get("dtype") == torch.float32


def _on_values(name: str) -> Any:
    def method(self: Logits, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.values_(), name)(*args, **kwargs)

    return method


# These read a tensor's memory, and no operation is involved.
for _name in (
    *("tolist", "numpy", "data_ptr", "untyped_storage", "__array__", "__dlpack__"),
    *("__repr__", "__reduce_ex__", "__deepcopy__"),
):
    setattr(Logits, _name, _on_values(_name))


def _of(source: Source, steps: Any, dtype: torch.dtype, held: list[Tensor]) -> Logits:
    shape = (*source.x.shape[:-1], len(source.weight))
    logits: Logits = shell(Logits, shape, dtype=dtype, device=source.x.device)
    logits.source, logits.steps, logits.held = source, steps, held
    return logits


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _x: Tensor, _weight: Tensor, source: Source) -> Logits:
        ctx.source = source
        return _of(source, (), source.dtype, [])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), linear, needs = ctx.source.operands(), ctx.source.linear, ctx.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        dx = linear(gradient, weight.T) if needs[0] else None
        return dx, linear(rows.T, x.reshape(len(rows), -1).T) if needs[1] else None, None


def deferred(source: Source) -> Logits:
    logits: Logits = _Product.apply(source.x, source.weight, source)
    return logits
