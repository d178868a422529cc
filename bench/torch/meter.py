"""Times a peer as `ferrotile bench` times ours: see cli/src/bench/meter.rs."""

import itertools
import math
import statistics

import torch
from operations import Kernel, Operation, Outputs
from torch import Tensor

FOOTPRINT = 1 << 30
SAMPLES = 21
WARM_UP = 5
GPU_SETS = 8
MAX_SETS = 1024

CHECKED_ROWS = 32


def input_sets(operation: Operation, rows: int, width: int) -> list[Outputs]:
    """The arguments of each launch in a sample."""
    streamed = rows * width * operation.bytes_per_element
    to_fill = min(math.ceil(FOOTPRINT / streamed), MAX_SETS)
    sets = max(to_fill, min(GPU_SETS, GPU_SETS * FOOTPRINT // streamed))
    slots = min(max(FOOTPRINT // (2 * rows * width), 2), sets * operation.matrices)
    pool = itertools.cycle([normal(rows, width) for _ in range(slots)])
    columns = [1 + normal(width) / 4 for _ in range(operation.columns)]
    return [(*itertools.islice(pool, operation.matrices), *columns) for _ in range(sets)]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def microseconds(operation: Operation, kernel: Kernel, sets: list[Outputs]) -> float:
    """The median time of a launch, once the graph's first and last results are found right."""
    # Compiling and tuning happen here: a capture allows neither.
    for inputs in (sets[0], sets[-1]):
        kernel(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # Holding every output keeps the allocator from giving two launches the same memory.
        outputs = [kernel(*inputs) for inputs in sets]

    for output in (*outputs[0], *outputs[-1]):
        output.zero_()
    graph.replay()
    for index in (0, -1):
        operation.check(sampled(sets[index]), sampled(outputs[index]))

    events = [torch.cuda.Event(enable_timing=True) for _ in range(1 + WARM_UP + SAMPLES)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    times = [float(start.elapsed_time(end)) for start, end in itertools.pairwise(events)]
    return 1e3 * statistics.median(times[WARM_UP:]) / len(sets)


def sampled(tensors: Outputs) -> Outputs:
    """In float64: evenly spaced rows of each matrix, up to its last, and all of each vector."""

    def rows(matrix: Tensor) -> Tensor:
        step = max(len(matrix) // CHECKED_ROWS, 1)
        return matrix[(len(matrix) - 1) % step :: step]

    return tuple((rows(t) if t.dim() == 2 else t).float().double() for t in tensors)
