"""Tiny models of transformers' families, and what ran in them."""

from collections import Counter

import torch
import transformers
from support import DEVICE

LAYERS = 2
SIZES = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
OWN_SIZES = {
    "t5": {"vocab_size": 96, "d_model": 64, "d_ff": 96, "num_layers": LAYERS, "num_heads": 2}
    | {"dropout_rate": 0.0, "decoder_start_token_id": 0},
    "gpt2": {"vocab_size": 96, "n_embd": 64, "n_layer": LAYERS, "n_head": 2}
    | {"bos_token_id": 1, "eos_token_id": 1},
    "qwen3_moe": SIZES | EXPERTS,
    "beam": SIZES | EXPERTS,
    "mixtral": SIZES | {"num_local_experts": 4},
    "gpt_oss": SIZES | {"num_local_experts": 4, "num_experts_per_tok": 2},
}


def tiny(family, dtype=torch.float32, **sizes):
    """Its norms' weights are not their initial ones, which would hide an offset."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **OWN_SIZES.get(family, SIZES) | sizes)
    kind = "AutoModelForSeq2SeqLM" if family == "t5" else "AutoModelForCausalLM"
    model = getattr(transformers, kind).from_config(config, dtype=dtype)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * (0.3 if parameter.dim() == 1 else 0.05)
    return model.to(DEVICE).eval()


def tokens(count=9):
    return torch.randint(2, 96, (2, count), generator=torch.Generator().manual_seed(1)).to(DEVICE)


@torch.no_grad()
def logits(model, **options):
    return model(input_ids=tokens(), labels=tokens(), **options).logits.float()


def gradients(model):
    model.zero_grad()
    model(input_ids=tokens(), labels=tokens()).loss.backward()
    return {name: it.grad.clone() for name, it in model.named_parameters() if it.grad is not None}


def distance(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm().clamp(min=1e-6))


def operations(run):
    """How often each of our operations ran, and PyTorch's as `aten::name`."""
    with torch.autograd.profiler.profile() as profile:
        run()
    return Counter(event.name.removeprefix("ferrotile::") for event in profile.function_events)
