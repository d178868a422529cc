"""A mask that our attention can express, which takes no memory unless other code reads it."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


class Band(Tensor):
    """Acts as the additive mask [B, 1, Sq, Sk] that `attention` applies with these `options`."""

    options: dict[str, Any]
    dense: Tensor | None
    """Its elements, once other code has had them and so may have changed them."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, shape: Any, dtype: torch.dtype, device: Any, **options: Any) -> "Band":
        band = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        band.options, band.dense = options, None
        # The compiler finds a subclass's tensors as attributes, and needs at least one.
        vars(band).update({"anchor": torch.empty(0, device=device), **options})
        return band

    def elements(self) -> Tensor:
        if self.dense is not None:
            return self.dense
        (batch, _, queries, room), given = self.shape, self.options.get
        starts, ends = given("k_starts", 0), given("k_ends", room)
        starts, ends = (
            it.view(-1, 1, 1, 1) if isinstance(it, Tensor) else it for it in (starts, ends)
        )
        key = torch.arange(room, device=self.device)
        own = torch.arange(-queries, 0, device=self.device)[:, None] + (
            room if given("pad_queries") else ends
        )
        seen = (starts <= key) & (key < ends)
        if given("causal"):
            seen = seen & (key <= own) & (own - key < given("window", room))
        if (packed := given("ends")) is not None:
            tokens = torch.arange(batch * room, device=self.device).view(batch, 1, 1, room)
            sequence = torch.bucketize(tokens, packed, right=True)
            seen = seen & (sequence == sequence.mT)
        zeros = torch.zeros(self.shape, dtype=self.dtype, device=self.device)
        return zeros.masked_fill_(~seen, torch.finfo(self.dtype).min)

    @classmethod
    def __torch_dispatch__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        def lend(band: Band) -> Tensor:
            band.dense = band.elements()
            return band.dense

        args, kwargs = tree_map_only(Band, lend, (args, kwargs or {}))
        return func(*args, **kwargs)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        names = [name for name, value in self.options.items() if isinstance(value, Tensor)]
        plain = {name: value for name, value in self.options.items() if name not in names}
        return ["anchor", *names], (self.dtype, plain)

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, Tensor], rest: Any, shape: Any, _strides: Any
    ) -> "Band":
        tensors = {name: tensor for name, tensor in inner.items() if name != "anchor"}
        band = Band(shape, rest[0], inner["anchor"].device, **rest[1], **tensors)
        vars(band).update(inner)
        return band
