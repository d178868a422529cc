"""What a release stored still opens. Each folder of stored/ has decoder.py in one format."""

from pathlib import Path

import pytest
import torch
from decoder import Decoder

import ferrotile

pytestmark = pytest.mark.parametrize("folder", sorted(Path(__file__).with_name("stored").iterdir()))


def assert_gives(model, folder, name):
    results = torch.load(folder / "results.pt")
    with torch.no_grad(), torch.autograd.profiler.profile() as profile:
        torch.testing.assert_close(model(results["x"]), results[name])
    ran = {it.name.removeprefix("ferrotile::") for it in profile.function_events}
    assert ran >= {"fused_norm", "layer_norm", "gemm" if name == "fp8" else "act_mul"}
    return ran


@pytest.mark.parametrize("name", ["optimized", "fp8"])
def test_a_pickled_model(folder, name):
    model = torch.load(folder / f"{name}.pt", weights_only=False)
    assert "rope" in assert_gives(model, folder, name)
    ferrotile.restore(model)
    assert [type(it) for it in model.modules()] == [type(it) for it in Decoder().modules()]
    assert all(it.requires_grad and it.dtype == torch.float32 for it in model.parameters())


def test_an_fp8_state_dict(folder):
    model, state = Decoder().eval(), torch.load(folder / "fp8_state.pt")
    ferrotile.optimize(model, quantize="fp8")
    model.load_state_dict(state)
    assert_gives(model, folder, "fp8")
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["optimized", "fp8"])
def test_an_exported_program(folder, name):
    assert_gives(torch.export.load(folder / f"{name}.pt2").module(), folder, name)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", ["optimized", "fp8"])
def test_exporting_it_again(folder, name, strict, tmp_path):
    results = torch.load(folder / "results.pt")
    model = torch.load(folder / f"{name}.pt", weights_only=False)
    with torch.no_grad():
        program = torch.export.export(model, (results["x"],), strict=strict)
        torch.export.save(program, tmp_path / "model.pt2")
        loaded = torch.export.load(tmp_path / "model.pt2").module()
        torch.testing.assert_close(loaded(results["x"]), results[name])
