"""The reader and the writer of checkpoints' layers, against the formats' own libraries.

compressed-tensors runs here. layouts/make.py had the others write the files beside it.
"""

import json
import pickle
from pathlib import Path

import pytest
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors import safe_open
from safetensors.torch import load_file

import ferrotile
from ferrotile._ops.checkpoint import Layout

FILES = ["gptq", "gptq_rows", "gptq_shuffled", "gptq_v2", "awq", "actorder", "modelopt", "gpt_oss"]
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32}
MX = {"type": "float", "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
FP8 = {"num_bits": 8, "type": "float"}
NVFP4 = {"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
SCHEMES = {
    "int4": ("pack-quantized", INT4),
    "int4-zeros": ("pack-quantized", INT4 | {"symmetric": False, "group_size": 128}),
    "int4-rows": ("pack-quantized", {"num_bits": 4, "strategy": "channel", "symmetric": False}),
    "mxfp4": ("mxfp4-pack-quantized", MX | {"num_bits": 4}),
    "mxfp8": ("mxfp8-quantized", MX | {"num_bits": 8}),
    "nvfp4": ("nvfp4-pack-quantized", FP8 | NVFP4 | {"num_bits": 4}),
    "fp8-rows": ("float-quantized", FP8 | {"strategy": "channel"}),
    "fp8-tensor": ("float-quantized", FP8 | {"strategy": "tensor"}),
    "fp8-block": ("float-quantized", FP8 | {"strategy": "block", "block_structure": [4, 128]}),
}


def stored(name):
    """A file's quantization_config, its layer's tensors, and their library's reading of them."""
    path = Path(__file__).parent / "layouts" / f"{name}.safetensors"
    tensors = load_file(path)
    values = tensors.pop("values")
    return json.loads(safe_open(path, "pt").metadata()["quantization_config"]), tensors, values


def described(format, weights, **settings):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights, "format": format}}
    return {"quant_method": "compressed-tensors", "config_groups": groups} | settings


def prepared(config, weight):
    """A layer as compressed-tensors sets it up, and the library's compressor."""
    model = torch.nn.Sequential(torch.nn.Linear(*weight.T.shape, bias=False))
    model[0].weight.data = weight
    config = QuantizationConfig(**config | {"quantization_status": "frozen"})
    apply_quantization_config(model, config)
    return model, ModelCompressor(quantization_config=config)


def calibrate(layer):
    arguments, extra = layer.quantization_scheme.weights, {}
    rows, groups = layer.weight_scale.shape if layer.weight_scale.dim() > 1 else (1, 1)
    blocks = layer.weight.data.unflatten(1, (groups, -1)).unflatten(0, (rows, -1))
    if hasattr(layer, "weight_global_scale"):
        extra["global_scale"] = layer.weight_global_scale.data = generate_gparam(*blocks.aminmax())
    found = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), arguments, **extra)
    for name, value in zip(("weight_scale", "weight_zero_point"), found, strict=True):
        if hasattr(layer, name):
            getattr(layer, name).data.copy_(value.view_as(getattr(layer, name)))


def assert_values(plain, expected):
    """A library rounds each weight to its type, and NVFP4's twice."""
    step = torch.finfo(expected.dtype).eps * 2 * (plain.format == "nvfp4")
    found = plain.pack().dequantize()
    found = found if step else found.to(expected.dtype)
    torch.testing.assert_close(found, expected, rtol=step, atol=0, check_dtype=False)


def assert_same_parts(found, expected):
    assert found.keys() == expected.keys()
    for name, it in expected.items():
        assert (found[name].dtype, found[name].shape) == (it.dtype, it.shape), name
        assert torch.equal(found[name].double(), it.double()), name


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_as_in_its_library_and_survives_our_writer(name):
    config, tensors, values = stored(name)
    layout = pickle.loads(pickle.dumps(Layout(config)))
    plain = layout.read(tensors | {"bias": torch.ones(32), "input_scale": torch.ones(())})
    assert_values(plain, values)
    if name in ("actorder", "gpt_oss"):
        assert_same_parts(layout.write(plain, values.dtype), tensors)
    else:
        with pytest.raises(ValueError, match="are read, but not written"):
            layout.write(plain, values.dtype)
    options = {"zeros": plain.zeros is not None, "order": plain.order is not None}
    ours = Layout.of(plain.format, -1 if name == "gptq_rows" else plain.group, **options)
    assert_values(ours.read(ours.write(plain, torch.bfloat16)), values)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_compressed_tensors_and_we_read_and_write_alike(scheme):
    # The rows do not fill their last word of zero points, nor one scheme's columns theirs of codes.
    weight = (torch.randn(12, 100 if scheme == "int4-rows" else 256) * torch.rand(12, 1)).bfloat16()
    config = described(*SCHEMES[scheme])
    model, compressor = prepared(config, weight)
    calibrate(model[0])
    compressor.compress_model(model)
    tensors, layout = model[0].state_dict(), Layout(config)
    plain = layout.read(tensors)
    assert_same_parts(layout.write(plain.pack().unpack(), torch.bfloat16), tensors)

    model, compressor = prepared(layout.config(), weight)
    calibrate(model[0])
    compressor.compress_model(model)
    assert_same_parts(model[0].state_dict(), tensors)
    compressor.decompress_model(model)
    assert_values(plain, model[0].weight.data)
    assert (model[0].weight - weight).norm() < 0.2 * weight.norm()


