"""Gated MLPs, whose activation and product become one kernel."""

from itertools import permutations, product
from typing import Any, NamedTuple, get_args

from torch import Tensor, nn

from . import _probe
from ._fp8 import Codes, Coding, Fed, shared_coding
from ._gate import Activation, act_mul
from ._support import needs_gradient, takes
from ._swap import first_input, is_bare


class MlpRecipe(NamedTuple):
    inputs: tuple[str, ...]
    """The gate's layer and the other, or one whose result has both as its halves."""
    down: str
    act: Activation
    skipped: tuple[str, ...]
    """The children that no longer run, such as the activation."""


class Mlp(Fed):
    _recipe: MlpRecipe

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x, (inputs, down, act, _) = first_input(args, kwargs), self._recipe
        if not isinstance(x, Codes):
            if not (takes(x) and self._may_skip()):
                return super().forward(*args, **kwargs)
            coding = shared_coding(self, inputs, x)
            x = x if coding is None else coding.encode(x)
        gate = getattr(self, inputs[0])(x)
        up = getattr(self, inputs[1])(x) if len(inputs) > 1 else None
        coding = None if needs_gradient(up) else shared_coding(self, (down,), gate)
        if coding is None:
            return getattr(self, down)(act_mul(gate, up, act))
        result = act_mul(gate, up, act, quant_dtype=coding.dtype, block=coding.block)
        return getattr(self, down)(Codes(result.out, result.scale, gate.dtype))

    def _may_skip(self) -> bool:
        return all(is_bare(getattr(self, name)) for name in self._recipe.skipped)

    def _coding(self, x: Tensor) -> Coding | None:
        return shared_coding(self, self._recipe.inputs, x) if self._may_skip() else None


def recipe_of(module: nn.Module) -> MlpRecipe | None:
    linears: dict[str, Any] = {n: it for n, it in module.named_children() if _probe.is_linear(it)}
    skipped = tuple(name for name, _ in module.named_children() if name not in linears)
    owners = {name.partition(".")[0] for name, _ in module.named_parameters()}
    if len(linears) not in (2, 3) or owners - set(linears) or len(_probe.arguments(module)) != 1:
        return None
    stubs = {name: _probe.Stub(it.out_features, _probe.SCALES) for name, it in linears.items()}
    twin, x = _probe.twin_of(module, stubs), _probe.normal(_probe.SHAPE)
    recipes = (
        MlpRecipe(tuple(inputs), down, act, skipped)
        for (*inputs, down), act in product(permutations(linears), get_args(Activation))
    )
    found: MlpRecipe | None = _probe.confirm(twin, lambda: twin(x), Mlp, recipes)
    return found
