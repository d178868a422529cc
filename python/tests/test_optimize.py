"""After optimize a model gives what it gave, by our kernels, and works with the rest of PyTorch."""

import copy
import pickle

import pytest
import torch
from accelerate import cpu_offload
from models import LAYERS, distance, gradients, logits, operations, tiny, tokens
from peft import LoraConfig, get_peft_model
from support import DEVICE, normal
from torch import nn

import ferrotile
from ferrotile._dispatch.emulate import EMULATED

# For each layer: norms, fused sums, gated activations, RoPEs, and norms that are fused into those.
FAMILIES = {
    "llama": (2, 1, 1, 1, 0),
    "mistral": (2, 1, 1, 1, 0),
    "qwen2": (2, 1, 1, 1, 0),
    "qwen3": (4, 1, 1, 1, 2),
    "qwen3_moe": (4, 1, 0, 1, 2),
    "gemma": (2, 1, 1, 1, 0),
    "gemma2": (4, 1, 1, 1, 0),
    "gemma3_text": (6, 1, 1, 1, 2),
    "phi": (1, 0, 0, 1, 0),
    "phi3": (2, 1, 1, 1, 0),
    "olmo": (2, 1, 1, 1, 0),
    "olmo2": (4, 0, 1, 1, 0),
    "cohere": (1, 0, 1, 1, 0),
    "glm4": (4, 1, 1, 1, 0),
    "granite": (2, 0, 1, 1, 0),
    "gpt2": (2, 1, 0, 0, 0),
    "t5": (5.5, 0, 0, 0, 0),
}


def optimized(family="qwen3", dtype=torch.float32):
    """A model, and a copy with our kernels."""
    theirs = tiny(family, dtype)
    ours = copy.deepcopy(theirs)
    assert ferrotile.optimize(ours).residuals == LAYERS
    return ours, theirs


def assert_same_gradients(ours, theirs):
    found, expected = gradients(ours), gradients(theirs)
    assert found.keys() == expected.keys()
    # A key's bias has a gradient that is nothing but rounding.
    distances = [distance(found[it], expected[it]) for it in expected if "k_proj.bias" not in it]
    assert all(it < 1e-4 for it in distances)


@pytest.mark.filterwarnings("error:ferrotile has no kernel")
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients(family):
    theirs = tiny(family)
    ours = copy.deepcopy(theirs)
    report = ferrotile.optimize(ours)
    norms, residuals, activations, ropes, fused = (LAYERS * it for it in FAMILIES[family])
    found = (report.norms, report.residuals, report.activations, report.ropes)
    assert found == (norms + 1, residuals, activations, ropes), report
    ran = operations(lambda: logits(ours))
    assert ran["fused_norm"] + ran["layer_norm"] == norms + 1 - fused
    assert (ran["act_mul"], ran["rope"]) == (activations, ropes)
    assert ran["aten::rsqrt"] == ran["aten::layer_norm"] == 0
    assert distance(logits(ours), logits(theirs)) < 1e-5
    assert_same_gradients(ours, theirs)


def test_few_tokens_on_the_cpu_take_the_original_code(monkeypatch):
    monkeypatch.undo()
    ours, theirs = (model.cpu() for model in optimized(dtype=torch.bfloat16))
    few, many = tokens().cpu(), tokens(512).cpu()

    def ran(x):
        counts = operations(lambda: ours(x, labels=x))
        return [counts[it] > 0 for it in ("fused_norm", "rope", "act_mul", "linear_cross_entropy")]

    with ferrotile.emulate("gfx942"):
        assert ran(few) == [True] * 4
    assert ran(many) == [True] * 4
    if not EMULATED:
        assert ran(few) == [True, False, False, False]
        ferrotile.replace_norms(theirs)
        assert torch.equal(ours(few).logits, theirs(few).logits)
        ours.train()
        assert ran(few) == [True, True, True, False]
    ferrotile.optimize(ours.eval(), invariant=True)
    assert ran(few) == [True] * 4


