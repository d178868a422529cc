"""What a call of generate asks for, if a captured step can give that."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, GenerationMixin, generation
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

# Each processor that `sample` has, in its order, with the option and the attribute that give it.
_PROCESSORS = {
    generation.RepetitionPenaltyLogitsProcessor: ("repetition_penalty", "penalty"),
    generation.TemperatureLogitsWarper: ("temperature", "temperature"),
    generation.TopKLogitsWarper: ("top_k", "top_k"),
    generation.TopPLogitsWarper: ("top_p", "top_p"),
    generation.MinPLogitsWarper: ("min_p", "min_p"),
}
_USUAL = {"filter_value": -math.inf, "min_tokens_to_keep": 1}
_CACHES = ("cache", "past_key_values")
_INPUTS = {*_CACHES, "attention_mask", "position_ids", "use_cache", "logits_to_keep"}
_OUTPUTS = ("output_scores", "output_attentions", "output_hidden_states")
# A model that has its own may do anything between two steps.
_METHODS = ("prepare_inputs_for_generation", "_update_model_kwargs_for_generation")


@dataclass(frozen=True)
class Rule:
    """What a capture fixes of the way to choose a token."""

    options: tuple[tuple[str, float], ...]
    """Those of `sample`."""
    held_back: tuple[int, ...]
    """The tokens that are not allowed at first."""
    stops: tuple[int, ...]
    pad: int


@dataclass
class Request:
    tokens: Tensor
    starts: Tensor
    """Each row's padding, which is on the left."""
    unseen: Tensor | int
    """The first tokens of each row, which the penalty ignores."""
    rule: Rule
    least: int
    """The length until which tokens are held back."""
    end: int
    cache_name: str
    inputs: dict[str, Any]
    config: Any
    streamer: Any


def request_of(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    synced_gpus: bool = False,
    streamer: Any = None,
    **inputs: Any,
) -> Request | None:
    """It takes the arguments of transformers' loop."""
    given = {name: it for name, it in inputs.items() if it is not None}
    name = next(filter(given.__contains__, _CACHES), "")
    criteria = {type(it): it for it in stopping_criteria}
    length, stop = (
        criteria.get(it) for it in (generation.MaxLengthCriteria, generation.EosTokenCriteria)
    )
    if (
        synced_gpus
        or torch._C._is_any_autocast_enabled()
        or torch._C._len_torch_dispatch_stack()
        or not (given.keys() <= _INPUTS and given.get("use_cache") and input_ids.numel())
        or type(given.get(name)) is not DynamicCache
        or given[name].offloading
        or any(getattr(generation_config, it, False) for it in (*_OUTPUTS, "is_assistant"))
        or length is None
        or len(stopping_criteria) != 1 + (stop is not None)
        or not _is_usual(model)
        or input_ids.device != model.device
        or (sampling := _sampling(logits_processor, generation_config.do_sample)) is None
        or (starts := _starts(input_ids, given.get("attention_mask"))) is None
    ):
        return None
    options, held_back, least = sampling
    pads = stop is not None and input_ids.shape[0] > 1
    pad = int(generation_config._pad_token_tensor) if pads else 0
    rule = Rule(options, held_back, () if stop is None else _listed(stop.eos_token_id), pad)
    end = max(length.max_length, input_ids.shape[1] + 1)
    ignored = (getattr(it, "prompt_ignore_length", None) for it in logits_processor)
    unseen = next((it for it in ignored if it is not None), 0)
    return Request(
        input_ids, starts, unseen, rule, least, end, name, inputs, generation_config, streamer
    )


def _is_usual(model: Any) -> bool:
    """Whether its steps and its attention are transformers' own, or ours."""
    home = sys.modules.get(type(model).__module__)
    eager = getattr(home, "eager_attention_forward", None)
    attention = ALL_ATTENTION_FUNCTIONS.get(model.config._attn_implementation, eager)
    package = getattr(attention, "__globals__", {}).get("__name__", "").partition(".")[0]
    return package in ("transformers", "ferrotile") and all(
        getattr(getattr(model, it), "__func__", None) is getattr(GenerationMixin, it)
        for it in _METHODS
    )


def _sampling(processors: Any, draws: bool) -> tuple[Any, tuple[int, ...], int] | None:
    """The options, the tokens that are held back, and until what length."""
    options: dict[str, float] = {"temperature": 1.0}
    held_back, least, later = set[tuple[int, ...]](), 0, iter(_PROCESSORS)
    for it in processors:
        is_early = len(options) == 1 + ("repetition_penalty" in options)
        if type(it) is generation.MinLengthLogitsProcessor and is_early:
            least = max(least, it.min_length)
        elif type(it) is generation.MinNewTokensLengthLogitsProcessor and is_early:
            least = max(least, it.prompt_length_to_skip + it.min_new_tokens)
        # This uses up the kinds before it, which may then not follow.
        elif type(it) in later and all(getattr(it, key, to) == to for key, to in _USUAL.items()):
            option, attribute = _PROCESSORS[type(it)]
            options[option] = getattr(it, attribute)
            continue
        else:
            return None
        held_back.add(_listed(it.eos_token_id))
    if not draws:
        options = {name: it for name, it in options.items() if name == "repetition_penalty"}
    return None if len(held_back) > 1 else (tuple(options.items()), min(held_back or [()]), least)


def _starts(tokens: Tensor, mask: Tensor | None) -> Tensor | None:
    if mask is None:
        return tokens.new_zeros(tokens.shape[0])
    if mask.shape != tokens.shape:
        return None
    starts, columns = (mask == 0).sum(1), torch.arange(mask.shape[1], device=mask.device)
    return starts if torch.equal(mask != 0, columns >= starts[:, None]) else None


def _listed(tokens: Tensor) -> tuple[int, ...]:
    return tuple(tokens.flatten().tolist())
