"""Code that reads, writes or saves a quantised layer's weight gets true values, or an error."""

import copy
import json
import pickle
from itertools import product

import pytest
import torch
import transformers
from accelerate import cpu_offload
from accelerate.hooks import remove_hook_from_submodules
from huggingface_hub import PyTorchModelHubMixin
from models import LAYERS, distance, gradients, logits, operations, tiny, tokens
from peft import LoraConfig, get_peft_model
from support import DEVICE, normal
from test_optimize import with_lora
from test_optimize_fp8 import LIMIT, in_blocks, quantised
from torch import nn
from transformers import AutoModelForCausalLM

import ferrotile

ROUNDING = {"fp8": 0.04, "int4": 0.11}
for_each_scheme = pytest.mark.parametrize("scheme", ROUNDING)


def layer(scheme):
    """A quantised one, and its exact weight."""
    linear = nn.Linear(64, 32, bias=False, device=DEVICE)
    exact = linear.weight.detach().clone()
    assert ferrotile.optimize(linear, quantize=scheme).linears == 1
    return linear, exact


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "read",
    [
        lambda w: w.float().clone(),
        lambda w: w.data.to(torch.float64).mul_(2),
        lambda w: w.detach().T[3:9] * 2,
        lambda w: nn.functional.linear(torch.ones(2, 64, device=DEVICE), w),
        lambda w: torch.cat([w, w]).norm(dim=1),
        lambda w: torch.tensor(w.tolist()),
        lambda w: torch.tensor(w.cpu().numpy()),
        lambda w: pickle.loads(pickle.dumps(w)) + copy.deepcopy(w),
    ],
)
@for_each_scheme
def test_reading(read, mode, scheme):
    linear, exact = layer(scheme)
    with mode():
        assert distance(read(*linear.parameters()), read(exact)) < ROUNDING[scheme]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("through", [lambda w: w, lambda w: w.data])
@for_each_scheme
@pytest.mark.filterwarnings("ignore:ferrotile has no kernel for packed weights with")
def test_copying_into_it(through, mode, scheme):
    linear, new, x = nn.Linear(64, 32, bias=False, device=DEVICE), normal(32, 64), normal(3, 64)
    # A handle from before the swap, which a graph also holds.
    weight, _graph = linear.weight, linear(x.requires_grad_())
    ferrotile.optimize(linear, quantize=scheme)
    with mode():
        through(weight).copy_(new)
        assert distance(linear(x), x @ new.T) < 2 * ROUNDING[scheme]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.add_(1),
        lambda w: w.data.mul_(2),
        lambda w: w[:4].zero_(),
        lambda w: w.view(-1).T.fill_(1),
        lambda w: w.__setitem__(0, 1),
        lambda w: w.copy_(w.to(torch.float8_e4m3fn)),
        lambda w: setattr(w, "data", w * 2),
        lambda w: torch.add(w, 1, out=w),
        lambda w: torch._foreach_add_([w], 1),
        nn.init.normal_,
    ],
)
@for_each_scheme
def test_any_other_write_is_an_error(write, mode, scheme):
    linear, exact = layer(scheme)
    with mode(), pytest.raises(RuntimeError, match=r"call ferrotile\.restore"):
        write(linear.weight)
    assert distance(linear.weight, exact) < ROUNDING[scheme]


@pytest.mark.filterwarnings("ignore:ferrotile has no kernel for a")
@for_each_scheme
def test_a_weight_that_is_replaced_or_trained(scheme):
    (linear, _), new, x = layer(scheme), normal(32, 64), normal(3, 64)
    assert torch.equal(torch.func.functional_call(linear, {"weight": new}, x), x @ new.T)
    linear.requires_grad_()(x).sum().backward()
    with pytest.raises(RuntimeError, match="frozen"):
        torch.optim.SGD(linear.parameters()).step()
    linear.weight = nn.Parameter(new)
    assert torch.equal(linear(x), x @ new.T) and list(linear.state_dict()) == ["weight"]


@pytest.mark.parametrize("assign", [False, True])
def test_a_state_dict_that_was_cast_or_lost_its_scales(assign):
    (linear, exact), (other, _) = layer("fp8"), layer("fp8")
    state = linear.state_dict()
    other.load_state_dict({name: it.float() for name, it in state.items()}, assign=assign)
    assert torch.equal(other.weight, linear.weight) and other.state_dict().keys() == state.keys()
    with pytest.raises(ValueError, match="weight_scale is missing"):
        other.load_state_dict({"weight": state["weight"]}, strict=False)
    with pytest.raises(RuntimeError, match="infinite"):
        other.load_state_dict({"weight": exact / 0})


@pytest.mark.filterwarnings("ignore:ferrotile swapped 0")
@pytest.mark.parametrize(
    ("scheme", "value"),
    [*product(ROUNDING, [torch.inf, torch.nan, 65504]), ("mxfp4", 65504)],
)
def test_extreme_weights_are_left(scheme, value):
    linear, x = nn.Linear(64, 32, device=DEVICE, dtype=torch.float16), normal(3, 64).half() / 8
    linear.weight.data[1, 2] = value
    before = linear(x)
    assert "infinite or nearly so" in ferrotile.optimize(linear, quantize=scheme).left[""]
    ferrotile.restore(linear)
    torch.testing.assert_close(linear(x), before, rtol=0, atol=0, equal_nan=True)


@for_each_scheme
def test_an_optimiser_outlasts_the_swap(scheme):
    model = tiny("llama")
    optimizer, _graph = torch.optim.SGD(model.parameters(), 0.1), model(tokens())
    ferrotile.optimize(model, quantize=scheme)
    ferrotile.restore(model.double().float())
    before = copy.deepcopy(model.state_dict())
    gradients(model)
    optimizer.step()
    assert not any(torch.equal(it, before[name]) for name, it in model.state_dict().items())


