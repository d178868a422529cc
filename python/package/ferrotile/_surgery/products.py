"""Stand-ins for PyTorch's functions, in whose results a row's bits depend on that row alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, wrap_torch_function

from .._ops.gemm import gemm
from .support import FLOATS, HALVES, is_plain, product_type
from .swap import Swapped, is_current

# On the CPU, these round otherwise at the end of a thread's share than in the middle.
UNEVEN = ("sigmoid", "silu", "gelu", "softplus", "mish", "elu")


@wrap_torch_function(lambda input, weight, bias=None: (input,))
def linear(input: Tensor, weight: Any, bias: Any = None) -> Tensor:
    """Sums as a vendor's library would. What we have no product for is left to PyTorch."""
    if hasattr(weight, "device_mesh"):
        return _sharded(input, weight, bias)
    dtype = product_type(input)
    if not (is_plain(input) and is_plain(weight) and weight.dim() == 2 and dtype in FLOATS):
        return F.linear(input, weight, bias)
    if product_type(weight) != dtype:
        raise TypeError(f"the input is {input.dtype}, but the weight is {weight.dtype}")
    if dtype in HALVES:
        return gemm(input.to(dtype), weight.to(dtype), bias, fast_accum=True)
    # Each float32 is two bfloat16, to 2^-16 of itself. Gradients pass through the larger.
    a, b = input.bfloat16(), weight.bfloat16()
    rest_a, rest_b = (
        (whole - part).detach().bfloat16() for whole, part in ((input, a), (weight, b))
    )
    sides = torch.cat([a, a, rest_a], -1), torch.cat([b, rest_b, b], -1)
    return gemm(*sides, bias, out_dtype=dtype, fast_accum=True)


def _sharded(x: Any, weight: Any, bias: Any) -> Tensor:
    """The product with a DTensor that is split along its outputs or its inputs."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    mesh, whole, split = weight.device_mesh, Replicate(), Shard(x.dim() - 1)
    # For each way to hold the weight: those of the input, its gradient and the result.
    ways = {Shard(0): (whole, Partial(), split), Shard(1): (split, split, Partial())}
    given, gradient, result = zip(
        *(ways.get(it, (whole,) * 3) for it in weight.placements), strict=True
    )
    is_summed = Partial() in result
    own = x.redistribute(placements=given).to_local(grad_placements=gradient)
    y = linear(own, weight.to_local(), None if bias is None or is_summed else bias.to_local())
    shape = torch.Size((*x.shape[:-1], len(weight)))
    strides = torch.empty(shape, device="meta").stride()
    y = DTensor.from_local(y, mesh, result, shape=shape, stride=strides)
    if bias is not None and is_summed:
        y = y.redistribute(placements=[whole] * mesh.ndim) + bias
    return y


def _matmul(own: Any, a: Tensor, b: Tensor) -> Any:
    if min(a.dim(), b.dim()) >= 2 and a.shape[-1] == b.shape[-2] == 1:
        return a * b
    return linear(a, b.T) if b.dim() == 2 and b.is_floating_point() else own(a, b)


def _addmm(own: Any, bias: Tensor, a: Tensor, b: Tensor, **options: Any) -> Any:
    return own(bias, a, b, **options) if options or bias.dim() != 1 else linear(a, b.T, bias)


def _widely(own: Any, x: Tensor, *args: Any, **options: Any) -> Any:
    """In float64, where another order or formula changes too little to show in the result."""
    dtype = options.pop("dtype", None) or x.dtype
    if not x.is_floating_point() or "out" in options:
        return own(x, *args, **options, **({} if dtype == x.dtype else {"dtype": dtype}))
    return own(x.double(), *args, **options).to(dtype)


def _evenly(own: Any, x: Tensor, *args: Any, **options: Any) -> Any:
    if not x.is_cpu:
        return own(x, *args, **options)
    result = _widely(own, x, *args, **options)
    return x.copy_(result) if options.get("inplace") else result


def _topk(
    _own: Any, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    """Of equals, the first."""
    ranked = x.sort(dim=dim, descending=largest, stable=True)
    values, indices = (it.narrow(dim, 0, k).contiguous() for it in ranked)
    return torch.return_types.topk((values, indices))


def _forms(stand_in: Any, *names: str) -> dict[Any, Any]:
    """For each function and method of these names."""
    found = (getattr(home, name, None) for name in names for home in (torch, Tensor, F))
    return {own: partial(stand_in, own) for own in found if own is not None}


_INVARIANT = {
    F.linear: linear,
    **_forms(_matmul, "matmul", "mm", "__matmul__"),
    **_forms(_addmm, "addmm"),
    **_forms(_widely, "sum", "mean", "var"),
    **_forms(_evenly, *UNEVEN),
    **_forms(_topk, "topk"),
}


class Replacing(TorchFunctionMode):
    def __init__(self, stand_ins: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.stand_ins = stand_ins

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        stand_in = self.stand_ins.get(func) if args else None
        return (stand_in or func)(*args, **kwargs or {})


@dataclass(eq=False)
class Within:
    """A forward that runs with the stand-ins. It takes the place of a module's own attribute."""

    __wrapped__: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with Replacing(_INVARIANT):
            return self.__wrapped__(*args, **kwargs)


class Covered(Swapped):
    """A module whose own code runs with the stand-ins."""

    _shows_signature = True

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and self._original.forward is nn.Linear.forward and is_current(self):
            return linear(*args, self.weight, self.bias)
        return Within(self._original.forward)(self, *args, **kwargs)
