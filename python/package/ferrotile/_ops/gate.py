"""The gated activations."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import torch
from torch import Tensor, contiguous_format, empty_like
from torch.compiler import is_compiling

from .. import _native
from .._dispatch.autograd import Backward
from .._dispatch.operation import define
from .quantize import Block, Quantized, Rule, quantized, sides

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
        return _gated(*_halves(gate, up), act, quant_dtype, **quantization)
    if quantization:
        raise ValueError(f"{' and '.join(quantization)} cannot be given without quant_dtype")
    run = _ACT_MUL[0 if is_compiling() else _native.route(gate, up)]
    result: Tensor = run(gate, up, act)
    return result


def _gated(
    gate: Tensor,
    up: Tensor,
    act: Activation,
    dtype: torch.dtype,
    block: Block = "row",
    scale_dtype: torch.dtype = torch.float32,
    scale_rule: Rule = "round_up",
    quant_max: float | None = None,
    static_scale: Tensor | None = None,
    scale_out: Tensor | None = None,
) -> Quantized:
    options = (act, sides(block), scale_rule, quant_max)
    return quantized((gate, up, static_scale), dtype, scale_dtype, scale_out, options)


def _halves(gate: Tensor, up: Tensor | None) -> tuple[Tensor, Tensor]:
    if up is not None:
        return gate, up
    if gate.dim() == 0 or gate.shape[-1] % 2 != 0:
        raise ValueError(
            f"gate has shape {list(gate.shape)}, but without up it needs an even last dimension"
        )
    half = gate.shape[-1] // 2
    return gate.narrow(-1, 0, half), gate.narrow(-1, half, half)


def _fake(gate: Tensor, up: Tensor | None, _act: str) -> Tensor:
    return empty_like(_halves(gate, up)[0], memory_format=contiguous_format)


def _run(gate: Tensor, up: Tensor | None, act: str) -> Tensor:
    gate, up = _halves(gate, up)
    out = empty_like(gate, memory_format=contiguous_format)
    _native.quantize((gate, up, None), (out, None), (act, (1, 0), "round_up", None))
    return out


def _rule(
    ctx: Any, needs: Sequence[bool], _result: Tensor, gate: Tensor, up: Tensor | None, act: str
) -> Backward:
    ctx.save_for_backward(gate, up)

    def backward(gate: Tensor, up: Tensor | None, dy: Tensor) -> dict[int, Tensor]:
        run = _BACKWARD[0 if is_compiling() else _native.route(gate, up, dy)]
        wanted = [at for at in (0, 1) if needs[at]]
        return dict(zip(wanted, run(gate, up, dy, act, needs[:2]), strict=True))

    return backward


def _allocate(
    gate: Tensor, _up: object, _dy: object, _act: str, wanted: Sequence[bool]
) -> list[Tensor]:
    return [empty_like(gate, memory_format=contiguous_format) for it in wanted if it]


def _run_backward(
    gate: Tensor, up: Tensor | None, dy: Tensor, act: str, wanted: Sequence[bool]
) -> list[Tensor]:
    results = _allocate(gate, up, dy, act, wanted)
    dgate, dup = results[0] if wanted[0] else None, results[-1] if wanted[1] else None
    outputs = _halves(results[0], None) if up is None else (dgate, dup)
    _native.act_mul_backward((*_halves(gate, up), dy), outputs, act)
    return results


_ACT_MUL = define("act_mul(Tensor gate, Tensor? up, str act) -> Tensor", _run, _fake, _rule)
_BACKWARD = define(
    "act_mul_backward(Tensor gate, Tensor? up, Tensor gradient, str act, bool[2] wanted)"
    " -> Tensor[]",
    _run_backward,
    _allocate,
)
