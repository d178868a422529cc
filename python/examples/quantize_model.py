"""Quantises SmolLM2 with the ferrotile command, and checks its perplexity in transformers.

    python quantize_model.py path/to/ferrotile

The model comes from the Hugging Face Hub on first use. The texts are Python's documentation.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import ferrotile

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ("execmodel", "import", "specialnames", "types")
TOKENS = 540
# The most that each may multiply the perplexity of all the texts by.
LIMITS = {"fp8": 1.05, "mxfp8": 1.05, "mxfp4": 1.45, "int4": 1.35}


@torch.no_grad()
def losses(folder: str | Path, device: str, is_optimized: bool = False) -> torch.Tensor:
    """The logarithm of each text's perplexity."""
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(device)
    if is_optimized:
        print(ferrotile.optimize(model, quantize="fp8"))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    texts = [topics[name] for name in TEXTS]
    tokens = tokenizer(texts, truncation=True, max_length=TOKENS, return_tensors="pt").input_ids
    return torch.stack([model(it, labels=it).loss for it in tokens.to(device).split(1)])


def quantize(command: str, source: str, folder: str, scheme: str) -> None:
    line = [command, "quantize", source, "-o", folder, "--scheme", scheme]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="?", default="ferrotile")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    args = parser.parse_args()
    source = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    exact = losses(source, args.device)
    print(f"bf16: perplexity {exact.mean().exp():.2f}")
    for scheme, limit in LIMITS.items():
        with TemporaryDirectory() as folder:
            quantize(args.command, source, folder, scheme)
            for is_optimized in (False, True) if scheme == "fp8" else (False,):
                rise = losses(folder, args.device, is_optimized) - exact
                ratio, worst = rise.mean().exp(), rise.max().exp()
                name = scheme + ", by our kernels" * is_optimized
                print(f"{name}: {ratio:.3f} times that, and {worst:.3f} on the worst text")
                if not ratio <= limit:
                    sys.exit(f"that is more than {limit}")


if __name__ == "__main__":
    main()
