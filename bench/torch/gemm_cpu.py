"""Times ferrotile.gemm on the CPU, for bf16, beside the quicker of PyTorch's bf16 and f32."""

import time
from functools import partial

import meter
import torch
import torch.nn.functional as F

import ferrotile

SHAPES = (
    *((m, n, k) for m in (1, 4, 16) for n, k in ((4096, 4096), (14336, 4096), (1536, 576))),
    (1024, 1024, 1024),
)


def milliseconds(call: meter.Call) -> float:
    # OpenMP's threads spin for 0.2 s after a call of PyTorch's, and would take our processors.
    time.sleep(0.3)
    return 1e3 * meter.seconds([call])[0]


def main() -> None:
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads. Milliseconds.")
    for m, n, k in SHAPES:
        a, b = (torch.randn(rows, k, dtype=torch.bfloat16) for rows in (m, n))
        calls = [partial(ferrotile.gemm, a, b), partial(F.linear, a.float(), b.float())]
        # Without instructions for bf16, a large product in it takes PyTorch seconds.
        calls += [partial(F.linear, a, b)] if m <= 16 else []
        meter.require_close("c", calls[0]().float(), calls[1](), 0.01)
        ours, *peers = map(milliseconds, calls)
        peer = min(peers)
        print(f"{m}x{n}x{k}: ours {ours:.3f}, PyTorch {peer:.3f}, ratio {peer / ours:.2f}")


if __name__ == "__main__":
    main()
