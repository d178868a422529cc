"""from_pretrained loads each layout as it is stored. FERROTILE_COMMAND names the program."""

import os
import subprocess
import sys

import foreign
import pytest
import torch
from models import distance, logits, operations, tiny, tokens
from safetensors.torch import load_file
from support import DEVICE
from transformers import AutoConfig, AutoModelForCausalLM

import ferrotile

NO_FALLBACK = pytest.mark.filterwarnings("error:ferrotile has no kernel")

SCHEMES = ["fp8", "fp8-block", "mxfp8", "mxfp4", "int4"]
# Each token takes every expert, since a rounding could change a router's choice.
SIZES = {"hidden_size": 256, "head_dim": 64, "num_hidden_layers": 1, "num_experts_per_tok": 4}
OWN_SIZES = {
    "gpt2": {"n_embd": 128, "n_layer": 1},
    "qwen3_moe": SIZES | {"moe_intermediate_size": 256},
}
# What the roundings to bfloat16 add up to, in two ways of computing a model.
LIMIT = 0.03


def small(family, dtype=torch.bfloat16):
    return tiny(family, dtype, **OWN_SIZES.get(family, SIZES)).cpu()


def dequantised(folder):
    """As the format's own library reads it."""
    config = AutoConfig.from_pretrained(folder)
    getattr(config, "quantization_config", {})["dequantize"] = True
    model, found = AutoModelForCausalLM.from_pretrained(
        folder, config=config, output_loading_info=True
    )
    assert not any(found.values())
    return model.to(DEVICE)


def stored(family, layout, path):
    """A quantised checkpoint, and one from which `dequantised` reads the same weights."""
    folder, plain = path / "quantised", path / "plain"
    if layout not in SCHEMES:
        foreign.write(small(family), layout, folder, plain)
        return folder, plain
    small(family).save_pretrained(plain)
    program = os.environ.get("FERROTILE_COMMAND", "ferrotile")
    subprocess.run([program, "quantize", plain, "-o", folder, "--scheme", layout], check=True)
    return folder, folder


def size(folder):
    return (folder / "model.safetensors").stat().st_size


def assert_same_weights(model, other):
    expected = dict(other.named_parameters())
    torch.testing.assert_close(
        {name: it.clone() for name, it in model.named_parameters()},
        {name: it.clone() for name, it in expected.items()},
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        *(("llama", it) for it in [*SCHEMES, *foreign.LAYOUTS]),
        *(("mixtral", it) for it in ["int4", "fp8-block", "awq"]),
        *(("qwen3_moe", it) for it in ["fp8", "mxfp4", "gptq_v2", "nvfp4"]),
        ("gpt_oss", "mxfp4"),
    ],
)
@NO_FALLBACK
def test_a_layout_runs_as_it_is_stored(family, layout, tmp_path):
    folder, twin = stored(family, layout, tmp_path)
    (model, found), exact = (
        ferrotile.from_pretrained(folder, device_map=DEVICE, output_loading_info=True),
        dequantised(twin),
    )
    assert not any(found.values())
    assert_same_weights(model, exact)
    assert distance(logits(model), logits(exact)) < LIMIT
    ran = operations(lambda: logits(model))
    assert (ran["widen"], ran["experts"]) == (0, family != "llama")
    assert ran["packed_gemm"] == {"llama": 7, "gpt_oss": 0}.get(family, 4)
    assert sum(it.nbytes for it in (*model.parameters(), *model.buffers())) <= 1.1 * size(folder)

    model.save_pretrained(again := tmp_path / "again")
    assert size(again) <= 1.01 * size(folder)
    other = ferrotile.from_pretrained(again)
    other.load_state_dict(model.state_dict())
    assert torch.equal(logits(other.to(DEVICE)), logits(model))


