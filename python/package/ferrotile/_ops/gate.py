"""The gated activations."""

from typing import Any, Literal, overload

import torch
from torch import Tensor, contiguous_format, empty_like

from .._dispatch.autograd import Arguments, Backward, Needs
from .._dispatch.operation import define
from .quantize import Block, Quantized, Rule, quantized

Activation = Literal["silu", "gelu", "gelu_tanh"]


@overload
def act_mul(gate: Tensor, up: Tensor | None = None, act: Activation = "silu") -> Tensor: ...
@overload
def act_mul(
    gate: Tensor,
    up: Tensor | None = None,
    act: Activation = "silu",
    *,
    quant_dtype: torch.dtype,
    block: Block = "row",
    scale_dtype: torch.dtype = torch.float32,
    scale_rule: Rule = "round_up",
    quant_max: float | None = None,
    static_scale: Tensor | None = None,
    scale_out: Tensor | None = None,
) -> Quantized: ...
def act_mul(
    gate: Tensor,
    up: Tensor | None = None,
    act: Activation = "silu",
    *,
    quant_dtype: torch.dtype | None = None,
    **quantization: Any,
) -> Tensor | Quantized:
    """act(gate) * up, computed in float32.

    Args:
        up: Without it, gate and up are the halves of the first argument's last dimension.
        quant_dtype: Quantises the result in the same pass. The other keywords are quantize's.
    """
    if quant_dtype is not None:
        return quantized(*_halves(gate, up), act, quant_dtype, **quantization)
    if quantization:
        raise ValueError(f"{' and '.join(quantization)} cannot be given without quant_dtype")
    result: Tensor = _ACT_MUL({"gate": gate, "up": up, "act": act})
    return result


def _halves(gate: Tensor, up: Tensor | None) -> tuple[Tensor, Tensor]:
    if up is not None:
        return gate, up
    if gate.dim() == 0 or gate.shape[-1] % 2 != 0:
        raise ValueError(
            f"gate has shape {list(gate.shape)}, but without up it needs an even last dimension"
        )
    half = gate.shape[-1] // 2
    return gate.narrow(-1, 0, half), gate.narrow(-1, half, half)


def _allocate(args: Arguments) -> Tensor:
    args["gate"], args["up"] = _halves(args["gate"], args["up"])
    out = args["out"] = empty_like(args["gate"], memory_format=contiguous_format)
    return out


def _rule(ctx: Any, args: Arguments, needs: Needs, _result: Tensor) -> Backward:
    ctx.save_for_backward(args["gate"], args["up"])
    act, wanted = args["act"], ("gate" in needs, "up" in needs)

    def backward(gate: Tensor, up: Tensor | None, dy: Tensor) -> dict[str, Tensor]:
        found = _BACKWARD({"gate": gate, "up": up, "gradient": dy, "act": act, "wanted": wanted})
        return dict(zip(needs, found, strict=True))

    return backward


def _allocate_backward(args: Arguments) -> list[Tensor]:
    gate, up, wanted = args["gate"], args["up"], args["wanted"]
    results = [empty_like(gate, memory_format=contiguous_format) for it in wanted if it]
    apart = results[0] if wanted[0] else None, results[-1] if wanted[1] else None
    args["dgate"], args["dup"] = _halves(results[0], None) if up is None else apart
    args["gate"], args["up"] = _halves(gate, up)
    return results


_ACT_MUL = define("act_mul(Tensor gate, Tensor? up, str act) -> Tensor", _allocate, _rule)
_BACKWARD = define(
    "act_mul_backward(Tensor gate, Tensor? up, Tensor gradient, str act, bool[2] wanted)"
    " -> Tensor[]",
    _allocate_backward,
)
