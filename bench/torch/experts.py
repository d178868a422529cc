"""Times Qwen3-30B-A3B's block of experts beside transformers', compiled: see bench/README.md."""

import argparse
import copy
import math
import statistics
from dataclasses import replace
from functools import partial
from itertools import cycle, pairwise
from typing import Any

import meter
import packed
import torch
from meter import Kernel, Outputs
from torch import Tensor

import ferrotile
from ferrotile import PackedWeight

Layers = list[Tensor] | list[PackedWeight]

EXPERTS, TOP_K, WIDTH, INNER = 128, 8, 2048, 768
SHAPES = (2 * INNER, WIDTH), (WIDTH, INNER)
FORMATS = ["bf16", "int4", "mxfp4"]
# The most tokens that each is timed at. The first copies an expert for each choice.
PEERS = {"batched_mm": 16, "grouped_mm": math.inf}


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=meter.DEVICE)


def draw_layers(format: str) -> Layers:
    def repeating(n: int, k: int) -> PackedWeight:
        few = [packed.draw(format, n, k, meter.DEVICE) for _ in range(3)]
        data = torch.stack([few[at % 3].data for at in range(EXPERTS)])
        return replace(few[0], data=data, shape=(EXPERTS, n, k))

    if format == "bf16":
        return [normal(EXPERTS, *shape) for shape in SHAPES]
    return [repeating(*shape) for shape in SHAPES]


def draw_sets(router: Tensor, tokens: int) -> list[Outputs]:
    """No token's last choice is close, so that every side makes the same ones."""
    count = 32 if tokens <= 16 else meter.GPU_SETS
    x = normal(4 * count * tokens + 256, WIDTH)
    best = (x.float() @ router.float().T).topk(TOP_K + 1).values
    clear = x[best[:, -2] - best[:, -1] > 1 / 32]
    return [(it.clone(),) for it in clear[: count * tokens].split(tokens)]


def ours(router: Tensor, layers: Layers) -> Kernel:
    count = math.ceil(meter.FOOTPRINT / sum(it.nbytes for it in layers))
    copies = cycle([layers, *(copy.deepcopy(layers) for _ in range(count - 1))])

    def block(x: Tensor) -> Outputs:
        weights, indices = ferrotile.route(ferrotile.gemm(x, router), TOP_K, normalize=True)
        gate_up, down = next(copies)
        return (ferrotile.experts(x, indices, weights, gate_up, down),)

    return block


def theirs(implementation: str, router: Tensor, layers: Any) -> Kernel:
    from transformers.models.qwen3_moe import modeling_qwen3_moe as qwen

    config = qwen.Qwen3MoeConfig(
        num_experts=EXPERTS,
        num_experts_per_tok=TOP_K,
        hidden_size=WIDTH,
        moe_intermediate_size=INNER,
        norm_topk_prob=True,
        experts_implementation=implementation,
    )
    with torch.device("meta"):
        block = qwen.Qwen3MoeSparseMoeBlock(config)
    names = "gate.weight", "experts.gate_up_proj", "experts.down_proj"
    block.load_state_dict(dict(zip(names, [router, *layers], strict=True)), assign=True)
    torch.compiler.reset()
    compiled = torch.compile(block.eval(), dynamic=False)
    return lambda x: (compiled(x[None])[0],)


def check(router: Tensor, layers: list[Tensor], inputs: Outputs, outputs: Outputs) -> None:
    """Of the first and the last token."""
    for x, y in zip(inputs[0][[0, -1]].float(), outputs[0][[0, -1]].float(), strict=True):
        logits, indices = (router.float() @ x).topk(TOP_K)
        gate, up = (layers[0][indices].float() @ x).chunk(2, -1)
        results = layers[1][indices].float() @ (gate * gate.sigmoid() * up)[..., None]
        meter.require_close("y", y, logits.softmax(0) @ results[..., 0], 2**-5)


def print_launches(kernel: Kernel, sets: list[Outputs]) -> None:
    """Launches overlap, so each is given the time from the end of the one before it to its own."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for inputs in sets:
            kernel(*inputs)
    graph.replay()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    events = (it for it in profile.events() or () if it.device_type.name == "CUDA")
    ends = sorted((it.time_range.end, it.name) for it in events)
    times = [(name, end - before) for (before, _), (end, name) in pairwise(ends[:1] + ends)]
    each = len(times) // len(sets)
    for at in range(each):
        median = statistics.median(time for _, time in times[at::each])
        print(f"{median:24.1f}  {times[at][0]:.80}")


def copy_rate() -> float:
    """The bytes read and written in a microsecond."""
    halves = torch.zeros(2, meter.FOOTPRINT, dtype=torch.uint8, device=meter.DEVICE)
    return (
        halves.nbytes / meter.seconds([partial(halves[0].copy_, halves[1])], on_gpu=True)[0] / 1e6
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 128, 1024, 4096])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--alone", action="store_true", help="time no peer")
    parser.add_argument("--launches", action="store_true", help="list each of our launches' time")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)

    router, rate = normal(EXPERTS, WIDTH) * WIDTH**-0.5, copy_rate()
    sets = {tokens: draw_sets(router, tokens) for tokens in args.tokens}
    print(
        f"{torch.cuda.get_device_name()}, where a copy moves {rate / 1e6:.2f} TB/s. Microseconds."
    )

    def measure(side: str, format: str, layers: Any, tokens: int) -> float:
        """A side that fails is reported, and takes for ever."""
        values = layers if format == "bf16" else [it.dequantize(torch.bfloat16) for it in layers]
        try:
            kernel = ours(router, layers) if side == "ours" else theirs(side, router, layers)
            time = meter.microseconds(kernel, sets[tokens], partial(check, router, values))
            print(f"{side:>10} {format:5} {tokens:5} {time:8.1f}", flush=True)
            if side == "ours" and tokens == 1:
                needed = router.nbytes + sum(it.nbytes for it in layers) * TOP_K / EXPERTS
                print(f"{'':10} That is {needed / time / rate:.0%} of a copy's rate.")
            if side == "ours" and args.launches:
                print_launches(kernel, sets[tokens])
        except Exception as error:
            print(f"{side} failed on {format} at {tokens} tokens: {error!r:.2000}", flush=True)
            return math.inf
        return time

    own = {}
    for format in args.formats:
        layers = draw_layers(format)
        own[format] = [measure("ours", format, layers, tokens) for tokens in sets]
    if args.alone:
        return
    layers, best = draw_layers("bf16"), []
    for tokens in sets:
        sides = [side for side, most in PEERS.items() if tokens <= most]
        best.append(min(measure(side, "bf16", layers, tokens) for side in sides))
    print(f"The best peer's time in bf16 over ours, at {list(sets)} tokens:")
    for format, times in own.items():
        ratios = [peer / time for peer, time in zip(best, times, strict=True)]
        mean = math.prod(ratios) ** (1 / len(ratios))
        print(f"{format:5}", *(f"{it:6.2f}" for it in ratios), f"  geometric mean {mean:.2f}")


if __name__ == "__main__":
    main()
