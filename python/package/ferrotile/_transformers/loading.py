"""from_pretrained. transformers finds the files, builds the model and places its tensors.

Each quantised layer is shown to it as one weight, which holds the numbers of its rows. It converts
that as it would the plain weight, and hands the result to our quantiser, which packs those rows.
"""

import json
from collections.abc import Iterable, Mapping
from functools import wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import modeling_utils
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.quantizers import HfQuantizer, register_quantizer
from transformers.utils import cached_file
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._ops.checkpoint import Layout
from .._ops.packed import Quantized
from .._surgery.experts import Experts
from .._surgery.optimize import optimize
from .._surgery.packed import from_plain, is_coded, is_transposed, read
from .._surgery.quantizing import Scheme, check_scheme, choose, group_for, quantise, weights_of
from .._surgery.rows import gathered, numbered, sources_of
from .._surgery.swap import change_class, subclass

_KEY = "quantization_config"
_HUB = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)
# The configuration would take these for its own.
_NOT_SETTINGS = (*_HUB, "dtype", "torch_dtype", "trust_remote_code", "code_revision")
_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


def load(name: Any, scheme: Scheme | None, options: dict[str, Any]) -> Any:
    check_scheme(scheme)
    for option in (_KEY, "config", "gguf_file", "distributed_config", "tp_plan"):
        if options.get(option) is not None:
            raise ValueError(f"ferrotile.from_pretrained does not take {option}")
    invariant = options.pop("invariant", False)
    kept = {key: options.pop(key) for key in _NOT_SETTINGS if key in options}
    finding = {key: it for key, it in kept.items() if "dtype" not in key}
    config, options = transformers.AutoConfig.from_pretrained(
        name, return_unused_kwargs=True, **finding, **options
    )
    description = _description(name, config, {key: kept[key] for key in _HUB if key in kept})
    if description is not None or scheme is not None:
        options[_KEY] = _Request(description, scheme)
    kind = _class_of(config, kept)
    result = kind.from_pretrained(name, config=config, **options | kept)
    optimize(
        result[0] if isinstance(result, tuple) else result, quantize=scheme, invariant=invariant
    )
    return result


def _description(name: Any, config: Any, hub: dict[str, Any]) -> Any:
    """Takes it out of the configuration, where it would call for the format's own library."""
    owners = config, config.get_text_config(decoder=True)
    description = next(filter(None, [vars(it).pop(_KEY, None) for it in owners]), None)
    if description is None:
        # ModelOpt's older releases have it only here.
        lenient = {
            f"_raise_exceptions_for_{it}": False for it in ("missing_entries", "connection_errors")
        }
        if path := cached_file(name, "hf_quant_config.json", **lenient, **hub):
            description = json.loads(Path(path).read_text())
    if description is not None:
        Layout(description)
    return description


def _class_of(config: Any, options: dict[str, Any]) -> Any:
    name = next(iter(config.architectures or ()), "")
    remote = getattr(config, "auto_map", {})
    autos = [auto for auto, it in remote.items() if str(it).endswith(f".{name}")]
    if hasattr(transformers, name) and not (autos and options.get("trust_remote_code")):
        options.pop("code_revision", None)
        return getattr(transformers, name)
    return getattr(transformers, autos[0] if autos else "AutoModelForCausalLM")


class _Request(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, description: Any, scheme: Scheme | None) -> None:
        self.quant_method, self.description, self.scheme = "ferrotile", description, scheme


