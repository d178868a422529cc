"""Gradients, against PyTorch's in float64. The Rust suite holds each element's bound."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, FLOATS, Recorder, assert_same_bits, normal, wide
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import ferrotile

Function = Callable[..., Sequence[Tensor]]
ROWS, ROW, HEAD = (2, 5, 72), (72,), (16,)
HEADS = [(2, 5, 4, 16), (2, 5, 2, 16)]


@dataclass(frozen=True)
class Case:
    ours: Function
    exact: Function
    shapes: Sequence[Sequence[int]]
    wide: Sequence[int] = ()
    """The inputs that are float32 whatever the others are."""

    def inputs(self, dtype: torch.dtype = torch.bfloat16) -> list[Tensor]:
        return [
            normal(*shape, dtype=torch.float32 if at in self.wide else dtype).requires_grad_()
            for at, shape in enumerate(self.shapes)
        ]


def fused(x: Tensor, r: Tensor, w: Tensor, *more: Tensor, **options: object) -> list[Tensor]:
    bias, input_bias = more or (None, None)
    result = ferrotile.fused_norm(x, ROW, w, bias, residual=r, input_bias=input_bias, **options)
    return [result.out, result.residual]


def added_rms(x: Tensor, r: Tensor, w: Tensor) -> list[Tensor]:
    return [F.rms_norm(x + r, ROW, w + 1, 1e-5), x + r]


def tables(like: Tensor) -> tuple[Tensor, Tensor]:
    angles = torch.arange(30.0, device=like.device).reshape(5, 6)
    return angles.cos(), angles.sin()


def rope(q: Tensor, k: Tensor, *weights: Tensor, interleaved: bool = False) -> Sequence[Tensor]:
    norms = dict(zip(("q_weight", "k_weight")[: len(weights)], weights, strict=True))
    return ferrotile.rope(q, k, *tables(q), interleaved=interleaved, **norms)


def turned(q: Tensor, k: Tensor, *weights: Tensor, interleaved: bool = False) -> list[Tensor]:
    cos, sin = (table[:, None] for table in tables(q))
    first, second = (slice(0, 12, 2), slice(1, 12, 2)) if interleaved else (slice(6), slice(6, 12))
    results = []
    for at, x in enumerate((q, k)):
        x = F.rms_norm(x, HEAD, weights[at], 1e-6) if at < len(weights) else x
        y, a, b = x.clone(), x[..., first], x[..., second]
        y[..., first], y[..., second] = a * cos - b * sin, b * cos + a * sin
        results.append(y)
    return results


def given(x: Tensor, w: Tensor) -> list[Tensor]:
    half = x.new_full((*x.shape[:-1], 1), 0.5, dtype=torch.float32)
    return [ferrotile.fused_norm(x, ROW, w, mean=half, inv_std=3 * half).out]


STYLED = {"rms": True, "weight_offset": 1.0}
CASES = {
    "layer_norm": Case(
        lambda x, w, b: [ferrotile.layer_norm(x, ROWS[1:], w, b)],
        lambda x, w, b: [F.layer_norm(x, ROWS[1:], w, b)],
        [ROWS, ROWS[1:], ROWS[1:]],
    ),
    "bare_layer_norm": Case(
        lambda x: [ferrotile.layer_norm(x, ROW)], lambda x: [F.layer_norm(x, ROW)], [ROWS]
    ),
    "rms_norm": Case(
        lambda x, w: [ferrotile.rms_norm(x, ROW, w)],
        lambda x, w: [F.rms_norm(x, ROW, w, 1e-7)],
        [ROWS, ROW],
        wide=[1],
    ),
    "biases": Case(
        fused,
        lambda x, r, w, b, c: [F.layer_norm(x + c + r, ROW, w, b), x + c + r],
        [ROWS, ROWS, ROW, ROW, ROW],
    ),
    "wide_residual": Case(partial(fused, **STYLED), added_rms, [ROWS, ROWS, ROW], wide=[1]),
    "roundings": Case(
        partial(fused, **STYLED, round_residual=True, round_before_weight=True, save_stats=True),
        added_rms,
        [ROWS, ROWS, ROW],
    ),
    "only_the_sum": Case(lambda x, r: fused(x, r, None)[1:], lambda x, r: [x + r], [ROWS, ROWS]),
    "given_statistics": Case(given, lambda x, w: [(x - 0.5) * 1.5 * w], [ROWS, ROW]),
    "silu": Case(
        lambda g, u: [ferrotile.act_mul(g, u)], lambda g, u: [F.silu(g) * u], [ROWS, ROWS]
    ),
    "gelu_of_halves": Case(
        lambda x: [ferrotile.act_mul(x, act="gelu")],
        lambda x: [F.gelu(x[..., :36]) * x[..., 36:]],
        [ROWS],
    ),
    "rope": Case(partial(rope, interleaved=True), partial(turned, interleaved=True), HEADS),
    "norm_rope": Case(rope, turned, [*HEADS, HEAD, HEAD]),
    "gemm": Case(
        lambda a, b, bias, r: [ferrotile.gemm(a, b, bias, residual=r)],
        lambda a, b, bias, r: [F.linear(a, b, bias) + r],
        [ROWS, (24, 72), (24,), (2, 5, 24)],
    ),
    "gemm_of_columns": Case(
        lambda a, b: [ferrotile.gemm(a, b, transpose_b=False, out_dtype=torch.float32)],
        lambda a, b: [a @ b],
        [ROW, (72, 13)],
    ),
}


@pytest.fixture(params=CASES)
def case(request: pytest.FixtureRequest) -> Iterator[Case]:
    yield CASES[request.param]
    torch.compiler.reset()


def gradients(function: Function, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """For gradients of the results that every type holds, and that must stay as they are."""
    results, seeded = function(*inputs), torch.Generator().manual_seed(1)
    given = [(torch.randint(-32, 32, y.shape, generator=seeded) / 16).to(y) for y in results]
    before = [dy.clone() for dy in given]
    found = torch.autograd.grad(results, [x for x in inputs if x.requires_grad], given)
    assert_same_bits(given, before)
    return found


def assert_near(found: Sequence[Tensor], exact: Sequence[Tensor], dtype: torch.dtype) -> None:
    for got, expected in zip(found, exact, strict=True):
        bound = max(torch.finfo(dtype).eps, 2**-19) * expected.abs().max()
        assert (got.shape, got.device) == (expected.shape, DEVICE)
        assert ((wide(got) - expected).abs() <= bound).all()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, it) for name in CASES for it in FLOATS if "gemm" not in name or it.itemsize == 2],
)
def test_against_float64(name: str, dtype: torch.dtype) -> None:
    inputs = CASES[name].inputs(dtype)
    found = gradients(CASES[name].ours, inputs)
    assert [it.dtype for it in found] == [it.dtype for it in inputs]
    exact = gradients(CASES[name].exact, [wide(x).requires_grad_() for x in inputs])
    assert_near(found, exact, dtype)


def test_each_gradient_alone(case: Case) -> None:
    inputs = case.inputs()
    for at, expected in enumerate(gradients(case.ours, inputs)):
        one = [x.detach().requires_grad_(index == at) for index, x in enumerate(inputs)]
        assert_same_bits(gradients(case.ours, one), [expected])


def test_a_gradient_that_is_expanded_or_transposed(case: Case) -> None:
    inputs = case.inputs()
    y = case.ours(*inputs)[0]
    backward = partial(torch.autograd.grad, y, inputs[0], retain_graph=True)
    dy = torch.randn_like(y.transpose(0, -1), memory_format=torch.contiguous_format)
    for strided in (y.new_ones(()).expand_as(y), dy.transpose(0, -1)):
        assert_same_bits(backward(strided), backward(strided.contiguous()))


def test_no_rows(case: Case) -> None:
    inputs = [x[:0] if x.dim() > 2 else x for x in case.inputs()]
    found = gradients(case.ours, inputs)
    assert [it.shape for it in found] == [x.shape for x in inputs]
    assert inputs[0].numel() > 0 or not any(it.any() for it in found)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints(case: Case, reentrant: bool) -> None:
    def loss(*inputs: Tensor) -> Tensor:
        return sum(y.square().sum() for y in case.ours(*inputs))

    inputs = case.inputs()
    checkpoint(loss, *inputs, use_reentrant=reentrant).backward()
    assert_same_bits([x.grad for x in inputs], torch.autograd.grad(loss(*inputs), inputs))


def test_compiled(case: Case) -> None:
    inputs = case.inputs()
    compiled = torch.compile(case.ours, fullgraph=True, backend="aot_eager", dynamic=True)
    assert_same_bits(gradients(compiled, inputs), gradients(case.ours, inputs))


def test_opcheck(case: Case) -> None:
    with Recorder() as recorder:
        gradients(case.ours, case.inputs())
    for at, (op, args) in enumerate(recorder.calls):
        copies = tuple(
            arg.detach().clone().requires_grad_(at == 0 and arg.requires_grad)
            if isinstance(arg, Tensor)
            else arg
            for arg in args
        )
        assert set(torch.library.opcheck(op, copies).values()) == {"SUCCESS"}


def test_a_module_trains_under_autocast() -> None:
    x, found = normal(6, 64), []
    for norm in (torch.nn.LayerNorm, ferrotile.LayerNorm):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), norm(64)).to(DEVICE)
        torch.nn.init.normal_(model[1].weight)
        with torch.autocast(DEVICE.type, torch.bfloat16):
            y = model(x)
        found.append([y, *torch.autograd.grad((y * x).sum(), model.parameters())])
    assert [it.dtype for it in found[0]] == [it.dtype for it in found[1]]
    for theirs, ours in zip(*found, strict=True):
        assert (ours - theirs).norm() <= 2**-7 * theirs.norm()


def test_the_weight_counts_once() -> None:
    x, weight, dy = torch.tensor([[3.0, 4], [2, 5], [1, 0]], device=DEVICE, requires_grad=True)
    found = torch.autograd.grad(ferrotile.rms_norm(x, (2,), weight, 0.0), (x, weight), dy)
    expected = [0.36204, -0.27153, 0.84853, 0]
    assert torch.cat(found).tolist() == pytest.approx(expected, abs=1e-5)


def test_an_input_that_was_overwritten_is_noticed() -> None:
    x = normal(3, 64).requires_grad_().clone()
    y = ferrotile.rms_norm(x, (64,))
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
