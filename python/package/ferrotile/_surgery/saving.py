"""Has save_pretrained describe the quantised layers that a model holds at that moment.

optimize may be given a part of a model or a wrapper, and cannot reach the model that is saved.
So the libraries' own methods are wrapped. They are as before for a model with no such layer.
"""

import copy
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from inspect import signature
from typing import Any

import torch
from torch import nn

from .._ops.checkpoint import Layout
from .filing import Filed, file_all, with_packed
from .packed import packed_in
from .probe import attempt
from .weight import Weight, widened

WIDENED: ContextVar[Container[nn.Module]] = ContextVar("WIDENED", default=())
"""During a save, the layers that give a state dict their values in place of their codes."""

# Each library's base class, and whether its loader takes quantised layers.
_SAVERS = {
    ("transformers", "PreTrainedModel"): True,
    ("diffusers", "ModelMixin"): False,
    ("huggingface_hub", "ModelHubMixin"): False,
}
_KEY = "quantization_config"
# Where each of the loaders' methods lists the modules that are not quantised.
_LISTS = {"compressed-tensors": "ignore"} | dict.fromkeys(
    ["fp8", "mxfp4"], "modules_to_not_convert"
)
_HEADS = ("lm_head", "score", "classifier")
# What transformers keeps of how it loaded a model, which no longer holds for packed weights.
_LOADING = ("hf_quantizer", "_weight_conversions")

WAS_LOADED = "_ferrotile_was_loaded"
"""Marks a layer that the model's own description has as quantised."""

_wrapped: set[type] = set()


class Described:
    """A layer that was made fp8, whether or not it still is."""

    _recipe: Any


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
        if not any(map(_was_quantised, modules.values())):
            return save(model, *args, **kwargs)
        if not describes:
            with _widened(modules.values()):
                return save(model, *args, **kwargs)
        call = signature(save).bind(model, *args, **kwargs)
        has_adapters = getattr(model, "_hf_peft_config_loaded", False)
        has_packed = any(map(packed_in, modules.values())) and not has_adapters
        with _without(model, _LOADING if has_packed else ()):
            description, coded, filed = _describe(model, modules)
            layers = {name: it for name, it in modules.items() if _is_fp8(it) and name not in coded}
            if (state := call.arguments.get("state_dict")) is not None:
                call.arguments["state_dict"] = state = dict(state)
                for name, layer in layers.items():
                    _widen(state, name, layer)
            with _widened(layers.values()), _described(model, description):
                if has_packed:
                    state = filed.state(model, with_packed(model, state))
                    call.arguments.update(state_dict=state, save_original_format=False)
                return save(*call.args, **call.kwargs)

    return save_pretrained


def _was_quantised(module: nn.Module) -> bool:
    return isinstance(module, Described) or WAS_LOADED in vars(module) or bool(packed_in(module))


def _is_fp8(module: nn.Module) -> bool:
    return isinstance(module, Described) and isinstance(module._parameters.get("weight"), Weight)


def _is_foreign(module: nn.Module) -> bool:
    """Whether another library has quantised it."""
    has_codes = any(
        not it.is_floating_point() or it.dtype.itemsize == 1 for it in module.parameters(False)
    )
    return has_codes or hasattr(module, "qweight") or hasattr(module, "quantization_scheme")


def _describe(model: Any, modules: dict[str, Any]) -> tuple[Any, set[str], Filed]:
    """The description, the modules that it has as codes, and how the packed ones are stored.

    It can say only one layout, which is that of the most weights if the model does not have one.
    """
    own, layers = (
        getattr(model.config, _KEY, None),
        {k: v for k, v in modules.items() if _is_fp8(v)},
    )
    coded = {name for name, it in layers.items() if it._recipe.is_loaded and own is not None}
    options = file_all(model)
    if own is not None and (coded or any(map(_is_foreign, modules.values()))):
        description = dict(own) if isinstance(own, dict) else own.to_dict()
        filed = options.get(attempt(Layout, description), Filed())
    else:
        by_channel = Layout.of("fp8")
        coded = {name for name, it in layers.items() if _is_by_channel(it)}
        sizes = Counter({by_channel: sum(layers[it].weight.numel() for it in coded)})
        sizes.update({layout: it.size for layout, it in options.items()})
        [(layout, size)] = sizes.most_common(1)
        filed, description = options.get(layout, Filed()), layout.config()
        coded = coded if layout == by_channel else set()
        is_compressed = description["quant_method"] == "compressed-tensors"
        if not size or (is_compressed and not _loads(model, modules, coded | filed.modules)):
            return None, set(), Filed()
    coded |= filed.modules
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
    return description, coded, filed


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
        if is_here and "compressed-tensors" in how["quantization_methods"]:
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
    is_lost = not weights and any(key.endswith("_scale") for key in state)
    return not is_lost and weights == scales and len(stored) - len(others) == len(plain)


def _widen(state: dict[str, Any], name: str, layer: Any) -> None:
    if (scale := state.pop(f"{name}.{layer._recipe.scale}", None)) is not None:
        key = f"{name}.weight"
        state[key] = widened(state[key], scale, layer._recipe.has_blocks, layer.weight.dtype)


@contextmanager
def _widened(layers: Iterable[nn.Module]) -> Iterator[None]:
    token = WIDENED.set(set(layers))
    try:
        yield
    finally:
        WIDENED.reset(token)


@contextmanager
def _without(model: Any, names: Iterable[str]) -> Iterator[None]:
    hidden = {name: vars(model).pop(name) for name in names if name in vars(model)}
    try:
        yield
    finally:
        vars(model).update(hidden)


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
    for layer in layers:
        if isinstance(layer, Described) and layer._recipe.is_loaded:
            vars(layer)[WAS_LOADED] = True
    loaded = [it for it in layers if WAS_LOADED in vars(it)]
    is_whole = hasattr(model, "hf_quantizer") or not loaded
    is_described = getattr(getattr(model, "config", None), _KEY, None) is not None
    if is_described and is_whole and not any(map(_is_foreign, model.modules())):
        if getattr(model, "hf_quantizer", None) is not None:
            model.hf_quantizer.remove_quantization_config(model)
        vars(model.config).pop(_KEY, None)
        for layer in loaded:
            del vars(layer)[WAS_LOADED]
