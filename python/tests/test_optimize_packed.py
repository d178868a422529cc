"""optimize with packed weights and with experts. test_fp8_weights.py has the weights' guards."""

import copy
import io
import pickle
import zipfile
from functools import partial

import families
import pytest
import torch
from accelerate import cpu_offload
from decoder import WIDTH, Decoder
from models import LAYERS, distance, gradients, logits, operations, tiny
from peft import LoraConfig, get_peft_model
from support import DEVICE, normal
from test_from_pretrained import LIMIT, NO_FALLBACK, assert_same_weights, dequantised, size, small
from torch import nn

import ferrotile


def quantised(family, scheme, dtype=torch.bfloat16):
    """A model, and a plain one with the same values."""
    model = small(family, dtype).to(DEVICE)
    ferrotile.optimize(model, quantize=scheme)
    plain = copy.deepcopy(model)
    ferrotile.restore(plain)
    assert all(type(it) is nn.Parameter and it.requires_grad for it in plain.parameters())
    return model, plain


@pytest.mark.parametrize(
    ("family", "scheme", "dtype", "kept", "saved"),
    [
        ("llama", "int4", torch.float16, 0.36, 0.36),
        ("phi3", "mxfp4", torch.bfloat16, 0.36, 0.36),
        ("mixtral", "int4", torch.bfloat16, 0.32, 0.32),
        ("qwen3_moe", "fp8", torch.bfloat16, 0.55, 0.55),
        # transformers reads gpt-oss's experts only as MXFP4, and then no other layer.
        ("gpt_oss", "mxfp4", torch.bfloat16, 0.32, 0.45),
        ("gpt_oss", "int4", torch.bfloat16, 0.32, 0.9),
        # It runs MXFP4 only in bfloat16.
        ("llama", "mxfp4", torch.float16, 0.36, 1.01),
    ],
)
@NO_FALLBACK
def test_a_scheme_runs_and_is_saved(family, scheme, dtype, kept, saved, tmp_path):
    (model, plain), whole = quantised(family, scheme, dtype), small(family, dtype)
    for ours, theirs in zip(model.parameters(), whole.parameters(), strict=True):
        assert distance(ours.detach().float().cpu(), theirs.detach().float()) < 0.13
    # fp8 layers round their inputs too.
    assert distance(logits(model), logits(plain)) < (0.15 if scheme == "fp8" else LIMIT)
    assert model.get_memory_footprint() < kept * whole.get_memory_footprint()
    for at, options in enumerate([{}, {"state_dict": model.state_dict()}]):
        model.save_pretrained(folder := tmp_path / str(at), **options)
        assert size(folder) < saved * whole.get_memory_footprint()
        assert_same_weights(dequantised(folder), plain)


def test_int4_takes_the_largest_group_that_fits_and_saves_an_odd_width(tmp_path):
    for width, group, count in [(192, 64, 14), (200, 128, 12)]:
        model = tiny("llama", torch.bfloat16, intermediate_size=width)
        assert ferrotile.optimize(model, quantize="int4").linears == 7 * LAYERS
        model.save_pretrained(tmp_path)
        loaded = ferrotile.from_pretrained(tmp_path).to(DEVICE)
        state = loaded.state_dict()
        assert state["model.layers.0.mlp.up_proj.weight_scale"].shape == (width, 128 // group)
        assert sum(it.endswith("_packed") for it in state) == count
        assert_same_weights(loaded, model)


def through_torch(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def with_state(model, **options):
    other = quantised("gpt_oss", "int4")[0].to(torch.bfloat16)
    other.load_state_dict({key: it * 0 for key, it in small("gpt_oss").state_dict().items()})
    other.load_state_dict(model.state_dict(), **options)
    return other


@pytest.mark.parametrize(
    "again",
    [
        copy.deepcopy,
        through_torch,
        lambda it: pickle.loads(pickle.dumps(it)),
        with_state,
        lambda it: with_state(it, assign=True),
        lambda it: it.cpu().double().to(DEVICE, torch.bfloat16),
        lambda it: cpu_offload(it, DEVICE),
    ],
)
def test_a_copy_or_a_move_keeps_the_codes(again):
    model = quantised("gpt_oss", "int4")[0].to(torch.bfloat16)
    before, other = logits(model), again(model)
    ran = operations(lambda: logits(other))
    assert (ran["packed_gemm"], ran["experts"], ran["widen"]) == (4, 1, 0)
    assert torch.equal(logits(other), before)


def test_nothing_that_is_stored_has_the_packing():
    model, x = Decoder().to(DEVICE, torch.bfloat16).eval(), normal(2, 5, WIDTH).bfloat16()
    ferrotile.optimize(model, quantize="int4")
    packings = [bytes(it.codes[:64].tolist()) for it in model.parameters() if it.dim() == 2]
    files = [io.BytesIO() for _ in range(4)]
    for file, it in zip(files, (model, model.state_dict(), list(model.parameters())), strict=False):
        torch.save(it, file)
    with torch.no_grad():
        torch.export.save(torch.export.export(model, (x,)), files[3])
        files[3].seek(0)
        assert distance(torch.export.load(files[3]).module()(x), model(x)) < LIMIT
    for archive in map(zipfile.ZipFile, files):
        stored = b"".join(map(archive.read, archive.namelist()))
        assert packings and not any(it in stored for it in packings)


@NO_FALLBACK
def test_compiled():
    model, _ = quantised("mixtral", "int4")
    block, x = model.model.layers[0].mlp, normal(2, 3, 256).bfloat16().requires_grad_()
    for name, module in {
        "experts": block,
        "packed_gemm": model.model.layers[0].self_attn.q_proj,
    }.items():
        compiled = partial(torch.compile(module, fullgraph=True, backend="aot_eager"), x)
        results = compiled(), module(x)
        assert operations(compiled)[name] == 1
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(it.sum(), x) for it in results))


