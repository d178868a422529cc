"""The one timer. It times a kernel as `ferrotile bench` does: see cli/src/bench/meter.rs."""

import json
import math
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Outputs = tuple[Tensor, ...]
Kernel = Callable[..., Outputs]
Call = Callable[[], object]

DEVICE = "cuda:0"
FOOTPRINT = 1 << 30
SAMPLES = 21
WARM_UP = 5
GPU_SETS = 8
MAX_SETS = 1024

CHECKED_ROWS = 32

# The grid's linear layers: Qwen2.5 7B, Llama 3 70B on four GPUs, and DeepSeek-V3.
LAYERS = (
    "4608x3584,3584x3584,37888x3584,3584x18944,2560x8192,8192x2048,14336x8192,8192x7168,"
    "2112x7168,7168x16384"
)


def seconds(
    calls: Sequence[Call],
    *,
    samples: int = SAMPLES,
    warm_up: int = WARM_UP,
    repeats: int = 1,
    on_gpu: bool = False,
    before: Callable[[Call], object] | None = None,
) -> list[float]:
    """The median time of each call. They take turns, so that a change of speed falls on all.

    Args:
        repeats: The calls in a sample.
        on_gpu: Reads the GPU's clock, and waits only at the end. The host's clock never waits.
        before: Is given the call before each sample, and is not timed.
    """
    now: Callable[[], Any] = _event if on_gpu else time.perf_counter
    spans, end = [], now()
    for call in list(calls) * (warm_up + samples):
        if before:
            before(call)
        start = now() if before else end
        for _ in range(repeats):
            call()
        spans.append((start, end := now()))
    if on_gpu:
        end.synchronize()
    times = [start.elapsed_time(end) / 1e3 if on_gpu else end - start for start, end in spans]
    kept = times[warm_up * len(calls) :]
    return [statistics.median(kept[at :: len(calls)]) / repeats for at in range(len(calls))]


def _event() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def ferrotile_bench(ferrotile: Path, options: list[str]) -> dict[str, Any]:
    """Our side's results, measured by the same method."""
    command = [str(ferrotile.resolve()), "bench", *options, "--json", f"--device={DEVICE}"]
    command += [f"--samples={SAMPLES}", f"--footprint={FOOTPRINT >> 20}"]
    report: dict[str, Any] = json.loads(subprocess.check_output(command))
    return report


def set_count(streamed: int) -> int:
    """The launches in a sample, if each reads and writes that many bytes."""
    to_fill = min(math.ceil(FOOTPRINT / streamed), MAX_SETS)
    return max(to_fill, min(GPU_SETS, GPU_SETS * FOOTPRINT // streamed))


def behind_another(kernel: Kernel) -> Kernel:
    """`kernel` after a small one of PyTorch's, as in a model."""
    counter = torch.zeros(1, device=DEVICE)

    def both(*inputs: Tensor) -> Outputs:
        counter.add_(1)
        return kernel(*inputs)

    return both


def microseconds(
    kernel: Kernel, sets: list[Outputs], check: Callable[[Outputs, Outputs], None]
) -> float:
    """The median time of a launch, once the graph's first and last results are found right."""
    # Compiling and tuning happen here: a capture allows neither.
    for inputs in (sets[0], sets[-1]):
        kernel(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # Holding every output keeps the allocator from giving two launches the same memory.
        outputs = [kernel(*inputs) for inputs in sets]

    for output in (*outputs[0], *outputs[-1]):
        output.view(torch.uint8).zero_()
    graph.replay()
    for index in (0, -1):
        check(sets[index], outputs[index])
    return 1e6 * seconds([graph.replay], on_gpu=True)[0] / len(sets)


def sampled(tensors: Outputs) -> Outputs:
    """In float64: evenly spaced rows of each matrix, up to its last, and all of each vector."""

    def rows(matrix: Tensor) -> Tensor:
        step = max(len(matrix) // CHECKED_ROWS, 1)
        return matrix[(len(matrix) - 1) % step :: step]

    return tuple((rows(t) if t.dim() == 2 else t).float().double() for t in tensors)


def require_close(name: str, result: Tensor, reference: Tensor, limit: float) -> None:
    if result.shape != reference.shape:
        raise RuntimeError(f"{name} has shape {result.shape}, not {reference.shape}")
    error = float(((result - reference).norm(dim=-1) / reference.norm(dim=-1)).max())
    if not error <= limit:
        raise RuntimeError(f"a row of {name} has relative error {error:.3g}, over {limit}")
