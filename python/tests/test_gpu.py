"""Streams and captured graphs. These are collected only on a GPU."""

import pytest
import torch
from calls import CALLS
from decoder import WIDTH, Decoder
from support import DEVICE, assert_same_bits, normal, run_processes
from test_backward import CASES
from test_experts import EXPERTS, draw
from test_packed import ordered
from torch import Tensor

import ferrotile


def inputs() -> tuple[Tensor, Tensor]:
    return normal(300, 64, dtype=torch.float16), normal(64, dtype=torch.float16)


@pytest.mark.parametrize("name", CALLS)
def test_a_side_stream_orders_the_launch(name: str) -> None:
    x, weight = inputs()
    expected, late = CALLS[name](x, weight), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # Growing this stream's memory pool may synchronise, so that is done first.
        CALLS[name](late, weight).cpu()
        # A launch on any other stream would run during this wait, and read zeros.
        torch.cuda._sleep(100_000_000)
        late.copy_(x)
        result = CALLS[name](late, weight).cpu()
    assert_same_bits(result, expected)


def capture_and_replay() -> None:
    x, weight = inputs()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [call(x, weight) for call in CALLS.values()]
        results.append(ferrotile.layer_norm(x.T, (300,)))
    for _ in range(2):
        x.copy_(inputs()[0])
        graph.replay()
        expected = [call(x, weight) for call in CALLS.values()]
        assert_same_bits(results, [*expected, ferrotile.layer_norm(x.T, (300,))])


def test_a_captured_graph_replays_on_new_data() -> None:
    capture_and_replay()


def test_the_first_use_in_a_process_can_be_inside_a_capture() -> None:
    run_processes("spawn", capture_and_replay, ())


@pytest.mark.parametrize("name", CASES)
def test_a_captured_backward_pass(name: str) -> None:
    def step() -> tuple[Tensor, ...]:
        results = CASES[name].ours(*inputs)
        return torch.autograd.grad(sum(y.square().sum() for y in results), inputs)

    inputs, graph = CASES[name].inputs(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step()
    inputs[0].detach().normal_()
    graph.replay()
    assert_same_bits(found, step())


def test_compiled_graphs() -> None:
    module = ferrotile.RMSNorm(64, device="cuda")
    compiled = torch.compile(module, mode="reduce-overhead", fullgraph=True)
    with torch.no_grad():
        for _ in range(4):
            x = normal(300, 64)
            assert_same_bits(compiled(x), module(x))


def test_mixed_devices_are_named() -> None:
    x, weight = inputs()
    with pytest.raises(ValueError, match="weight is on cpu, but input is on cuda"):
        ferrotile.layer_norm(x, (64,), weight.cpu())
    with pytest.raises(ValueError, match=r"weight is on cuda:\d+, but input is on cpu"):
        ferrotile.layer_norm(x.cpu(), (64,), torch.nn.Parameter(weight))


@pytest.mark.parametrize("quantize", [None, "fp8"])
@torch.no_grad()
def test_a_captured_model_keeps_our_kernels(quantize: str | None) -> None:
    model, x = Decoder().to(DEVICE), normal(2, 5, WIDTH)
    ferrotile.optimize(model, quantize=quantize)
    model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = model(x)
    x.copy_(normal(2, 5, WIDTH))
    graph.replay()
    assert_same_bits(result, model(x))


def test_an_fp8_model_moves_between_devices() -> None:
    model, x = Decoder(), normal(2, 5, WIDTH)
    ferrotile.optimize(model, quantize="fp8")
    expected, weights = model(x.cpu()), list(model.parameters())
    assert (model.to(DEVICE)(x).cpu() - expected).norm() < 0.02 * expected.norm()
    assert all(it.device == DEVICE for it in weights)
    assert_same_bits(model.cpu()(x.cpu()), expected)


@pytest.mark.parametrize("tokens", [1, 200])
@pytest.mark.parametrize("format", [None, "int4"])
def test_a_captured_mixture_and_its_gradient(format: str | None, tokens: int) -> None:
    def step() -> tuple[Tensor, ...]:
        weights, indices = ferrotile.route(x[:, :EXPERTS], 2)
        y = ferrotile.experts(**given | {"weights": weights, "indices": indices})
        return y.detach(), *torch.autograd.grad(y, x, y.detach())

    given, graph = draw(torch.bfloat16, format, (tokens,)), torch.cuda.CUDAGraph()
    x = given["x"].requires_grad_()
    with torch.cuda.graph(graph):
        found = step()
    x.detach().normal_()
    graph.replay()
    assert_same_bits(found, step())


def test_a_captured_product_with_packed_weights_and_its_gradient() -> None:
    def step() -> tuple[Tensor, ...]:
        c = ferrotile.gemm(a, w)
        return c.detach(), *torch.autograd.grad(c, a, c.detach())

    a, w = normal(5, 1024, dtype=torch.bfloat16).requires_grad_(), ordered(40, 1024)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step()
    a.detach().normal_()
    graph.replay()
    assert_same_bits(found, step())
    assert_same_bits(w.to("cpu").dequantize(), w.dequantize())