def test_offloading():
    model = quantised()
    before = logits(model)
    cpu_offload(model, DEVICE)
    assert operations(lambda: logits(model))["gemm"] == 7 * LAYERS
    assert distance(logits(model), before) < LIMIT
    remove_hook_from_submodules(model)
    assert distance(logits(model), before) < LIMIT


@pytest.mark.parametrize("is_first", [False, True])
def test_dora(is_first):
    def with_dora(model):
        torch.manual_seed(0)
        options = {"target_modules": "all-linear", "init_lora_weights": False, "use_dora": True}
        return get_peft_model(model, LoraConfig(r=4, **options))

    ours = with_dora(tiny("llama")) if is_first else tiny("llama")
    assert ferrotile.optimize(ours, quantize="fp8").linears == 7 * LAYERS
    ours, theirs = ours if is_first else with_dora(ours), with_dora(tiny("llama"))
    assert distance(logits(ours), logits(theirs)) < LIMIT
    assert distance(logits(ours.merge_and_unload()), logits(theirs)) < LIMIT


def test_adapters_that_transformers_adds(tmp_path):
    theirs, added, loaded = (
        with_lora(tiny("llama")),
        *(quantised("llama", torch.float32) for _ in "ab"),
    )
    theirs.save_pretrained(tmp_path)
    added.add_adapter(LoraConfig(r=4, target_modules="all-linear"))
    loaded.load_adapter(tmp_path)
    assert {it.dtype for it in (*added.parameters(), *loaded.parameters())} == {torch.float32}
    assert distance(logits(loaded), logits(theirs)) < LIMIT


def reloaded(model, folder, kind=AutoModelForCausalLM, **options):
    """The model from its checkpoint, and how many of its layers were stored as codes."""
    model.save_pretrained(folder, **options)
    loaded, found = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(found.values())
    return loaded.to(DEVICE), sum(it.itemsize == 1 for it in loaded.parameters())


def fp8(part):
    ferrotile.optimize(part, quantize="fp8")


def unloaded(model):
    wrapper = with_lora(model)
    fp8(wrapper)
    wrapper.unload()


@pytest.mark.filterwarnings("ignore:ferrotile")
@pytest.mark.parametrize(
    ("change", "count"),
    [
        (lambda it: fp8(it.model), 7 * LAYERS),
        (lambda it: fp8(it.model.layers[1:]), 7),
        (lambda it: fp8(torch.compile(it)), 7 * LAYERS),
        (unloaded, 7 * LAYERS),
        (lambda it: fp8(type(it)(it.config).to(DEVICE)), 0),
        (lambda it: fp8(it) or ferrotile.restore(it.model.layers[0]), 7),
        (lambda it: fp8(in_blocks(it)), 0),
    ],
)
def test_what_is_saved_describes_the_model(change, count, tmp_path):
    model = tiny("llama", torch.bfloat16)
    before = logits(model)
    change(model)
    for at, options in enumerate([{}, {"state_dict": model.state_dict()}]):
        loaded, codes = reloaded(model, tmp_path / str(at), **options)
        assert codes == count and distance(logits(loaded), before) < LIMIT
    assert not hasattr(model.config, "quantization_config")


@pytest.mark.parametrize(
    ("change", "count"),
    [
        (lambda it: None, 7),
        (lambda it: ferrotile.restore(it.model.layers[1].mlp), 4),
        (lambda it: ferrotile.restore(it.model), 0),
    ],
)
def test_a_checkpoint_that_is_changed_and_saved_again(change, count, tmp_path):
    model = tiny("llama", torch.bfloat16)
    before = logits(model)
    fp8(model.model.layers[1])
    model, _ = reloaded(model, tmp_path / "first")
    fp8(model)
    change(model)
    loaded, codes = reloaded(model, tmp_path / "second")
    assert codes == count and distance(logits(loaded), before) < LIMIT


def test_a_base_model_that_is_loaded_with_its_tied_head(tmp_path):
    model = tiny("llama", torch.bfloat16, tie_word_embeddings=True)
    before = logits(model)
    fp8(model)
    assert distance(logits(reloaded(model.model, tmp_path)[0]), before) < LIMIT


def test_experts_that_are_left_are_reported_and_listed(tmp_path):
    model = tiny("qwen3_moe", torch.bfloat16)
    model.model.layers[0].mlp.experts.down_proj.data[1, 2, 3] = torch.inf
    left = ferrotile.optimize(model, quantize="fp8").left
    model.save_pretrained(tmp_path)
    listed = json.loads((tmp_path / "config.json").read_text())["quantization_config"]["ignore"]
    for name in ("model.layers.0.mlp.experts", "model.layers.0.mlp.gate"):
        assert name in left and name in listed
    assert "model.layers.1.mlp.experts" not in {*left, *listed}


def test_a_model_that_starts_with_a_linear_layer_keeps_its_type(tmp_path):
    class Model(transformers.PreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.first = nn.Linear(16, 16, dtype=torch.bfloat16)

    model = Model(transformers.PretrainedConfig())
    fp8(model)
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == "bfloat16"


@for_each_scheme
def test_a_loader_that_lacks_the_scheme_gets_the_values(scheme, tmp_path):
    class Model(nn.Module, PyTorchModelHubMixin):
        def __init__(self):
            super().__init__()
            self.only = nn.Linear(16, 16)

    model = Model()
    ferrotile.optimize(model, quantize=scheme)
    model.save_pretrained(tmp_path)
    assert torch.equal(Model.from_pretrained(tmp_path).only.weight, model.only.weight)
