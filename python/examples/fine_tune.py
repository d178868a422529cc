"""Fine-tunes SmolLM2 with PyTorch's kernels and then with ours, and checks that the losses agree.

    python fine_tune.py
    torchrun --standalone --nproc-per-node 2 fine_tune.py

The model is downloaded from the Hugging Face Hub on first use. The text is Python's documentation.
"""

import argparse
import os
import sys
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

import ferrotile

STEPS, BATCH, TOKENS = 20, 2, 32
TOLERANCE = 1e-3


def losses(model: nn.Module, batches: Tensor) -> Tensor:
    """The loss of each step, over all processes."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    if dist.is_initialized():
        model = DistributedDataParallel(model)
        batches = batches.chunk(dist.get_world_size(), 1)[dist.get_rank()]
    found = []
    for batch in batches:
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        found.append(loss.item())
    result = torch.tensor(found)
    if dist.is_initialized():
        dist.all_reduce(result.div_(dist.get_world_size()))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    args = parser.parse_args()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = tokenizer(topics["execmodel"], return_tensors="pt").input_ids[0]
    batches = tokens[: STEPS * BATCH * TOKENS].reshape(STEPS, BATCH, TOKENS).to(args.device)
    runs = []
    for is_swapped in (False, True):
        model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
        if is_swapped and ferrotile.optimize(model).norms == 0:
            sys.exit("no norm was swapped")
        runs.append(losses(model.to(args.device).train(), batches))

    difference = float((runs[1] / runs[0] - 1).abs().max())
    if os.environ.get("RANK", "0") == "0":
        print("step  PyTorch  ferrotile")
        for step, (theirs, ours) in enumerate(zip(*runs, strict=True), 1):
            print(f"{step:4} {theirs:8.5f} {ours:10.5f}")
        print(f"The losses differ by at most {difference:.1e} of PyTorch's.")
    if dist.is_initialized():
        dist.destroy_process_group()
    if not difference <= TOLERANCE:
        sys.exit(f"that is more than {TOLERANCE}")


if __name__ == "__main__":
    main()
