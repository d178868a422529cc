"""Quantises SmolLM2 with the ferrotile command, and checks its perplexity in transformers.

    python quantize_model.py path/to/ferrotile

The model is downloaded from the Hugging Face Hub on first use. The text is Python's documentation.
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
TOKENS = 540
# The most that each may multiply the perplexity by. fp8-block does not suit a width of 576.
LIMITS = {"fp8": 1.05, "mxfp8": 1.05, "mxfp4": 1.45}


@torch.no_grad()
def perplexity(folder: str | Path, device: str, is_optimized: bool = False) -> float:
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(device)
    if is_optimized:
        print(ferrotile.optimize(model, quantize="fp8"))
    text = AutoTokenizer.from_pretrained(folder)(topics["execmodel"], return_tensors="pt")
    tokens = text.input_ids[:, :TOKENS].to(device)
    return float(model(tokens, labels=tokens).loss.exp())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="?", default="ferrotile")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    args = parser.parse_args()
    source = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    exact = perplexity(source, args.device)
    print(f"bf16: perplexity {exact:.2f}")
    for scheme, limit in LIMITS.items():
        with TemporaryDirectory() as folder:
            command = [args.command, "quantize", source, "-o", folder, "--scheme", scheme]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            for is_optimized in (False, True) if scheme == "fp8" else (False,):
                ratio = perplexity(folder, args.device, is_optimized) / exact
                print(f"{scheme}{', by our kernels' * is_optimized}: {ratio:.3f} times that")
                if not ratio <= limit:
                    sys.exit(f"that is more than {limit}")


if __name__ == "__main__":
    main()
