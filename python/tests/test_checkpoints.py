"""transformers loads what `ferrotile quantize` writes, for the awkward part of sweep.py's families.

FERROTILE_COMMAND names the program.
"""

import os

import pytest
import torch
import transformers
from checkpoints import LIMITS, Checkpoint, Refused
from families import build, classes
from safetensors import safe_open
from sweep import Sweep

PROGRAM = os.environ.get("FERROTILE_COMMAND", "ferrotile")
COMMAND = [PROGRAM, "quantize"]

# Each family, and the schemes that are refused.
FAMILIES = {
    "llama": [],
    # A tied head has another name.
    "whisper": [],
    "bert": [],
    # The loader renames layers.
    "gemma3": [],
    "llava": [],
    "phimoe": [],
    "vit": [],
    # The experts are stacked, on the disk or by the loader.
    "gpt_oss": [],
    "granitemoe": [],
    "llama4_text": [],
    "mixtral": [],
    "qwen3_moe": [],
    # The model reads a weight itself.
    "t5": ["int4", "mxfp4"],
    "mamba2": [],
    # The layers are not PyTorch's.
    "falcon": ["fp8-block", "int4", "mxfp4"],
    "gpt2": list(LIMITS),
}


def saved(folder, family, dtype=torch.bfloat16, name=None, **settings):
    model = build(family, name or classes()[family][0], dtype, **settings)
    checkpoint = Checkpoint(model, folder / "model")
    checkpoint.publish()
    assert checkpoint.arguments, "its outputs would not be compared"
    return checkpoint


def refused(checkpoint, skips=()):
    """The schemes that are refused. Any that loads wrongly is an error."""
    schemes = []
    for scheme in LIMITS:
        try:
            checkpoint.verify(COMMAND, scheme, skips)
        except Refused:
            schemes.append(scheme)
    return schemes


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_loads_or_is_refused(family, tmp_path):
    assert refused(saved(tmp_path, family)) == FAMILIES[family]


@pytest.mark.parametrize(
    ("family", "skip", "expected"),
    [
        ("gemma3", "layers.0", []),
        ("mixtral", "layers.0", ["int4", "mxfp4"]),
        ("qwen3_moe", "down_proj", ["int4", "mxfp4"]),
        ("vit", "query", ["fp8", "mxfp8", "int4", "mxfp4"]),
        ("llama4_text", "layers.0", ["fp8", "mxfp8", "int4", "mxfp4"]),
    ],
)
def test_skipped_layers_load_or_are_refused(family, skip, expected, tmp_path):
    assert refused(saved(tmp_path, family), [skip]) == expected


@pytest.mark.parametrize(
    ("family", "scheme", "skips", "codes"),
    [
        ("qwen3_moe", "int4", [], "3.up_proj.weight_packed"),
        ("qwen3_moe", "fp8-block", ["layers.0.*.down_proj"], "3.up_proj.weight_scale_inv"),
        ("llama4_text", "int4", [], "3.up_proj.weight_packed"),
        ("gpt_oss", "mxfp4", ["layers.0"], "gate_up_proj_blocks"),
    ],
)
def test_stacked_experts_are_quantised(family, scheme, skips, codes, tmp_path):
    model = build(family, classes()[family][0], torch.bfloat16)
    checkpoint = Checkpoint(model, tmp_path / "model", save_original_format=False)
    checkpoint.verify(COMMAND, scheme, skips)
    names = safe_open(checkpoint.result / "model.safetensors", "pt").keys()
    assert any(name.endswith(f".experts.{codes}") for name in names)
    assert sum(name.endswith(".experts.gate_up_proj") for name in names) == len(skips)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_only_bfloat16_takes_the_mx_schemes(dtype, tmp_path):
    assert refused(saved(tmp_path, "llama", dtype, tie_word_embeddings=True)) == ["mxfp8", "mxfp4"]


def test_a_tower_has_its_published_names_and_sees_an_image(tmp_path):
    checkpoint = saved(tmp_path, "gemma3")
    names = safe_open(checkpoint.folder / "model.safetensors", "pt").keys()
    assert any(name.startswith("vision_tower.vision_model.") for name in names)
    assert "pixel_values" in checkpoint.arguments


def test_shards_load_under_a_new_head(tmp_path):
    model = build("bert", "BertModel", torch.bfloat16)
    checkpoint = Checkpoint(model, tmp_path / "model", max_shard_size="100KB")
    checkpoint.kind = transformers.BertForSequenceClassification
    folder = checkpoint.quantize(COMMAND, "fp8")
    loaded, missing = checkpoint.load(folder)
    assert missing == {"classifier.weight", "classifier.bias"}
    assert loaded.bert.encoder.layer[0].output.dense.weight.dtype == torch.float8_e4m3fn


def test_the_sweep_notices_a_wrong_row_and_proposes_a_right_one(tmp_path):
    sweep = Sweep("phimoe", ["PhimoeForCausalLM"], PROGRAM, tmp_path)
    sweep.use("fp8", [])
    assert sweep.loads(next(iter(sweep.layers)), "fp8") is False
    assert "left:router" in sweep.notes("fp8")


@pytest.mark.parametrize(
    "family", ["deepseek_ocr2", "laguna", "mistral_large4", "mistral_large4_text"]
)
def test_names_that_the_loader_misreads_are_refused(family, tmp_path):
    usual = saved(tmp_path, family)
    usual.verify(COMMAND, "fp8-block")
    renamed = Checkpoint(usual.loaded[0], tmp_path / "renamed", save_original_format=False)
    with pytest.raises(Refused, match=f"{family} with .* is not known to load"):
        renamed.quantize(COMMAND, "fp8-block")
