"""Which of a model's linear layers become fp8 ones, and the way back."""

import dis
import inspect
from collections import Counter
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from .._ops.quantize import Block
from .fp8 import Linear, LinearRecipe
from .saving import describe_saves, note_restored
from .support import FLOATS, native_fp8
from .swap import Swapped, ancestors, change_class, is_wrapped, subclass
from .weight import BLOCK, OCP, Weight, become, block_of, quantised, weight_of

# Heads, routers and adapters, by a part of their own names or their parents'.
_KEPT = {"lm_head", "embed_out", "score", "classifier", "gate", "router", "shared_expert_gate"}
_KEPT |= {"lora_A", "lora_B"}

# compressed-tensors puts these on a layer, to emulate its quantisation.
_EMULATION = ("quantization_scheme", "quantization_status", "quantization_enabled")


def swap_linears(model: Any, left: dict[str, str]) -> int:
    """Quantises them by channel, or takes the codes that a checkpoint gave them."""
    uses = Counter(id(it) for _, it in model.named_parameters(remove_duplicate=False))
    kept = _KEPT | set(getattr(model, "_keep_in_fp32_modules", None) or ())
    owners = [it for it in model.modules() if hasattr(it, "get_output_embeddings")]
    heads = [it.get_output_embeddings() for it in owners]
    floats = (it for name, it in model.named_parameters() if "_scale" not in name)
    count, dtype = 0, next((it.dtype for it in floats if it.dtype in FLOATS), torch.bfloat16)
    for name, layer in model.named_modules():
        if not isinstance(layer, nn.Linear):
            if _has_matrices(layer):
                left[name] = f"{type(layer).__name__} is no linear layer, so it keeps its weights"
            continue
        if isinstance(layer, Swapped):
            continue
        classes: list[Any] = [type(above) for above in ancestors(model, name)]
        own = name.rpartition(".")[2]
        weight = getattr(layer, "weight", None)
        if layer in heads or kept & set(name.split(".")):
            left[name] = "heads, routers and adapters keep their precision"
        elif weight is None or (recipe := _recipe(layer)) is None:
            left[name] = "it is not a plain linear layer, nor fp8 by channel or in blocks of 128"
        elif uses[id(weight)] > 1 or any(own in _weights_read(it) for it in classes):
            left[name] = "another module uses its weight"
        elif weight.is_meta or native_fp8(weight.device.type, weight.device.index) is None:
            left[name] = "its weight is offloaded, or on a device that we lack"
        elif is_wrapped(layer) and not hasattr(layer, _EMULATION[0]):
            left[name] = "it has a forward of its own"
        elif _swap(layer, recipe, dtype):
            count += 1
        else:
            left[name] = "its weight has a NaN, or a value that is infinite or nearly so"
    # It would widen compressed-tensors' layers on the first call.
    if "ct_decompress_hook" in vars(model) and not any(
        hasattr(it, _EMULATION[0]) for it in model.modules()
    ):
        vars(model).pop("ct_decompress_hook").remove()
    return count


def _has_matrices(module: nn.Module) -> bool:
    """True of stacked experts, but not of embeddings and norms."""
    is_other = isinstance(module, nn.Embedding | Swapped)
    return not is_other and any(it.dim() > 1 for it in module.parameters(recurse=False))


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
        return (
            LinearRecipe(name, False, True, True) if is_by_row and scale.dtype in FLOATS else None
        )
    is_known = tuple(block) == (BLOCK, BLOCK) and scale.is_floating_point()
    return LinearRecipe(name, True, True, True) if is_known else None


@torch.inference_mode(False)
def _swap(layer: Any, recipe: LinearRecipe, dtype: torch.dtype) -> bool:
    weight, scale = layer.weight.detach(), getattr(layer, recipe.scale, None)
    if scale is not None:
        scale = scale.detach().float() if recipe.has_blocks else scale.detach()
    if weight.dtype == OCP:
        new = weight_of(weight, scale, recipe.has_blocks, dtype)
    else:
        is_one = scale is not None and scale.numel() == 1
        block: Block = "tensor" if is_one else block_of(recipe.has_blocks)
        # Loaders keep a channel's scale in the weight's type.
        if (new := quantised(weight, block, weight.dtype, scale)) is None:
            return False
    if hasattr(layer, _EMULATION[0]):
        for key in _EMULATION:
            vars(layer).pop(key, None)
        # Its own mapping would copy the codes into the wide weight.
        layer._parameters = dict(layer._parameters)
        if is_wrapped(layer) and not hasattr(layer, "_hf_hook"):
            del layer.forward
    layer._parameters.pop(recipe.scale, None)
    change_class(layer, subclass(type(layer), Linear, recipe))
    become(layer.weight, new)
    layer._parts(native_fp8(weight.device.type, weight.device.index))
    describe_saves()
    return True


@torch.inference_mode(False)
def restore_linears(model: nn.Module) -> int:
    """Makes plain linear layers of them, whose weights keep fp8's rounding."""
    layers = [it for it in model.modules() if isinstance(it, Linear)]
    if any(it.weight.is_meta for it in layers):
        raise ValueError("an fp8 layer is offloaded: remove accelerate's hooks before restore")
    if layers:
        note_restored(model, layers)
    for layer in layers:
        if isinstance(layer._whole(), Weight):
            become(layer.weight, nn.Parameter(layer.weight.values_(), layer._recipe.was_trained))
        vars(layer).pop("_scale", None)
        change_class(layer, nn.Linear)
    return len(layers)
