"""Swaps ferrotile's kernels into GPT-2 and SmolLM2, and checks that the text stays the same.

Each model generates 32 greedy tokens in float32, before and after. The models are downloaded from
the Hugging Face Hub on first use.
"""

import argparse
import sys
from collections import Counter
from typing import Any

import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import ferrotile

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPT = "The history of the printing press begins"
TOKENS = 32
# Llama's norm is several operations, of which one is rsqrt.
NORMS = ("layer_norm", "fused_norm", "rsqrt")


def generate(model: Any, prompt: Any) -> list[int]:
    tokens = model.generate(
        **prompt, do_sample=False, min_new_tokens=TOKENS, max_new_tokens=TOKENS, pad_token_id=0
    )
    return [int(token) for token in tokens[0, -TOKENS:]]


def count_norms(model: Any, prompt: Any) -> dict[str, int]:
    """How many norms of each library one pass runs."""
    with torch.no_grad(), torch.autograd.profiler.profile() as profile:
        model(**prompt)
    operations = (event.name.partition("::") for event in profile.function_events)
    return dict(Counter(library for library, _, name in operations if name in NORMS))


def compare(name: str, device: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model: nn.Module = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.to(device)
    prompt = tokenizer(PROMPT, return_tensors="pt").to(device)

    calls_before, before = count_norms(model, prompt), generate(model, prompt)
    report = ferrotile.optimize(model)
    calls_after, after = count_norms(model, prompt), generate(model, prompt)

    print(f"{name}: {report}")
    print(f"  the norms of a pass were {calls_before}, and are {calls_after}")
    print(f"  PyTorch:   {tokenizer.decode(before)!r}")
    print(f"  ferrotile: {tokenizer.decode(after)!r}")
    if (calls_before, calls_after) != ({"aten": report.norms}, {"ferrotile": report.norms}):
        sys.exit(f"{name}: not every norm was swapped")
    if before != after:
        sys.exit(f"{name}: the tokens differ")
    print(f"  the same {TOKENS} tokens")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names or folders")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    args = parser.parse_args()
    for name in args.models:
        compare(name, args.device)


if __name__ == "__main__":
    main()
