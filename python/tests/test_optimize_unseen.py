"""What a probe does not see, and what changes after it, still gives the original's result."""

import copy
import pickle
import warnings
from functools import partial

import decoder
import families
import pytest
import torch
import torch.nn.functional as F
from decoder import HEAD, WIDTH, Decoder
from models import distance, logits, operations, tiny, tokens
from support import DEVICE, normal
from torch import nn
from transformers.models.llama import modeling_llama

import ferrotile

pytestmark = pytest.mark.filterwarnings("ignore:ferrotile|the norm|no norm")


def pair(model):
    """An optimised copy, and the model."""
    ours = copy.deepcopy(model.to(DEVICE))
    return ours, model, ferrotile.optimize(ours)


def assert_same(ours, theirs, x, **options):
    """The results and the input's gradients, each row of which is as close as its type allows."""
    found = []
    for model in (ours, theirs):
        torch.manual_seed(0)
        own = x.clone().requires_grad_()
        y = model(own.clone(), **options)
        found.append([y, *torch.autograd.grad(y, own, torch.randn_like(y))])
    for a, b in zip(*found, strict=True):
        rows = b.isfinite().all(-1)
        assert a.dtype == b.dtype and torch.equal(a.isfinite().all(-1), rows)
        a, b = a[rows].double(), b[rows].double()
        limit = max(1e-4, 8 * torch.finfo(x.dtype).eps) * b.norm(dim=-1)
        assert ((a - b).norm(dim=-1) <= limit).all()


def hard_inputs(width):
    for dtype, size in [(torch.float32, it) for it in (1, 1e3, 1e7)] + [(torch.float16, 300)]:
        yield (normal(2, 40, width) * size).to(dtype)
    yield normal(2, 3, width).index_fill(-1, torch.tensor(5, device=DEVICE), torch.inf)


class Norm(decoder.Norm):
    def __init__(self, before):
        super().__init__(256)
        self.before, self.calls = before, []

    def forward(self, x):
        return super().forward(self.before(self, x))


class MLP(decoder.MLP):
    def __init__(self, before):
        super().__init__()
        self.before, self.calls = before, []

    def forward(self, x):
        return self.down(self.before(self, F.silu(self.first(x))) * self.up(x))


