"""linear_cross_entropy, beside PyTorch's loss in float64."""

import math

import pytest
import torch
import torch.nn.functional as F
from models import distance
from support import DEVICE

import ferrotile
from ferrotile import linear_cross_entropy


def drawn(dtype, shape=(3, 11), width=24, vocabulary=75):
    x = torch.randn(*shape, width).to(DEVICE, dtype).requires_grad_()
    weight = (torch.randn(vocabulary, width) / 3).to(DEVICE, dtype).requires_grad_()
    labels = torch.randint(vocabulary, shape).to(DEVICE)
    return x, weight, labels.masked_fill(labels % 4 == 1, -100)


def exact(x, weight, labels, softcap=None, **options):
    logits = F.linear(x.double(), weight.double())
    logits = logits if softcap is None else softcap * (logits / softcap).tanh()
    losses = F.cross_entropy(logits.flatten(0, -2), labels.flatten(), **options)
    return losses.view(labels.shape) if losses.dim() else losses


def with_gradients(function, x, weight, labels, **options):
    loss = function(x, weight, labels, **options)
    factors = torch.linspace(-0.7, 2, loss.numel(), device=DEVICE).view(loss.shape)
    return [loss.detach(), *torch.autograd.grad(loss, (x, weight), factors.to(loss.dtype))]


@pytest.mark.parametrize("softcap", [None, 2.0])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_it_agrees_with_float64(dtype, reduction, softcap):
    given, options = drawn(dtype), {"reduction": reduction, "softcap": softcap}
    ours = with_gradients(linear_cross_entropy, *given, **options)
    assert [it.dtype for it in ours] == [torch.float32, dtype, dtype]
    for got, expected in zip(ours, with_gradients(exact, *given, **options), strict=True):
        assert got.shape == expected.shape
        assert distance(got.double(), expected.double()) < 4 * torch.finfo(dtype).eps


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_known_gradients(dtype):
    weight = torch.zeros(2, 1, dtype=dtype, device=DEVICE, requires_grad=True)
    x, labels = weight.new_ones(1024, 1), torch.ones(1024, dtype=torch.int64, device=DEVICE)
    total = linear_cross_entropy(x, weight, labels, reduction="sum")
    assert torch.autograd.grad(total, weight)[0].flatten().tolist() == [512, -512]
    each = linear_cross_entropy(x[:2], weight, labels.new_tensor([0, 1]), reduction="none")
    assert torch.autograd.grad(each, weight, each.new_tensor([0, 2]))[0].tolist() == [[1], [-1]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_bad_and_ignored_labels(dtype):
    x, weight, labels = drawn(dtype, shape=(5,))
    labels = labels.new_tensor([3, 75, -1, 1 << 32, 7])
    losses, dx, dweight = with_gradients(
        linear_cross_entropy, x, weight, labels, reduction="none", ignore_index=7
    )
    assert losses.isnan().tolist() == dx.isnan().all(1).tolist() == [False, True, True, True, False]
    assert losses[4] == 0 and not dx[4].any() and dweight.isnan().all()
    for count in (5, 0):
        ignored = labels.new_full([count], -100)
        loss, *gradients = with_gradients(linear_cross_entropy, x[:count], weight, ignored)
        assert loss.isnan() and not any(it.any() for it in gradients)


def test_a_second_backward_pass_and_a_scaled_one():
    x, weight, labels = drawn(torch.float16)
    loss = linear_cross_entropy(x, weight, labels) / 4
    first = torch.autograd.grad(loss, x, retain_graph=True)[0]
    # As a GradScaler asks, of a factor that float16 cannot hold.
    again = torch.autograd.grad(loss * 2**18, x)[0]
    assert distance(again.float() / 2**18, first.float()) < 1e-3


def test_autocast_keeps_the_weights_gradient_in_float32():
    x, weight, labels = drawn(torch.float32)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        ours = with_gradients(linear_cross_entropy, x, weight, labels)
    narrow = with_gradients(linear_cross_entropy, x.bfloat16(), weight.bfloat16(), labels)
    assert torch.equal(ours[0], narrow[0]) and torch.equal(ours[2].bfloat16(), narrow[2])
    assert not torch.equal(ours[2], narrow[2].float())


def test_a_drawn_tokens_loss_is_minus_its_log_probability():
    x, weight, _ = drawn(torch.bfloat16, shape=(4,))
    tokens, logprobs = ferrotile.sample(ferrotile.gemm(x, weight, fast_accum=True))
    assert torch.equal(-linear_cross_entropy(x, weight, tokens, reduction="none"), logprobs)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_it_compiles(reduction):
    given = drawn(torch.bfloat16)
    compiled = torch.compile(linear_cross_entropy, backend="aot_eager", fullgraph=True)
    found = [
        with_gradients(it, *given, reduction=reduction) for it in (compiled, linear_cross_entropy)
    ]
    assert all(map(torch.equal, *found))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_errors_name_their_causes(dtype):
    x, weight, labels = drawn(dtype)
    for given, options, cause in [
        ((x, weight, labels[:2]), {}, "must be"),
        ((x, weight[:0], labels), {}, "V at least 1"),
        ((x, weight, labels), {"reduction": "max"}, "reduction is 'max'"),
        ((x, weight, labels), {"softcap": -math.inf}, "softcap is -inf"),
        ((x, weight, labels.float()), {}, "labels is"),
        ((x, weight.half(), labels), {}, "weight is"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            linear_cross_entropy(*given, **options)