@pytest.mark.parametrize("format", ["int4", "mxfp4", "nvfp4", "fp8", "mxfp8"])
def test_a_stack_that_we_quantise_is_stored_exactly(format):
    packed, layout = ferrotile.pack_weight(torch.randn(3, 5, 256), format), Layout.of(format)
    again = layout.read(layout.write(packed.unpack(), torch.float16))
    assert torch.equal(again.pack().dequantize(), packed.dequantize())


def test_deepseeks_blocks_may_be_short_at_the_edges():
    layout = Layout({"quant_method": "fp8", "weight_block_size": [128, 128]})
    codes, scales = torch.randn(130, 160).to(torch.float8_e4m3fn), torch.rand(2, 2)
    plain = layout.read({"weight": codes, "weight_scale_inv": scales})
    assert_values(plain, codes.float() * torch.kron(scales, torch.ones(128, 128))[:130, :160])


@pytest.mark.parametrize(
    ("settings", "code", "zero", "scale", "value"),
    [
        ({"quant_method": "gptq"}, 9, 7, 0.5, 0.5),
        ({"quant_method": "gptq", "checkpoint_format": "gptq"}, 9, 7, 0.5, 0.5),
        ({"quant_method": "gptq", "checkpoint_format": "gptq_v2"}, 9, 7, 0.5, 1),
        ({"quant_method": "awq"}, 3, 0, 1, 3),
    ],
)
def test_each_kind_of_zero_point(settings, code, zero, scale, value):
    def words(nibble, *shape):
        return torch.full(shape, 17 * nibble, dtype=torch.uint8).repeat(1, 4).view(torch.int32)

    codes = words(code, 32, 1) if settings["quant_method"] == "awq" else words(code, 4, 8)
    scales = torch.full((1, 8), scale, dtype=torch.float16)
    layout = Layout(settings | {"bits": 4, "group_size": 32})
    plain = layout.read({"qweight": codes, "qzeros": words(zero, 1, 1), "scales": scales})
    assert_values(plain, torch.full((8, 32), float(value)))


def changed(name, **settings):
    return stored(name)[0] | settings


MIXED = {it: described(*SCHEMES[it])["config_groups"]["group_0"] for it in ("int4", "mxfp4")}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({}, "quant_method = null"),
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"quant_method": "fp8"}, "weight_block_size"),
        (changed("gptq", bits=3), "bits = 3"),
        (changed("gptq", checkpoint_format="marlin"), "marlin"),
        (changed("gptq", format="gptq_v2"), "a checkpoint_format and a format that differ"),
        (changed("gptq", group_size=16), "has 16 weights"),
        (changed("gptq", group_size=0), "group_size = 0"),
        (changed("gptq", pack_dtype="int16"), "int16"),
        (changed("gptq", rotation="hadamard"), "hadamard"),
        (changed("gptq", dynamic={"+:.*mlp": {"bits": 8}}), "dynamic"),
        (changed("awq", version="GEMV"), "GEMV"),
        (changed("awq", backend="llm-awq"), "llm-awq"),
        (changed("modelopt", quant_algo="NVFP4_AWQ"), "NVFP4_AWQ"),
        (changed("actorder", config_groups=MIXED), "differ, int4 and mxfp4"),
        (changed("actorder", sparsity_config={"format": "sparse-24-bitmask"}), "sparse-24"),
        (changed("actorder", transform_config={"config_groups": {"u": {}}}), "transform_config"),
        (described("marlin-24", INT4), "marlin-24"),
        (described("pack-quantized", INT4 | {"num_bits": 8}), "num_bits = 8"),
        (described("float-quantized", FP8 | {"symmetric": False}), "only int4"),
    ],
)
def test_an_unknown_variant_is_refused_by_name(config, cause):
    with pytest.raises(ValueError, match=cause):
        Layout(config)


@pytest.mark.parametrize("name", FILES)
def test_a_part_that_is_missing_or_misshapen_or_unknown_is_refused(name):
    config, tensors, _ = stored(name)
    layout = Layout(config)
    for part, it in tensors.items():
        for bad in (it.double(), torch.stack([it, it]), it.flatten()[:0]):
            with pytest.raises(ValueError, match="|".join(layout.parts)):
                layout.read(tensors | {part: bad})
        if part != "weight_shape" and (part != "g_idx" or config["desc_act"]):
            with pytest.raises(ValueError, match=f"lacks {part}"):
                layout.read({key: other for key, other in tensors.items() if key != part})
    with pytest.raises(ValueError, match="has pre_quant_scale"):
        layout.read(tensors | {"pre_quant_scale": torch.ones(96)})


@pytest.mark.parametrize("group", [-1, 1, 3])
def test_uneven_groups_are_refused(group):
    config, tensors, _ = stored("gptq")
    tensors["g_idx"][0] = group
    with pytest.raises(ValueError, match="g_idx does not put 32 columns in each group"):
        Layout(config).read(tensors)


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (Layout.of("mxfp4"), "the layout is for Mxfp4"),
        (Layout.of("int4", 32, order=True), "zero points that the layout cannot store"),
        (Layout.of("int4", 32, zeros=True), "a permutation of K"),
        (Layout.of("int4", 64, zeros=True, order=True), "scales that differ"),
    ],
)
def test_weights_that_a_layout_cannot_hold_are_refused(layout, cause):
    config, tensors, _ = stored("gptq_shuffled")
    with pytest.raises(ValueError, match=cause):
        layout.write(Layout(config).read(tensors), torch.float16)
