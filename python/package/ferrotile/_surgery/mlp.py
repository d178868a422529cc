"""Gated MLPs, whose activation and product become one kernel."""

from itertools import permutations, product
from typing import Any, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._ops.gate import Activation, act_mul
from . import probe
from .facts import Facts
from .forget import forgetting
from .fp8 import Codes, Coding, Fed, shared_coding
from .support import edited, is_too_small, needs_gradient, takes
from .swap import Fusion, change_class, is_bare, is_current, only_input, subclass
from .watch import GATE, Watch

# The size of each token's values. The middle ones tell one activation from another.
_SIZES = {
    torch.float32: (1e-6, 0.1, 1, 3, 30, 1e8),
    torch.bfloat16: (1e-6, 0.1, 1, 3, 30, 1e8),
    torch.float16: (0.1, 0.3, 1, 3, 10, 30),
}


class MlpRecipe(NamedTuple):
    inputs: tuple[str, ...]
    """The gate's layer and the other, or one whose result has both as its halves."""
    down: str
    act: Activation
    skipped: tuple[str, ...]
    """The children that no longer run, such as the activation."""
    facts: Any = None


class Mlp(Fusion, Fed):
    _recipe: MlpRecipe
    _fuses = "gated activation"

    @staticmethod
    def _should_fuse(module: nn.Module) -> bool:
        return "MLP" in type(module).__name__ or Mlp._recipe_of(module) is not None

    @staticmethod
    def _recipe_of(module: nn.Module) -> Any:
        return _recipe_of(module) if _may_be_one(module) else None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x, (inputs, down, act, *_) = only_input(args, kwargs), self._recipe
        if not isinstance(x, Codes):
            if is_too_small(self, x) or not (takes(x) and _is_as_confirmed(self)):
                return super().forward(*args, **kwargs)
            coding = shared_coding(self, inputs, x)
            x = x if coding is None else coding.encode(x)
        gate = getattr(self, inputs[0])(x)
        up = getattr(self, inputs[1])(x) if len(inputs) > 1 else None
        if not (takes(gate) and (up is None or (takes(up) and _are_alike(gate, up)))):
            return getattr(self, down)(by_torch(gate, up, act))
        coding = None if needs_gradient(up) else shared_coding(self, (down,), gate)
        if coding is None:
            gated = act_mul(gate, up, act)
            with forgetting(gated, lambda: act_mul(gate, up, act), getattr(self, down)):
                return getattr(self, down)(gated)
        result = act_mul(gate, up, act, quant_dtype=coding.dtype, block=coding.block())
        return getattr(self, down)(Codes(result.out, result.scale, gate.dtype))

    def _coding(self, x: Tensor) -> Coding | None:
        coding = shared_coding(self, self._recipe.inputs, x)
        return coding if coding is not None and _is_as_confirmed(self) else None


def _is_as_confirmed(mlp: Mlp) -> bool:
    if not (is_current(mlp) and mlp._recipe.facts.hold(mlp)):
        edited(mlp._original.__name__)
        return False
    children = [mlp._modules.get(name) for name in mlp._recipe.skipped]
    return all(it is None or is_bare(it) for it in children)


def _are_alike(gate: Tensor, up: Tensor) -> bool:
    return (gate.shape, gate.dtype) == (up.shape, up.dtype)


def by_torch(gate: Tensor, up: Tensor | None, act: Activation) -> Tensor:
    gate, up = gate.chunk(2, -1) if up is None else (gate, up)
    if act == "silu":
        return F.silu(gate) * up
    return F.gelu(gate, approximate="tanh" if act == "gelu_tanh" else "none") * up


def _may_be_one(module: nn.Module) -> bool:
    others = [it for it in module.children() if not probe.is_linear(it)]
    is_flat = not any(it._modules or it._parameters for it in others)
    has_own = next(module.parameters(recurse=False), None) is not None
    return is_flat and not has_own and len(list(module.children())) - len(others) in (2, 3)


@probe.remembered
def _recipe_of(module: nn.Module) -> MlpRecipe | None:
    if not probe.has_one_argument(module):
        return None
    linears = tuple(name for name, it in module.named_children() if probe.is_linear(it))
    skipped = tuple(name for name, _ in module.named_children() if name not in linears)
    watch, theirs, steps = Watch(GATE), {}, []
    for dtype in _SIZES:
        theirs[dtype] = _behaviour(module, linears, dtype, watch)
        steps.append(watch.steps)
    facts = Facts(module, watch, linears)
    for (*inputs, down), act in product(permutations(linears), get_args(Activation)):
        recipe = MlpRecipe(tuple(inputs), down, act, skipped, facts)
        if steps[1:] == steps[:-1] and all(
            probe.are_close(probe.attempt(_behaviour, module, linears, dtype, recipe), expected)
            for dtype, expected in theirs.items()
        ):
            return recipe
    return None


def _behaviour(
    module: nn.Module, linears: tuple[str, ...], dtype: torch.dtype, how: Watch | MlpRecipe
) -> list[Tensor]:
    """Its result, what each linear layer was given, and the gradients of those."""
    sizes = torch.tensor(_SIZES[dtype], dtype=torch.float32)[:, None]
    widths = [getattr(module, name).out_features for name in linears]
    x, *results = leaves = [
        (probe.normal((2, len(sizes), width), seed) * sizes).to(dtype).requires_grad_()
        for seed, width in enumerate((min(widths), *widths))
    ]
    stubs = dict(zip(linears, map(probe.Stub, results), strict=True))
    twin = probe.twin_of(module, stubs)
    if isinstance(how, Watch):
        how.run(twin, x, known=results)
    else:
        change_class(twin, subclass(type(module), Mlp, how))
    for stub in stubs.values():
        stub.inputs.clear()
    result = twin(x)
    return probe.with_gradients([result, *(it for s in stubs.values() for it in s.inputs)], leaves)
