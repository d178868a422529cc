"""The experts of transformers' mixtures, which become one operation.

Their loop branches on the router's choices, so one run cannot say what every run does. But a class
that takes transformers' implementations of experts declares that it is two products around its
`_apply_gate`. So that is watched, and the loop is compared with the formula too.
"""

import copy
import inspect
import math
from itertools import product
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor, nn

from .._ops.experts import experts
from .._ops.gate import Activation
from . import probe
from .facts import Facts
from .holder import Holder, hold, is_for_packed
from .mlp import by_torch
from .packed import Packed, matrices_of, packed_in
from .support import HALVES, edited, needs_gradient, product_type, takes
from .swap import Fusion, is_bare, is_current, with_parameters
from .watch import CLAMPED_GATE, Watch

STACKS = ("gate_up_proj", "down_proj")
_BIASES = tuple(f"{it}_bias" for it in STACKS)

# The implementations that are known to be the formula. A user's own may do more.
_USUAL = (None, "eager", "auto", "batched_mm", "grouped_mm")
_SIZES = (1e-6, 0.1, 1, 3, 30, 1e3, 1e8)
_WIDTH = 8


class Gate(NamedTuple):
    """The options of `experts`."""

    activation: Activation
    interleaved: bool
    limit: float | None
    alpha: float | None

    def of(self, both: Tensor) -> Tensor:
        gate, up = (both[..., ::2], both[..., 1::2]) if self.interleaved else both.chunk(2, -1)
        if self.limit is not None:
            gate, up = gate.clamp(max=self.limit), up.clamp(-self.limit, self.limit)
        if self.alpha is None:
            return by_torch(gate, up, self.activation)
        return gate * (gate * self.alpha).sigmoid() * (up + 1)


class ExpertsRecipe(NamedTuple):
    gate: Gate
    is_transposed: bool
    has_bias: bool
    facts: Any


class Experts(Fusion, Holder):
    _recipe: ExpertsRecipe
    _fuses = "experts"
    config: Any

    @staticmethod
    def _should_fuse(module: nn.Module) -> bool:
        return any(getattr(module._parameters.get(it), "ndim", 0) == 3 for it in STACKS)

    @staticmethod
    def _recipe_of(module: nn.Module) -> Any:
        return _recipe_of(module) if _is_declared(module) else None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 3:
            call = inspect.signature(self._original.forward).bind(self, *args, **kwargs)
            args, kwargs = call.args[1:], call.kwargs
        if kwargs or len(args) != 3 or not (takes(args[0]) and self._is_as_confirmed()):
            return super().forward(*args, **kwargs)
        (x, indices, weights), recipe = args, self._recipe
        dtype = product_type(x)
        gate_up, down = (_operand(getattr(self, it), dtype, recipe) for it in STACKS)
        if gate_up is None or down is None:
            return super().forward(*args)
        biases = [getattr(self, it) if recipe.has_bias else None for it in _BIASES]
        result = experts(
            x.to(dtype),
            indices,
            weights,
            gate_up,
            down,
            gate_up_bias=biases[0],
            down_bias=biases[1],
            activation=recipe.gate.activation,
            interleaved=recipe.gate.interleaved,
            limit=recipe.gate.limit,
            alpha=recipe.gate.alpha,
        )
        return result.to(x.dtype)

    def _is_as_confirmed(self) -> bool:
        if not (is_current(self) and self._recipe.facts.hold(self)):
            edited(self._original.__name__)
            return False
        activation = self._modules.get("act_fn")
        is_usual = self.config._experts_implementation in _USUAL
        return is_usual and (activation is None or is_bare(activation))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if packed_in(self):
            hold(self)


def _operand(stack: Tensor, dtype: torch.dtype, recipe: ExpertsRecipe) -> Any:
    """None if our kernels do not take it."""
    if isinstance(stack, Packed):
        return matrices_of(stack) if is_for_packed(dtype) and not needs_gradient(stack) else None
    if not (dtype in HALVES and stack.dtype == dtype and takes(stack)):
        return None
    return stack.mT if recipe.is_transposed else stack


