"""An optimised model under tensor parallelism, FSDP2 and DDP, in two processes on the CPU."""

import copy
import os
from datetime import timedelta
from pathlib import Path

import decoder
import torch
import torch.distributed as dist
from decoder import Decoder
from models import distance, tiny, tokens
from peft import LoraConfig, inject_adapter_in_model
from support import run_processes
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

import ferrotile


def join(rank: int, rendezvous: Path):
    os.environ |= {
        "GLOO_SOCKET_IFNAME": "lo",
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": "2",
    }
    dist.init_process_group(
        "gloo", rendezvous.as_uri(), timedelta(seconds=120), world_size=2, rank=rank
    )
    torch.set_num_threads(1)
    return init_device_mesh("cpu", (2,))


def run_distributed(rank: int, rendezvous: Path) -> None:
    mesh = join(rank, rendezvous)
    torch.manual_seed(0)
    theirs, x = Decoder(), torch.randn(2, 5, decoder.WIDTH)

    ours = copy.deepcopy(theirs)
    ferrotile.optimize(ours)
    columns = ColwiseParallel(use_local_output=False)
    plan = {"first": columns, "up": columns, "down": RowwiseParallel()}
    parallelize_module(ours.layers[0].mlp, mesh, plan)
    torch.testing.assert_close(ours(x), theirs(x))

    def sharded(model: nn.Module) -> nn.Module:
        policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
        return fully_shard(model, mesh=mesh, mp_policy=policy)

    for wrap in (sharded, DistributedDataParallel):
        found = []
        for quantize in ("fp8", None):
            model = copy.deepcopy(theirs)
            assert ferrotile.optimize(model, quantize=quantize).linears == (7 if quantize else 0)
            torch.manual_seed(0)
            config = LoraConfig(r=4, target_modules=["q", "up"], init_lora_weights=False)
            y = wrap(inject_adapter_in_model(config, model))(x)
            (y * x).sum().backward()
            gradient = model.layers[0].mlp.up.lora_B.default.weight.grad
            found.append([y, gradient.full_tensor() if wrap is sharded else gradient])
        assert all((a - b).norm() < 0.15 * b.norm() for a, b in zip(*found, strict=True))
    dist.destroy_process_group()


def test_tensor_parallelism_and_adapters_on_fp8_layers(tmp_path: Path) -> None:
    run_processes("spawn", run_distributed, *((rank, tmp_path / "rendezvous") for rank in range(2)))


def run_invariant(rank: int, folder: Path) -> None:
    mesh = join(rank, folder / "rendezvous")

    def step(way):
        options = {"distributed_config": DistributedConfig(tp_size=2)} if way == "tensor" else {}
        model = AutoModelForCausalLM.from_pretrained(folder, **options).train()
        ferrotile.optimize(model, invariant=True)
        for part in (*model.model.layers, model) if way == "fsdp" else ():
            fully_shard(part, mesh=mesh)
        wrapped = DistributedDataParallel(model) if way == "ddp" else model
        result = wrapped(tokens(), labels=tokens())
        result.loss.backward()
        found = [getattr(it.grad, "full_tensor", it.grad.clone)() for it in model.parameters()]
        with torch.no_grad():
            assert torch.equal(wrapped(tokens()[1:, :5]).logits, result.logits[1:, :5])
        return result.logits.detach().float(), torch.cat([it.flatten() for it in found]).float()

    alone = step(None)
    for way in ("ddp", "fsdp", "tensor"):
        found = step(way)
        assert all(map(torch.equal, found, step(way)))
        assert max(map(distance, found, alone)) <= (0.03 if way == "tensor" else 0)
    dist.destroy_process_group()


def test_the_invariance_that_each_kind_of_parallelism_keeps(tmp_path: Path) -> None:
    tiny("qwen2", torch.bfloat16).save_pretrained(tmp_path)
    run_processes("spawn", run_invariant, *((rank, tmp_path) for rank in range(2)))
