"""A transformers model's packed weights, under the names and in the layouts of a checkpoint."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .._ops.checkpoint import Layout
from .packed import Packed, matrices_of, packed_in
from .probe import attempt
from .rows import gathered, numbered
from .source import weights_read


@dataclass
class Filed:
    """The weights that one layout can store."""

    layout: Any = None
    layers: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """For each weight, the checkpoint's layers, with the numbers of their rows."""
    modules: set[str] = field(default_factory=set)
    size: int = 0

    def state(self, model: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """What save_pretrained is to write, with no conversion. Other weights become values."""
        library = import_module("transformers.modeling_utils")
        if any(it.is_meta for it in state.values()):
            raise ValueError("the model is offloaded: remove accelerate's hooks before saving it")
        coded: dict[str, Tensor] = {}
        for key, weight in list(state.items()):
            if isinstance(weight, Packed) and key in self.layers:
                coded |= self._parts(key, weight)
                del state[key]
            elif isinstance(weight, Packed):
                state[key] = weight.values_().cpu()
        for key in model._keys_to_ignore_on_save or ():
            state.pop(key, None)
        state = library.remove_tied_weights_from_state_dict(state, model)
        # Among quantised layers, transformers takes plain experts only as they are in the model.
        for key in [it for it in state if coded and ".experts." in it and state[it].dim() == 3]:
            coded[key] = state.pop(key)
        return {**library.revert_weight_conversion(model, state), **coded}

    def _parts(self, key: str, weight: Packed) -> dict[str, Tensor]:
        sources, layout = {0: matrices_of(weight).unpack()}, self.layout
        return {
            layer + layout.separator + part: it
            for layer, numbers in self.layers[key].items()
            for part, it in layout.write(gathered(sources, numbers), weight.dtype).items()
        }


def file_all(model: Any) -> dict[Layout, Filed]:
    found: dict[Layout, Filed] = {}
    for name, module in model.named_modules():
        weights = {f"{name}.{own}": it for own, it in packed_in(module).items()}
        places = [attempt(_place, model, key, it) for key, it in weights.items()]
        # A module is described as a whole.
        if places and all(it is not None and it[0] == places[0][0] for it in places):
            filed = found.setdefault(places[0][0], Filed(places[0][0]))
            filed.layers.update(zip(weights, (it[1] for it in places), strict=True))
            filed.modules.add(name)
            filed.size += sum(it.numel() for it in weights.values())
    return found


def _place(model: Any, key: str, weight: Packed) -> tuple[Layout, dict[str, Tensor]] | None:
    """Its layout and its layers, if transformers can read them back."""
    form, numbers = weight.form, numbered(weight.form.shape)
    is_whole = form.format == "fp8" or form.shape[-1] % form.group == 0
    if not is_whole or any(key in it for it in model.all_tied_weights_keys.items()):
        return None
    if model.config.model_type == "gpt_oss" and len(form.shape) == 3:
        return (
            (Layout({"quant_method": "mxfp4"}), {key: numbers}) if form.format == "mxfp4" else None
        )
    # transformers dequantises the MX formats to bfloat16, whatever the model's type.
    if form.is_transposed or (form.format.startswith("mx") and weight.dtype != torch.bfloat16):
        return None
    kind: Any = type(model)
    # While it loads, a layer whose codes have another name has no weight.
    if form.layout.parts[0] != "weight" and key.split(".")[-2] in weights_read(kind, "_init_"):
        return None
    stored = import_module("transformers.modeling_utils").revert_weight_conversion(
        model, {key: numbers}
    )
    if not all(name.endswith(".weight") and it.shape[1:] == (1,) for name, it in stored.items()):
        return None
    # A layer that is joined to others on the way out would be incomplete here.
    if len(form.shape) == 2 and _is_joined(model, key):
        return None
    return form.layout, {name.removesuffix(".weight"): it for name, it in stored.items()}


def _is_joined(model: Any, key: str) -> bool:
    conversions = import_module("transformers.conversion_mapping").get_model_conversion_mapping(
        model
    )
    joins = (it.reverse_transform() for it in conversions if len(it.target_patterns) > 1)
    return any(it.rename_source_key(key)[1] is not None for it in joins)


def with_packed(model: Any, state: dict[str, Any] | None) -> dict[str, Tensor]:
    """That state dict, or the model's, with each packed weight as one entry."""
    if state is None:
        return {key: it.detach() for key, it in model.state_dict(keep_vars=True).items()}
    for key, weight in model.named_parameters(remove_duplicate=False):
        if isinstance(weight, Packed):
            weight.gather_(state, key)
    return state
