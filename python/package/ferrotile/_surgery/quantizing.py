"""Which of a model's layers get quantised weights or keep them, and the way back."""

import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from .._ops.checkpoint import Layout
from .._ops.quantize import Block
from .experts import STACKS, Experts
from .fp8 import Linear, LinearRecipe
from .holder import Holder, PackedLinear, hold
from .packed import Packed, from_plain, from_values, is_transposed, packed_in
from .saving import WAS_LOADED, describe_saves, note_restored
from .source import weights_read
from .support import FLOATS, native_fp8
from .swap import Swapped, ancestors, change_class, is_wrapped, subclass
from .weight import BLOCK, OCP, Frozen, become, block_of, quantised, weight_of

Scheme = Literal["fp8", "int4", "mxfp4"]

# Heads, routers and adapters, by a part of their own names or their parents'.
_KEPT = {"lm_head", "embed_out", "score", "classifier", "gate", "router", "shared_expert_gate"}
_KEPT |= {"lora_A", "lora_B"}

# compressed-tensors puts these on a layer, to emulate its quantisation.
_EMULATION = ("quantization_scheme", "quantization_status", "quantization_enabled")


def check_scheme(scheme: object) -> None:
    if scheme not in (None, *get_args(Scheme)):
        raise ValueError(f'quantize is {scheme!r}, but must be None, "fp8", "int4" or "mxfp4"')


@torch.inference_mode(False)
def swap_weights(model: Any, scheme: Scheme | None, left: dict[str, str]) -> tuple[Any, Any]:
    """Takes the codes that a checkpoint gave, and quantises other layers if there is a `scheme`.

    Gives the names of the linear layers that this changed, and those of the mixtures.
    """
    floats = (it for name, it in model.named_parameters() if "_scale" not in name)
    dtype = next((it.dtype for it in floats if it.dtype in FLOATS), torch.bfloat16)
    modules = dict(model.named_modules())
    before = {name for name, it in modules.items() if _is_quantised(it)}
    has_codes = any(map(_scale_name, modules.values()))
    chosen = choose(model, left if scheme else {}) if scheme or has_codes else {}
    group = group_for(chosen.values())
    for name, layer in chosen.items():
        if _scale_name(layer) and _is_here(layer):
            # Our fp8 layers quantise their inputs, which a checkpoint may not ask for.
            inputs = getattr(getattr(layer, _EMULATION[0], None), "input_activations", True)
            if inputs is not None or scheme == "fp8":
                _swap(layer, dtype)
        elif scheme and not _is_here(layer):
            left[name] = "its weight is offloaded, or on a device that we lack"
        elif scheme and not quantise(layer, weights_of(layer), scheme, group):
            left[name] = "its weight has a NaN, or a value that is infinite or nearly so"
    for name, layer in modules.items():
        if isinstance(layer, nn.Linear) and hasattr(layer, _EMULATION[0]):
            try:
                _keep(layer, dtype)
            except ValueError as error:
                left[name] = f"compressed-tensors keeps it, since {error}"
        if packed_in(layer):
            hold(layer)
            left.pop(name, None)
            if not isinstance(layer, PackedLinear | Experts):
                left[name] = "its own code runs, on weights that are dequantised for each call"
    # It would widen compressed-tensors' layers on the first call.
    if "ct_decompress_hook" in vars(model) and not any(
        hasattr(it, _EMULATION[0]) for it in modules.values()
    ):
        vars(model).pop("ct_decompress_hook").remove()
    new = {name: it for name, it in modules.items() if _is_quantised(it) and name not in before}
    kinds = Linear | PackedLinear, Experts
    linears, experts = ([name for name in new if isinstance(new[name], it)] for it in kinds)
    return linears, experts