@register_quantizer("ferrotile")
class _Quantizer(HfQuantizer):  # type: ignore[misc]
    """To transformers, it quantises while loading. So each weight is read only when it is due."""

    is_trainable = True

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, device_map: Any = None, **_others: Any) -> None:
        if isinstance(device_map, dict) and "disk" in device_map.values():
            raise ValueError("quantised weights cannot be offloaded to the disk: see device_map")

    def preprocess_model(self, model: Any, checkpoint_files: list[str], **_others: Any) -> None:
        request = self.quantization_config
        self.layers: dict[str, dict[str, str]] = {}
        """The keys of each quantised layer's parts, by the key that its plain weight would have."""
        self.sizes: dict[str, float] = {}
        """The bytes of an element, for each of the model's weights that will be quantised."""
        self.sources: dict[int, Quantized] = {}
        self.errors: list[Exception] = []
        if request.description is not None:
            self.layout = Layout(request.description)
            files = (modeling_utils.load_state_dict(it, "meta") for it in checkpoint_files)
            self.stored = {key: it for file in files for key, it in file.items()}
            self.layers = _layers(self.layout, self.stored)
            # Some families' quantised checkpoints have a module for each expert.
            method = SimpleNamespace(quant_method=request.description.get("quant_method"))
            HfQuantizer._convert_model_for_quantization(SimpleNamespace(**{_KEY: method}), model)
        elif request.scheme is not None:
            self._choose(model, request.scheme)

    def _choose(self, model: Any, scheme: Scheme) -> None:
        for module in filter(Experts._should_fuse, model.modules()):
            if (recipe := Experts._recipe_of(module)) is not None:
                change_class(module, subclass(type(module), Experts, recipe))
        chosen = choose(model, {})
        self.group = group_for(chosen.values())
        keys = {f"{name}.{it}" for name, layer in chosen.items() for it in weights_of(layer)}
        keys -= {it for pair in model.all_tied_weights_keys.items() for it in pair}
        self.sizes = dict.fromkeys(keys, 1.0 if scheme == "fp8" else 0.625)

    def update_weight_conversions(self, conversions: list[Any], model: Any) -> list[Any]:
        """Finds where each layer will go, which a device map must know first."""
        state, prefix = model.state_dict(), model.base_model_prefix
        steps: Any = [[it for it in conversions if isinstance(it, kind)] for kind in _STEPS]
        none: Any = [], []
        for key, parts in self.layers.items():
            size = 1.0625 if self.stored[parts[self.layout.parts[0]]].dtype in _FP8 else 0.625
            for how in (steps, none):
                self.sizes[rename_source_key(key, *how, prefix, state)[0]] = size
        return conversions

    def param_needs_quantization(self, model: Any, param_name: str, **_others: Any) -> bool:
        return param_name in self.sizes

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        return self.sizes.get(param_name, param.element_size())

    def get_quantize_ops(self) -> "_Quantizer":
        return self

    def convert(self, tensors: Mapping[str, Any], model: Any, **_others: Any) -> dict[str, Any]:
        tensors = {key: it[0] if isinstance(it, list) else it for key, it in tensors.items()}
        weights = {}
        for key, tensor in tensors.items():
            try:
                weights[key] = self._weight(model, key, tensor)
            except Exception as error:
                # transformers would log it, and raise one that names no cause.
                self.errors.append(
                    ValueError(f"{key}: {error}") if type(error) is ValueError else error
                )
        for numbers in filter(is_coded, tensors.values()):
            for source in sources_of(numbers):
                self.sources.pop(source, None)
        return weights

    def _weight(self, model: Any, key: str, tensor: Tensor) -> Tensor:
        name, _, own = key.rpartition(".")
        module = model.get_submodule(name)
        wanted = getattr(module, own)
        if is_coded(tensor):
            is_turned = tensor.shape[-1] != 1
            numbers = tensor.mT if is_turned else tensor
            if numbers.shape[-1] != 1:
                raise ValueError("transformers rearranges its columns, which are quantised")
            plain, device = gathered(self.sources, numbers), self.device_of(key)
            layout = _written(self.layout, self.quantization_config.description, plain)
            weight = from_plain(
                plain, layout, wanted.dtype, device, is_turned or is_transposed(module)
            )
        else:
            weight = nn.Parameter(tensor.to(wanted.dtype))
        if weight.shape != wanted.shape:
            raise ValueError(
                f"the checkpoint has {list(weight.shape)}, and the model {list(wanted.shape)}"
            )
        if not self.layers and key in self.sizes:
            setattr(module, own, weight)
            quantise(module, [own], self.quantization_config.scheme, self.group)
        return weight  # type: ignore[no-any-return]

    def device_of(self, key: str) -> Any:
        return transformers.integrations.accelerate.get_device(self.device_map, key)

    def shown(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """The checkpoint, with one weight in place of each layer's parts."""
        keys = {it for parts in self.layers.values() for it in parts.values()}
        shown = {key: it for key, it in state.items() if key not in keys}
        for source, (key, parts) in enumerate(self.layers.items()):
            if parts[self.layout.parts[0]] in state:
                shown[key] = _Layer(self, source, key, {it: state[parts[it]] for it in parts})
        return shown

    def check(self, model: Any, found: Any) -> None:
        """transformers only warns of what it could not place, and makes up the missing weights."""
        if self.errors:
            raise self.errors[0]
        if not self.layers:
            return
        scales = self.layout.separator + self.layout.parts[1]
        if unread := [it for it in found.unexpected_keys if it.endswith(scales)]:
            raise ValueError(f"the checkpoint has {min(unread)}, which is no quantised layer's")
        missing = found.missing_keys - {
            it for pair in model.all_tied_weights_keys.items() for it in pair
        }
        if missing and (unplaced := found.unexpected_keys & self.sizes.keys()):
            raise ValueError(
                f"{type(model).__name__} has no place for the quantised {min(unplaced)}, and the "
                f"checkpoint lacks {min(missing)}"
            )

    def postprocess_model(self, model: Any, **_others: Any) -> None:
        """The model is then as if optimize had quantised it, and is described when it is saved."""
        self.remove_quantization_config(model)


_STEPS = WeightRenaming, WeightConverter


class _Layer:
    """Is read as a slice of a safetensors file is, and moved as a tensor."""

    def __init__(self, owner: _Quantizer, source: int, key: str, parts: dict[str, Any]) -> None:
        self._owner, self._source, self._key, self._parts = owner, source, key, parts

    def __getitem__(self, _all: object) -> "_Layer":
        return self

    def to(self, **_place: Any) -> Tensor:
        if self._owner.errors:
            raise self._owner.errors[0]
        parts = {name: it[...] for name, it in self._parts.items()}
        plain = self._owner.sources[self._source] = read(self._owner.layout, self._key, parts)
        return numbered(plain.shape, self._source)


def _layers(layout: Layout, stored: Mapping[str, Tensor]) -> dict[str, dict[str, str]]:
    """Those that have codes. Any other fp8 tensor would pass for a plain weight, and is refused."""
    owners: dict[str, dict[str, str]] = {}
    for key in stored:
        layer, _, part = key.rpartition(layout.separator)
        if part != "bias":
            owners.setdefault(layer, {})[part] = key
    codes, end = layout.parts[0], ".weight" if layout.separator == "." else ""
    layers = {
        layer + end: parts
        for layer, parts in owners.items()
        if codes in parts and is_coded(stored[parts[codes]])
    }
    taken: Iterable[str] = {it for parts in layers.values() for it in parts.values()}
    if unread := [key for key, it in stored.items() if it.dtype in _FP8 and key not in taken]:
        raise ValueError(
            f"the checkpoint has {unread[0]} in fp8, but not as its layout has a layer"
        )
    if not layers:
        raise ValueError(f"the checkpoint has a {_KEY}, but no layer with codes in {codes}")
    return layers


def _written(layout: Layout, description: Any, plain: Quantized) -> Layout:
    """The layout in which it is saved: its own if we write that, or else compressed-tensors'."""
    if description.get("quant_method") in ("compressed-tensors", "fp8"):
        return layout
    if plain.format != "int4":
        return Layout.of(plain.format)
    zeros = plain.zeros is not None or not description.get("sym", False)
    order = plain.order is not None or description.get("desc_act") is True
    return Layout.of("int4", description["group_size"], zeros=zeros, order=order)


def _showing(convert_and_load: Any) -> Any:
    @wraps(convert_and_load)
    def run(model: Any, state_dict: Any, load_config: Any, *args: Any, **kwargs: Any) -> Any:
        quantizer = load_config.hf_quantizer
        if not isinstance(quantizer, _Quantizer):
            return convert_and_load(model, state_dict, load_config, *args, **kwargs)
        quantizer.device_map = load_config.device_map
        result = convert_and_load(model, quantizer.shown(state_dict), load_config, *args, **kwargs)
        quantizer.check(model, result[0])
        return result

    return run


# A quantiser has no other way to the checkpoint's tensors. Any other load is as it was.
modeling_utils.convert_and_load_state_dict_in_model = _showing(
    modeling_utils.convert_and_load_state_dict_in_model
)