def test_on_the_emulator():
    ours, theirs = (model.cpu() for model in optimized())
    with ferrotile.emulate("gfx942"), torch.no_grad():
        found = ours(tokens().cpu()).logits
    assert distance(found, theirs(tokens().cpu()).logits.detach()) < 1e-5


@pytest.mark.parametrize("family", ["qwen3", "gemma3_text"])
def test_bfloat16_is_no_further_from_float32(family):
    ours, theirs = optimized(family, torch.bfloat16)
    exact = logits(copy.deepcopy(theirs).float())
    assert distance(logits(ours), exact) < 1.2 * distance(logits(theirs), exact)


def test_generate_with_padding():
    ours, theirs = optimized()
    mask = (torch.arange(9) >= torch.tensor([[0], [4]])).to(DEVICE).long()
    options = {"attention_mask": mask, "max_new_tokens": 8, "do_sample": False}
    assert torch.equal(ours.generate(tokens(), **options), theirs.generate(tokens(), **options))


def test_every_hook_sees_what_it_saw():
    models, seen = optimized(), ({}, {})
    for model, own in zip(models, seen, strict=True):
        for name, module in model.model.layers.named_modules():
            module.register_forward_hook(
                lambda _, __, y, n=name, o=own: o.update({n: y[0] if isinstance(y, tuple) else y})
            )
        logits(model)
    torch.testing.assert_close(*seen, rtol=1e-4, atol=1e-4)


def test_hidden_states():
    ours, theirs = (it(tokens(), output_hidden_states=True).hidden_states for it in optimized())
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def reloaded(model):
    model.load_state_dict(tiny("qwen3").state_dict())
    return model


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        reloaded,
        pytest.param(lambda model: pickle.loads(pickle.dumps(model)), id="pickled"),
        pytest.param(lambda model: cpu_offload(model, DEVICE), id="offloaded"),
    ],
)
def test_our_kernels_outlast(change):
    ours, theirs = optimized()
    ours = change(ours)
    assert distance(logits(ours), logits(theirs)) < 1e-5
    assert operations(lambda: logits(ours))["rope"] == LAYERS


def test_a_model_that_is_already_offloaded():
    ours, theirs = cpu_offload(tiny("qwen3"), DEVICE), tiny("qwen3")
    assert ferrotile.optimize(ours).left == {}
    assert distance(logits(ours), logits(theirs)) < 1e-5
    assert operations(lambda: logits(ours))["aten::rsqrt"] == 0


@pytest.mark.parametrize("quantize", [None, "fp8"])
def test_compiled(quantize):
    # PyTorch 2.8 cannot trace the making of transformers' cache.
    model = tiny("qwen3", use_cache=False)
    ferrotile.optimize(model, quantize=quantize)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert distance(logits(compiled), logits(model)) < 1e-5
    assert operations(lambda: logits(compiled))["aten::silu"] == 0
    found, expected = gradients(compiled).values(), gradients(model).values()
    assert all(distance(*pair) < 1e-4 for pair in zip(found, expected, strict=True))


def test_checkpointing():
    ours, theirs = optimized()
    ours.train().gradient_checkpointing_enable()
    assert_same_gradients(ours, theirs)


@pytest.mark.filterwarnings("ignore:ferrotile has no kernel for Qwen3RMSNorm")
@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_autocast(family):
    ours, theirs = optimized(family)
    with torch.autocast(torch.device(DEVICE).type, torch.bfloat16):
        assert distance(logits(ours), logits(theirs)) < 0.03


def with_lora(model):
    torch.manual_seed(0)
    config = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    return get_peft_model(model, config)


@pytest.mark.parametrize("is_first", [False, True])
def test_lora(is_first):
    ours = with_lora(tiny("qwen3")) if is_first else tiny("qwen3")
    assert ferrotile.optimize(ours).activations == LAYERS
    assert_same_gradients(ours if is_first else with_lora(ours), with_lora(tiny("qwen3")))


