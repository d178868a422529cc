"""Has each format's own library quantise a seeded layer, and saves what it wrote beside this file.

    pip install gptqmodel autoawq nvidia-modelopt gpt-oss compressed-tensors==0.13.0
    python make.py

A file has the layer's tensors, and as `values` the weights that the library reads from them. Its
metadata has the `quantization_config`, and the libraries' versions.
"""

import json
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import torch
from awq.models._config import AwqConfig
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.quantize.quantizer import AwqQuantizer
from awq.utils.packing_utils import dequantize_gemm
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from gpt_oss.torch.weights import Checkpoint
from gptqmodel import QuantizeConfig
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization.quantizer import Quantizer
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module
from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
from modelopt.torch.quantization.qtensor import MXFP4QTensor, NVFP4QTensor
from safetensors.torch import save_file
from transformers import Mxfp4Config

N, K, GROUP = 32, 96, 32


def linear(weight):
    layer = torch.nn.Linear(K, N, bias=False)
    layer.weight.data = weight
    return layer


def grouped(weight, group, is_shuffled):
    """Each column's group, and the weights as [N, groups, group]."""
    groups = (torch.randperm(K) if is_shuffled else torch.arange(K)).int() // group
    return groups, weight[:, groups.argsort()].view(N, -1, group)


def gptq(weight, **settings):
    config = QuantizeConfig(bits=4, offload_to_disk=False, **settings)
    groups, blocks = grouped(weight, GROUP if config.group_size > 0 else K, config.desc_act)
    quantizer = Quantizer(config)
    quantizer.configure(perchannel=True)
    quantizer.find_params(blocks.flatten(0, 1), weight=True)
    layer = TorchLinear(4, config.group_size, config.sym, config.desc_act, K, N)
    scales, zeros = quantizer.scale.view(N, -1), quantizer.zero.view(N, -1)
    layer.pack_original(linear(weight), scales, zeros, groups)
    values = layer.dequantize_weight().T
    if config.format == "gptq":
        convert_gptq_v2_to_v1_format_module(layer, config)
    return config.to_dict(), layer.state_dict(), values


def awq(weight):
    settings = SimpleNamespace(group_size=GROUP, zero_point=True, w_bit=4)
    rounded, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(settings, weight)
    layer = WQLinear_GEMM.from_linear(linear(rounded), 4, GROUP, False, scales.T, zeros.T)
    values = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, GROUP).T
    return AwqConfig(q_group_size=GROUP).to_transformers_dict(), layer.state_dict(), values


def actorder(weight):
    """Later releases of compressed-tensors have dropped this."""
    arguments = QuantizationArgs(num_bits=4, group_size=GROUP, symmetric=False, actorder="group")
    groups, blocks = grouped(weight, GROUP, is_shuffled=True)
    scales, zeros = calculate_qparams(*blocks.aminmax(dim=2), arguments)
    compressor, scales = PackedQuantizationCompressor(), scales.half()
    tensors = compressor.compress_weight(weight, scales, arguments, zeros, groups)
    tensors |= {"weight_scale": scales, "weight_g_idx": groups}
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    config = QuantizationConfig(config_groups={"group_0": scheme}, format="pack-quantized")
    return config.model_dump(), tensors, compressor.decompress_weight(tensors, arguments)


def modelopt(weight):
    codes, scales, factor = NVFP4QTensor.quantize(weight, 16)
    tensors = {"weight": codes._quantized_data, "weight_scale": scales, "weight_scale_2": factor}
    values = codes.dequantize(scale=scales, double_scale=factor, block_sizes={-1: 16})
    settings = {"quantization": {"quant_algo": "NVFP4", "group_size": 16}}
    return convert_hf_quant_config_format(settings), tensors, values


def gpt_oss(weight):
    """OpenAI's package reads experts but does not write them, so ModelOpt makes the codes."""
    codes, scales = MXFP4QTensor.quantize(weight, 32)
    tensors = {
        "blocks": codes._quantized_data.view(2, N // 2, -1, 16),
        "scales": scales.view(2, N // 2, -1),
    }
    with TemporaryDirectory() as folder:
        save_file(tensors, f"{folder}/model.safetensors")
        values = Checkpoint(folder, weight.device)._get_mxfp4_tensor("blocks", "scales")
    return Mxfp4Config().to_dict(), tensors, values


SHUFFLED = {"group_size": GROUP, "sym": False, "desc_act": True}
CASES = {
    "gptq": (partial(gptq, group_size=GROUP, sym=True, desc_act=False), ["gptqmodel"]),
    "gptq_rows": (partial(gptq, group_size=-1, sym=False, desc_act=False), ["gptqmodel"]),
    "gptq_shuffled": (partial(gptq, **SHUFFLED), ["gptqmodel"]),
    "gptq_v2": (partial(gptq, format="gptq_v2", **SHUFFLED), ["gptqmodel"]),
    "awq": (awq, ["autoawq"]),
    "actorder": (actorder, ["compressed-tensors"]),
    "modelopt": (modelopt, ["nvidia-modelopt"]),
    "gpt_oss": (gpt_oss, ["gpt-oss", "nvidia-modelopt"]),
}

if __name__ == "__main__":
    for name, (make, libraries) in CASES.items():
        torch.manual_seed(0)
        weight = torch.randn(N, K) * torch.rand(N, 1) / 8
        # These rows' zero points are the least and the greatest.
        weight[2], weight[13] = weight[2].abs(), -weight[13].abs()
        config, tensors, values = make(weight)
        config.pop("meta", None)
        metadata = {
            "quantization_config": json.dumps(config, default=str),
            "libraries": ", ".join(f"{it} {version(it)}" for it in libraries),
        }
        tensors = {key: it.contiguous() for key, it in (tensors | {"values": values}).items()}
        save_file(tensors, Path(__file__).with_name(f"{name}.safetensors"), metadata)
