"""`ferrotile generate` gives transformers' log-probabilities. FERROTILE_COMMAND names it."""

import json
import os
import subprocess

import foreign
import pytest
import torch
from models import tiny
from support import DEVICE_NAME
from test_from_pretrained import SCHEMES, dequantised, stored
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    Gemma3Config,
)

DEVICES = ["cpu", "emulator", "emulator:gfx1100"] if DEVICE_NAME == "cpu" else [DEVICE_NAME]
PROMPT = [(7 * it * it + 3) % 94 + 2 for it in range(21)]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
WINDOW, GEMMA = {"sliding_window": 6}, {"query_pre_attn_scalar": 20}
QWEN = WINDOW | {"use_sliding_window": True, "max_window_layers": 1}
LOCAL = {"sliding_attention": {"rope_type": "default", "rope_theta": 50.0}}
FAMILIES = {
    "llama": {"rope_parameters": LLAMA3 | {"original_max_position_embeddings": 32}}
    | {"attention_bias": True, "mlp_bias": True},
    "mistral": WINDOW | {"rope_parameters": {"rope_type": "linear", "factor": 3.0}},
    "mixtral": {"tie_word_embeddings": True},
    "qwen2": QWEN | {"rope_parameters": YARN},
    "qwen3": QWEN | {"hidden_act": "gelu", "head_dim": 48},
    "qwen3_moe": {"mlp_only_layers": [0]},
    "gemma2": WINDOW | GEMMA | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0},
    "gemma3_text": WINDOW
    | GEMMA
    | {"sliding_window_pattern": 2, "rope_parameters": LOCAL | {"full_attention": YARN}},
    "gpt_oss": WINDOW | {"swiglu_limit": 1.0},
}


def command(*words, text=None):
    line = [os.environ.get("FERROTILE_COMMAND", "ferrotile"), "generate", *map(str, words)]
    return subprocess.run(line, input=text, capture_output=True, text=True, check=False)


def replies(folder, *words, device=DEVICES[0], text=None):
    done = command(folder, *words, "--json", "--device", device, text=text)
    assert done.returncode == 0, done.stderr
    return [json.loads(it) for it in done.stdout.splitlines()]


@torch.no_grad()
def assert_follows(model, prompt, reply, limit):
    """Each token is the best but for rounding, and has the model's log-probability."""
    logits = model.float()(torch.tensor([prompt + reply["tokens"]], device=model.device)).logits
    exact = logits[0, len(prompt) - 1 : -1].log_softmax(1).cpu()
    chosen = exact.gather(1, torch.tensor(reply["tokens"])[:, None])[:, 0]
    torch.testing.assert_close(torch.tensor(reply["logprobs"]), chosen, rtol=0, atol=limit)
    assert (chosen >= exact.max(1).values - 2 * limit).all()


def check(folder, model, limit, devices=DEVICES[:1], count=6):
    for device in devices:
        tokens = ",".join(map(str, PROMPT))
        (reply,) = replies(folder, "--tokens", tokens, "--max-tokens", count, device=device)
        assert len(reply["tokens"]) == count
        assert_follows(model, PROMPT, reply, limit)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_transformers_logprobs(family, tmp_path):
    model = tiny(family, torch.float16, **FAMILIES[family])
    model.save_pretrained(tmp_path, max_shard_size="300KB")
    model.set_attn_implementation("eager")
    check(tmp_path, model, 0.01, DEVICES)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_other_types_run_in_bfloat16(dtype, tmp_path):
    (model := tiny("llama", dtype)).save_pretrained(tmp_path)
    check(tmp_path, model, 0.08, count=600)


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])
def test_experts_may_be_stacked(family, tmp_path):
    model = tiny(family, torch.float16, norm_topk_prob=True)
    model.save_pretrained(tmp_path, save_original_format=False)
    check(tmp_path, model, 0.01)


def test_gemma_3_leaves_its_vision_tower_and_takes_the_older_settings(tmp_path):
    text = tiny("gemma3_text", torch.float16, **FAMILIES["gemma3_text"])
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 32}
    config = Gemma3Config(text_config=text.config, vision_config=tower | {"num_attention_heads": 1})
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.float16)
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.save_pretrained(tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    own = settings["text_config"]
    del own["rope_parameters"], own["layer_types"]
    own |= {"rope_scaling": YARN, "rope_local_base_freq": 50, "sliding_window_pattern": 2}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    check(tmp_path, text, 0.01)


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        *(("llama", it) for it in [*SCHEMES, *foreign.LAYOUTS]),
        ("mixtral", "awq"),
        ("qwen3_moe", "nvfp4"),
        ("gpt_oss", "mxfp4"),
    ],
)
def test_a_layout_gives_the_logprobs_of_its_values(family, layout, tmp_path):
    folder, twin = stored(family, layout, tmp_path)
    check(folder, dequantised(twin), 0.1, DEVICES[: 1 if family == "llama" else 3], 3)


def test_smollm2_answers_and_chats_as_in_transformers():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    turns = ["What is the capital of France?", "And of Italy?"]
    options = ["--temperature", 0, "--max-tokens", 12]
    chat = replies(name, *options, text="\n\n".join(turns))
    assert replies(name, *options, "--prompt", turns[0]) == chat[:1]
    assert "Paris" in chat[0]["text"]
    model, tokenizer = (it.from_pretrained(name) for it in (AutoModelForCausalLM, AutoTokenizer))
    messages = []
    for turn, reply in zip(turns, chat, strict=True):
        messages.append({"role": "user", "content": turn})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert_follows(model, prompt, reply, 0.15)
        assert reply["text"] == tokenizer.decode(reply["tokens"], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": reply["text"]})
