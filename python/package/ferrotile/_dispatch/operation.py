"""Registers operations with PyTorch's dispatcher."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .autograd import LIBRARY, Kernel, Rule, autograd_kernel, tensors, track


class Routes(NamedTuple):
    """What `_native.route` chooses from to run an operation. The compiler needs the first."""

    dispatched: Kernel
    plain: Kernel
    tracked: Kernel


PLAIN = Routes._fields.index("plain")


def define(schema: str, kernel: Kernel, fake: Kernel, rule: Rule | None = None) -> Routes:
    """Defines an operation with `kernel` for real tensors, and `fake` for those with no data.

    Without a `rule`, a gradient through it is an error.
    """
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.ferrotile, name).default

    def checked_fake(*args: Any) -> Any:
        # One meta tensor among real ones leads here too, and must not give an unwritten result.
        devices = {str(tensor.device) for tensor in tensors(args)}
        if len(devices) > 1:
            raise ValueError(f"{name}'s tensors are on {' and '.join(sorted(devices))}")
        return fake(*args)

    for key in ("CPU", "CUDA"):
        LIBRARY.impl(name, kernel, key)
    LIBRARY.impl(name, autograd_kernel(name, op, rule), "Autograd", with_keyset=True)
    torch.library.register_fake(op, checked_fake, lib=LIBRARY)
    return Routes(op, kernel, op if op._schema.is_mutable else partial(track, (name, rule, kernel)))


def autocast_like_torch(name: str) -> None:
    """Has autocast on a GPU run `name` in float32, if this PyTorch does that for its own."""
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA"):
        torch.library.register_autocast(f"ferrotile::{name}", "cuda", torch.float32, lib=LIBRARY)


def check_writable(**outputs: Tensor | None) -> None:
    """Refuses what PyTorch's own operations would not write."""
    if not torch.is_inference_mode_enabled():
        for name, tensor in outputs.items():
            if tensor is not None and tensor.is_inference():
                raise RuntimeError(
                    f"{name} is an inference tensor, which cannot be written outside "
                    "torch.inference_mode(): pass a clone of it"
                )
