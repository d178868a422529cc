"""Makes a graph of a function, or says why there can be none."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _NoWaits(TorchDispatchMode):
    """Fails before the driver would, which can leave PyTorch's allocator in the capture."""

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [it for it in tree_leaves((args, kwargs)) if isinstance(it, Tensor)]
        if op is torch.ops.aten.index.Tensor or op is torch.ops.aten.index_put_.default:
            waits = any(it.dtype == torch.bool or it.is_cpu for it in tensors[1:])
        elif op is torch.ops.aten._to_copy.default:
            waits = (kwargs.get("device") or args[0].device).type != args[0].device.type
        else:
            tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = bool(tags.intersection(op.tags)) and not tensors[0].is_cpu
        if waits:
            raise RuntimeError(f"{op} waits for the device")
        return op(*args, **kwargs)


def capture(function: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """What replays its kernels. It has run before."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    # torch.cuda.graph would also collect garbage and empty the allocator's cache, which is slow.
    with torch.cuda.stream(stream):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            with _NoWaits():  # type: ignore[no-untyped-call]
                function()
        finally:
            graph.capture_end()
    return graph.replay
