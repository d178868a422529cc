"""Samples from SmolLM2, and shows that a training pass gives those log-probabilities bit for bit.

    python same_bits.py [--device cuda]

The model is downloaded from the Hugging Face Hub on first use.
"""

import argparse
import sys
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import ferrotile

PROMPTS = ["A GPU is", "The three largest cities of the world, by the number of their people, are"]
TOKENS = 24


def logprobs(logits: Tensor, tokens: Tensor) -> Tensor:
    return logits.float().log_softmax(-1).gather(-1, tokens[..., None])[..., 0]


def count_equal(model: Any, prompts: Any) -> int:
    """Samples replies together, and then takes a training pass through each text alone."""
    options = {"max_new_tokens": TOKENS, "min_new_tokens": TOKENS, "do_sample": True}
    made = model.eval().generate(
        **prompts, **options, output_logits=True, return_dict_in_generate=True
    )
    sampled = logprobs(torch.stack(made.logits, 1), made.sequences[:, -TOKENS:])
    count = 0
    for text, mask, expected in zip(made.sequences, prompts.attention_mask, sampled, strict=True):
        text = text[int((mask == 0).sum()) :]
        trained = logprobs(model.train()(text[None]).logits[0, -TOKENS - 1 : -1], text[-TOKENS:])
        trained.sum().backward()
        count += int((trained == expected).sum())
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="left")
    prompts = tokenizer(PROMPTS, return_tensors="pt", padding=True).to(args.device)
    model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16)

    total = len(PROMPTS) * TOKENS
    print(f"As it is, {count_equal(model.to(args.device), prompts)} of {total} have the same bits.")
    ferrotile.optimize(model, invariant=True)
    count = count_equal(model, prompts)
    print(f"With invariant=True, {count} of {total} do.")
    sys.exit(count != total)


if __name__ == "__main__":
    main()
