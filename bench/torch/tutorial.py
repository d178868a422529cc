"""Times the kernel of examples/attention beside each back end of PyTorch's causal attention."""

import argparse
import statistics
from functools import partial
from pathlib import Path

import meter
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import ferrotile

PEERS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
SHAPES = [
    (2, 32, 4096, 128),
    (8, 32, 1024, 128),
    (1, 16, 16384, 128),
    (3, 24, 1500, 96),
    (2, 32, 4096, 64),
    (16, 12, 512, 64),
]


def peer(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", type=Path, help="what ferrotile-build made of the example")
    attention = ferrotile.load_kernels(parser.parse_args().kernels).attention

    print(f"{torch.cuda.get_device_name()}: microseconds for ours, {', '.join(PEERS)}")
    ratios = []
    for shape in SHAPES:
        q, k, v, o = torch.randn(4, *shape, dtype=torch.bfloat16, device=meter.DEVICE)
        ours = partial(attention, q, k, v, o, shape[-1] ** -0.5)
        peers = [partial(peer, backend, q, k, v) for backend in PEERS.values()]
        ours()
        meter.require_close("o", o.float(), peers[0]().float(), 2**-6)
        own, *theirs = meter.seconds([ours, *peers], repeats=8, on_gpu=True)
        print(shape, *(f"{1e6 * time:.0f}" for time in (own, *theirs)))
        ratios.append([time / own for time in theirs])
    for name, column in zip(PEERS, zip(*ratios, strict=True), strict=True):
        print(f"{name}: mean {statistics.geometric_mean(column):.2f}, worst {min(column):.2f}")


if __name__ == "__main__":
    main()
