"""After optimize, transformers' generate replays a step and gives what it gave."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import tiny, tokens
from peft import LoraConfig, get_peft_model
from support import DEVICE
from transformers import DynamicCache, LogitsProcessor

import ferrotile
from ferrotile._transformers import generation
from ferrotile._transformers.generation import capture

COUNT = 12
WINDOW = {"sliding_window": 5}


@pytest.fixture(autouse=True)
def counts(monkeypatch):
    """Of captures and of calls that replayed. The CPU has no graphs, so there a step runs again."""
    counts, generate = {"captures": 0, "calls": 0}, generation.generate
    own = capture.capture if DEVICE.type == "cuda" else lambda function, _: function

    def counted(name, function):
        def run(*args):
            result = function(*args)
            counts[name] += 1
            return result

        return run

    monkeypatch.setattr(capture, "capture", counted("captures", own))
    monkeypatch.setattr(generation, "generate", counted("calls", generate))
    if DEVICE.type == "cpu":
        monkeypatch.setattr(generation, "_memory", lambda _: (1 << 34, 1 << 34))
    return counts


def optimized(family="llama", **settings):
    ferrotile.optimize(model := tiny(family, torch.float16, **settings))
    return model


def padded():
    mask = torch.ones_like(tokens())
    mask[1, :3] = 0
    return {"input_ids": tokens() * mask, "attention_mask": mask}


def generate(model, inputs=None, **options):
    return model.generate(**inputs or padded(), **{"max_new_tokens": COUNT} | options)


def own(model, inputs=None, **options):
    """Asking for the scores takes transformers' own loop."""
    return generate(model, inputs, **options, output_scores=True, return_dict_in_generate=True)


def assert_as_own(model, inputs=None, **options):
    """A row may part from transformers' only where two tokens are level, but for rounding."""
    ours, theirs = generate(model, inputs, **options), own(model, inputs, **options)
    assert ours.shape == theirs.sequences.shape
    for row, differs in enumerate(ours != theirs.sequences):
        for at in differs.nonzero()[:1, 0].tolist():
            scores = theirs.scores[at - len(differs)][row]
            assert scores[ours[row, at]] > scores.max() - 0.005


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((it, {}) for it in ["llama", "qwen3_moe", "olmo2", "gpt2"]),
        *((it, WINDOW) for it in ["mistral", "gemma2", "gpt_oss"]),
    ],
)
def test_a_family_gives_the_same_tokens(family, settings, counts):
    model = optimized(family, **settings)
    assert_as_own(model, eos_token_id=None)
    assert_as_own(model, {"input_ids": tokens(7)}, eos_token_id=None)
    assert counts == {"captures": 1, "calls": 2}


@pytest.mark.parametrize("scheme", ["int4", "fp8"])
def test_quantised_weights_are_replayed(scheme, counts):
    ferrotile.optimize(model := tiny("llama", torch.float16), quantize=scheme)
    # Quantised activations would magnify another attention's roundings.
    model.set_attn_implementation("ferrotile")
    assert_as_own(model)
    model.model.layers[0].mlp.down_proj.weight.copy_(torch.randn(128, 256))
    assert_as_own(model)
    assert counts["calls"] == 2


def test_joined_layers_give_the_bits_of_separate_ones_and_follow_changes(counts):
    model = tiny("qwen2", torch.bfloat16)
    ferrotile.optimize(model, invariant=True)
    for _ in range(2):
        ours = generate(model, output_logits=True, return_dict_in_generate=True)
        assert all(map(torch.equal, ours.logits, own(model, output_logits=True).logits))
        assert len(ours.logits) == COUNT
        for it in model.model.layers[0].self_attn.k_proj.parameters():
            it.data.neg_()
    assert counts == {"captures": 1, "calls": 2}
    assert sum(bool(it and it.joined) for it in model._ferrotile_replays.step.linears.runs) == 4


def test_rows_stop_and_stream_as_they_did(counts):
    class Streamer(list):
        def put(self, tokens):
            self.append(tokens.tolist())

        def end(self):
            self.append(None)

    model = optimized()
    new = generate(model)[:, 9:]
    stops = {"eos_token_id": [int(new[0, 2]), int(new[1, 5])]}
    for options in (stops, stops | {"min_new_tokens": 4}, {"repetition_penalty": 1.5}):
        ours, theirs = Streamer(), Streamer()
        result = generate(model, streamer=ours, **options)
        assert torch.equal(result, own(model, streamer=theirs, **options).sequences)
        assert ours == theirs
    assert counts["calls"] == 4


