"""Times attention beside PyTorch's back ends, in bf16: see bench/README.md."""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import meter
import torch
from meter import Kernel, Outputs
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import ferrotile


@dataclass(frozen=True)
class Shape:
    batch: int
    tokens: int
    heads: int
    key_heads: int
    width: int
    window: int | None = None
    softcap: float | None = None

    def __str__(self) -> str:
        rest = "".join(
            f", {name} {it}" for name in ("window", "softcap") if (it := vars(self)[name])
        )
        return f"{self.batch} x {self.tokens}, {self.heads} on {self.key_heads}, {self.width}{rest}"


CAUSAL = [
    Shape(16, 512, 32, 8, 128),
    Shape(4, 2048, 32, 8, 64),
    Shape(2, 4096, 32, 8, 128),
    Shape(1, 16384, 16, 2, 128),
    Shape(8, 1024, 12, 2, 128),
    Shape(3, 1500, 24, 24, 96),
    Shape(1, 8192, 64, 8, 64),
    Shape(2, 4096, 8, 4, 256),
]
LOCAL = [
    Shape(1, 8192, 32, 8, 128, window=1024),
    Shape(1, 8192, 8, 4, 256, window=4096, softcap=50.0),
    Shape(2, 4096, 64, 8, 64, window=128),
    Shape(2, 4096, 32, 16, 128, softcap=50.0),
]
CACHED = [
    *(Shape(batch, keys, 32, 8, 128) for batch, keys in [(1, 1024), (1, 4096), (1, 32768)]),
    *(Shape(batch, keys, 32, 8, 128) for batch, keys in [(16, 4096), (128, 1024), (40, 11000)]),
    Shape(1, 9000, 12, 2, 128),
    Shape(8, 2048, 64, 8, 64),
    Shape(4, 8192, 8, 4, 256),
]


def ours(shape: Shape, q: Tensor, k: Tensor, v: Tensor) -> Outputs:
    return (ferrotile.attention(q, k, v, causal=True, window=shape.window, softcap=shape.softcap),)


def sdpa(backend: SDPBackend) -> Callable[[Shape], Kernel]:
    def kernel(*heads: Tensor) -> Outputs:
        q, k, v = (it.transpose(1, 2) for it in heads)
        with sdpa_kernel(backend):
            out = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True
            )
        return (out.transpose(1, 2),)

    return lambda _shape: kernel


def flex(shape: Shape) -> Kernel:
    window, cap = shape.window or shape.tokens, shape.softcap
    torch.compiler.reset()
    mask = create_block_mask(
        lambda _b, _h, i, j: (j <= i) & (i - j < window), None, None, shape.tokens, shape.tokens
    )
    capped = (lambda score, *_at: cap * (score / cap).tanh()) if cap else None
    compiled = torch.compile(
        partial(flex_attention, score_mod=capped, block_mask=mask, enable_gqa=True)
    )
    return lambda *heads: (compiled(*(it.transpose(1, 2) for it in heads)).transpose(1, 2),)


def both_passes(kernel: Kernel) -> Kernel:
    def passes(*heads: Tensor) -> Outputs:
        heads = tuple(it.detach().requires_grad_() for it in heads)
        return torch.autograd.grad(kernel(*heads), heads, heads[0])

    return passes


CUDNN, FLASH = sdpa(SDPBackend.CUDNN_ATTENTION), sdpa(SDPBackend.FLASH_ATTENTION)
# Each mode's shapes and peers. Ours is compared with the quickest.
MODES: dict[str, tuple[list[Shape], dict[str, Callable[[Shape], Kernel]]]] = {
    "causal": (CAUSAL, {"cuDNN": CUDNN}),
    "flash": (CAUSAL, {"flash": FLASH}),
    "local": (LOCAL, {"flex": flex}),
    "decode": (CACHED, {"cuDNN": CUDNN, "flash": FLASH}),
    "training": (CAUSAL, {"deterministic flash": FLASH}),
}


def measure(mode: str, shape: Shape) -> list[float]:
    """Microseconds for ours, and for each peer."""
    sizes = [
        (1 if mode == "decode" else shape.tokens, shape.heads),
        *[(shape.tokens, shape.key_heads)] * 2,
    ]
    draw = partial(torch.randn, dtype=torch.bfloat16, device=meter.DEVICE)
    count = meter.set_count(
        2 * shape.batch * shape.width * sum(tokens * heads for tokens, heads in sizes)
    )
    sets = [tuple(draw(shape.batch, *size, shape.width) for size in sizes) for _ in range(count)]
    kernels: list[Kernel] = [
        partial(ours, shape),
        *(peer(shape) for peer in MODES[mode][1].values()),
    ]
    kernels = [both_passes(it) for it in kernels] if mode == "training" else kernels

    def check(inputs: Outputs, outputs: Outputs) -> None:
        for got, expected in zip(outputs, kernels[-1](*inputs), strict=True):
            meter.require_close(mode, got.float().flatten(1), expected.float().flatten(1), 2**-6)

    return [meter.microseconds(kernel, sets, check) for kernel in kernels]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    for mode in parser.parse_args().modes:
        shapes, peers = MODES[mode]
        torch.use_deterministic_algorithms(mode == "training")
        print(f"{torch.cuda.get_device_name()}, {mode}: microseconds for ours, {', '.join(peers)}")
        ratios = []
        for shape in shapes:
            own, *theirs = measure(mode, shape)
            ratios.append(min(theirs) / own)
            print(f"{shape!s:48}", *(f"{it:8.1f}" for it in (own, *theirs)), f"{ratios[-1]:6.2f}")
        print(f"mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
