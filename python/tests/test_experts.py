"""route and experts, against PyTorch's own operations in float64."""

import math
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, Recorder, assert_same_bits, normal, wide
from torch import Tensor

import ferrotile
from ferrotile import PackedWeight

EXPERTS, WIDTH, INNER = 6, 64, 32
GPT_OSS = {"interleaved": True, "limit": 1.25, "alpha": 1.702}


def assert_close(got: Tensor, exact: Tensor, limit: float) -> None:
    assert (got.shape, got.device) == (exact.shape, DEVICE)
    assert (wide(got) - exact).norm() <= limit * exact.norm()


def routed(logits: Tensor, bias: Tensor | None, scoring: str, normalize: bool) -> list[Tensor]:
    """The top 3 in the best 2 of 4 groups, times 2.5."""
    scores = logits.softmax(-1) if scoring == "softmax" else logits.sigmoid()
    keys = (scores if bias is None else scores + bias).unflatten(-1, (4, -1))
    merits = keys.topk(1 if bias is None else 2).values.sum(-1, keepdim=True)
    is_kept = merits >= merits.topk(2, -2).values[..., 1:, :]
    indices = keys.where(is_kept, -math.inf).flatten(-2).topk(3).indices
    weights = scores.gather(-1, indices)
    return [2.5 * weights / (weights.sum(-1, keepdim=True) if normalize else 1), indices]


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_routing_and_its_gradient(scoring: Any, normalize: bool) -> None:
    logits, dweights = normal(16, 2, 3).permute(1, 2, 0).requires_grad_(), normal(2, 3, 3)
    for bias in (None, normal(16, dtype=torch.bfloat16).requires_grad_()):
        options = {"normalize": normalize, "bias": bias, "groups": 4, "top_groups": 2}
        weights, indices = ferrotile.route(logits, 3, scoring=scoring, scale=2.5, **options)
        exact = wide(logits).requires_grad_()
        expected = routed(exact, bias if bias is None else wide(bias), scoring, normalize)
        assert_same_bits(indices, expected[1])
        assert_close(weights, expected[0], 1e-6)
        found = torch.autograd.grad(weights, logits, dweights)[0]
        assert_close(found, torch.autograd.grad(expected[0], exact, wide(dweights))[0], 1e-5)


def draw(
    dtype: torch.dtype, format: Any = None, leading: tuple[int, ...] = (2, 5)
) -> dict[str, Any]:
    """Some tokens choose no expert, and no token chooses the first."""
    shapes = {"gate_up": (2 * INNER, WIDTH), "down": (WIDTH, INNER)}
    given = {
        "x": normal(*leading, WIDTH, dtype=dtype),
        "indices": torch.randint(1, EXPERTS + 1, (*leading, 3), device=DEVICE),
        "weights": normal(*leading, 3, dtype=dtype),
    }
    for name, (n, k) in shapes.items():
        matrices = normal(EXPERTS, k, n, dtype=dtype).mT * k**-0.5
        given[name] = ferrotile.pack_weight(matrices, format) if format else matrices
        given[f"{name}_bias"] = normal(EXPERTS, n)
    return given


def reference(given: dict[str, Tensor], dtype: torch.dtype, options: dict[str, Any]) -> Tensor:
    def linear(name: str, x: Tensor) -> Tensor:
        y = (given[name] @ x[..., None])[..., 0] + given[f"{name}_bias"]
        return y + (y.to(dtype) - y).detach()

    both, limit = linear("gate_up", given["x"][..., None, :]), options.get("limit", math.inf)
    gate, up = (both[..., ::2], both[..., 1::2]) if "interleaved" in options else both.chunk(2, -1)
    gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if "alpha" in options:
        gated = gate * (options["alpha"] * gate).sigmoid() * (up + 1)
    else:
        gated = (F.gelu if "activation" in options else F.silu)(gate) * up
    shares = F.one_hot(given["indices"], EXPERTS + 1)[..., :-1] * given["weights"][..., None]
    return (shares.sum(-2)[..., None] * linear("down", gated)).sum(-2)


