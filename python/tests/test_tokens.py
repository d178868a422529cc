"""embed and sample. The Rust suite checks the draws themselves."""

import pytest
import torch
from support import DEVICE, FLOATS, assert_same_bits, normal

import ferrotile


@pytest.mark.parametrize("dtype", FLOATS)
def test_embed_gives_rows_and_their_gradient(dtype):
    table = normal(7, 40, dtype=dtype)[:, 4:28].requires_grad_()
    tokens = torch.tensor([[6, 0, 6], [7, 2, -1]], device=DEVICE).T
    rows, is_known = ferrotile.embed(tokens, table, scale=2.0), (tokens >= 0) & (tokens < 7)
    assert_same_bits(rows[is_known], 2 * table[tokens[is_known]])
    assert rows[~is_known].isnan().all()
    rows.backward(torch.ones_like(rows))
    assert table.grad[:, 0].tolist() == [2, 0, 2, 0, 0, 0, 4]


def test_sample_gives_the_best_token_and_marks_it():
    logits = normal(3, 2, 70, dtype=torch.bfloat16)[:, 1].requires_grad_()
    seen = torch.zeros(3, 3, dtype=torch.int32, device=DEVICE)
    for run in (
        ferrotile.sample,
        torch.compile(ferrotile.sample, backend="aot_eager", fullgraph=True),
    ):
        tokens, logprobs = run(logits, seen=seen.zero_(), repetition_penalty=1e3)
        assert torch.equal(tokens, logits.argmax(1))
        torch.testing.assert_close(logprobs, logits.float().log_softmax(1).max(1).values)
        assert (run(logits, seen=seen, repetition_penalty=1e3)[0] != tokens).all()


def test_a_draw_depends_on_its_seed_and_position():
    logits, seeds = normal(1, 5000).expand(4, -1), torch.tensor([1, 1, 1, 2], device=DEVICE)
    positions = torch.tensor([0, 0, 1, 0], dtype=torch.int32, device=DEVICE)
    tokens = ferrotile.sample(logits, temperature=2.0, seeds=seeds, positions=positions)[0].tolist()
    assert tokens[0] == tokens[1]
    assert len(set(tokens)) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"temperature": 1.0}, "a temperature needs seeds"),
        ({"repetition_penalty": 1.1}, "needs seen"),
        ({"top_k": -1}, "top_k is -1"),
        ({"seeds": torch.zeros(1)}, "given together"),
    ],
)
def test_sample_refuses(options, cause):
    with pytest.raises(ValueError, match=cause):
        ferrotile.sample(normal(1, 4), **options)


def test_prefetch_changes_nothing_and_takes_contiguous_tensors():
    first, second = normal(300, 64), normal(7)
    expected = first.clone()
    ferrotile.prefetch(first, second)
    assert torch.equal(first, expected)
    with pytest.raises(ValueError, match="the second tensor"):
        ferrotile.prefetch(second, first[:, :3])
