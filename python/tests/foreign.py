"""Writes a model's checkpoint in each foreign layout, with random codes, from its definition.

Each writer takes N and K, and gives a layer's tensors and the values that they stand for.
"""

import json
from functools import partial

import torch
from safetensors.torch import load_file, save_file

GROUP = 128
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def words(codes, order=range(8)):
    """Each eight of a row, in that order from the lowest nibble."""
    codes = codes.unflatten(-1, (-1, 8))[..., list(order)]
    return (codes << 4 * torch.arange(8)).sum(-1).int()


def integers(n, k, is_shuffled=False, is_symmetric=False):
    """Codes, scales, zero points, each column's group, and the values."""
    codes, zeros = torch.randint(16, (n, k)), torch.randint(7, 10, (n, k // GROUP))
    zeros = torch.full_like(zeros, 8) if is_symmetric else zeros
    scales = ((torch.rand(zeros.shape) + 1) / 128).bfloat16()
    groups = (torch.randperm(k) if is_shuffled else torch.arange(k)) // GROUP
    return (
        codes,
        scales,
        zeros,
        groups.int(),
        (codes - zeros[:, groups]) * scales[:, groups].float(),
    )


def gptq(n, k, less=1, **options):
    codes, scales, zeros, groups, values = integers(n, k, **options)
    parts = {"qweight": words(codes).T, "scales": scales.half().T, "qzeros": words(zeros.T - less)}
    return parts | {"g_idx": groups}, values


def awq(n, k):
    codes, scales, zeros, _, values = integers(n, k)
    qweight, qzeros = (words(it.T, (0, 2, 4, 6, 1, 3, 5, 7)) for it in (codes, zeros))
    return {"qweight": qweight, "scales": scales.half().T, "qzeros": qzeros}, values


def asymmetric(n, k):
    codes, scales, zeros, _, values = integers(n, k)
    parts = {"packed": words(codes), "scale": scales, "zero_point": words(zeros.T).T}
    parts["shape"] = torch.tensor([n, k])
    return {f"weight_{name}": it for name, it in parts.items()}, values


def nvfp4(n, k, is_modelopt=False):
    codes, scales = torch.randint(16, (n, k)), torch.randint(8, 16, (n, k // 16)).float()
    # Each layer has a factor of its own.
    divisor = 512.0 * torch.randint(1, 3, (1,))
    parts = {"weight_scale": scales.to(torch.float8_e4m3fn)}
    pairs = (codes[:, ::2] | codes[:, 1::2] << 4).byte()
    if is_modelopt:
        parts |= {"weight": pairs, "weight_scale_2": 1 / divisor[0], "input_scale": torch.ones(())}
    else:
        parts |= {"weight_packed": pairs, "weight_global_scale": divisor}
    return parts, E2M1[codes] * scales.repeat_interleave(16, 1) / divisor


def compressed(format, **weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, **weights}}
    description = {"quant_method": "compressed-tensors", "quantization_status": "compressed"}
    return description | {"format": format, "config_groups": {"0": group}, "ignore": ["lm_head"]}


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": False}
LAYOUTS = {
    "gptq": (GPTQ | {"sym": True}, partial(gptq, is_symmetric=True)),
    "gptq_v2": (GPTQ | {"checkpoint_format": "gptq_v2"}, partial(gptq, less=0)),
    "desc_act": (GPTQ | {"desc_act": True}, partial(gptq, is_shuffled=True)),
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm"}, awq),
    "asymmetric": (compressed("pack-quantized", group_size=GROUP, symmetric=False), asymmetric),
    "nvfp4": (
        compressed("nvfp4-pack-quantized", type="float", strategy="tensor_group", group_size=16),
        nvfp4,
    ),
    "modelopt": (
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        partial(nvfp4, is_modelopt=True),
    ),
}


def rewrite(folder, tensors, **settings):
    save_file({key: it.contiguous() for key, it in tensors.items()}, folder / "model.safetensors")
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def write(model, layout, folder, twin):
    """The checkpoint goes in `folder`, and one of its dequantised weights in `twin`."""
    description, writer = LAYOUTS[layout]
    for it in (folder, twin):
        model.save_pretrained(it)
    plain = {key: it.clone() for key, it in load_file(twin / "model.safetensors").items()}
    coded, is_turned = dict(plain), model.config.model_type == "gpt2"
    for key, weight in plain.items():
        if weight.dim() == 2 and min(weight.shape) >= GROUP and key.count(".") > 3:
            parts, values = writer(*(weight.T if is_turned else weight).shape)
            plain[key] = (values.T if is_turned else values).to(weight.dtype)
            del coded[key]
            coded |= {key.removesuffix("weight") + name: it for name, it in parts.items()}
    rewrite(twin, plain)
    rewrite(folder, coded, quantization_config=description)
