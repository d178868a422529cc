"""Causal models of transformers, whose head and loss become one operation when there are labels."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_compiling

from .._ops.loss import divided, linear_cross_entropy
from . import probe
from .invariant import cover, is_invariant
from .logits import Logits, Source, deferred
from .products import Covered, linear
from .source import only_argument, source_of
from .support import (
    FEWEST_CPU_TOKENS,
    HALVES,
    edited,
    has_few_tokens,
    is_plain,
    product_type,
    takes,
)
from .swap import Fusion, is_bare, is_current

_HOME, _LOSS = "transformers.loss.loss_utils", "ForCausalLMLoss"


class Head(Fusion):
    _fuses = "loss"
    _shows_signature = True
    loss_function: Callable[..., Tensor]

    @staticmethod
    def _should_fuse(module: nn.Module) -> bool:
        return Head._recipe_of(module) is not None

    @staticmethod
    def _recipe_of(module: nn.Module) -> Any:
        return (
            probe.attempt(_forward_of, module) if hasattr(type(module), "loss_function") else None
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return self._original.forward(self, *args, **kwargs)
        if is_current(self):
            return self._recipe(self, *args, **kwargs)
        edited(self._original.__name__)
        return super().forward(*args, **kwargs)

    def _ferrotile_head(self, head: Any, x: Any, labels: Any) -> Any:
        if not isinstance(head, Covered) and is_invariant(self.base_model):
            cover(head)
        is_covered = isinstance(head, Covered)
        is_linear = (head._original if is_covered else type(head)).forward is nn.Linear.forward
        if not (
            labels is not None
            and (
                is_linear and head.bias is None and is_bare(head) and _is_usual(self.loss_function)
            )
            and (
                is_plain(x)
                and is_plain(head.weight)
                and takes(x)
                and x.device == head.weight.device
            )
            and (dtype := product_type(x)) == product_type(head.weight)
            and not torch._C._are_functorch_transforms_active()
        ):
            return head(x)
        # With fewer tokens than x has columns, the weight's float32 gradient outweighs the logits.
        times = x.shape[-1] / FEWEST_CPU_TOKENS
        if dtype in HALVES and not is_covered and has_few_tokens(self, x, times):
            return head(x)
        return deferred(Source(x, head.weight, dtype, linear if is_covered else F.linear))

    def _ferrotile_loss(self, *args: Any, **kwargs: Any) -> Any:
        logits = args[0] if args else kwargs.get("logits")
        if not isinstance(logits, Logits):
            return self.loss_function(*args, **kwargs)
        if (cap := logits.softcap()) is None:
            loss = self.loss_function(*args, **kwargs)
        else:
            loss = _loss(*cap, *args, **kwargs)
        logits.source.outlast_changes()
        return loss


def _loss(
    cap: float | None,
    /,
    logits: Logits,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_others: Any,
) -> Tensor:
    """It takes what transformers' own does."""
    x, weight = logits.source.x, logits.source.weight
    if shift_labels is None:
        shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
    loss = linear_cross_entropy(
        x.flatten(0, -2),
        weight,
        shift_labels.flatten().to(x.device),
        reduction="mean" if num_items_in_batch is None else "sum",
        ignore_index=ignore_index,
        softcap=cap,
    )
    return loss if num_items_in_batch is None else divided(loss, num_items_in_batch)


def _is_usual(loss: Any) -> bool:
    """Whether it is transformers' own for causal models, and nothing that it calls is replaced."""
    scope = getattr(loss, "__globals__", {})
    return (
        (scope.get("__name__"), loss.__name__) == (_HOME, _LOSS)
        and getattr(scope.get("fixed_cross_entropy"), "__globals__", None) is scope
        and getattr(F.cross_entropy, "__globals__", None) is vars(F)
    )


def _forward_of(model: Any) -> Any:
    forward, head = type(model).forward, model.get_output_embeddings()
    source = source_of(forward)
    if source is None or "labels" not in inspect.signature(forward).parameters:
        return None
    calls = {it: source.child(it) for it in ast.walk(source.function) if source.child(it)}
    heads = [it for it, name in calls.items() if model._modules.get(name, False) is head]
    losses: list[Any] = [it for it, name in calls.items() if name == "loss_function"]
    if not (len(heads) == len(losses) == 1 and only_argument(heads[0]) and model.can_generate()):
        return None
    edits = {
        heads[0]: f"{source.this}._ferrotile_head({{func}}, {{args0}}, labels)",
        losses[0].func: f"{source.this}._ferrotile_loss",
    }
    return source.rewritten(edits)
