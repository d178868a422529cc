"""A forward pass always works, and asking for a gradient that does not exist is an error."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import pytest
import torch
from calls import CALLS, Call
from support import assert_same_bits, normal
from torch import Tensor
from torch.autograd import forward_ad

import ferrotile

DIFFERENTIABLE = ("layer_norm", "rms_norm", "act_mul", "gemm")
WITHOUT_GRADIENT = {
    **{name: call for name, call in CALLS.items() if name not in (*DIFFERENTIABLE, "rope")},
    "smoothed": lambda x, weight: ferrotile.fused_norm(x, (64,), smooth_scale=weight.float()).out,
    "scaled": lambda x, weight: ferrotile.gemm(x, x, a_scale=weight[:3]),
    "tables": lambda x, weight: ferrotile.rope(*[x[:, None]] * 2, *[(x * weight)[:, :8]] * 2)[0],
    "statistics": lambda x, weight: (
        ferrotile.fused_norm(x, (64,), rms=True, inv_std=(x * weight)[:, :1].float()).out
    ),
}


@pytest.fixture(params=CALLS)
def call(request: pytest.FixtureRequest) -> Iterator[Call]:
    yield CALLS[request.param]
    torch.compiler.reset()


@pytest.fixture
def x() -> Tensor:
    return normal(3, 64, dtype=torch.float16)


@pytest.fixture
def weight() -> Tensor:
    return normal(64, dtype=torch.float16)


def refused() -> AbstractContextManager[object]:
    return pytest.raises(RuntimeError, match=r"ferrotile\.\w+ has no backward pass")


@pytest.mark.parametrize("name", WITHOUT_GRADIENT)
def test_backward(name: str, x: Tensor, weight: Tensor) -> None:
    call = WITHOUT_GRADIENT[name]
    expected = call(x, weight)
    for args in [(x.clone().requires_grad_(), weight), (x, torch.nn.Parameter(weight))]:
        y = call(*args)
        assert_same_bits(y, expected)
        with refused():
            y.sum().backward()
        with refused():
            torch.autograd.grad(call(*args).sum(), [arg for arg in args if arg.requires_grad])


@pytest.mark.parametrize("name", WITHOUT_GRADIENT)
def test_compiled_backward(name: str, x: Tensor, weight: Tensor) -> None:
    call = WITHOUT_GRADIENT[name]
    y = torch.compile(call, fullgraph=True, backend="aot_eager")(x, torch.nn.Parameter(weight))
    assert_same_bits(y, call(x, weight))
    with refused():
        y.sum().backward()


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "act_mul"])
def test_second_derivatives(name: str, x: Tensor, weight: Tensor) -> None:
    y = CALLS[name](x.requires_grad_(), weight)
    (dx,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no backward pass for a second derivative"):
        dx.sum().backward()


def test_saved_statistics_are_constants(x: Tensor) -> None:
    result = ferrotile.fused_norm(x.requires_grad_(), (64,), save_stats=True)
    assert [it.requires_grad for it in (result.out, result.mean, result.inv_std)] == [1, 0, 0]


def test_forward_mode(call: Call, x: Tensor, weight: Tensor) -> None:
    expected = call(x, weight)
    with forward_ad.dual_level():
        assert_same_bits(call(x, weight), expected)
        with refused():
            call(forward_ad.make_dual(x, torch.ones_like(x)), weight)


def test_functional_transforms(call: Call, x: Tensor, weight: Tensor) -> None:
    with refused():
        torch.func.grad(lambda x: call(x, weight).sum())(x)
    with refused():
        torch.func.jvp(lambda weight: call(x, weight), (weight,), (weight,))
    with refused():
        torch.func.jacrev(lambda x: call(x, weight))(x)


def test_compiled_forward_mode(x: Tensor) -> None:
    def tangent(x: Tensor) -> Tensor:
        return torch.func.jvp(lambda x: ferrotile.rms_norm(x, (64,)), (x,), (x,))[1]

    with refused():
        torch.compile(tangent, backend="aot_eager")(x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode: type, call: Call, x: Tensor, weight: Tensor) -> None:
    parameter = torch.nn.Parameter(weight)
    with mode():
        y = call(x.clone(), parameter)
    assert not y.requires_grad
    assert_same_bits(y, call(x, weight))


def test_layers_after_a_frozen_norm_train(x: Tensor, weight: Tensor) -> None:
    norm = ferrotile.LayerNorm(64, device=x.device).requires_grad_(False)
    (norm(x) * weight.requires_grad_()).sum().backward()
    torch.testing.assert_close(weight.grad, norm(x).sum(0))


def test_writing_in_place_needs_gradients_off(x: Tensor, weight: Tensor) -> None:
    parameter = torch.nn.Parameter(weight)
    expected = ferrotile.layer_norm(x, (64,), weight)
    with pytest.raises(NotImplementedError, match="no_grad"):
        ferrotile.fused_norm(x, (64,), parameter, out=x)
    with torch.inference_mode():
        x = x.clone()
        ferrotile.fused_norm(x, (64,), parameter, out=x)
    assert_same_bits(x, expected)
