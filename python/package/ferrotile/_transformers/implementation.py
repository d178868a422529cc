"""The attention implementation, and its mask function. Importing it registers both."""

import sys
from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from transformers import masking_utils
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import AttentionInterface

from .._ops.attention import attention
from .._surgery.audit import refusal
from .._surgery.invariant import ATTENTION
from .band import Band

# What a model's own attention may take, and we compute too.
_KNOWN = {"scaling", "dropout", "softcap", "s_aux", "sliding_window", "is_causal"}


def forward(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    _is_invariant: bool = False,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """Takes [B, H, S, D], and gives [B, S, H, D]."""
    own, names = _own_attention(type(module))
    q, k, v = (it.transpose(1, 2) for it in (query, key, value))
    if torch.is_autocast_enabled(q.device.type):
        q, k, v = (it.to(torch.get_autocast_dtype(q.device.type)) for it in (q, k, v))
    (batch, queries, _, width), mask = q.shape, attention_mask
    shape, options = (batch, 1, queries, k.shape[1]), None
    if isinstance(mask, Band):
        options = mask.options if mask.dense is None and mask.shape == shape else None
    elif mask is None:
        causal = kwargs.get("is_causal")
        causal = queries > 1 and (getattr(module, "is_causal", True) if causal is None else causal)
        options = {"causal": bool(causal)}
        if causal and queries < k.shape[1]:
            # As in PyTorch's own, the first query is then at the first key.
            options["k_ends"] = q.new_full((batch,), queries, dtype=torch.int32)
    if (
        options is None
        or kwargs.get("dropout")
        or kwargs.get("output_attentions")
        or any(kwargs.get(name) is not None for name in names)
        or not (q.dtype == k.dtype == v.dtype and q.dtype in (torch.float16, torch.bfloat16))
        or not (k.shape == v.shape and k.shape[0] == batch and width % 8 == 0 and width <= 256)
    ):
        if _is_invariant:
            raise refusal(
                "",
                module,
                f"we have no kernel for its mask, its dropout or these {q.dtype} heads of {width}",
            )
        if options is not None and mask is None and options["causal"]:
            mask = Band(shape, query.dtype, query.device, **options)
        mask = mask.elements() if isinstance(mask, Band) else mask
        return own(module, query, key, value, mask, **kwargs)  # type: ignore[no-any-return]
    if "ends" in options:
        q, k, v = (it.flatten(0, 1) for it in (q, k, v))
    extras: dict[str, Any] = {
        "scale": kwargs.get("scaling"),
        "softcap": kwargs.get("softcap"),
        "sinks": kwargs.get("s_aux"),
    }
    return attention(q, k, v, **options, **extras).view(batch, queries, -1, width), None


_OWN: dict[type, tuple[Callable[..., Any], tuple[str, ...]]] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _own_attention(kind: type) -> tuple[Callable[..., Any], tuple[str, ...]]:
    """The eager attention of a class of module, and its arguments that we do not compute."""
    if kind not in _OWN:
        homes = (sys.modules.get(base.__module__) for base in kind.__mro__)
        found = (getattr(home, "eager_attention_forward", None) for home in homes)
        own = next(filter(None, found), sdpa_attention_forward)
        parameters = list(signature(own).parameters.values())[5:]
        names = (
            it.name for it in parameters if it.kind != it.VAR_KEYWORD and it.name not in _KNOWN
        )
        _OWN[kind] = own, tuple(names)
    return _OWN[kind]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def make_mask(**given: Any) -> Tensor | None:
    """A band if the mask is one, and otherwise what eager attention takes."""
    parts = parts_of(given.get("mask_function", masking_utils.causal_mask_function))
    options = None if "other" in parts else _options(parts, **given)
    if options is None:
        return masking_utils.eager_mask(**given)  # type: ignore[no-any-return]
    shape = (given["batch_size"], 1, given["q_length"], given["kv_length"])
    return Band(shape, given.get("dtype", torch.float32), given.get("device", "cpu"), **options)


def parts_of(function: Any) -> dict[str, Any]:
    """The conditions that a mask function joins, each with what it was made of."""
    is_theirs = getattr(function, "__module__", None) == masking_utils.__name__
    maker = function.__qualname__.partition(".")[0] if is_theirs else None
    held = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    match maker:
        case "bidirectional_mask_function":
            return {}
        case "causal_mask_function":
            return {"causal": True}
        case "sliding_window_overlay":
            return {"window": held[0]}
        case "packed_sequence_mask_function":
            return {"packed": held[0]}
        # Within a packed sequence, positions differ as indices do.
        case "remap_positions_for_packed_sequence":
            return parts_of(next(filter(callable, held)))
        case "and_masks":
            found = [item for part in held[0] for item in parts_of(part).items()]
            return dict(found) if len(dict(found)) == len(found) else {"other": True}
    return {"other": True}


def _options(
    parts: dict[str, Any],
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | None = None,
    device: Any = "cpu",
    **_others: Any,
) -> dict[str, Any] | None:
    """Those of `attention` that give the mask, if any do."""
    options: dict[str, Any] = {name: parts[name] for name in ("causal", "window") if name in parts}
    # The key after the last query's own. With a static cache it is on the device.
    last = q_offset + (q_length - kv_offset) if "causal" in parts else kv_length
    is_at_end = not isinstance(last, Tensor) and last == kv_length
    if "window" in parts and "causal" not in parts:
        return None
    if (packed := parts.get("packed")) is not None:
        if (
            attention_mask is not None
            or not is_at_end
            or packed.shape != (batch_size, kv_length)
            or q_length != kv_length
        ):
            return None
        is_last = nn.functional.pad(packed.diff() != 0, (0, 1), value=True)
        return options | {"ends": is_last.flatten().nonzero()[:, 0].int() + 1}
    starts = torch.zeros(batch_size, dtype=torch.int32, device=device)
    ends = (starts + last).int()
    if attention_mask is not None:
        keys = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        keys = keys[:, kv_offset : kv_offset + kv_length].expand(batch_size, -1)
        keys = keys & (torch.arange(kv_length, device=device) < last)
        starts, count = keys.int().argmax(1).int(), keys.sum(1, dtype=torch.int32)
        runs = (keys[:, 1:] > keys[:, :-1]).sum(1) + keys[:, 0]
        left, right, holes = (
            torch.stack([starts > 0, starts + count < ends, runs > 1]).any(1).tolist()
        )
        if holes or (right and not is_at_end):
            return None
        options |= {"k_starts": starts} if left else {}
        options |= {"k_ends": starts + count, "pad_queries": True} if right else {}
    return options if is_at_end else options | {"k_ends": ends}


def _whole_mask(*, kv_length: int, kv_offset: int = 0, **given: Any) -> Tensor | None:
    """It has the keys that a sliding cache has dropped too, since sums go by their positions."""
    return make_mask(kv_length=kv_offset + kv_length, **given)  # type: ignore[no-any-return]


def _invariant(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **kwargs: Any
) -> Any:
    if isinstance(attention_mask, Band) and (dropped := attention_mask.shape[3] - key.shape[2]) > 0:
        key, value = (nn.functional.pad(it, (0, 0, dropped, 0)) for it in (key, value))
    return forward(module, query, key, value, attention_mask, True, **kwargs)


for _name, _attend, _mask in (
    ("ferrotile", forward, make_mask),
    (ATTENTION, _invariant, _whole_mask),
):
    AttentionInterface.register(_name, _attend)
    masking_utils.AttentionMaskInterface.register(_name, _mask)
