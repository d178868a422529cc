"""replace_norms on classes that are not PyTorch's."""

import importlib

import pytest
import torch
from models import distance, operations
from support import DEVICE, normal
from torch import nn

import ferrotile

CLASSES = [
    "llama.LlamaRMSNorm",
    "t5.T5LayerNorm",
    "olmo2.Olmo2RMSNorm",
    "gemma3.Gemma3RMSNorm",
    "gemma3n.Gemma3nRMSNorm",
    "cohere.CohereLayerNorm",
    "olmo.OlmoLayerNorm",
    "nemotron.NemotronLayerNorm1P",
]


def make(path, *args):
    family, name = path.split(".")
    source = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    norm = getattr(source, name)(*args or [192]).to(DEVICE)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return norm


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("path", CLASSES)
def test_each_class_keeps_its_roundings(path, dtype):
    norm, x = make(path).to(dtype), (normal(40, 192) + 1).to(dtype)
    before, text = norm(x), repr(norm)
    assert ferrotile.replace_norms(norm) == 1
    assert operations(lambda: norm(x))["fused_norm"] == 1
    assert (norm(x) == before).float().mean() > 0.99
    assert repr(norm) == text


class Unseen(nn.Module):
    """Its name and its attributes' say nothing."""

    def __init__(self, change=lambda y, x: y):
        super().__init__()
        self.b, self.a = nn.Parameter(normal(48)), nn.Parameter(normal(48))
        self.rate, self.tiny, self.change = 0.5, 3e-4, change

    def forward(self, values):
        y = values * (values.square().mean(-1, keepdim=True) + self.tiny).rsqrt()
        return self.change(y, values) * (1 + self.a) + self.b


def test_a_class_that_we_have_never_seen():
    norm, x = Unseen(), normal(3, 48) / 100
    norm.tiny = 1e-2
    expected, norm.tiny = norm(x), 3e-4
    assert ferrotile.replace_norms(norm) == 1
    norm.tiny = 1e-2
    assert distance(norm(values=x), expected) < 1e-6


class OddNorm(Unseen):
    pass


@pytest.mark.parametrize(
    "change",
    [
        lambda y, x: y * 1.001,
        lambda y, x: y.clamp(-2, 2),
        lambda y, x: x / (x.square().mean(-1, keepdim=True).sqrt() + 3e-4),
        lambda y, x: x * (y / x).detach(),
        lambda y, x: y if x.dim() == 3 else -y,
        lambda y, x: 1 / 0,
    ],
)
def test_a_class_that_differs_is_left(change):
    model = nn.Sequential(OddNorm(change), OddNorm(change))
    with pytest.warns(UserWarning, match=r"'0' was not replaced.*OddNorm.*and 1 more"):
        assert ferrotile.replace_norms(model) == 0
    assert type(model[0]) is OddNorm


@pytest.mark.parametrize(
    "arguments", [("qwen3_next.Qwen3NextRMSNormGated",), ("cohere.CohereLayerNorm", (4, 32))]
)
def test_known_classes_that_we_lack(arguments):
    with pytest.warns(UserWarning, match="was not replaced"):
        assert ferrotile.replace_norms(make(*arguments)) == 0


def test_a_model_with_no_norm_warns():
    with pytest.warns(UserWarning, match="no norm was replaced"):
        assert ferrotile.replace_norms(nn.Linear(2, 2)) == 0


@pytest.mark.parametrize(
    ("dtype", "weights"), [(torch.float64, torch.float64), (torch.bfloat16, torch.float32)]
)
def test_other_types_run_the_original_and_warn_once(dtype, weights):
    model, x = nn.ModuleList(make(CLASSES[0]) for _ in "ab").to(weights), normal(3, 192).to(dtype)
    before = [norm(x) for norm in model]
    assert ferrotile.replace_norms(model) == 2
    with pytest.warns(UserWarning, match=f"no kernel for.*{dtype}") as caught:
        torch.testing.assert_close([norm(x) for norm in model], before, rtol=0, atol=0)
    assert len(caught) == 1


def test_probes_need_no_weights_and_draw_no_random_numbers():
    norm, state = make(CLASSES[0]).to("meta"), torch.get_rng_state()
    with torch.inference_mode(), torch.device("meta"), torch.autocast("cpu"):
        assert ferrotile.replace_norms(norm) == 1
    assert torch.equal(state, torch.get_rng_state())
