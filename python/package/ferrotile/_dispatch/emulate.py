"""Runs a GPU's kernels with no GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

from .. import _native

# The targets of the blocks that are open.
EMULATED: list[str] = []


@contextmanager
def emulate(target: str) -> Iterator[None]:
    """Inside this block, operations on CPU tensors execute the GPU's code on an emulator.

    It holds for every thread of the process, and leaves tensors on a GPU alone. It is for tests:
    the emulator is slow, and each call copies its tensors' whole storages.

    Args:
        target: The GPU's processor: "gfx90a", "gfx942", "gfx950", "gfx1100" or "gfx1201".
    """
    _native.enter_emulator(target)
    EMULATED.append(target)
    try:
        yield
    finally:
        EMULATED.remove(target)
        _native.leave_emulator(target)
