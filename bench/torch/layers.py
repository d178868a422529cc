"""Times four layers of Llama 3 8B's shape after ferrotile.optimize, beside peers, on cuda:0.

Needs torch 2.11, transformers, liger-kernel 0.8.7 and torchao 0.18. The weights are random,
and there is no cache or head. Each side's result is first compared with eager mode's.
"""

import argparse
import copy
from collections.abc import Callable
from types import MethodType
from typing import Any
from unittest import mock

import meter
import torch
import transformers
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaModel
from transformers.models.llama import modeling_llama

import ferrotile

# The tokens, whether a graph is replayed, and whether there is a backward pass.
CASES = {
    "1": (1, True, False),
    "32": (32, True, False),
    "4096": (4096, False, False),
    "training": (4096, False, True),
    "1-no-graph": (1, False, False),
}
WIDTH, ROUNDS, CALLS = 4096, 15, 4
# On a token's |result - eager's| / |eager's|, in bf16 and in fp8.
LIMITS = (0.05, 0.3)


class Stack(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = {"hidden_size": WIDTH, "intermediate_size": 14336, "num_key_value_heads": 8}
        config = LlamaConfig(num_hidden_layers=4, vocab_size=8, attn_implementation="sdpa", **sizes)
        with torch.device(meter.DEVICE):
            self.model: Any = LlamaModel(config).bfloat16()

    def forward(self, x: Tensor) -> Any:
        tables = self.model.rotary_emb(x, torch.arange(x.shape[1], device=x.device)[None])
        for layer in self.model.layers:
            x = layer(x, position_embeddings=tables)
        return self.model.norm(x)


def compiled(stack: Stack) -> Any:
    return torch.compile(stack, dynamic=False)


def liger(stack: Stack) -> Any:
    """The three kernels that apply_liger_kernel_to_llama puts in a layer."""
    from liger_kernel.ops import LigerRMSNormFunction, LigerRopeFunction, LigerSiLUMulFunction

    def norm(self: Any, x: Tensor) -> Any:
        return LigerRMSNormFunction.apply(x, self.weight, self.variance_epsilon)

    def mlp(self: Any, x: Tensor) -> Any:
        return self.down_proj(LigerSiLUMulFunction.apply(self.gate_proj(x), self.up_proj(x)))

    for module in stack.modules():
        if forward := {"LlamaRMSNorm": norm, "LlamaMLP": mlp}.get(type(module).__name__):
            module.forward = MethodType(forward, module)

    def run(x: Tensor) -> Any:
        with mock.patch.object(modeling_llama, "apply_rotary_pos_emb", LigerRopeFunction.apply):
            return stack(x)

    return run


def torchao_fp8(stack: Stack) -> Any:
    from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, PerRow, quantize_

    quantize_(stack, Float8DynamicActivationFloat8WeightConfig(granularity=PerRow()))
    return compiled(stack)


def ours(stack: Stack, **options: Any) -> Any:
    report = ferrotile.optimize(stack, **options)
    if report.left:
        raise RuntimeError(report)
    return stack


SIDES: dict[str, Callable[[Stack], Any]] = {
    "eager": lambda stack: stack,
    "compiled": compiled,
    "liger": liger,
    "ferrotile": ours,
    "torchao-fp8": torchao_fp8,
    "ferrotile-fp8": lambda stack: ours(stack, quantize="fp8"),
}


def prepare(stack: Stack, model: Any, x: Tensor, case: str) -> tuple[Callable[[], Any], Tensor]:
    """A call to time, which has been warmed, and its result."""
    _, is_replayed, is_training = CASES[case]

    @torch.set_grad_enabled(is_training)
    def run() -> Any:
        y = model(x)
        if is_training:
            stack.zero_grad()
            y.backward(x.clone())
        return y.detach()

    result = [run() for _ in range(3)][-1]
    if not is_replayed:
        return run, result
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run()
    graph.replay()
    return graph.replay, result


def lead_in(call: meter.Call) -> None:
    """Drains the last side's work, which would hide this one's time on the host."""
    torch.cuda.synchronize()
    call()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", nargs="+", default=SIDES, choices=SIDES)
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    args = parser.parse_args()
    torch.manual_seed(0)
    eager = Stack()
    stacks = {side: copy.deepcopy(eager) for side in args.sides}
    models = {side: SIDES[side](stack) for side, stack in stacks.items()}
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}. Median microseconds.")
    print(f"{'tokens':10}", *(f"{side:>13}" for side in args.sides))
    for case in args.cases:
        tokens, _, is_training = CASES[case]
        x, calls = torch.randn(1, tokens, WIDTH, device=meter.DEVICE).bfloat16(), {}
        with torch.no_grad():
            expected = eager(x).float()
        for side in (side for side in args.sides if not (is_training and "fp8" in side)):
            calls[side], result = prepare(stacks[side], models[side], x, case)
            meter.require_close(side, result.float(), expected, LIMITS["fp8" in side])
        seconds = meter.seconds(
            [*calls.values()], samples=ROUNDS, warm_up=0, repeats=CALLS, on_gpu=True, before=lead_in
        )
        times = {side: f"{1e6 * it:.0f}" for side, it in zip(calls, seconds, strict=True)}
        print(f"{case:10}", *(f"{times.get(side, '-'):>13}" for side in args.sides), flush=True)


if __name__ == "__main__":
    main()