@pytest.mark.parametrize("layout", ["int4", "mxfp4", "mxfp8", "asymmetric", "nvfp4"])
@pytest.mark.parametrize("has_run", [False, True])
@NO_FALLBACK
def test_optimize_keeps_what_transformers_loaded(layout, has_run, tmp_path):
    folder, _ = stored("llama", layout, tmp_path)
    model = AutoModelForCausalLM.from_pretrained(folder).to(DEVICE)
    if has_run:
        logits(model)
    report = ferrotile.optimize(model)
    assert report.linears == 7, report
    assert torch.equal(logits(model), logits(ferrotile.from_pretrained(folder).to(DEVICE)))
    assert model.get_memory_footprint() <= 1.1 * size(folder)
    model.save_pretrained(tmp_path / "again")
    assert_same_weights(model, dequantised(tmp_path / "again"))
    ferrotile.restore(model)
    model.save_pretrained(tmp_path / "restored")
    assert_same_weights(model, dequantised(tmp_path / "restored"))


@pytest.mark.parametrize("scheme", [None, "fp8", "int4"])
def test_a_plain_checkpoint_is_quantised_as_it_is_read(scheme, tmp_path, monkeypatch):
    exact = small("mixtral")
    exact.save_pretrained(tmp_path, max_shard_size="1MB")
    sizes, kind, tie = [], type(exact), type(exact).tie_weights
    ferrotile.optimize(exact.to(DEVICE), quantize=scheme)

    def tie_weights(model, **options):
        sizes.append(model.get_memory_footprint())
        tie(model, **options)

    # transformers calls this last, once it has read every tensor.
    monkeypatch.setattr(kind, "tie_weights", tie_weights)
    model = ferrotile.from_pretrained(tmp_path, quantize=scheme, device_map=DEVICE)
    assert sizes[-1] == exact.get_memory_footprint()
    assert torch.equal(logits(model), logits(exact))


@pytest.mark.filterwarnings("ignore:ferrotile has no kernel for packed weights with torch.float32")
@pytest.mark.parametrize("family", ["mixtral", "gpt2"])
def test_float32_runs_on_the_dequantised_weights(family, tmp_path):
    foreign.write(small(family, torch.float32), "gptq", tmp_path / "ours", tmp_path / "twin")
    model = ferrotile.from_pretrained(tmp_path / "ours").to(DEVICE)
    assert distance(logits(model), logits(dequantised(tmp_path / "twin"))) < 1e-5


def test_it_needs_no_library_of_a_format(tmp_path, monkeypatch):
    folder, _ = stored("llama", "asymmetric", tmp_path)
    for name in [it for it in sys.modules if it.startswith("compressed_tensors")]:
        monkeypatch.setitem(sys.modules, name, None)
    model = ferrotile.from_pretrained(folder, dtype="float16", attn_implementation="eager")
    assert (model.dtype, model.config._attn_implementation) == (torch.float16, "eager")
    assert model.generate(tokens().cpu(), max_new_tokens=2).shape == (2, 11)
    model.save_pretrained(tmp_path / "again")


DOWN = "model.layers.0.mlp.down_proj"


def renamed(tensors):
    return {key.replace("down_proj", "other"): it for key, it in tensors.items()}


@pytest.mark.parametrize(
    ("family", "settings", "change", "message"),
    [
        ("llama", {"bits": 3}, dict, "bits = 3"),
        ("llama", {"quant_method": "hqq"}, dict, "hqq"),
        ("llama", {"quant_method": "fp8", "weight_block_size": [128, 128]}, dict, "no layer with"),
        ("llama", {}, lambda it: it | {f"{DOWN}.scales": torch.ones(3)}, "down_proj.*scales has"),
        ("llama", {}, lambda it: it | {"model.act.scales": torch.ones(3)}, "act.scales"),
        ("llama", {}, renamed, "no place for .*other"),
        ("mixtral", {}, dict, "gate_up_proj: .*desc_act"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(family, settings, change, message, tmp_path):
    folder, _ = stored(family, "desc_act", tmp_path)
    tensors = {key: it.clone() for key, it in load_file(folder / "model.safetensors").items()}
    description = foreign.LAYOUTS["desc_act"][0] | settings
    foreign.rewrite(folder, change(tensors), quantization_config=description)
    with pytest.raises(ValueError, match=message):
        ferrotile.from_pretrained(folder)
