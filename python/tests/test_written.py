"""Kernels of an application's own. FERROTILE_KERNELS names the bundle of written/kernels.rs."""

import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from support import DEVICE, assert_same_bits, normal

import ferrotile

BUNDLE = Path(os.environ["FERROTILE_KERNELS"])
embed = ferrotile.load_kernels(BUNDLE).embed


@pytest.fixture(autouse=True)
def emulated():
    with ferrotile.emulate("gfx942") if DEVICE.type == "cpu" else nullcontext():
        yield


def tensors(dtype=torch.float32):
    indices = torch.tensor([[4, 0, 1 << 40], [2, 2, -100]], device=DEVICE)
    return normal(2, 3, 80).to(dtype)[..., :72], normal(5, 72).to(dtype), indices


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("compiled", [False, True])
def test_it_writes_in_place(dtype, compiled):
    x, table, indices = tensors(dtype)
    inside = ((indices >= 0) & (indices < 5))[..., None]
    expected = (x.float() + 2 * table[indices.clamp(0, 4)].float() * inside).to(dtype)
    following, version = torch.empty_like(indices), x._version

    def run(x, following):
        embed(x, table, from_=indices, scale=2.0, next=following)

    (torch.compile(run, fullgraph=True, backend="aot_eager") if compiled else run)(x, following)
    assert_same_bits(x, expected)
    assert torch.equal(following, indices + 1)
    assert x._version > version


def test_errors_name_the_cause(tmp_path):
    x, table, indices = tensors()
    for arguments, kind, reason in [
        ((x.half(), table, indices, 1.0), ValueError, "x is f16, but the kernel takes bf16 or f32"),
        ((x, table, indices.int(), 1.0), ValueError, "from is s32, but the kernel takes s64"),
        ((x, table.T.contiguous().T, indices, 1.0), ValueError, "its rows must be contiguous"),
        ((x, table, indices, "much"), TypeError, "scale"),
        ((x, table, indices), TypeError, "takes each of x, table, from_, scale, next once"),
        ((x, table.clone().requires_grad_(), indices, 1.0), NotImplementedError, "no backward"),
    ]:
        with pytest.raises(kind, match=reason):
            embed(*arguments)
    for damaged in (b"", b"text", BUNDLE.read_bytes()[:-9], BUNDLE.read_bytes()[1:]):
        (tmp_path / "kernels").write_bytes(damaged)
        with pytest.raises(ValueError, match=r"cannot load .*kernels: it (is|was) not"):
            ferrotile.load_kernels(tmp_path / "kernels")


def test_loading_twice_gives_the_same_function():
    assert ferrotile.load_kernels(str(BUNDLE)).embed is embed
