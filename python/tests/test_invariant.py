"""optimize(invariant=True): a token's bits in any batch, in training and in generate."""

import copy
import pickle

import pytest
import torch
from models import distance, gradients, tiny
from peft import LoraConfig, get_peft_model
from support import DEVICE
from torch import nn

import ferrotile

pytestmark = pytest.mark.filterwarnings("error:ferrotile has no kernel")

WINDOWED = {"sliding_window": 24}
NO_DROPOUT = dict.fromkeys(["attn_pdrop", "resid_pdrop", "embd_pdrop"], 0.0)
FAMILIES = {
    "llama": {},
    "qwen3": {},
    "phi": {"partial_rotary_factor": 0.5},
    "gemma2": WINDOWED,
    "gpt2": NO_DROPOUT,
    "mixtral": {},
    "qwen2_moe": {
        "num_experts": 4,
        "moe_intermediate_size": 64,
        "shared_expert_intermediate_size": 64,
    },
    "gpt_oss": WINDOWED,
}


def invariant(family="llama", **options):
    model = tiny(family, torch.bfloat16, **FAMILIES[family])
    ferrotile.optimize(model, invariant=True, **options)
    return model


def require_invariance(model):
    """A reply's logits from generate, beside those of its text in other batches."""
    prompts = torch.randint(2, 96, (3, 70)).to(DEVICE)
    mask = (torch.arange(70) >= torch.tensor([[5], [0], [66]])).long().to(DEVICE)
    options = {"return_dict_in_generate": True, "output_logits": True, "pad_token_id": 0}
    made = model.eval().generate(
        input_ids=prompts,
        attention_mask=mask,
        min_new_tokens=9,
        max_new_tokens=9,
        do_sample=True,
        **options,
    )
    texts, drawn = made.sequences, torch.stack(made.logits, 1)
    mask = nn.functional.pad(mask, (0, 9), value=1)
    together = model.train()(input_ids=texts, attention_mask=mask, labels=texts).logits
    assert together.requires_grad and torch.equal(together[:, 69:-1].float(), drawn)
    with torch.inference_mode():
        alone = model.eval()(input_ids=texts[:1, 5:]).logits
        right = model(input_ids=texts.roll(-5, 1)[[0, 0]], attention_mask=mask.roll(-5, 1)[[0, 0]])
        assert torch.equal(alone[0], together[0, 5:]) and torch.equal(
            alone[0], right.logits[1, :-5]
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_token_has_the_same_bits_everywhere(family):
    model, theirs = invariant(family), tiny(family, torch.bfloat16, **FAMILIES[family]).float()
    theirs.set_attn_implementation("eager")
    require_invariance(model)
    first, expected = gradients(model.train()), gradients(theirs)
    assert (
        distance(
            *(torch.cat([it.flatten() for it in own.values()]).float() for own in (first, expected))
        )
        < 0.25
    )
    model.gradient_checkpointing_enable()
    assert all(map(torch.equal, first.values(), gradients(model).values()))


@pytest.mark.parametrize("scheme", [None, "int4", "fp8"])
def test_adapters_that_come_later_are_covered(scheme):
    config = LoraConfig(
        r=4, target_modules=["q_proj", "down_proj", "lm_head"], init_lora_weights=False
    )
    model = get_peft_model(invariant(quantize=scheme), config)
    require_invariance(model)
    assert all(it.any() for it in gradients(model).values())


def test_it_outlasts_copies_and_ends_with_restore():
    model, theirs = invariant(), tiny("llama", torch.bfloat16)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        ferrotile.optimize(other)
        require_invariance(other)
    ferrotile.restore(model)
    assert [type(it) for it in model.modules()] == [type(it) for it in theirs.modules()]
    assert model.config._attn_implementation == theirs.config._attn_implementation
    assert not (model.model._forward_pre_hooks or model.model._forward_hooks)


class Mixer(nn.Module):
    def forward(self, x):
        return x.cumsum(-1)


def test_what_it_cannot_cover_is_named():
    model = tiny("llama", torch.bfloat16)
    model.model.layers[1].mlp = Mixer()
    dynamic = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    for refused, cause in [
        (model, "'model.layers.1.mlp', a Mixer: it calls aten.cumsum"),
        (tiny("llama"), "LlamaAttention.*float32"),
        (tiny("llama", torch.bfloat16, rope_parameters=dynamic), "'model.rotary_emb'.*dynamic"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ferrotile.optimize(refused, invariant=True)
        assert gradients(refused)

    model = invariant()
    model.model.layers[0].mlp = nn.Sequential(model.model.layers[0].mlp, nn.Dropout())
    with pytest.raises(ValueError, match=r"'model.layers.0.mlp.1', a Dropout"):
        gradients(model.train())
    require_invariance(invariant())
    model.eval().set_attn_implementation("sdpa")
    with pytest.raises(ValueError, match="its attention is now 'sdpa'"):
        gradients(model)


def test_any_other_model_is_reviewed_when_it_is_called():
    model = nn.Sequential(nn.Linear(40, 24), nn.GELU(), nn.LayerNorm(24), nn.Linear(24, 7)).to(
        DEVICE
    )
    x = torch.randn(33, 40, device=DEVICE)
    expected = model(x).detach()
    ferrotile.optimize(model, invariant=True)
    assert torch.equal(model(x)[31], model(x[31:32])[0])
    assert distance(model(x).detach(), expected) < 1e-4
    with pytest.raises(ValueError, match="'4', a Conv1d"):
        model.append(nn.Conv1d(33, 1, 1, device=DEVICE))(x)
