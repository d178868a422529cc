"""Fine-tunes SmolLM2 with PyTorch's kernels and then with ours, and checks that the losses agree.

    python fine_tune.py
    torchrun --standalone --nproc-per-node 2 fine_tune.py --parallel ddp fsdp tensor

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
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.distributed import DistributedConfig

import ferrotile

STEPS, BATCH, TOKENS = 20, 2, 32
TOLERANCE = 1e-3


def load(name: str, device: str, parallel: str | None, is_optimised: bool) -> Any:
    config, options = AutoConfig.from_pretrained(name), {}
    if parallel == "tensor":
        # Two processes cannot share SmolLM2's nine heads, so they share its MLPs.
        plan = config.base_model_tp_plan
        config.base_model_tp_plan = {key: way for key, way in plan.items() if ".mlp." in key}
        options["distributed_config"] = DistributedConfig(tp_size=dist.get_world_size())
    model: Any = AutoModelForCausalLM.from_pretrained(
        name, config=config, dtype=torch.float32, **options
    )
    if is_optimised and ferrotile.optimize(model).norms == 0:
        sys.exit("no norm was swapped")
    model.to(device).train()
    if parallel == "fsdp":
        for part in (*model.model.layers, model):
            fully_shard(part)
    return DistributedDataParallel(model) if parallel == "ddp" else model


def losses(model: nn.Module, batches: Tensor, parallel: str | None) -> Tensor:
    """The loss of each step, over all processes."""
    # A fused step cannot take split and whole parameters together.
    kinds = dict.fromkeys(map(type, model.parameters()))
    groups = [{"params": [it for it in model.parameters() if type(it) is kind]} for kind in kinds]
    optimizer = torch.optim.AdamW(groups, lr=1e-4, fused=True)
    if parallel in ("ddp", "fsdp"):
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
    parser.add_argument("--parallel", nargs="+", default=["ddp"], choices=["ddp", "fsdp", "tensor"])
    args = parser.parse_args()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    ways = args.parallel if dist.is_initialized() else [None]

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = tokenizer(topics["execmodel"], return_tensors="pt").input_ids[0]
    batches = tokens[: STEPS * BATCH * TOKENS].reshape(STEPS, BATCH, TOKENS).to(args.device)
    runs = [
        losses(load(args.model, args.device, way, at > 0), batches, way)
        for at, way in enumerate([ways[0], *ways])
    ]

    difference = float((torch.stack(runs) / runs[0] - 1).abs().max())
    if os.environ.get("RANK", "0") == "0":
        print("step", *(f"{it or 'ferrotile':>9}" for it in ("PyTorch", *ways)))
        for step, row in enumerate(zip(*runs, strict=True), 1):
            print(f"{step:4}", *(f"{it:9.5f}" for it in row))
        print(f"The losses differ by at most {difference:.1e} of PyTorch's.")
    if dist.is_initialized():
        dist.destroy_process_group()
    if not difference <= TOLERANCE:
        sys.exit(f"that is more than {TOLERANCE}")


if __name__ == "__main__":
    main()
