"""Models with attn_implementation="ferrotile", against their own attention in float32."""

import subprocess
import sys

import pytest
import torch
import transformers
from models import LAYERS, distance, operations, tiny, tokens
from support import DEVICE

import ferrotile

FAMILIES = {
    "llama": {},
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 8},
    # With two experts the gradient of a router's bias is one number, which may nearly cancel.
    "gpt_oss": {"sliding_window": 4, "num_local_experts": 4, "num_experts_per_tok": 4},
}
PADDING = {
    "none": [1] * 9,
    "left": [0] * 3 + [1] * 6,
    "right": [1] * 5 + [0] * 4,
    "both": [0] * 2 + [1] * 5 + [0] * 2,
    "hole": [1] * 3 + [0] * 2 + [1] * 4,
}


def pair(family, **sizes):
    ours = tiny(family, torch.float16, **FAMILIES.get(family, {}) | sizes)
    theirs = tiny(family, torch.float32, **FAMILIES.get(family, {}) | sizes)
    theirs.load_state_dict(ours.state_dict())
    ours.set_attn_implementation("ferrotile")
    theirs.set_attn_implementation("eager")
    return ours, theirs


def mask(padding):
    return torch.tensor([PADDING["none"], PADDING[padding]], device=DEVICE)


def assert_alike(ours, theirs, calls, kept=..., **inputs):
    """In their logits at the `kept` tokens, and in the gradients that those give."""
    found = []

    def run(model):
        logits = model(tokens(), use_cache=False, **inputs).logits.float()[kept]
        gradients = torch.autograd.grad(logits.logsumexp(-1).sum(), list(model.parameters()))
        found.append([logits.detach(), *(it.float() for it in gradients)])

    counts = operations(lambda: run(ours))
    run(theirs)
    assert counts["attention"] == counts["attention_backward"] == calls
    assert all(distance(*both) < 0.02 for both in zip(*found, strict=True))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("padding", PADDING)
def test_logits_and_gradients_are_kept(family, padding):
    calls = 0 if padding == "hole" else LAYERS
    assert_alike(*pair(family), calls, mask(padding) == 1, attention_mask=mask(padding))


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_packed_sequences_stay_apart(family):
    positions = torch.tensor([[0, 1, 2, 0, 1, 2, 3, 4, 5], list(range(9))], device=DEVICE)
    assert_alike(*pair(family), LAYERS, position_ids=positions)


def test_it_goes_with_optimize_and_checkpointing():
    ours, theirs = pair("llama")
    assert ferrotile.optimize(ours).ropes == LAYERS
    assert_alike(ours, theirs, LAYERS)
    ours.train().gradient_checkpointing_enable()
    assert (
        operations(lambda: ours(tokens(), labels=tokens()).loss.backward())["attention"]
        == 2 * LAYERS
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation(family, cache):
    ours, theirs = pair(family)
    options = {
        "max_new_tokens": 4,
        "output_logits": True,
        "return_dict_in_generate": True,
        "disable_compile": True,
    }
    made = []
    counts = operations(
        lambda: made.append(
            ours.generate(
                tokens(), attention_mask=mask("left"), cache_implementation=cache, **options
            )
        )
    )
    whole = torch.nn.functional.pad(mask("left"), (0, 4), value=1)
    exact = theirs(
        made[0].sequences, attention_mask=whole, position_ids=(whole.cumsum(1) - 1).clamp(min=0)
    ).logits
    assert counts["attention"] == 4 * LAYERS
    assert distance(torch.stack(made[0].logits, 1), exact.detach()[:, 8:-1]) < 0.01


def test_a_step_compiles_whole():
    ours, _ = pair("gemma2")
    options = {
        "attention_mask": mask("left"),
        "max_new_tokens": 3,
        "cache_implementation": "static",
        "disable_compile": True,
    }
    expected = ours.generate(tokens(), **options)
    ours.forward = torch.compile(ours.forward, backend="aot_eager", fullgraph=True)
    assert torch.equal(ours.generate(tokens(), **options), expected)


def test_an_encoder_sees_both_ways():
    config = transformers.BertConfig(
        vocab_size=96, hidden_size=64, num_attention_heads=2, num_hidden_layers=1
    )
    model = transformers.BertModel(config).to(DEVICE, torch.float16).eval()
    inputs = {"input_ids": tokens(), "attention_mask": mask("both")}
    expected = model(**inputs).last_hidden_state.detach()
    model.set_attn_implementation("ferrotile")
    assert operations(lambda: model(**inputs))["attention"] == 1
    assert distance(model(**inputs).last_hidden_state.detach(), expected) < 0.005


def test_the_rest_takes_the_models_own_attention():
    ours, theirs = pair("gemma2", attention_dropout=0.5)
    assert operations(lambda: ours.train()(tokens()))["attention"] == 0
    own_mask = torch.randn(2, 1, 9, 9, device=DEVICE).half()
    assert_alike(ours.eval(), theirs, 0, attention_mask=own_mask)
    expected = theirs(tokens(), attention_mask=mask("both")).logits
    theirs.set_attn_implementation("ferrotile")
    assert torch.equal(theirs(tokens(), attention_mask=mask("both")).logits, expected)


def test_a_mask_that_a_model_edits_is_obeyed():
    def hide_first_key(_module, _args, kwargs):
        kwargs["attention_mask"][:, :, 1:, 0] = -6e4

    models = pair("llama")
    for model in models:
        model.model.layers[1].self_attn.register_forward_pre_hook(hide_first_key, with_kwargs=True)
    ours, theirs = (model(tokens()).logits.detach().float() for model in models)
    assert distance(ours, theirs) < 0.01


@pytest.mark.parametrize(
    "order", ["ferrotile, transformers.modeling_utils", "transformers.modeling_utils, ferrotile"]
)
def test_either_order_of_imports_registers_it(order):
    check = "assert 'ferrotile' in transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS"
    subprocess.run([sys.executable, "-c", f"import {order}; {check}"], check=True)
