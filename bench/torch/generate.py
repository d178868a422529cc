"""Times greedy generation for one sequence, on a model of bench/models with random weights.

The sides are transformers' generate as it is, compiled with a static KV cache, and after optimize
with or without invariant=True; and `ferrotile bench model`, whose program FERROTILE_COMMAND names.
A rate leaves out the prompt: it is from the difference between a long call and one of a single
token. It prints one JSON object.
"""

import argparse
import json
import os
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import meter
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import ferrotile

SIDES = ["eager", "compiled", "optimize", "invariant", "command"]
PROMPT, LONG_PROMPT, TOKENS, ROUNDS = 256, 4096, 128, 3


def generate(model: Any, prompt: torch.Tensor, tokens: int, is_compiled: bool) -> None:
    cache = {"cache_implementation": "static", "max_cache_len": PROMPT + TOKENS + 1}
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    model.generate(prompt, do_sample=False, **lengths, **cache if is_compiled else {}).cpu()


def time_side(model: Any, side: str, prompt: torch.Tensor) -> dict[str, float]:
    is_compiled, start = side == "compiled", prompt[:, :PROMPT]
    # Eager mode is slow and steady, so fewer tokens do.
    tokens = TOKENS // 8 if side == "eager" else TOKENS
    both, alone = (partial(generate, model, start, it, is_compiled) for it in (tokens + 1, 1))
    (first,) = meter.seconds([both], samples=1, warm_up=0)
    forward = torch.compile(model) if is_compiled else model
    calls: list[meter.Call] = [both, alone, lambda: forward(prompt, logits_to_keep=1).logits.cpu()]
    with_tokens, for_prompt, prefill = meter.seconds(calls, samples=ROUNDS, warm_up=1)
    rate = tokens / (with_tokens - for_prompt)
    return {"tokens_per_s": rate, "first_call_s": first, "long_prefill_ms": 1e3 * prefill}


def time_command(path: Path) -> dict[str, float]:
    line = [os.environ.get("FERROTILE_COMMAND", "ferrotile"), "bench", "model", str(path), "--json"]
    line += ["--shapes", f"1x{PROMPT},1x{LONG_PROMPT}", "--steps", str(TOKENS)]
    short, long = json.loads(subprocess.check_output(line))["results"]
    rates = {name: short[name] for name in ("tokens_per_s", "limit_tokens_per_s")}
    return rates | {"long_prefill_ms": long["prefill_ms"]}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--sides", nargs="+", default=SIDES, choices=SIDES)
    args = parser.parse_args()
    torch.manual_seed(0)
    config = AutoConfig.for_model(**json.loads(args.config.read_text()))
    with torch.device(meter.DEVICE):
        model = AutoModelForCausalLM.from_config(config).eval()
        prompt = torch.randint(3, config.vocab_size, (1, LONG_PROMPT))
    results = {}
    for side in filter(args.sides.__contains__, SIDES):
        if side in ("optimize", "invariant"):
            expected = model(prompt[:, :PROMPT]).logits.float()
            ferrotile.optimize(model, invariant=side == "invariant")
            meter.require_close(side, model(prompt[:, :PROMPT]).logits.float(), expected, 0.1)
        is_command = side == "command"
        results[side] = time_command(args.config) if is_command else time_side(model, side, prompt)
    print(
        json.dumps({"model": args.config.stem, "device": torch.cuda.get_device_name(), **results})
    )


if __name__ == "__main__":
    main()
