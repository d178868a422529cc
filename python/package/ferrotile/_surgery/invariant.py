"""Makes a model's bits for a token the same in any batch, and keeps them so as the model changes.

Modules get stand-ins for PyTorch's products. The first call after each change is watched, and
refused if anything else could vary.
"""

import threading
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from .audit import Audit, refusal
from .experts import Experts
from .mlp import Mlp
from .probe import is_linear
from .products import Covered, Within
from .support import LACKED, STEADY
from .swap import Swapped, change_class, is_wrapped, subclass

ATTENTION = "ferrotile-invariant"
# On the module whose calls are reviewed: its name, and the attention that it had.
_MARK = "_ferrotile_invariant"
_INPUTS = ("input_ids", "inputs_embeds")

# The structures whose calls have been found invariant.
_CONFIRMED: set[Any] = set()
_watching = threading.local()


def is_invariant(module: Any) -> bool:
    return _MARK in vars(module)


def make_invariant(model: nn.Module) -> None:
    """If it raises, nothing of this is left on the model."""
    names = {module: name for name, module in model.named_modules()}
    whole: Any = next((it for it in names if hasattr(type(it), "base_model_prefix")), None)
    entry: Any = model if whole is None else whole.base_model
    if not is_invariant(entry):
        vars(entry)[_MARK] = names[entry], whole and entry.config._attn_implementation
        entry.register_forward_pre_hook(before, with_kwargs=True)
        entry.register_forward_hook(after, always_call=True)
    modes = {module: module.training for module in names}
    try:
        cover(model, "")
        if whole is not None:
            entry.config._attn_implementation = ATTENTION
            reads_tokens = entry.main_input_name == "input_ids"
            if reads_tokens and not (
                entry.config.is_encoder_decoder or entry.device.type == "meta"
            ):
                with torch.no_grad():
                    entry.eval()(torch.zeros(1, 2, dtype=torch.int64, device=entry.device))
    except BaseException:
        uncover(model)
        raise
    finally:
        for module, mode in modes.items():
            module.training = mode


def cover(model: nn.Module, prefix: str = "") -> None:
    """Those that hold a stack of layers are left, so that fused layers run as quickly as before."""
    fused = (it for it in model.modules() if isinstance(it, Mlp | Experts))
    activations = {child for it in fused for child in it.children() if not is_linear(child)}
    for name, module in model.named_modules(prefix=prefix):
        kinds = getattr(module, "rope_type", None)
        for kind in kinds.values() if isinstance(kinds, dict) else [kinds]:
            if isinstance(kind, str) and ("dynamic" in kind or kind == "longrope"):
                raise refusal(name, module, f"{kind} RoPE goes by the batch's longest sequence")
        if isinstance(module, Swapped):
            vars(module)[STEADY] = True
        if (
            isinstance(module, Swapped | nn.Embedding)
            or is_invariant(module)
            or module in activations
        ):
            continue
        if any(isinstance(it, nn.ModuleList) for it in module.modules()):
            continue
        if not is_wrapped(module):
            if type(module).forward is not nn.Module.forward:
                change_class(module, subclass(type(module), Covered, None))
        elif not isinstance(module.forward, Within):
            vars(module)["forward"] = Within(module.forward)


def uncover(model: nn.Module) -> int:
    """Undoes make_invariant, and returns how many modules that changes."""
    count = 0
    for module in model.modules():
        vars(module).pop(STEADY, None)
        if isinstance(forward := vars(module).get("forward"), Within):
            vars(module)["forward"], count = forward.__wrapped__, count + 1
        if isinstance(module, Covered) and "_original" in vars(type(module)):
            change_class(module, module._original)
            count += 1
        if is_invariant(module):
            _, attention = vars(module).pop(_MARK)
            if attention is not None:
                module.config._attn_implementation = attention  # type: ignore[union-attr]
            for hooks in (module._forward_pre_hooks, module._forward_hooks):
                for key in [key for key, hook in hooks.items() if hook in (before, after)]:
                    del hooks[key]
                    module._forward_pre_hooks_with_kwargs.pop(key, None)
                    module._forward_hooks_always_called.pop(key, None)
    return count


def before(entry: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Pickled models name this hook, and the next."""
    name, attention = vars(entry)[_MARK]
    # A KeyboardInterrupt skips the other hook.
    after(entry, args, None)
    if is_compiling():
        raise refusal(name, entry, "torch.compile fuses its arithmetic, so restore the model first")
    if attention is not None and not entry.config._attn_implementation.startswith("ferrotile-"):
        raise refusal(name, entry, f"its attention is now {entry.config._attn_implementation!r}")
    if _structure(entry) not in _CONFIRMED:
        cover(entry, name)
        _watching.audit = Audit({it: key for key, it in entry.named_modules(prefix=name)})
        _watching.audit.__enter__()
    mask, given = kwargs.get("attention_mask"), (*args[:1], *map(kwargs.get, _INPUTS))
    is_text = attention is not None and entry.config.get_text_config() is entry.config
    if is_text and isinstance(mask, Tensor) and mask.dim() == 2 and len(args) < 2:
        length = next(it for it in given if it is not None).shape[1]
        if kwargs.get("position_ids") is None:
            # As generate does, so that padding on the left moves no token.
            kwargs["position_ids"] = (mask.long().cumsum(1) - 1).clamp(min=0)[:, -length:]
    return args, kwargs


def after(entry: nn.Module, _args: Any, result: Any) -> None:
    if (audit := vars(_watching).pop("audit", None)) is not None:
        audit.__exit__(None, None, None)
        if result is not None:
            _CONFIRMED.add(_structure(entry))


def _structure(entry: nn.Module) -> Any:
    """What decides which code a call runs."""
    parts = [torch._C._is_any_autocast_enabled(), frozenset(LACKED)]
    for module in entry.modules():
        own = [it for it in module._parameters.values() if it is not None]
        tensors = tuple((type(it), it.dtype, it.is_cpu) for it in own)
        hooks = len(module._forward_hooks) + len(module._forward_pre_hooks)
        wrapper = type(vars(module).get("forward"))
        parts.append((type(module), wrapper, module.training, hooks, tensors))
    return tuple(parts)
