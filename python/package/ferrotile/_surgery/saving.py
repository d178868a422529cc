"""Has save_pretrained describe the fp8 layers that a model holds at that moment.

optimize may be given a part of a model or a wrapper, and cannot reach the model that is saved.
So the libraries' own methods are wrapped. They are as before for a model with no fp8 layer.
"""

import copy
import sys
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from inspect import signature
from typing import Any

import torch
from torch import nn

from .probe import attempt
from .weight import Weight, widened

WIDENED: ContextVar[Container[nn.Module]] = ContextVar("WIDENED", default=())
"""During a save, the layers that give a state dict their values in place of their codes."""

# Each library's base class, and whether its loader takes fp8 layers.
_SAVERS = {
    ("transformers", "PreTrainedModel"): True,
    ("diffusers", "ModelMixin"): False,
    ("huggingface_hub", "ModelHubMixin"): False,
}
_KEY = "quantization_config"
# Where each of the loaders' methods lists the modules that are not quantised.
_LISTS = {"compressed-tensors": "ignore", "fp8": "modules_to_not_convert"}
_HEADS = ("lm_head", "score", "classifier")
_WAS_LOADED = "_ferrotile_was_loaded"
_FLOATS = {"num_bits": 8, "type": "float", "symmetric": True}
_BY_CHANNEL = {
    "quant_method": "compressed-tensors",
    "quantization_status": "compressed",
    "format": "float-quantized",
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": _FLOATS | {"strategy": "channel", "dynamic": False},
            "input_activations": _FLOATS | {"strategy": "token", "dynamic": True},
        }
    },
}

_wrapped: set[type] = set()


class Described:
    """A layer that was made fp8, whether or not it still is."""


def describe_saves() -> None:
    for (library, name), describes in _SAVERS.items():
        kind = getattr(sys.modules.get(library), name, None)
        if kind is not None and kind not in _wrapped:
            _wrapped.add(kind)
            kind.save_pretrained = _saving(kind.save_pretrained, describes)


def _saving(save: Callable[..., Any], describes: bool) -> Callable[..., Any]:
    @wraps(save)
    def save_pretrained(model: Any, *args: Any, **kwargs: Any) -> Any:
        modules = dict(model.named_modules()) if isinstance(model, nn.Module) else {}
        layers = {name: it for name, it in modules.items() if _is_fp8(it)}
        if not any(isinstance(it, Described) or _WAS_LOADED in vars(it) for it in modules.values()):
            return save(model, *args, **kwargs)
        description, coded = _describe(model, modules, layers) if describes else (None, set())
        call = signature(save).bind(model, *args, **kwargs)
        if (state := call.arguments.get("state_dict")) is not None:
            call.arguments["state_dict"] = state = dict(state)
            for name in layers.keys() - coded:
                _widen(state, name, layers[name])
        token = WIDENED.set({it for name, it in layers.items() if name not in coded})
        try:
            with _described(model, description) if describes else nullcontext():
                return save(*call.args, **call.kwargs)
        finally:
            WIDENED.reset(token)

    return save_pretrained


def _is_fp8(module: nn.Module) -> bool:
    return isinstance(module, Described) and isinstance(module._parameters.get("weight"), Weight)


def _is_foreign(module: nn.Module) -> bool:
    """Whether another library has quantised it."""
    has_codes = any(
        not it.is_floating_point() or it.dtype.itemsize == 1 for it in module.parameters(False)
    )
    return has_codes or hasattr(module, "qweight") or hasattr(module, "quantization_scheme")


