"""Which of a model's linear layers become fp8 ones, and the way back."""

import dis
import inspect
from collections import Counter
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from ._fp8 import BLOCK, OCP, Linear, LinearRecipe
from ._quantize import Block, quantize
from ._support import FLOATS, native_fp8
from ._swap import Swapped, ancestors, change_class, is_wrapped, subclass

# Heads, routers and adapters, by a part of their own names or their parents'.
_KEPT = {"lm_head", "embed_out", "score", "classifier", "gate", "router", "shared_expert_gate"}
_KEPT |= {"lora_A", "lora_B"}

# compressed-tensors puts these on a layer, to emulate its quantisation.
_EMULATION = ("quantization_scheme", "quantization_status", "quantization_enabled")


def swap_linears(model: nn.Module, left: dict[str, str]) -> int:
    """Quantises them by channel, or takes the codes that a checkpoint gave them."""
    uses = Counter(id(it) for _, it in model.named_parameters(remove_duplicate=False))
    kept = _KEPT | set(getattr(model, "_keep_in_fp32_modules", None) or ())
    head = model.get_output_embeddings() if hasattr(model, "save_pretrained") else None  # type: ignore[operator]
    count = 0
    for name, layer in model.named_modules():
        if not isinstance(layer, nn.Linear) or isinstance(layer, Swapped):
            continue
        classes: list[Any] = [type(above) for above in ancestors(model, name)]
        own = name.rpartition(".")[2]
        weight = getattr(layer, "weight", None)
        if layer is head or kept & set(name.split(".")):
            left[name] = "heads, routers and adapters keep their precision"
        elif weight is None or (recipe := _recipe(layer)) is None:
            left[name] = "it is not a plain linear layer, nor fp8 by channel or in blocks of 128"
        elif uses[id(weight)] > 1 or any(own in _weights_read(it) for it in classes):
            left[name] = "another module uses its weight"
        elif weight.is_meta or native_fp8(weight.device.type, weight.device.index) is None:
            left[name] = "its weight is offloaded, or on a device that we lack"
        elif is_wrapped(layer) and not hasattr(layer, _EMULATION[0]):
            left[name] = "it has a forward of its own"
        else:
            _swap(layer, recipe)
            count += 1
    if count:
        _describe(model)
    return count


@cache
def _weights_read(parent: type[nn.Module]) -> set[str]:
    """The layers whose `weight` a module's passes name."""
    passes = [inspect.unwrap(it) for key, it in inspect.getmembers(parent) if "forward" in key]
    steps = [step for it in passes if inspect.isfunction(it) for step in dis.get_instructions(it)]
    return {first.argval for first, then in pairwise(steps) if then.argval == "weight"}


def _recipe(layer: Any) -> LinearRecipe | None:
    weight, (rows, columns) = layer.weight, (layer.out_features, layer.in_features)
    others = [name for name, _ in layer.named_parameters() if name not in ("weight", "bias")]
    if weight.shape != (rows, columns) or type(weight) is not nn.Parameter:
        return None
    if not others:
        is_plain = type(layer) is nn.Linear and weight.dtype in FLOATS
        return LinearRecipe("weight_scale", False, weight.requires_grad) if is_plain else None
    name = "weight_scale_inv" if "weight_scale_inv" in others else "weight_scale"
    scheme = getattr(getattr(layer, _EMULATION[0], None), "weights", None)
    # compressed-tensors widens a layer's codes when it first runs.
    was_fp8 = scheme is not None and (scheme.type, scheme.num_bits) == ("float", 8)
    if name not in others or not (weight.dtype == OCP or was_fp8):
        return None
    scale = getattr(layer, name)
    block = getattr(layer, "block_size", None) or getattr(scheme, "block_structure", None)
    if block is None:
        is_by_row = scale.numel() == 1 or scale.shape in ((rows, 1), (1, rows))
        return LinearRecipe(name, False, True) if is_by_row and scale.dtype in FLOATS else None
    is_known = tuple(block) == (BLOCK, BLOCK) and scale.is_floating_point()
    return LinearRecipe(name, True, True) if is_known else None


@torch.inference_mode(False)
def _swap(layer: Any, recipe: LinearRecipe) -> None:
    weight, scale = layer.weight.detach(), getattr(layer, recipe.scale, None)
    if scale is not None:
        scale = scale.detach().float() if recipe.has_blocks else scale.detach()
    if weight.dtype != OCP:
        block: Block = "tensor" if scale is not None and scale.numel() == 1 else recipe.block
        # Loaders keep a channel's scale in the weight's type.
        result = quantize(weight, OCP, block=block, scale_dtype=weight.dtype, static_scale=scale)
        weight, scale = result.out, result.scale
    if hasattr(layer, _EMULATION[0]):
        for key in _EMULATION:
            vars(layer).pop(key, None)
        # Its own mapping would copy the codes into the wide weight.
        layer._parameters = dict(layer._parameters)
        if is_wrapped(layer) and not hasattr(layer, "_hf_hook"):
            del layer.forward
    change_class(layer, subclass(type(layer), Linear, recipe))
    layer._hold(weight, scale)
    layer._weights(native_fp8(weight.device.type, weight.device.index))


def _describe(model: Any) -> None:
    """Has save_pretrained write a checkpoint that loaders know for what it is."""
    if not hasattr(model, "save_pretrained"):
        return
    if getattr(model.config, "quantization_config", None) is not None:
        # It would widen compressed-tensors' layers on the first call.
        if not any(hasattr(it, _EMULATION[0]) for it in model.modules()):
            _unhook(model)
        return
    floats = {"num_bits": 8, "type": "float", "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": floats | {"strategy": "channel", "dynamic": False},
        "input_activations": floats | {"strategy": "token", "dynamic": True},
    }
    linears = [(name, it) for name, it in model.named_modules() if isinstance(it, nn.Linear)]
    model.config.quantization_config = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": "float-quantized",
        "config_groups": {"group_0": group},
        "ignore": [name for name, it in linears if not isinstance(it, Linear)],
    }


def _unhook(model: nn.Module) -> None:
    if "ct_decompress_hook" in vars(model):
        vars(model).pop("ct_decompress_hook").remove()


@torch.inference_mode(False)
def restore_linears(model: Any) -> int:
    """Makes plain linear layers of them, whose weights keep fp8's rounding."""
    layers = [it for it in model.modules() if isinstance(it, Linear)]
    floats = (
        it for name, it in model.named_parameters() if it.itemsize > 1 and "_scale" not in name
    )
    dtype = next((it.dtype for it in floats if it.is_floating_point()), None)
    for layer in layers:
        weight, recipe = layer._widened().detach(), layer._recipe
        scale = getattr(layer, recipe.scale)
        delattr(layer, recipe.scale)
        change_class(layer, nn.Linear)
        layer.weight = nn.Parameter(weight.to(dtype or scale.dtype), recipe.was_trained)
    is_plain = not any(it.itemsize == 1 for it in model.parameters())
    if layers and is_plain and hasattr(model, "save_pretrained"):
        if getattr(model, "hf_quantizer", None) is not None:
            model.hf_quantizer.remove_quantization_config(model)
        vars(model.config).pop("quantization_config", None)
    return len(layers)