class Straight(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1.0

    @staticmethod
    def backward(ctx, dy):
        return dy.clamp(-1e3, 1e3)


def keeps_a_loss(module, x):
    module.aux_loss = x.square().mean()
    return x


CHANGES = {
    "a far clamp": lambda _, x: x.clamp(-1e4, 1e4),
    "a clamp in f16": lambda _, x: x.clamp(-100, 100) if x.dtype == torch.float16 else x,
    "a soft cap": lambda _, x: (x / 1e6).tanh() * 1e6,
    "nan_to_num": lambda _, x: x.nan_to_num(0, 1, -1),
    "a detached factor": lambda _, x: x.detach() + 0 * x,
    "a backward of its own": lambda _, x: Straight.apply(x),
    "a branch on values": lambda _, x: x / 2 + 1 if x.abs().max() > 1e12 else x,
    "a branch on the length": lambda _, x: x + 1 if x.shape[-2] > 32 else x,
    "a branch on the device": lambda _, x: x + 1 if x.is_cuda else x,
    "a branch on the grad mode": lambda _, x: x if torch.is_grad_enabled() else x + 1,
    "a branch on training": lambda module, x: x + 1 if module.training else x,
    "an attribute": keeps_a_loss,
    "a list": lambda module, x: module.calls.append(1) or x,
}


@pytest.mark.parametrize("kind", [Norm, MLP])
@pytest.mark.parametrize("change", CHANGES)
def test_a_module_that_does_more_keeps_its_result(kind, change):
    ours, theirs, report = pair(kind(CHANGES[change]))
    assert ours.calls == [] and not hasattr(ours, "aux_loss")
    # A norm may still be ours for the types that it does not clamp.
    assert report.norms + report.activations == (kind is Norm and change == "a clamp in f16")
    for x in hard_inputs(256 if kind is Norm else WIDTH):
        assert_same(ours.to(x.dtype), theirs.to(x.dtype), x)
    assert ours.calls == theirs.calls


@pytest.mark.parametrize("kind", [Norm, MLP])
def test_one_that_does_no_more_is_swapped(kind):
    ours, theirs, report = pair(kind(lambda _, x: x.to(x.device) if x.is_cuda else x))
    assert report.norms + report.activations == 1
    assert_same(ours, theirs, next(hard_inputs(256 if kind is Norm else WIDTH)))


class InGroups(nn.Module):
    def forward(self, x):
        return F.rms_norm(x.unflatten(-1, (-1, 64)), (64,), eps=1e-6).flatten(-2)


def test_a_norm_in_groups():
    assert_same(*pair(InGroups())[:2], normal(3, 256) * torch.arange(256, device=DEVICE))


@pytest.mark.parametrize("scale", [float, torch.tensor, lambda it: {"scale": it}])
def test_norms_that_differ_in_what_they_hold(scale):
    def scaled(norm, x):
        return x + (norm._shift["scale"] if isinstance(norm._shift, dict) else norm._shift)

    norms = nn.Sequential(Norm(scaled), Norm(scaled))
    for norm, shift in zip(norms, (scale(0.0), scale(1.0)), strict=True):
        (norm.register_buffer if scale is torch.tensor else norm.__setattr__)("_shift", shift)
        norm._non_persistent_buffers_set.add("_shift")
    ours, theirs, report = pair(norms)
    assert report.norms == (scale is not torch.tensor)
    assert_same(ours, theirs, normal(3, 256))


class Conditioned(decoder.Layer):
    def forward(self, x, tables=None, cond=None):
        x = x + self.attention(self.before(x), tables)[0]
        if cond is not None:
            x += cond
        return x + self.mlp(self.after(x))


class Masked(decoder.Layer):
    def forward(self, x, tables=None, cond=None):
        normed = self.before(x)
        h, _ = self.attention(normed, tables)
        self.seen = [type(self), type(h), type(normed) if cond is not None else torch.Tensor]
        if cond is not None:
            h = h * cond
        x = x + h
        normed = self.after(x)
        return x + self.mlp(normed) + (0 if cond is None else normed)


@pytest.mark.parametrize("quantize", [None, "fp8"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("layer", [Conditioned, Masked])
def test_a_layers_other_branches(layer, mode, quantize):
    theirs, x = Decoder(layer).to(DEVICE), normal(2, 5, WIDTH)
    ours = copy.deepcopy(theirs)
    assert ferrotile.optimize(ours, quantize=quantize).residuals == 1
    for cond in (None, normal(WIDTH)):
        with mode():
            assert distance(ours(x, cond=cond), theirs(x, cond=cond)) < (0.05 if quantize else 1e-5)
        if layer is Masked:
            assert ours.layers[0].seen == [type(ours.layers[0]), torch.Tensor, torch.Tensor]


class Peeking(decoder.Attention):
    def forward(self, hidden_states, position_embeddings, attention_mask=None):
        q, k = (it(hidden_states).unflatten(-1, (-1, HEAD)) for it in (self.q, self.k))
        q = self.q_norm(q).transpose(1, 2)
        k = self.k_norm(k).transpose(1, 2)
        if hidden_states.shape[1] > 8:
            self.seen = [q.norm(), hidden_states.norm()]
        cos, sin = position_embeddings
        q, k = apply_rotary_pos_emb(q, k, cos, sin)
        return self.o((q * k).transpose(1, 2).flatten(2)), None


apply_rotary_pos_emb = decoder.apply_rotary_pos_emb


def test_attentions_other_branches():
    theirs, x = Decoder().to(DEVICE), normal(2, 9, WIDTH)
    theirs.layers[0].attention.__class__ = Peeking
    ours = copy.deepcopy(theirs)
    assert ferrotile.optimize(ours, quantize="fp8").ropes == 1
    with torch.no_grad():
        assert distance(ours(x), theirs(x)) < 0.1
    seen = (it.layers[0].attention.seen for it in (ours, theirs))
    torch.testing.assert_close(*seen, rtol=0.05, atol=0)


def test_what_a_layer_returns_beside_its_result():
    ours, theirs, report = pair(families.build("rwkv", "RwkvForCausalLM"))
    assert report.residuals == families.LAYERS
    found, expected = (it(tokens(), output_attentions=True).attentions for it in (ours, theirs))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_an_images_positions():
    ours, theirs, _ = pair(families.build("hunyuan_vl_text", "HunYuanVLTextModel"))
    axes = len(theirs.config.rope_parameters["mrope_section"])
    positions = torch.randint(500, (axes, *tokens().shape), device=DEVICE)
    found, expected = (it(tokens(), position_ids=positions)[0] for it in (ours, theirs))
    assert distance(found, expected) < 1e-5


def bent(function):
    return lambda *args, **kwargs: torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda it: it + it.cos(), function(*args, **kwargs)
    )


def patched(owner, name):
    return lambda patch, _: patch.setattr(owner, name, bent(getattr(owner, name)))


def changed(path, value):
    owner, _, name = path.rpartition(".")

    def edit(_, models):
        for model in models:
            setattr(model.get_submodule(owner), name, value)

    return edit


class Skewed(decoder.Rotary):
    def forward(self, x, positions):
        return [it * torch.linspace(1, 2, HEAD).to(it) for it in super().forward(x, positions)]


OWN_CLASSES = (decoder.Norm, decoder.MLP, decoder.Attention, decoder.Layer)
EDITS = {
    "an activation": changed("layers.0.mlp.act", nn.Tanh()),
    "dropout": changed("layers.0.mlp.dropout.p", 0.5),
    "eps": changed("layers.0.after.eps", 0.5),
    "a head's eps": changed("layers.0.attention.q_norm.eps", 0.5),
    "a norm": changed("layers.0.after", nn.Identity()),
    "the tables": changed("rotary", Skewed().to(DEVICE)),
    "the rotation": patched(decoder, "apply_rotary_pos_emb"),
    "its helper": patched(decoder, "turned"),
    **{
        f"{it.__name__}'s forward": patched(it, "forward")
        for it in (*OWN_CLASSES, nn.SiLU, nn.LayerNorm, nn.Linear)
    },
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_after_the_swap_takes_effect(edit, monkeypatch):
    (ours, theirs, report), x = pair(Decoder()), normal(2, 5, WIDTH)
    assert (report.norms, report.residuals, report.activations, report.ropes) == (5, 1, 1, 1)
    before = ours(x)
    EDITS[edit](monkeypatch, (ours, theirs))
    assert distance(ours(x), before) > 0.01
    assert_same(ours, theirs, x)
    assert_same(pickle.loads(pickle.dumps(ours)), theirs, x)


@pytest.mark.parametrize("norm", [decoder.Norm, nn.LayerNorm])
def test_a_patch_to_the_swapped_class_reaches_fused_norms(norm, monkeypatch):
    model, x = Decoder(), normal(2, 5, WIDTH)
    model.layers[0].after = norm(WIDTH)
    ours, seen = pair(model)[0], []
    kind = type(ours.layers[0].after)
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda it, x: seen.append(it) or forward(it, x))
    assert distance(ours(x), model(x)) < 1e-5 and ours.layers[0].after in seen


@pytest.mark.parametrize(
    "settings",
    [
        [partial(F.gelu, approximate=it) for it in ("none", "tanh")],
        [torch.nn.SiLU().forward, torch.nn.Tanh().forward],
    ],
)
def test_an_edit_inside_a_callable_takes_effect(settings):
    mlp = decoder.MLP()
    del mlp.act
    mlp.act = settings[0]
    ours, theirs, report = pair(mlp)
    assert report.activations == 1
    ours.act = theirs.act = settings[1]
    x = normal(5, WIDTH)
    assert torch.equal(ours(x), theirs(x))


@pytest.mark.parametrize("edit", ["an activation", "eps", "the rotation", "Linear's forward"])
def test_an_edit_takes_effect_in_a_compiled_fp8_model(edit, monkeypatch):
    ours, x = Decoder().to(DEVICE), normal(2, 5, WIDTH)
    theirs = copy.deepcopy(ours)
    ferrotile.optimize(ours, quantize="fp8")
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="eager", fullgraph=True)
    with torch.no_grad():
        compiled(x)
        EDITS[edit](monkeypatch, (ours, theirs))
        assert distance(compiled(x), theirs(x)) < 0.1 and distance(compiled(x), ours(x)) < 0.01


@pytest.mark.parametrize("name", ["apply_rotary_pos_emb", "rotate_half"])
def test_a_patch_in_transformers_takes_effect(name, monkeypatch):
    ours, theirs, _ = pair(tiny("llama"))
    patched(modeling_llama, name)(monkeypatch, None)
    with warnings.catch_warnings(record=True):
        assert operations(lambda: logits(ours))["rope"] == 0
    assert distance(logits(ours), logits(theirs)) < 1e-5


def test_code_with_no_source_is_left():
    scope = {"decoder": decoder}
    lines = ["class Layer(decoder.Layer):", " def forward(self, x, tables):"]
    exec("\n".join([*lines, "  return self.after(x + self.mlp(x))"]), scope)
    ours, theirs, report = pair(Decoder(scope["Layer"]))
    assert (report.residuals, list(report.left)) == (0, ["layers.0"])
    assert_same(ours, theirs, normal(2, 5, WIDTH))
