"""rope, against float64."""

import pytest
import torch
from support import DEVICE, FLOATS, Recorder, assert_rounded, assert_same_bits, normal, wide

import ferrotile


def tables(pairs, dtype=torch.float32):
    angles = 9 * normal(11, pairs)
    return angles.cos().to(dtype), angles.sin().to(dtype)


def reference(x, cos, sin, interleaved, weight):
    x, cos, sin, turned = (
        wide(x),
        wide(cos)[..., None, :],
        wide(sin)[..., None, :],
        2 * cos.shape[-1],
    )
    if weight is not None:
        x = x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * wide(weight)
    a, b = (x[..., 0:turned:2], x[..., 1:turned:2]) if interleaved else x[..., :turned].chunk(2, -1)
    pairs = torch.stack((a * cos - b * sin, b * cos + a * sin), -1 if interleaved else -2)
    return torch.cat((pairs.flatten(-2), x[..., turned:]), -1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("pairs", "is_normed"), [(32, False), (16, True), (5, True)])
def test_rope(dtype, interleaved, pairs, is_normed):
    # As attention has them, with the heads before the tokens.
    q, k = (normal(2, heads, 5, 64, dtype=dtype).transpose(1, 2) for heads in (8, 2))
    cos, sin = tables(pairs, torch.bfloat16)
    weights = [normal(64, dtype=dtype) if is_normed else None for _ in "qk"]
    options = {"interleaved": interleaved, "q_weight": weights[0], "k_weight": weights[1]}
    chosen = torch.randint(11, (2, 5), device=DEVICE)
    for positions in (None, chosen, chosen.int(), chosen[:1], chosen.T.contiguous().T):
        rows = torch.arange(5, device=DEVICE) if positions is None else positions
        results = ferrotile.rope(q, k, cos, sin, positions=positions, **options)
        for got, x, weight in zip(results, (q, k), weights, strict=True):
            exact = reference(x, cos[rows], sin[rows], interleaved, weight)
            assert_rounded(got, exact, 2**-18 * exact.abs().amax(-1, keepdim=True))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_in_place_in_a_fused_qkv(is_compiled):
    def turn(qkv, cos, sin):
        q, k, _ = qkv.view(7, 12, 64).split([8, 2, 2], 1)
        ferrotile.rope(q, k, cos, sin, inplace=True)

    qkv, (cos, sin) = normal(7, 12 * 64, dtype=torch.bfloat16), tables(32)
    q, k, v = qkv.view(7, 12, 64).split([8, 2, 2], 1)
    expected = torch.cat((*ferrotile.rope(q.contiguous(), k.contiguous(), cos, sin), v), 1)
    (torch.compile(turn, fullgraph=True, backend="aot_eager") if is_compiled else turn)(
        qkv, cos, sin
    )
    assert_same_bits(qkv, expected.flatten(1))


@pytest.mark.parametrize("index", [torch.int32, torch.int64])
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_caches_get_k_and_v(index, inplace, is_compiled):
    def turn(qkv, cos, sin, weight, k_cache, v_cache, slots):
        q, k, v = qkv.split([8, 2, 2], 2)
        # transformers keeps a cache's heads before its tokens.
        caches = {"k_cache": k_cache.transpose(1, 2), "v_cache": v_cache}
        return ferrotile.rope(
            q, k, cos, sin, k_weight=weight, inplace=inplace, v=v, slots=slots, **caches
        )

    qkv, weight = normal(2, 3, 12, 64, dtype=torch.bfloat16), normal(64)
    caches = normal(3, 2, 4, 64, dtype=qkv.dtype), normal(3, 4, 2, 64, dtype=qkv.dtype)
    slots = torch.tensor([[5, -1, 11], [12, 0, torch.iinfo(index).min]], dtype=index, device=DEVICE)
    (q, k, v), (cos, sin) = qkv.clone().split([8, 2, 2], 2), tables(32)
    plain = ferrotile.rope(q, k, cos, sin, k_weight=weight)
    k_cache, v_cache = caches[0].transpose(1, 2).clone(), caches[1].clone()
    for token, place in [((0, 0), (1, 1)), ((0, 2), (2, 3)), ((1, 1), (0, 0))]:
        k_cache[place], v_cache[place] = plain[1][token], v[token]

    torch.compiler.reset()
    turn = torch.compile(turn, fullgraph=True, backend="aot_eager") if is_compiled else turn
    assert_same_bits(turn(qkv, cos, sin, weight, *caches, slots), plain)
    assert_same_bits(caches, (k_cache.transpose(1, 2), v_cache))


def caching():
    caches = {name: normal(2, 4, 2, 16) for name in ("k_cache", "v_cache")}
    return caches | {"v": normal(5, 2, 16), "slots": torch.arange(5, device=DEVICE)}


@pytest.mark.parametrize("inplace", [False, True])
def test_the_schema_says_that_the_caches_are_written(inplace):
    q, k, (cos, sin), options = normal(5, 4, 16), normal(5, 2, 16), tables(8), caching()
    with Recorder() as recorder:
        ferrotile.rope(q, k, cos, sin, inplace=inplace, **options)
    [(op, args)] = recorder.calls
    assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}
    with pytest.raises(NotImplementedError, match="a call that writes to its arguments"):
        ferrotile.rope(q.requires_grad_(), k, cos, sin, inplace=inplace, **options)


def test_a_position_outside_the_tables_gives_nan():
    x, positions = normal(5, 2, 16), torch.tensor([10, 11, -1, 2**32, -(2**32)], device=DEVICE)
    for result in ferrotile.rope(x, x, *tables(4), positions=positions):
        assert result[0].isfinite().all() and result[1:].isnan().all()


def test_bad_arguments_are_named():
    x, (cos, sin) = normal(5, 2, 16), tables(8)
    for message, args, options in [
        ("but cos has 3 positions", (x, x, cos[:3], sin[:3]), {}),
        (r"must be \[positions, R / 2\]", (x, x, *tables(16)), {}),
        ("positions is f32", (x, x, cos, sin), {"positions": x[:, 0, 0]}),
        ("overlaps", (x, x, cos, sin), {"inplace": True}),
        ("slots is missing", (x, x, cos, sin), caching() | {"slots": None}),
        ("slots is f32", (x, x, cos, sin), caching() | {"slots": x[:, 0, 0]}),
        ("cannot be written", (x, x, cos, sin), caching() | {"v_cache": normal(2, 4, 16, 2).mT}),
    ]:
        with pytest.raises(ValueError, match=message):
            ferrotile.rope(*args, **options)


def test_a_negated_view_is_not_overwritten():
    x, tables = normal(3, 2, 16), (normal(3, 8), normal(3, 8))
    with pytest.raises(ValueError, match=r"^k is a lazily negated view"):
        ferrotile.rope(x, x.clone()._neg_view(), *tables, inplace=True)
