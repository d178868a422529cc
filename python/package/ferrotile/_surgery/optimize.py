"""Swaps our kernels into a model, and out again."""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from torch import nn

from .attention import Attention
from .experts import Experts
from .head import Head
from .invariant import make_invariant, uncover
from .layer import Layer
from .mlp import Mlp
from .modules import LayerNorm, Norm, RMSNorm
from .other_norms import OtherNorm
from .quantizing import Scheme, check_scheme, restore_weights, swap_weights
from .swap import Fusion, Swapped, ancestors, change_class, is_wrapped, subclass

_TWINS: dict[type[nn.Module], type[nn.Module]] = {nn.LayerNorm: LayerNorm, nn.RMSNorm: RMSNorm}
# A module is taken for the first that it looks like.
_FUSIONS: tuple[type[Fusion], ...] = (Experts, Attention, Layer, Mlp, Head)

# Attributes for `restore`: the class that a norm had, and an encoder layer's way to its fused path.
_WAS, _HAD = "_ferrotile_was", "_ferrotile_had"
# A model with this attribute may replay its steps in transformers' generate.
REPLAYS = "_ferrotile_replays"

_WRAPPED = "it has a forward of its own: swap before whatever wraps it"


@dataclass(frozen=True, match_args=False, kw_only=True, repr=False)
class Report:
    """How many of each kind of module optimize swapped."""

    norms: int
    residuals: int
    """Layers in which a residual's sum is fused into the norm."""
    activations: int
    ropes: int
    linears: int
    """Those that have been quantised, or whose quantised weights have been taken."""
    experts: int = 0
    """Mixtures whose experts have been fused, quantised or both."""
    losses: int = 0
    """Causal models whose head and loss are one operation when they are given labels."""
    left: Mapping[str, str]
    """Why each module that might have been swapped was not, by its name."""

    def __repr__(self) -> str:
        done = (
            f"ferrotile swapped {self.norms} norms, {self.residuals} residual sums, "
            f"{self.activations} gated activations, {self.ropes} RoPEs, {self.linears} "
            f"linear layers, {self.experts} mixtures of experts and {self.losses} losses"
        )
        return "\n".join([done, *(f"  left {line}" for line in _grouped(self.left))])


def replace_norms(model: nn.Module) -> int:
    """Has our kernel compute each layernorm and RMSNorm in `model`, and returns how many.

    The modules stay the same objects, so their parameters and hooks are kept. A class that is not
    PyTorch's own is swapped if a probe shows that we give its results and its gradients. It warns
    of each kind of norm that it leaves, and if it swaps none.
    """
    left: dict[str, str] = {}
    count = _swap_norms(model, left)
    for line in _grouped(left, "the norm {} was not replaced, since {}"):
        warnings.warn(line, stacklevel=2)
    if count == 0 and not left:
        warnings.warn("no norm was replaced: the model has none that is not ours", stacklevel=2)
    return count


def optimize(
    model: nn.Module, *, quantize: Scheme | None = None, invariant: bool = False
) -> Report:
    """Swaps the norms, and fuses residual sums, gated activations, RoPE, experts and the loss.

    A module is swapped only if a probe shows that it still computes the same. Weights that a
    checkpoint gave as codes stay so, and are frozen. On a GPU, transformers' generate then replays
    a captured step.

    Args:
        quantize: "fp8", "int4" or "mxfp4" quantises the other linear layers and experts. They are
            then frozen too, and the model no longer has the exact ones.
        invariant: Puts every product and attention on our kernels, so that a token's logits have
            the same bits in any batch, in training and in generate. A module that this cannot
            cover is a ValueError. It lasts until `restore`.
    """
    check_scheme(quantize)
    left: dict[str, str] = {}
    # Quantising and fusing take a module as it was.
    was_invariant = isinstance(model, nn.Module) and uncover(model) > 0
    norms = _swap_norms(model, left)
    fused = {name: _fuse(model, name, it, left) for name, it in model.named_modules()}
    linears, experts = swap_weights(model, quantize, left)
    for module in model.modules():
        if hasattr(type(module), "_sample") and hasattr(type(module), "generate"):
            vars(module)[REPLAYS] = True
    if invariant or was_invariant:
        make_invariant(model)
    counts = Counter((fused | dict.fromkeys(experts, Experts)).values())
    report = Report(
        norms=norms,
        residuals=counts[Layer],
        activations=counts[Mlp],
        ropes=counts[Attention],
        linears=len(linears),
        experts=counts[Experts],
        losses=counts[Head],
        left=left,
    )
    if not (norms or linears or any(counts) or invariant):
        warnings.warn(repr(report), stacklevel=2)
    return report


def restore(model: nn.Module) -> int:
    """Undoes replace_norms and optimize, and returns how many of the model's parts that changes.

    A quantised layer gets its dequantised weight.
    """
    count = uncover(model) + restore_weights(model)
    for module in model.modules():
        original = vars(module).pop(_WAS, None) or vars(type(module)).get("_original")
        if original is not None and isinstance(module, Norm | Swapped):
            count += not isinstance(module, Head)
            change_class(module, original)
        vars(module).pop(REPLAYS, None)
        if _HAD in vars(module):
            module.activation_relu_or_gelu = vars(module).pop(_HAD)
    return count


def _swap_norms(model: nn.Module, left: dict[str, str]) -> int:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    count = 0
    for name, module in model.named_modules():
        if isinstance(module, Norm | Swapped):
            continue
        ours, kind = _TWINS.get(type(module)), type(module).__name__
        if ours is None and (recipe := OtherNorm._recipe_of(module)) is not None:
            ours = subclass(type(module), OtherNorm, recipe)
        if ours is not None and not is_wrapped(module):
            if type(module) in _TWINS:
                vars(module)[_WAS] = type(module)
            change_class(module, ours)
            count += 1
        elif ours is not None:
            left[name] = _WRAPPED
        elif "Norm" in kind or isinstance(module, tuple(_TWINS)):
            left[name] = f"{kind} is not known to compute what we do"
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer) and any(
            isinstance(child, Norm) for child in module.children()
        ):
            # This only admits the layer to a fused path, which never calls its norms.
            vars(module).setdefault(_HAD, module.activation_relu_or_gelu)
            module.activation_relu_or_gelu = 0
    return count


def _fuse(model: nn.Module, name: str, module: nn.Module, left: dict[str, str]) -> type | None:
    """Swaps `module` if it is of a kind that we fuse, and says which fusion that gave."""
    if isinstance(module, Swapped) or not (module._modules or Experts._should_fuse(module)):
        return None
    kind = next((it for it in _FUSIONS if it._should_fuse(module)), None)
    if kind is None:
        return None
    recipe = kind._recipe_within(module, ancestors(model, name))
    if recipe is not None and is_wrapped(module):
        left[name] = _WRAPPED
        return None
    if recipe is not None:
        change_class(module, subclass(type(module), kind, recipe))
    if recipe is None or not kind._is_fused_by(recipe):
        left[name] = f"{type(module).__name__} has no {kind._fuses} that we could confirm"
        return None
    return kind


def _grouped(left: Mapping[str, str], form: str = "{}: {}") -> list[str]:
    """A line for each reason."""
    names: dict[str, list[str]] = {}
    for name, reason in left.items():
        names.setdefault(reason, []).append(name)
    return [
        form.format(repr(first), reason) + (f" (and {len(others)} more)" if others else "")
        for reason, (first, *others) in names.items()
    ]
