"""What optimize does to a causal model's loss, its logits, and what its backward pass keeps."""

import copy
import inspect
import pickle

import pytest
import torch
from models import distance, gradients, operations, tiny, tokens
from support import DEVICE
from torch.utils.checkpoint import checkpoint

import ferrotile


def pair(family="llama", dtype=torch.float32, **sizes):
    theirs = tiny(family, dtype, **sizes)
    ours = copy.deepcopy(theirs)
    assert ferrotile.optimize(ours).losses == 1
    return ours, theirs


def run(model, **options):
    return model(tokens(), **{"labels": tokens()} | options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "qwen3_moe"])
def test_the_loss_and_its_gradients_are_the_models_own(family, dtype):
    ours, theirs = pair(
        family, dtype, **{"final_logit_softcapping": 1.5} if family == "gemma2" else {}
    )
    limit = 1e-4 if dtype == torch.float32 else 0.1
    labels = tokens().masked_fill(tokens() % 3 == 0, -100)
    for options in [
        {"labels": labels},
        {"labels": labels, "num_items_in_batch": 5},
        {"shift_labels": labels, "num_items_in_batch": torch.tensor(7)},
    ]:
        assert (
            distance(run(ours, **options).loss.detach(), run(theirs, **options).loss.detach())
            < limit / 10
        )
    found = [
        torch.cat([it.flatten() for it in gradients(model).values()]) for model in (ours, theirs)
    ]
    assert distance(*found) < limit
    ran = operations(lambda: run(ours).logits.float().shape)
    assert ran["linear_cross_entropy"] and not ran["aten::nll_loss"]
    assert not run(ours).logits.float().held


def test_logits_are_there_for_any_reader():
    ours, theirs = pair("gemma2", final_logit_softcapping=1.5)

    def changed(logits):
        logits /= 2
        logits[:, 1, 3:] = 0
        return logits

    readers = [
        lambda it: it[..., :-1, :].contiguous().log_softmax(-1),
        lambda it: torch.tensor(it.tolist()),
        lambda it: torch.from_numpy(it.detach().cpu().numpy()),
        lambda it: pickle.loads(pickle.dumps(it.detach())),
        lambda it: copy.deepcopy(it.detach()),
        lambda it: torch.cat([it, 2 * it]).half(),
        lambda it: ferrotile.sample(it[0])[1],
        lambda it: it.detach().transpose_(0, 2).unsqueeze_(0) + 1,
        changed,
    ]
    for read in readers:
        assert distance(*(read(run(it).logits).detach().float() for it in (ours, theirs))) < 1e-3
    with torch.inference_mode():
        assert distance(run(ours, return_dict=False)[1], run(theirs).logits) < 1e-4


def test_a_second_loss_on_the_logits_has_its_gradient():
    found = []
    for model in pair("gemma2", final_logit_softcapping=1.5):
        result = run(model)
        if type(result.logits) is not torch.Tensor:
            with pytest.raises(RuntimeError, match="no labels"):
                result.logits.retain_grad()
        (result.loss + result.logits.square().mean()).backward()
        found.append(model.lm_head.weight.grad)
    assert distance(*found) < 1e-4


def test_logits_that_are_read_after_a_step_are_those_before_it():
    ours, theirs = pair()
    result = run(ours)
    result.loss.backward()
    torch.optim.AdamW(ours.parameters(), lr=1, fused=True).step()
    assert distance(result.logits.detach(), run(theirs).logits.detach()) < 1e-4

    result = run(ours.requires_grad_(False))
    ours.lm_head.weight.zero_()
    with pytest.raises(RuntimeError, match="frozen weight has changed"):
        result.logits.sum()


def test_other_heads_and_losses_run_as_they_did():
    seen = []
    for change in [
        lambda it: it.lm_head.register_forward_hook(
            lambda *call: seen.append(call[2]) or 2 * call[2]
        ),
        lambda it: setattr(it, "loss_function", lambda logits, **_: logits.mean()),
        lambda it: setattr(it, "lm_head", torch.nn.Linear(128, 96, device=DEVICE)),
    ]:
        losses = []
        for model in pair():
            torch.manual_seed(0)
            change(model)
            losses.append(run(model).loss.detach())
        assert distance(*losses) < 1e-4
    assert {type(it) for it in seen} == {torch.Tensor}
    ours, theirs = pair("granite", logits_scaling=3.0)
    assert distance(*(gradients(it)["lm_head.weight"] for it in (ours, theirs))) < 1e-4


def test_the_model_keeps_its_signature_its_pickle_and_its_class():
    ours, theirs = pair()
    assert inspect.signature(ours.forward) == inspect.signature(theirs.forward)
    assert operations(lambda: run(pickle.loads(pickle.dumps(ours))))["linear_cross_entropy"]
    ferrotile.restore(ours)
    assert type(ours) is type(theirs)


def test_an_mlp_computes_its_gated_values_again():
    ours, theirs = (it.model.layers[0].mlp for it in pair())
    x = torch.randn(5, 128, device=DEVICE, requires_grad=True)
    expected = torch.autograd.grad(theirs(x).sum(), theirs.down_proj.weight)[0]
    for call in (ours, lambda x: checkpoint(ours, x, use_reentrant=False)):
        ours.zero_grad()
        assert operations(call(x).sum().backward)["act_mul"]
        assert distance(ours.down_proj.weight.grad, expected) < 1e-5
    y = ours(x)
    ours.down_proj.weight.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
