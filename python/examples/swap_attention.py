"""Runs SmolLM2 with ferrotile's attention, and checks that it keeps its logits and gradients."""

import argparse

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import ferrotile  # noqa: F401

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "A kernel that gives the same bits in any batch makes a model's answers repeatable.",
    "Short texts are padded.",
]


def run(device: str, dtype: torch.dtype, attention: str) -> list[Tensor]:
    """The logits of the real tokens, and every parameter's gradient."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype, attn_implementation=attention)
    batch = AutoTokenizer.from_pretrained(MODEL)(TEXTS, padding=True, return_tensors="pt").to(
        device
    )
    is_real = batch.attention_mask == 1
    output = model.to(device)(**batch, labels=batch.input_ids.masked_fill(~is_real, -100))
    gradients = torch.autograd.grad(output.loss, list(model.parameters()))
    return [output.logits.detach()[is_real], torch.cat([it.flatten() for it in gradients])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    exact = run(device, torch.float32, "eager")

    def errors(attention: str) -> list[float]:
        pairs = zip(run(device, torch.bfloat16, attention), exact, strict=True)
        return [float((got - expected).norm() / expected.norm()) for got, expected in pairs]

    for name, own, ours in zip(
        ("logits", "gradients"), errors("eager"), errors("ferrotile"), strict=True
    ):
        print(f"{name} in bf16 are off by {own:.4f}, and with our attention by {ours:.4f}")
        if not ours <= 1.5 * own:
            raise SystemExit(f"the {name} have changed")


if __name__ == "__main__":
    main()