def _is_declared(module: Any) -> bool:
    scope = getattr(type(module).forward, "__globals__", {})
    if scope.get("__name__") != "transformers.integrations.moe":
        return False
    names = {*STACKS, *(_BIASES if getattr(module, "has_bias", False) else ())}
    own = dict(module.named_parameters())
    return own.keys() == names and all(
        it.is_floating_point() and it.dtype.itemsize > 1 for it in own.values()
    )


@probe.remembered
def _recipe_of(module: Any) -> ExpertsRecipe | None:
    count = len(module.down_proj)
    shapes = [(count, 2 * _WIDTH, _WIDTH), (count, _WIDTH, _WIDTH)]
    small = {
        name: torch.empty(shape, device="meta") for name, shape in zip(STACKS, shapes, strict=True)
    }
    small |= {f"{name}_bias": it[..., 0] for name, it in small.items() if module.has_bias}
    small |= {name: small[name].mT for name in STACKS if module.is_transposed}
    twin = probe.twin_of(with_parameters(module, small))
    twin.config = copy.copy(twin.config)
    twin.config._experts_implementation_internal = "eager"
    watch = Watch(CLAMPED_GATE)
    gate = _gate_of(twin, watch)
    if gate is None or not all(_is_formula(twin.train(it), gate) for it in (False, True)):
        return None
    watch.names |= {"_apply_gate", "is_transposed", "has_bias", "has_gate", "has_post_expert_norm"}
    return ExpertsRecipe(gate, module.is_transposed, module.has_bias, Facts(module, watch))


def _gate_of(twin: Any, watch: Watch) -> Gate | None:
    def behaviour(call: Any, sizes: Any) -> list[Tensor]:
        both = probe.normal((4, len(sizes), 4 * _WIDTH), 0) * torch.tensor(sizes)[:, None]
        return probe.with_gradients([call(both.requires_grad_())], [both])

    gating = with_parameters(twin, {})
    vars(gating)["forward"] = gating._apply_gate
    watch.run(gating, probe.normal((3, 2 * _WIDTH), 0).requires_grad_())
    read: list[Any] = [getattr(twin, it, None) for it in watch.names]
    read += [it for step in watch.steps for it in step[1:]]
    numbers = {float(it) for it in read if type(it) in (int, float) and 0 < it < math.inf}
    # A clamp is not smooth, so there may be only the two of a limit, and the values must pass that.
    clamps = [step for step in watch.steps if step[0] == "clamp"]
    clamps = [it for it in clamps if len(it) == 1 or not all(map(math.isinf, it[1:]))]
    limits = {0: [None], 2: numbers}.get(len(clamps), ())
    forms = [(it, None) for it in get_args(Activation)] + [("silu", it) for it in numbers]
    for limit, is_interleaved, (activation, alpha) in product(limits, (False, True), forms):
        gate, sizes = Gate(activation, is_interleaved, limit, alpha), (*_SIZES, limit or 1)
        if probe.are_close(behaviour(gate.of, sizes), behaviour(twin._apply_gate, sizes)):
            return gate
    return None


def _is_formula(twin: Any, gate: Gate) -> bool:
    """Whether the class's own loop, and its gradients, are the products around `gate`."""
    x = probe.normal((len(_SIZES), _WIDTH), 1) * torch.tensor(_SIZES)[:, None]
    indices = probe.normal((len(x), len(twin.down_proj)), 2).argsort()[:, :2]
    weights = probe.normal(indices.shape, 3).requires_grad_()
    rows = x.requires_grad_()[:, None, None]
    for name, after in zip(STACKS, (gate.of, torch.positive), strict=True):
        matrices = getattr(twin, name)[indices]
        rows = rows @ (matrices if twin.is_transposed else matrices.mT)
        bias = getattr(twin, f"{name}_bias")[indices, None] if twin.has_bias else 0
        rows = after(rows + bias)
    results = (rows[:, :, 0] * weights[..., None]).sum(1), twin(x, indices, weights)
    return probe.are_close(*(probe.with_gradients([it], [x]) for it in results))