def test_restore():
    ours, theirs = optimized()
    with pytest.warns(UserWarning, match="swapped 0 norms"):
        ferrotile.optimize(ours)
    assert ferrotile.restore(ours) == 7 * LAYERS + 1
    assert [type(it) for it in ours.modules()] == [type(it) for it in theirs.modules()]
    assert torch.equal(logits(ours), logits(theirs))


def test_restore_keeps_our_own_modules():
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2), ferrotile.RMSNorm(8))
    assert ferrotile.replace_norms(model) == ferrotile.restore(model) == 2
    assert (type(model[0].norm1), type(model[1])) == (nn.LayerNorm, ferrotile.RMSNorm)
    assert model[0].activation_relu_or_gelu == 1


def test_float64_runs_the_original():
    ours, theirs = (model.double() for model in optimized())
    with pytest.warns(UserWarning, match="float64") as caught:
        assert torch.equal(logits(ours), logits(theirs))
    assert len(caught) == 1


class OwnMLP(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.c, self.b, self.a, self.join = (
            nn.Linear(24, 8),
            nn.Linear(8, 24),
            nn.Linear(8, 24),
            join,
        )

    def forward(self, x):
        return self.c(self.join(self.a(x), self.b(x), self.training))


@pytest.mark.filterwarnings("ignore:ferrotile swapped 0")
@pytest.mark.parametrize(
    ("join", "count"),
    [
        (lambda a, b, _: nn.functional.gelu(a) * b, 1),
        (lambda a, b, _: a * nn.functional.gelu(b, approximate="tanh"), 1),
        (lambda a, b, _: a * torch.sigmoid(1.702 * a) * b, 0),
        (lambda a, b, _: nn.functional.silu(a.clamp(max=100)) * b, 0),
        (lambda a, b, trains: nn.functional.dropout(nn.functional.silu(a) * b, 0.1, trains), 0),
    ],
)
def test_an_mlp_is_known_by_what_it_computes(join, count):
    mlp, x = OwnMLP(join).to(DEVICE).eval(), 3 * normal(5, 8)
    before, report = mlp(x), ferrotile.optimize(mlp)
    assert (report.activations, len(report.left)) == (count, 1 - count)
    assert distance(mlp(x), before) < 1e-6


def test_tables_that_are_no_rotation_are_left():
    model = tiny("llama")

    class Skewed(type(model.model.rotary_emb)):
        def forward(self, x, position_ids):
            return [it * torch.linspace(1, 2, 32).to(it) for it in super().forward(x, position_ids)]

    model.model.rotary_emb.__class__ = Skewed
    before, report = logits(model), ferrotile.optimize(model)
    assert report.ropes == 0 and "LlamaAttention has no RoPE" in str(report)
    assert distance(logits(model), before) < 1e-5


def test_layers_that_are_given_no_tables():
    theirs = tiny("beam")
    ours = copy.deepcopy(theirs)
    assert ferrotile.optimize(ours).ropes == LAYERS
    assert distance(logits(ours), logits(theirs)) < 1e-5


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="quantize is 'int3'"):
        ferrotile.optimize(nn.Linear(2, 2), quantize="int3")
    with pytest.raises(TypeError, match="not str"):
        ferrotile.optimize("gpt2")


@pytest.mark.parametrize("name", ["input_layernorm", "post_attention_layernorm"])
def test_a_subclass_of_our_norm_keeps_its_forward(name):
    class Doubled(ferrotile.RMSNorm):
        def forward(self, x):
            return 2 * super().forward(x)

    model = tiny("llama")
    setattr(model.model.layers[0], name, Doubled(128, device=DEVICE))
    before = logits(model)
    ferrotile.optimize(model)
    assert distance(logits(model), before) < 1e-5