def _describe(model: Any, modules: dict[str, Any], layers: dict[str, Any]) -> tuple[Any, set[str]]:
    """The description, and the layers that it has as codes. It can say only one layout."""
    own = getattr(model.config, _KEY, None)
    coded = {name for name, it in layers.items() if it._recipe.is_loaded and own is not None}
    if own is not None and (coded or any(map(_is_foreign, modules.values()))):
        description = dict(own) if isinstance(own, dict) else own.to_dict()
    else:
        coded = {name for name, it in layers.items() if _is_by_channel(it)}
        description = dict(_BY_CHANNEL)
        if not (coded and _loads(model, modules, coded)):
            return None, set()
    if key := _LISTS.get(description["quant_method"]):
        names = [
            name
            for name, it in modules.items()
            if name not in coded and not _is_foreign(it)
            if any(own.dim() > 1 for own in it.parameters(recurse=False))
        ]
        # The checkpoint may be loaded with another head, or none.
        base = f"{model.base_model_prefix}."
        others = [base + it if model.base_model is model else it.removeprefix(base) for it in names]
        listed = [*(description.get(key) or ()), *names, *others, *_HEADS]
        description[key] = [it for it in dict.fromkeys(listed) if it and it not in coded]
    return description, coded


def _is_by_channel(layer: Any) -> bool:
    return layer._recipe.scale == "weight_scale" and not layer._recipe.is_loaded


def _loads(model: Any, modules: dict[str, Any], coded: set[str]) -> bool:
    """Whether transformers gives each of those layers its codes and its scales back."""
    quantizers, loading = (
        sys.modules.get(f"transformers.{it}") for it in ("quantizers.base", "core_model_loading")
    )
    # It rebuilds some experts for a quantised checkpoint, and then misses their weights.
    for name, how in getattr(quantizers, "MODULES_TO_PATCH_FOR_QUANTIZATION", {}).items():
        is_here = any(type(it).__name__ == name for it in modules.values())
        if is_here and _BY_CHANNEL["quant_method"] in how["quantization_methods"]:
            return False
    if loading is None:
        return True
    # It renames, joins and splits tensors by patterns that were written for plain weights.
    state, plain = {}, []
    for name, it in modules.items():
        if isinstance(it, nn.Linear):
            state[f"{name}.weight"] = torch.empty(it.out_features, it.in_features, device="meta")
            if name in coded:
                state[f"{name}.weight_scale"] = torch.empty(it.out_features, 1, device="meta")
            else:
                plain.append(state[f"{name}.weight"])
    stored = attempt(loading.revert_weight_conversion, model, state) or {}
    others = {key: it for key, it in stored.items() if not any(it is own for own in plain)}
    weights = {
        f"{key}_scale": (len(it), 1) for key, it in others.items() if key.endswith(".weight")
    }
    scales = {key: it.shape for key, it in others.items() if not key.endswith(".weight")}
    return bool(weights) and weights == scales and len(stored) - len(others) == len(plain)


def _widen(state: dict[str, Any], name: str, layer: Any) -> None:
    if (scale := state.pop(f"{name}.{layer._recipe.scale}", None)) is not None:
        key = f"{name}.weight"
        state[key] = widened(state[key], scale, layer._recipe.has_blocks, layer.weight.dtype)


@contextmanager
def _described(model: Any, description: Any) -> Iterator[None]:
    """Other models may share the configuration, so a copy takes its place."""
    shared, model.config = model.config, copy.copy(model.config)
    vars(model.config).pop(_KEY, None)
    if description is not None:
        setattr(model.config, _KEY, description)
    try:
        yield
    finally:
        model.config = shared


def note_restored(model: Any, layers: list[Any]) -> None:
    """Drops a description that no longer holds, or else has the next save mend it."""
    is_whole = hasattr(model, "hf_quantizer") or not any(it._recipe.is_loaded for it in layers)
    is_described = getattr(getattr(model, "config", None), _KEY, None) is not None
    if is_described and is_whole and not any(map(_is_foreign, model.modules())):
        if getattr(model, "hf_quantizer", None) is not None:
            model.hf_quantizer.remove_quantization_config(model)
        vars(model.config).pop(_KEY, None)
    else:
        for layer in layers:
            vars(layer).update({_WAS_LOADED: True} if layer._recipe.is_loaded else {})
