"""Times the host's work for one eager call of the ferrotile package, beside PyTorch's own.

The tensors are so small that the device keeps up, and the clock stops before it is waited for.
"""

import argparse
from collections.abc import Callable

import meter
import torch
import torch.nn.functional as F
from torch import Tensor

import ferrotile

Call = Callable[[], Tensor]

ROWS, WIDTH = 8, 64
# Few enough to fit a GPU's launch queue.
CALLS = 200
SAMPLES = 51


def cases(device: str) -> dict[str, tuple[Call, Call]]:
    """Our call and PyTorch's."""
    x, residual, b = torch.randn(3, ROWS, WIDTH, dtype=torch.bfloat16, device=device)
    weight, bias = torch.randn(2, WIDTH, dtype=torch.bfloat16, device=device)
    row, parameter = (WIDTH,), torch.nn.Parameter(weight)
    operation = torch.ops.ferrotile.layer_norm.default
    return {
        "layer_norm": (
            lambda: ferrotile.layer_norm(x, row, weight, bias),
            lambda: F.layer_norm(x, row, weight, bias),
        ),
        "rms_norm": (
            lambda: ferrotile.rms_norm(x, row, weight),
            lambda: F.rms_norm(x, row, weight),
        ),
        "add, rms_norm": (
            lambda: ferrotile.fused_norm(x, row, weight, rms=True, residual=residual).out,
            lambda: F.rms_norm(x + residual, row, weight),
        ),
        "cast": (lambda: ferrotile.cast(x, torch.float32), lambda: x.to(torch.float32)),
        "gemm": (lambda: ferrotile.gemm(x, b), lambda: F.linear(x, b)),
        "layer_norm, through torch.ops": (
            lambda: operation(x, row, weight, bias),
            lambda: torch.ops.aten.layer_norm.default(x, row, weight, bias),
        ),
        "layer_norm, weight requires grad": (
            lambda: ferrotile.layer_norm(x, row, parameter, bias),
            lambda: F.layer_norm(x, row, parameter, bias),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu or cuda[:N]; default: %(default)s")
    device = parser.parse_args().device
    name = "the CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"torch {torch.__version__} on {name}, bf16 {[ROWS, WIDTH]}, median microseconds a call")
    print(f"{'':34}{'ferrotile':>10}{'PyTorch':>10}")
    wait = None if device == "cpu" else lambda _: torch.cuda.synchronize(device)
    for label, calls in cases(device).items():
        torch.testing.assert_close(calls[0](), calls[1](), rtol=2**-6, atol=2**-5)
        ours, theirs = meter.seconds(calls, samples=SAMPLES, repeats=CALLS, before=wait)
        print(f"{label:34}{1e6 * ours:10.1f}{1e6 * theirs:10.1f}", flush=True)


if __name__ == "__main__":
    main()