def choose(model: Any, left: dict[str, str]) -> dict[str, Any]:
    """The layers whose weights are plain, or fp8, and suit our layers. It reads no weight."""
    uses = Counter(id(it) for _, it in model.named_parameters(remove_duplicate=False))
    kept = _KEPT | set(getattr(model, "_keep_in_fp32_modules", None) or ())
    owners = [it for it in model.modules() if hasattr(it, "get_output_embeddings")]
    heads, chosen = [it.get_output_embeddings() for it in owners], {}
    for name, layer in model.named_modules():
        if isinstance(layer, Linear) or packed_in(layer):
            continue
        if not isinstance(layer, nn.Linear | Experts):
            if _has_matrices(layer):
                reason = f"{type(layer).__name__} is no linear layer, so it keeps its weights"
                left.setdefault(name, reason)
            continue
        classes: list[Any] = [type(above) for above in ancestors(model, name)]
        own = name.rpartition(".")[2]
        weights = [getattr(layer, it, None) for it in weights_of(layer)]
        if layer in heads or kept & set(name.split(".")):
            left[name] = "heads, routers and adapters keep their precision"
        elif any(type(it) is not nn.Parameter for it in weights) or not _is_known(layer):
            left[name] = "it is not a plain linear layer, nor fp8 by channel or in blocks of 128"
        elif any(uses[id(it)] > 1 for it in weights) or any(
            own in weights_read(it, "forward") for it in classes
        ):
            left[name] = "another module uses its weight"
        elif is_wrapped(layer) and not hasattr(layer, _EMULATION[0]):
            left[name] = "it has a forward of its own"
        else:
            chosen[name] = layer
    return chosen


def weights_of(layer: nn.Module) -> tuple[str, ...]:
    return STACKS if isinstance(layer, Experts) else ("weight",)


def group_for(layers: Iterable[Any]) -> int:
    """int4's largest that fits them all, as a checkpoint needs. Widths that none fits aside."""
    widths = [
        getattr(it, name).shape[-2 if is_transposed(it) else -1]
        for it in layers
        for name in weights_of(it)
    ]
    return next(it for it in (128, 64, 32) if all(k % it == 0 or k % 32 for k in widths))


def quantise(layer: Any, names: Iterable[str], scheme: Scheme, group: int) -> bool:
    """Quantises those plain weights, or none of them if the scheme cannot hold one."""
    if scheme == "fp8" and isinstance(layer, nn.Linear):
        return _swap(layer, layer.weight.dtype)
    weights = [getattr(layer, it) for it in names]
    if not all(map(_is_moderate, weights)):
        return False
    size = group if scheme == "int4" else None
    for weight in weights:
        become(weight, from_values(weight, scheme, size, is_transposed(layer)))
    return True


def _is_moderate(weight: Tensor) -> bool:
    """Whether it is finite, and would be if a code's rounding doubled it."""
    return bool(weight.numel() and (2 * torch.stack(weight.detach().aminmax())).isfinite().all())


def _is_quantised(module: nn.Module) -> bool:
    has_codes = any(isinstance(it, Frozen) for it in module._parameters.values())
    return isinstance(module, Holder) and has_codes


def _is_here(layer: Any) -> bool:
    places = [it.device for it in layer.parameters(recurse=False)]
    return all(it.type != "meta" and native_fp8(it.type, it.index) for it in places)


def _is_known(layer: Any) -> bool:
    if isinstance(layer, Experts):
        return all(getattr(layer, it).dtype in FLOATS for it in STACKS)
    return _recipe(layer) is not None


def _scale_name(layer: nn.Module) -> str | None:
    return next(
        (it for it in ("weight_scale_inv", "weight_scale") if it in layer._parameters), None
    )


def _has_matrices(module: nn.Module) -> bool:
    """True of stacked experts, but not of embeddings and norms."""
    is_other = isinstance(module, nn.Embedding | Swapped)
    return not is_other and any(it.dim() > 1 for it in module.parameters(recurse=False))


