"""attention and its gradients, against PyTorch in float64."""

import pytest
import torch
from support import DEVICE, assert_same_bits, normal, wide

import ferrotile


def ints(*values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def reference(q, k, v, sinks, seen, softcap=None):
    """`seen` broadcasts to [B, H, Sq, Sk]."""
    k, v = (it.repeat_interleave(q.shape[2] // it.shape[2], 2) for it in (k, v))
    scores = torch.einsum("bihd,bjhd->bhij", q, k) / q.shape[-1] ** 0.5
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    scores = scores.masked_fill(~seen, -torch.inf)
    scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:3], 1)], -1)
    return torch.einsum("bhij,bjhd->bihd", scores.softmax(-1)[..., :-1], v), scores.logsumexp(-1).mT


I, J = torch.arange(70)[:, None], torch.arange(70)  # noqa: E741
STARTS, ENDS = torch.tensor([[0, 9], [70, 66]]).view(2, 2, 1, 1, 1)
OWN = I + ENDS - 70
MASKS = {
    "none": ({}, I >= 0),
    "causal": ({"causal": True}, J <= I),
    "window": ({"window": 5, "softcap": 2.0}, (J <= I) & (J > I - 5)),
    "bounds": (
        {"causal": True, "k_starts": (0, 9), "k_ends": (70, 66)},
        (STARTS <= J) & (J <= OWN),
    ),
    "padded": ({"causal": True, "k_ends": (70, 66), "pad_queries": True}, (J < ENDS) & (J <= I)),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mask", MASKS)
def test_results_and_gradients(dtype, mask):
    options, seen = MASKS[mask]
    options = {name: ints(*it) if isinstance(it, tuple) else it for name, it in options.items()}
    # As transformers has them, with the heads before the tokens.
    heads = [normal(2, count, 70, 24, dtype=dtype).transpose(1, 2) for count in (6, 2, 2)]
    ours = [it.requires_grad_() for it in (*heads, normal(6, dtype=dtype))]
    theirs = [wide(it).requires_grad_() for it in ours]
    got = ferrotile.attention(*ours[:3], sinks=ours[3], return_lse=True, **options)
    exact = reference(*theirs, seen, options.get("softcap"))
    seeds = [torch.randn_like(it) for it in got]
    got += torch.autograd.grad(got, ours, seeds)
    exact += torch.autograd.grad(exact, theirs, [wide(it) for it in seeds])
    for one, other in zip(got, exact, strict=True):
        assert (wide(one) - other).norm() <= torch.finfo(dtype).eps * other.norm()


def test_packed_sequences_give_the_bits_of_each_alone():
    heads = [normal(75, count, 64, dtype=torch.bfloat16).requires_grad_() for count in (4, 1, 1)]
    packed = ferrotile.attention(*heads, causal=True, ends=ints(3, 3, 75))
    parts = zip(*(it[None].split([3, 72], 1) for it in heads), strict=True)
    alone = torch.cat([ferrotile.attention(*part, causal=True)[0] for part in parts])
    assert_same_bits(packed, alone)
    assert_same_bits(*(torch.autograd.grad(it.sum(), heads) for it in (packed, alone)))


def test_a_decoded_token_has_the_bits_of_a_prefill():
    q, k, v = (normal(1, 304, count, 64, dtype=torch.bfloat16) for count in (2, 1, 1))
    prefill = ferrotile.attention(q, k, v, causal=True)
    order = torch.randperm(19, device=DEVICE)
    caches = [it.view(19, 16, 1, 64)[order] for it in (k, v)]
    for length in (1, 17, 257, 304):
        last = slice(length - 1, length)
        step = ferrotile.attention(
            q[:, last], *caches, pages=order.argsort().int()[None], k_ends=ints(length)
        )
        assert_same_bits(step, prefill[:, last])


def test_it_compiles_with_its_gradients():
    heads = [normal(1, 9, 2, 16, dtype=torch.float16).requires_grad_() for _ in "qkv"]

    def loss(q, k, v):
        return ferrotile.attention(q, k, v, window=4, return_lse=True)[1].sum()

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    assert_same_bits(*(torch.autograd.grad(it(*heads), heads) for it in (compiled, loss)))


def test_bad_arguments_are_named():
    q = normal(1, 4, 2, 8, dtype=torch.float16)
    for heads, options, cause in [
        (q.float(), {}, "q is f32"),
        (q, {"window": -1}, "window"),
        (q, {"k_ends": ints(4, 4)}, "k_ends has shape"),
        (q, {"pages": ints(0)[None]}, "pages need k_ends"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ferrotile.attention(heads, heads, heads, **options)
    with pytest.raises((TypeError, ValueError), match="k_ends"):
        ferrotile.attention(q, q, q, k_ends=ints(4).long())
    paged = ferrotile.attention(q.requires_grad_(), q, q, pages=ints(0)[None], k_ends=ints(4))
    with pytest.raises(NotImplementedError, match="with pages"):
        paged.sum().backward()
