"""Keeps less for the backward pass, where one kernel can compute it again."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from .support import is_plain
from .swap import is_bare


def forgetting(
    x: Tensor, again: Callable[[], Tensor], layer: nn.Module
) -> AbstractContextManager[Any]:
    """Within it, autograd keeps `again` in place of `x`, which the `layer` is about to take.

    Where checkpointing, offloading or a compiler decides what is kept, it does nothing.
    """
    if (
        not (x.requires_grad and is_plain(x) and is_bare(layer))
        or is_compiling()
        or torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
    ):
        return nullcontext()
    own = x.untyped_storage()._cdata, x.dtype, x._version

    def pack(saved: Tensor) -> Any:
        if is_plain(saved) and (saved.untyped_storage()._cdata, saved.dtype, saved._version) == own:
            return None, (saved.shape, saved.stride(), saved.storage_offset())
        return saved.detach(), saved._version

    def unpack(packed: Any) -> Tensor:
        saved, facts = packed
        if saved is None:
            with torch.no_grad():
                return again().as_strided(*facts)
        # Autograd does not check this itself for what a hook keeps.
        if saved._version != facts:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: one of shape {list(saved.shape)}, in {type(layer).__name__}"
            )
        return saved  # type: ignore[no-any-return]

    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)