@pytest.mark.parametrize(
    ("family", "targets"),
    [
        ("llama", {"target_modules": "all-linear"}),
        ("mixtral", {"target_modules": ["q_proj"]}),
        ("mixtral", {"target_modules": [], "target_parameters": ["experts.down_proj"]}),
    ],
)
@NO_FALLBACK
def test_adapters_train(family, targets):
    def adapted(model):
        torch.manual_seed(0)
        return get_peft_model(model, LoraConfig(r=4, init_lora_weights=False, **targets))

    found, expected = (gradients(adapted(it)) for it in quantised(family, "int4"))
    assert found.keys() == expected.keys() and found
    assert all(distance(found[it].float(), expected[it].float()) < 2 * LIMIT for it in expected)


def test_float32_takes_our_kernels_under_autocast():
    model, plain = quantised("mixtral", "int4", torch.float32)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert operations(lambda: logits(model))["widen"] == 0
        found = logits(model)
    assert distance(found, logits(plain)) < LIMIT


def experts_of(family):
    model = families.build(family, families.classes()[family][0], torch.bfloat16)
    return next(it for name, it in model.named_modules() if name.endswith(".experts")).to(DEVICE)


def results(experts, size=1):
    """With the gradients of the input, the router's weights and each parameter."""
    torch.manual_seed(0)
    x, weights = (normal(6, 128) * size).bfloat16(), normal(6, 2).bfloat16()
    leaves = [x.requires_grad_(), weights.requires_grad_(), *experts.parameters()]
    y = experts(x, normal(6, 4).argsort()[:, :2], weights)
    return [it.detach().float() for it in (y, *torch.autograd.grad(y, leaves, torch.ones_like(y)))]


@pytest.mark.filterwarnings("ignore:ferrotile swapped 0")
@pytest.mark.parametrize(
    ("family", "count"),
    # A GELU; weights that are transposed; a limit; gpt-oss's gate; and no gate.
    {"qwen3_moe": 1, "gemma4_text": 1, "aria_text": 1, "deepseek_v4": 1, "gpt_oss": 1}.items()
    | {("nemotron_h", 0)},
    ids=str,
)
def test_experts_keep_their_results(family, count):
    theirs = experts_of(family)
    ours = copy.deepcopy(theirs)
    assert ferrotile.optimize(ours).experts == count
    assert operations(lambda: results(ours))["experts"] == count
    for found, expected in zip(results(ours), results(theirs), strict=True):
        assert distance(found, expected) < LIMIT
    assert distance(results(ours, 40)[0], results(theirs, 40)[0]) < LIMIT


@pytest.mark.filterwarnings("ignore:ferrotile")
@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize(
    "gate",
    [
        lambda a, b: (nn.functional.silu(a) * b).clamp(max=1e30),
        lambda a, b: nn.functional.silu(a).clamp(max=1.0) * b.clamp(-1.0, 1.0),
        lambda a, b: nn.functional.silu(a).detach() * b,
    ],
)
def test_experts_with_another_gate_run_their_own_code(gate, is_later, monkeypatch):
    experts = small("mixtral").model.layers[0].mlp.experts.to(DEVICE)
    if is_later:
        assert ferrotile.optimize(experts, quantize="int4").experts == 1
    original = getattr(experts, "_original", type(experts))
    monkeypatch.setattr(original, "_apply_gate", lambda _, both: gate(*both.chunk(2, -1)))
    assert ferrotile.optimize(experts).experts == 0
    x, weights = normal(3, 256).bfloat16(), normal(3, 2).bfloat16()
    call = (x, normal(3, 4).argsort()[:, :2], weights)
    found = pickle.loads(pickle.dumps(experts))(*call), experts(*call)
    ferrotile.restore(experts)
    assert all(torch.equal(it, experts(*call)) for it in found)