@pytest.mark.parametrize(
    ("dtype", "format", "options"),
    [
        (torch.bfloat16, None, {}),
        (torch.float16, None, GPT_OSS),
        (torch.float16, None, {"activation": "gelu", "limit": 1.25}),
        (torch.float16, "int4", {}),
        (torch.bfloat16, "mxfp4", GPT_OSS),
        (torch.float16, "fp8", {}),
    ],
)
def test_a_block_and_its_gradients(dtype: torch.dtype, format: Any, options: Any) -> None:
    given, limit = draw(dtype, format), 2 * torch.finfo(dtype).eps
    exact = {
        name: wide(it.dequantize() if isinstance(it, PackedWeight) else it).requires_grad_()
        for name, it in given.items()
    } | {"indices": given["indices"].cpu()}
    names = [name for name, it in given.items() if name != "indices" and isinstance(it, Tensor)]
    inputs = [given[name].requires_grad_() for name in names]
    y, expected = ferrotile.experts(**given, **options), reference(exact, dtype, options)
    assert y.dtype == dtype
    assert_close(y, expected, limit)
    dy = normal(*y.shape, dtype=dtype)
    wanted = torch.autograd.grad(expected, [exact[name] for name in names], wide(dy))
    for got, want in zip(torch.autograd.grad(y, inputs, dy), wanted, strict=True):
        assert_close(got, want, limit)


def test_a_token_with_a_bad_index_is_nan_in_both_passes_and_harms_no_other() -> None:
    given = draw(torch.bfloat16, leading=(4,))
    inputs = [given[name].requires_grad_() for name in ("x", "weights")]

    def passes() -> list[Tensor]:
        y = ferrotile.experts(**given)
        return [y, *torch.autograd.grad(y, inputs, torch.ones_like(y))]

    expected = passes()
    given["indices"][:2, 1] = torch.tensor([-1, EXPERTS + 1])
    for got, want in zip(passes(), expected, strict=True):
        assert got[:2].isnan().all()
        assert_same_bits(got[2:], want[2:])


@pytest.mark.parametrize("leading", [(), (0,), (3, 0)])
def test_one_token_or_none(leading: tuple[int, ...]) -> None:
    given = draw(torch.bfloat16, leading=leading)
    weights, given["indices"] = ferrotile.route(normal(*leading, EXPERTS), 3)
    y = ferrotile.experts(**given | {"weights": weights, "x": given["x"].requires_grad_()})
    assert y.shape == torch.autograd.grad(y, given["x"], y)[0].shape == (*leading, WIDTH)
    assert y.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_indices_and_weights_in_any_layout(dtype: torch.dtype) -> None:
    given = draw(torch.bfloat16, leading=(4,))
    moved = {
        "indices": given["indices"].to(dtype),
        "weights": given["weights"].float(),
        "x": given["x"],
    }
    moved = {name: it.T.contiguous().T for name, it in moved.items()}
    assert_same_bits(ferrotile.experts(**given | moved), ferrotile.experts(**given))


@pytest.mark.parametrize("format", [None, "int4"])
def test_compiled_passes_give_the_eager_bits_and_never_read_a_value(format: Any) -> None:
    given, router = draw(torch.bfloat16, format), normal(EXPERTS, WIDTH, dtype=torch.bfloat16)

    def block(x: Tensor) -> Tensor:
        weights, indices = ferrotile.route(x @ router.T, 2, normalize=True)
        return ferrotile.experts(x, indices, weights, given["gate_up"], given["down"])

    def passes(function: Any, x: Tensor) -> list[Tensor]:
        y = function(x.requires_grad_())
        return [y, *torch.autograd.grad(y, x, y)]

    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    with Recorder() as recorder:
        expected = passes(block, given["x"])
    assert_same_bits(passes(compiled, given["x"]), expected)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("tolist", "item", "__bool__"):
            patch.setattr(Tensor, name, None)
        assert_same_bits(passes(block, given["x"]), expected)
    assert [op._opname for op, _ in recorder.calls] == [
        "route_tokens",
        "experts",
        "experts_backward",
    ]


def test_errors() -> None:
    given, logits = draw(torch.bfloat16), normal(2, 6)
    for change, cause in [
        ({"x": given["x"].float()}, "x is f32"),
        ({"weights": given["weights"][0]}, r"must be \[..., H\], \[..., k\] and \[..., k\]"),
        ({"indices": given["weights"]}, "indices is bf16"),
        ({"down": given["down"].mT}, "down has shape"),
        ({"gate_up": ferrotile.pack_weight(given["gate_up"][0], "int4")}, "gate_up is u8 of shape"),
        ({"activation": "relu"}, 'activation is "relu"'),
        ({"limit": 0.0}, "limit is 0"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ferrotile.experts(**given | change)
    options: Any
    for options, cause in [
        ({"top_k": 7}, "top_k is 7"),
        ({"scoring": "tanh"}, 'scoring is "tanh"'),
        ({"groups": 2}, "given together"),
        ({"bias": normal(5)}, "bias has shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ferrotile.route(logits, **{"top_k": 2} | options)