@pytest.mark.parametrize("options", [{"top_k": 3}, {"top_p": 0.3}, {"min_p": 0.6}])
def test_draws_are_allowed_ones_and_follow_the_seed(options, counts):
    model, draws = optimized(), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(generate(model, do_sample=True, temperature=0.8, **options))
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])
    for end in range(9, 9 + COUNT):
        inputs = {"input_ids": draws[0][:1, :end]}
        scores = own(model, inputs, do_sample=True, temperature=0.8, max_new_tokens=1, **options)
        assert scores.scores[0][0, draws[0][0, end]].isfinite()
    assert counts == {"captures": 1, "calls": 3}


def test_a_cache_is_given_back_and_can_be_continued(counts):
    model, first = optimized("gemma2", **WINDOW), {"input_ids": tokens()}
    with torch.inference_mode():
        ours = generate(model, first, return_dict_in_generate=True)
    caches = [next(filter(lambda it: isinstance(it, DynamicCache), ours.values()))]
    caches += filter(lambda it: isinstance(it, DynamicCache), own(model, first).values())
    for mine, theirs in zip(caches[0].layers, caches[1].layers, strict=True):
        torch.testing.assert_close(mine.values, theirs.values, rtol=0, atol=0.02)
    longer = {"input_ids": torch.cat([ours.sequences, tokens(2)], 1)}
    longer["attention_mask"] = torch.ones_like(longer["input_ids"])
    name = next(name for name, it in ours.items() if it is caches[0])
    result = generate(model, longer, **{name: caches[0]})
    assert torch.equal(result, own(model, longer).sequences)
    assert caches[0].get_seq_length() == result.shape[1] - 1
    assert counts["calls"] == 2


class Second(LogitsProcessor):
    def __call__(self, _tokens, scores):
        return scores.scatter(1, scores.argmax(1, keepdim=True), -1e9)


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 2},
        {"logits_processor": [Second()]},
        {"no_repeat_ngram_size": 2},
        {"use_cache": False},
        {"max_new_tokens": 2},
        {"inputs": {"input_ids": tokens(), "attention_mask": padded()["attention_mask"].flip(1)}},
    ],
)
def test_other_settings_take_transformers_loop(options, counts):
    assert_as_own(optimized(), **options)
    assert counts == {"captures": 0, "calls": 0}


def test_what_cannot_be_confirmed_takes_transformers_loop(counts):
    class Counting(torch.nn.SiLU):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x

    counting = optimized()
    counting.model.norm = torch.nn.Sequential(counting.model.norm, Counting())
    models = [counting, optimized().float(), optimized("llama", **WINDOW)]
    if DEVICE.type == "cuda":
        models.append(optimized(rope_parameters={"rope_type": "dynamic", "factor": 2.0}))
    for model in models:
        assert_as_own(model)
    assert counts["calls"] == 0
    assert generate(optimized(), do_sample=True, top_k=0, typical_p=0.5).shape == (2, 9 + COUNT)


@pytest.mark.filterwarnings("ignore:ferrotile has no kernel")
def test_changes_are_noticed(counts, monkeypatch):
    model, seen = optimized(), []
    layer = model.model.layers[0]
    home = __import__(type(layer).__module__, fromlist=["_"])
    for change in (
        lambda: None,
        lambda: layer.mlp.down_proj.weight.data.mul_(-1),
        lambda: setattr(layer.mlp.up_proj.weight, "data", -layer.mlp.up_proj.weight.data.flip(0)),
        lambda: setattr(layer.self_attn, "scaling", 2.0),
        lambda: setattr(layer.mlp, "act_fn", torch.nn.Tanh()),
        lambda: monkeypatch.setattr(home, "rotate_half", lambda x: -x),
    ):
        change()
        assert_as_own(model)
    assert counts == {"captures": 5, "calls": 6}
    layer.register_forward_hook(lambda *_: seen.append(None))
    generate(model)
    assert len(seen) == COUNT


def test_adapters_are_noticed(counts):
    config = LoraConfig(target_modules=["v_proj"], init_lora_weights=False, lora_alpha=64)
    generate(model := optimized())
    assert_as_own(model := get_peft_model(model, config).eval())
    with model.disable_adapter():
        assert_as_own(model)
    assert counts == {"captures": 3, "calls": 3}


def test_copies_threads_and_restore(counts):
    expected = generate(model := optimized())
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(generate(other), expected)
    assert counts == {"captures": 3, "calls": 3}
    with ThreadPoolExecutor(3) as pool:
        assert all(torch.equal(it, expected) for it in pool.map(generate, [model] * 6))
    ferrotile.restore(model)
    before = dict(counts)
    assert torch.equal(generate(model), expected)
    assert counts == before


def test_logits_that_are_not_finite_are_an_error():
    generate(model := optimized())
    model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(RuntimeError, match="logits after 9 tokens are not finite"):
        generate(model)
