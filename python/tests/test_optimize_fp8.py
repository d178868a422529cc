"""optimize(quantize="fp8"), on plain models and on checkpoints."""

import copy
import json
from contextlib import nullcontext

import pytest
import torch
from models import LAYERS, distance, gradients, logits, operations, tiny
from support import DEVICE, normal
from test_optimize import with_lora
from torch import nn
from transformers import AutoModelForCausalLM
from transformers.integrations.finegrained_fp8 import FP8Linear

import ferrotile

E4M3 = torch.float8_e4m3fn
# Each product's two sides are rounded to 4 bits, which is about 0.037 together.
LIMIT = 0.15


def quantised(family="qwen3", dtype=torch.bfloat16):
    model = tiny(family, dtype)
    ferrotile.optimize(model, quantize="fp8")
    return model


@pytest.mark.parametrize(("family", "linears"), [("llama", 7), ("gemma3_text", 7), ("phi3", 4)])
def test_only_attentions_result_needs_a_kernel_to_quantise_it(family, linears):
    model = tiny(family, torch.bfloat16)
    before, report = logits(model), ferrotile.optimize(model, quantize="fp8")
    assert (report.linears, list(report.left)) == (linears * LAYERS, ["lm_head"])
    ran = operations(lambda: logits(model))
    # The gated activation is the other.
    assert (ran["gemm"], ran["quantize"], ran["act_mul"]) == (linears * LAYERS, 2 * LAYERS, 0)
    assert distance(logits(model), before) < LIMIT


@pytest.mark.parametrize("family", ["qwen3_moe", "cohere", "phi", "olmo2", "t5"])
def test_other_structures(family):
    assert distance(logits(quantised(family)), logits(tiny(family, torch.bfloat16))) < 2 * LIMIT


def test_hooks_see_tensors():
    model, kinds = quantised(), set()
    before = logits(model)
    for module in model.model.layers.modules():
        module.register_forward_pre_hook(
            lambda _, args, kwargs: kinds.add(type(args[0] if args else kwargs["hidden_states"])),
            with_kwargs=True,
        )
    assert distance(logits(model), before) < LIMIT
    assert kinds == {torch.Tensor}


def test_state_dicts():
    model, other = quantised(), quantised()
    plain = {name: it * 2 for name, it in tiny("qwen3", torch.bfloat16).state_dict().items()}
    doubled = tiny("qwen3", torch.bfloat16)
    doubled.load_state_dict(plain)
    ferrotile.optimize(doubled, quantize="fp8")
    model.load_state_dict(plain)
    other.load_state_dict(model.state_dict())
    assert torch.equal(logits(model), logits(doubled)) and torch.equal(logits(other), logits(model))


def test_a_cast_leaves_the_codes():
    model = quantised()
    assert distance(logits(copy.deepcopy(model).float()), logits(model)) < LIMIT
    assert model.half().model.layers[0].mlp.up_proj.weight.itemsize == 1


@pytest.mark.parametrize("has_run", [False, True])
def test_a_saved_model_loads_with_its_codes(tmp_path, has_run):
    model = quantised()
    # So small that a weight and its scale lie in different shards.
    model.save_pretrained(tmp_path, max_shard_size="10KB")
    shards = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    up = "model.layers.0.mlp.up_proj.weight"
    assert shards[up] != shards[f"{up}_scale"]
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path).to(DEVICE)
    if has_run:
        assert distance(logits(loaded), logits(model)) < LIMIT
    assert ferrotile.optimize(loaded, quantize="fp8").linears == 7 * LAYERS
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert distance(logits(loaded), logits(model)) <= (LIMIT if has_run else 0)
    ferrotile.restore(loaded)
    assert distance(logits(loaded), logits(model)) < LIMIT


def in_blocks(model):
    """As transformers loads a block-scaled checkpoint on a GPU. On a CPU it dequantises."""
    for name, layer in list(model.model.named_modules()):
        if isinstance(layer, nn.Linear):
            new = FP8Linear(layer.in_features, layer.out_features, (128, 128))
            result = ferrotile.quantize(layer.weight.detach(), E4M3, block=(128, 128))
            new.weight.data, new.weight_scale_inv.data = result.out, result.scale
            model.model.set_submodule(name, new)
    return model


@pytest.mark.parametrize("is_emulated", [False, True])
@pytest.mark.parametrize("prepare", [in_blocks, lambda model: model])
def test_ocp_codes_run_on_gfx942_too(prepare, is_emulated):
    is_emulated &= torch.device(DEVICE).type == "cpu"
    model, before = prepare(tiny("llama", torch.bfloat16)), logits(tiny("llama", torch.bfloat16))
    assert ferrotile.optimize(model, quantize="fp8").linears == 7 * LAYERS
    stored = {name: it.float() for name, it in model.state_dict().items()}
    with ferrotile.emulate("gfx942") if is_emulated else nullcontext():
        assert distance(logits(model), before) < LIMIT
    assert not is_emulated or model.model.layers[0].mlp.up_proj.weight.dtype != E4M3
    assert all(torch.equal(it.float(), stored[name]) for name, it in model.state_dict().items())


@pytest.mark.parametrize("is_first", [False, True])
def test_adapters_train(is_first):
    ours = with_lora(tiny("llama")) if is_first else tiny("llama")
    assert ferrotile.optimize(ours, quantize="fp8").linears == 7 * LAYERS
    found = gradients(ours if is_first else with_lora(ours))
    expected = gradients(with_lora(tiny("llama")))
    assert found.keys() == expected.keys()
    assert all(distance(found[name], expected[name]) < 3 * LIMIT for name in expected)


def test_restore_dequantises():
    model, plain = quantised(), tiny("qwen3", torch.bfloat16)
    ferrotile.restore(model)
    assert [type(it) for it in model.modules()] == [type(it) for it in plain.modules()]
    assert not hasattr(model.config, "quantization_config")
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0.07, atol=1e-3)


def test_float64_runs_on_the_dequantised_weight():
    layer, x = nn.Linear(32, 16, bias=False, device=DEVICE), normal(3, 32)
    before = layer(x).detach()
    ferrotile.optimize(layer, quantize="fp8")
    with pytest.warns(UserWarning, match="float64"):
        assert distance(layer(x.double()), before) < 0.05


def test_a_layer_whose_weight_is_read_from_above_is_left():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.called = nn.Linear(16, 16)
            self.inner = nn.ModuleDict({"read": nn.Linear(16, 16)})

        def forward(self, x):
            return self.called(x) @ self.inner.read.weight

    report = ferrotile.optimize(Reader(), quantize="fp8")
    assert (report.linears, report.left) == (1, {"inner.read": "another module uses its weight"})