def _recipe(layer: Any) -> LinearRecipe | None:
    weight, (rows, columns) = layer.weight, (layer.out_features, layer.in_features)
    others = [name for name, _ in layer.named_parameters() if name not in ("weight", "bias")]
    if weight.shape != (rows, columns):
        return None
    if not others:
        is_plain = type(layer) is nn.Linear and weight.dtype in FLOATS
        return LinearRecipe("weight_scale", False, weight.requires_grad) if is_plain else None
    name = _scale_name(layer)
    scheme = getattr(getattr(layer, _EMULATION[0], None), "weights", None)
    # compressed-tensors widens a layer's codes when it first runs.
    was_fp8 = scheme is not None and (scheme.type, scheme.num_bits) == ("float", 8)
    if name is None or not (weight.dtype == OCP or was_fp8):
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
def _swap(layer: Any, dtype: torch.dtype) -> bool:
    """Makes an fp8 layer of one that has a recipe."""
    recipe: Any = _recipe(layer)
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
    _end_emulation(layer)
    layer._parameters.pop(recipe.scale, None)
    change_class(layer, subclass(type(layer), Linear, recipe))
    become(layer.weight, new)
    layer._parts(native_fp8(weight.device.type, weight.device.index))
    describe_saves()
    return True


def _keep(layer: Any, dtype: torch.dtype) -> None:
    """Packs the codes of one of compressed-tensors' layers. A ValueError says why it cannot."""
    scheme = getattr(layer, _EMULATION[0])
    if not _is_here(layer):
        raise ValueError("it is offloaded, or on a device that we lack")
    groups = {"group_0": scheme.model_dump()}
    layout = Layout({"quant_method": "compressed-tensors", "config_groups": groups})
    parts = {name: it.detach() for name, it in layer.named_parameters(recurse=False)}
    parts.pop("bias", None)
    device, values = next(iter(parts.values())).device, parts.get("weight")
    if values is not None and values.dtype.itemsize > 1:
        # It has run, and so been widened.
        compressors = sys.modules["compressed_tensors.compressors"].BaseCompressor
        codes = compressors.get_value_from_registry(scheme.format).compress(parts, scheme)
    else:
        codes, values = parts, None
    new = from_plain(layout.read(codes), layout, dtype, device)
    if values is not None and not _are_alike(new.values_(), values):
        raise ValueError("its weight is not what its codes stand for")
    _end_emulation(layer)
    old = layer._parameters.get("weight")
    for name in parts:
        del layer._parameters[name]
    if old is not None:
        become(old, new)
    layer._parameters = {"weight": new if old is None else old, **layer._parameters}
    vars(layer)[WAS_LOADED] = True


def _are_alike(ours: Tensor, theirs: Tensor) -> bool:
    """compressed-tensors may round twice on the way to a value."""
    return torch.allclose(ours.to(theirs.dtype), theirs, rtol=2**-6, atol=0)


def _end_emulation(layer: Any) -> None:
    if hasattr(layer, _EMULATION[0]):
        for key in _EMULATION:
            vars(layer).pop(key, None)
        # Its own mapping would copy the codes into the wide weight.
        layer._parameters = dict(layer._parameters)
        if is_wrapped(layer) and not hasattr(layer, "_hf_hook"):
            del layer.forward


@torch.inference_mode(False)
def restore_weights(model: nn.Module) -> int:
    """Gives each quantised weight its values, and gives how many fp8 layers that makes plain."""
    holders = [it for it in model.modules() if isinstance(it, Linear) or packed_in(it)]
    if any(it.is_meta for layer in holders for it in layer.parameters(recurse=False)):
        raise ValueError("a quantised layer is offloaded: remove accelerate's hooks before restore")
    if holders:
        note_restored(model, holders)
    layers = [it for it in holders if isinstance(it, Linear)]
    for layer in layers:
        if isinstance(layer._whole(), Frozen):
            become(layer.weight, nn.Parameter(layer.weight.values_(), layer._recipe.was_trained))
        vars(layer).pop("_scale", None)
        change_class(layer, nn.Linear)
    for weight in model.parameters():
        if isinstance(weight, Packed):
            become(weight, nn.Parameter(weight.values_(), weight.form.was_trained))
    return len(layers)
