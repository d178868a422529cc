"""Runs the tests on the device that FERROTILE_DEVICE names: cpu, emulator, cuda[:N], hip[:N]."""

from collections.abc import Iterator
from contextlib import nullcontext

import pytest
import torch
from support import DEVICE, DEVICE_NAME

import ferrotile

collect_ignore = ["test_gpu.py"] if DEVICE.type == "cpu" else []


def pytest_report_header() -> str:
    name = DEVICE_NAME if DEVICE.type == "cpu" else torch.cuda.get_device_name(DEVICE)
    return f"torch {torch.__version__} on {name}"


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def fused_at_every_size(monkeypatch) -> None:
    """The tests' inputs are tiny, and on the CPU such would take the original code."""
    monkeypatch.setattr("ferrotile._surgery.support.FEWEST_CPU_TOKENS", 0)


@pytest.fixture(autouse=True)
def emulated() -> Iterator[None]:
    with ferrotile.emulate("gfx942") if DEVICE_NAME == "emulator" else nullcontext():
        yield
