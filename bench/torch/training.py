"""Times the head's loss, or a whole training step, with its peak memory. It prints JSON lines.

A step is the forward and backward passes of a model of bench/models, with random weights, and no
optimiser. Liger changes transformers for the whole process, so it goes last.
"""

import argparse
import gc
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import meter
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

import ferrotile

SIDES = ["eager", "compiled", "optimize", "invariant", "liger"]


def report(step: Callable[[], Tensor], leaves: list[Tensor], base: int, **facts: Any) -> None:
    """`base` is the memory that does not count."""

    def both() -> None:
        for leaf in leaves:
            leaf.grad = None
        step().backward()

    both()
    torch.cuda.reset_peak_memory_stats()
    (seconds,) = meter.seconds([both], samples=5, warm_up=1, on_gpu=True)
    gib = (torch.cuda.max_memory_allocated() - base) / 2**30
    size = torch.stack([it.grad.float().norm() for it in leaves if it.grad is not None]).norm()
    results = {"ms": 1e3 * seconds, "gib": gib, "loss": step().item(), "gradient": size.item()}
    print(json.dumps(facts | {name: round(it, 4) for name, it in results.items()}), flush=True)


def plain_loss(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(x, weight).float(), labels)


def liger_loss(x: Tensor, weight: Tensor, labels: Tensor) -> Any:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    return LigerFusedLinearCrossEntropyLoss()(weight, x, labels)


def time_loss(config: Any, side: str, shape: list[int]) -> None:
    sides: dict[str, Any] = {"eager": plain_loss, "liger": liger_loss}
    sides["compiled"] = torch.compile(plain_loss, dynamic=False)
    tokens, width, vocabulary = shape[0] * shape[1], config.hidden_size, config.vocab_size
    x, weight = (torch.randn(it, width, dtype=torch.bfloat16) for it in (tokens, vocabulary))
    leaves = [x.requires_grad_(), weight.mul_(0.02).requires_grad_()]
    loss = sides.get(side, ferrotile.linear_cross_entropy)
    step, base = (
        partial(loss, *leaves, torch.randint(vocabulary, [tokens])),
        torch.cuda.memory_allocated(),
    )
    report(step, leaves, base, side=side, loss_of=[tokens, width, vocabulary])


def time_step(config: Any, side: str, shape: list[int], lora: str | None) -> None:
    model: Any = AutoModelForCausalLM.from_config(config).train()
    tokens = torch.randint(config.vocab_size, shape)
    if side == "compiled":
        model.compile()
    elif side == "liger":
        from liger_kernel.transformers import _apply_liger_kernel_to_instance

        _apply_liger_kernel_to_instance(model)
    elif side != "eager":
        ferrotile.optimize(model, quantize=lora, invariant=side == "invariant")  # type: ignore[arg-type]
    if lora:
        from peft import LoraConfig, get_peft_model

        model.gradient_checkpointing_enable()
        model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))

    def step() -> Any:
        return model(tokens, labels=tokens, use_cache=False).loss

    torch.set_default_device(None)
    report(step, list(model.parameters()), 0, side=side, step_of=shape, lora=lora)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["loss", "step"])
    parser.add_argument("config", type=Path)
    parser.add_argument(
        "--shape", nargs=2, type=int, default=[4, 2048], metavar=("BATCH", "TOKENS")
    )
    parser.add_argument("--sides", nargs="+", default=SIDES, choices=SIDES)
    parser.add_argument(
        "--lora", choices=["int4", "mxfp4", "fp8"], help="trains adapters, with checkpointing"
    )
    args = parser.parse_args()
    print(json.dumps({"model": args.config.stem, "device": torch.cuda.get_device_name()}))
    for side in filter(args.sides.__contains__, SIDES):
        torch.manual_seed(0)
        torch.set_default_device(meter.DEVICE)
        config = AutoConfig.for_model(**json.loads(args.config.read_text()))
        if args.what == "loss":
            time_loss(config, side, args.shape)
        else:
            time_step(config, side, args.shape, args.lora)
        torch.compiler.reset()
        gc.collect()


if __name__ == "__main__":
    main()
