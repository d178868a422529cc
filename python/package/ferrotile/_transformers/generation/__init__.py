"""Has transformers' generate replay a captured step, for optimised models. Importing it does that.

Whatever is not known to give the same, or would not be quicker, takes transformers' own loop.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch
from transformers import GenerationMixin

from ..._surgery.optimize import REPLAYS
from .loop import generate
from .request import Request, request_of
from .snapshot import snapshot
from .step import Step, Unconfirmed

# A capture takes about as long as this many of transformers' own steps.
_FEWEST = 8
# A step outlasts its call only if its KV cache takes less than this share of the GPU's memory.
_KEPT_SHARE = 1 / 64

# Another thread's draws would fail during a capture, so one begins only while no other call runs.
_LOCK = threading.Lock()
_running = 0


@dataclass
class _Kept:
    """What a model remembers between calls. A copy or a pickle has only that it may replay."""

    model: list[Any]
    """The snapshot for which the rest holds."""
    step: Step | None = None
    is_refused: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, (True,)


def _memory(device: torch.device) -> tuple[int, int] | None:
    """The bytes that are free and that there are, if the device can capture."""
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return None
    free, total = torch.cuda.mem_get_info(device)
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return free + idle, total


def _borrow(model: Any, request: Request) -> tuple[_Kept, Step] | None:
    if (memory := _memory(request.tokens.device)) is None or (now := snapshot(model)) is None:
        vars(model)[REPLAYS] = True
        return None
    kept = vars(model)[REPLAYS]
    if not isinstance(kept, _Kept) or kept.model != now:
        kept = vars(model)[REPLAYS] = _Kept(now)
    if kept.step is not None and kept.step.serves(request):
        step, kept.step = kept.step, None
        return kept, step
    if kept.is_refused or _running > 1 or request.end - request.tokens.shape[1] < _FEWEST:
        return None
    kept.step = None
    try:
        return kept, Step(model, request, memory[0], int(memory[1] * _KEPT_SHARE))
    except (MemoryError, torch.OutOfMemoryError):
        return None
    except Unconfirmed:
        kept.is_refused = True
        return None


def _replaying(own: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(own)
    def sample(model: Any, *args: Any, **kwargs: Any) -> Any:
        global _running
        request = request_of(model, *args, **kwargs) if REPLAYS in vars(model) else None
        try:
            with _LOCK:
                _running += 1
                lent = None if request is None else _borrow(model, request)
            if request is None or lent is None:
                return own(model, *args, **kwargs)
            kept, step = lent
            result = generate(model, request, step)
            kept.step = step if step.is_small else None
            return result
        finally:
            with _LOCK:
                _running -= 1

    return sample


GenerationMixin._sample = _replaying(GenerationMixin._sample)
