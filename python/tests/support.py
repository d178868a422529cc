"""The device under test, inputs for it, and comparisons with float64."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


def _device(name: str) -> torch.device:
    family, _, index = name.partition(":")
    if name in ("cpu", "emulator"):
        return torch.device("cpu")
    if family not in ("cuda", "hip"):
        raise RuntimeError(f"FERROTILE_DEVICE is {name}, not cpu, emulator, cuda[:N] or hip[:N]")
    if not getattr(torch.version, family) or int(index or 0) >= torch.cuda.device_count():
        raise RuntimeError(f"FERROTILE_DEVICE is {name}, which this PyTorch does not find")
    torch.cuda.set_device(int(index or 0))
    return torch.device("cuda", int(index or 0))


DEVICE_NAME = os.environ.get("FERROTILE_DEVICE", "cpu")
DEVICE = _device(DEVICE_NAME)
FLOATS = [torch.float16, torch.bfloat16, torch.float32]
FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
NATIVE_FP8 = {"cpu": FP8, "cuda": FP8[:2]}.get(DEVICE_NAME.partition(":")[0], FP8[2:])


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape).to(dtype).to(DEVICE)


def codes(*shape: int) -> Tensor:
    return torch.randint(-128, 128, shape, dtype=torch.int8).to(DEVICE)


def wide(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().float().double()


def ulp(exact: Tensor, dtype: torch.dtype) -> Tensor:
    """The unit in the last place of `dtype` at each value."""
    if dtype == torch.int8:
        return torch.ones_like(exact)
    # Some versions of finfo give the wrong eps for e5m2fnuz.
    eps = 0.25 if dtype == torch.float8_e5m2fnuz else torch.finfo(dtype).eps
    return exact.abs().clamp(min=torch.finfo(dtype).tiny).log2().floor().exp2() * eps


def assert_within(got: Tensor, exact: Tensor, bound: Tensor) -> None:
    assert got.shape == exact.shape
    error = (got - exact).abs()
    assert (error <= bound).all(), f"the error is up to {(error / bound).max()} of the bound"


def assert_rounded(got: Tensor, exact: Tensor, slack: Tensor) -> None:
    """Within one unit in the last place, plus `slack`."""
    assert got.device == DEVICE
    assert_within(wide(got), exact, ulp(exact, got.dtype) + slack)


def assert_same_bits(got: object, expected: object) -> None:
    """For tensors, None, and sequences of those."""
    if isinstance(expected, Tensor):
        assert isinstance(got, Tensor)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        ours, theirs = (t.detach().cpu().reshape(-1).view(torch.uint8) for t in (got, expected))
        assert torch.equal(ours, theirs)
    elif isinstance(expected, tuple | list):
        assert isinstance(got, tuple | list)
        for one, other in zip(got, expected, strict=True):
            assert_same_bits(one, other)
    else:
        assert got is expected is None


def fields(result: object) -> list[Tensor | None]:
    """A NormResult's tensors, in order."""
    return [getattr(result, name) for name in ("out", "residual", "scale", "mean", "inv_std")]


def norm_reference(
    s: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    axes: int = 1,
    rms: bool = False,
    offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The exact norm of `s`, and the part of the promised bound that is not rounding."""
    s, dims = wide(s), tuple(range(-axes, 0))
    mean = torch.zeros(()) if rms else s.mean(dims, keepdim=True)
    inv_std = ((s - mean).square().mean(dims, keepdim=True) + eps).rsqrt()
    n = (s - mean) * inv_std
    factor = (1.0 if weight is None else wide(weight)) + offset
    shift = 0.0 if bias is None else wide(bias)
    slack = 2.0**-19 * (abs(factor) * (1 + n.abs() + mean.abs() * inv_std) + abs(shift))
    return n * factor + shift, slack


def count_copies(work: Callable[[], object]) -> int:
    """How many times `work` copies a tensor."""
    with torch.autograd.profiler.profile() as profile:
        work()
    names = [event.name for event in profile.function_events]
    assert any(name.startswith("ferrotile::") for name in names)
    return names.count("aten::copy_")


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def run_processes(method: str, target: Callable[..., None], *arguments: tuple[object, ...]) -> None:
    """Runs `target` in a process for each tuple of arguments, and fails unless all succeed."""
    context = torch.multiprocessing.get_context(method)
    processes = [context.Process(target=target, args=args) for args in arguments]
    for process in processes:
        process.start()
    for process in processes:
        process.join(timeout=180)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * len(processes)


class Recorder(TorchDispatchMode):
    """Keeps each call of one of our operations."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Callable[..., object], tuple[object, ...]]] = []

    def __torch_dispatch__(
        self, op: torch._ops.OpOverload, _types: object, args: tuple = (), kwargs: object = None
    ) -> object:
        if op.namespace == "ferrotile":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))
