"""Where `emulate` holds. FERROTILE_DEVICE=emulator checks its results, with the other files."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import DEVICE, assert_same_bits, run_processes

import ferrotile

ONES = torch.ones(16, 16)
OCP, FNUZ = ONES.to(torch.float8_e4m3fn), ONES.to(torch.float8_e4m3fnuz)


@pytest.fixture(autouse=True)
def emulated() -> None:
    """Replaces the fixture of that name, since these tests open their own blocks."""


def is_emulated(gemm: Callable[..., torch.Tensor] = ferrotile.gemm) -> bool:
    """The CPU multiplies every fp8 type, and gfx942 only its own."""
    assert_same_bits(gemm(FNUZ, FNUZ), 16 * ONES)
    try:
        gemm(OCP, OCP)
    except ValueError as error:
        assert "e4m3" in str(error)
        return True
    return False


def test_it_holds_until_the_last_block_ends() -> None:
    first, second = ferrotile.emulate("gfx942"), ferrotile.emulate("gfx942")
    assert not is_emulated()
    first.__enter__()
    with pytest.raises(KeyError), second:
        first.__exit__(None, None, None)
        assert is_emulated()
        raise KeyError
    assert not is_emulated()


@pytest.mark.parametrize("target", ["gfx90a", "gfx950", "gfx1100", "gfx1201"])
def test_the_other_targets_multiply_ocp_and_differentiate(target: str) -> None:
    x = torch.randn(3, 200, requires_grad=True)
    (expected,) = torch.autograd.grad(torch.nn.functional.rms_norm(x, (200,))[:, 0].sum(), x)
    with ferrotile.emulate(target):
        assert_same_bits(ferrotile.gemm(OCP, OCP), 16 * ONES)
        with pytest.raises(ValueError, match="fnuz"):
            ferrotile.gemm(FNUZ, FNUZ)
        ferrotile.rms_norm(x, (200,))[:, 0].sum().backward()
    torch.testing.assert_close(x.grad, expected)


def test_an_unknown_target_lists_the_known_ones() -> None:
    with pytest.raises(ValueError, match=r'"sm_90".*"gfx942"'), ferrotile.emulate("sm_90"):
        pass
    assert not is_emulated()


def test_it_holds_in_other_threads_and_in_a_backward_pass() -> None:
    x, seen = torch.ones((), device=DEVICE, requires_grad=True), []
    x.register_hook(lambda _: seen.append(is_emulated()))
    with ThreadPoolExecutor(4) as pool, ferrotile.emulate("gfx942"):
        assert all(pool.map(lambda _: is_emulated(), range(8)))
        (2 * x).backward()
    assert seen == [True]


def test_a_compiled_function_follows_the_block() -> None:
    gemm = torch.compile(ferrotile.gemm, fullgraph=True, backend="aot_eager")
    assert not is_emulated(gemm)
    with ferrotile.emulate("gfx942"):
        assert is_emulated(gemm)


@ferrotile.emulate("gfx942")
def test_threads_may_write_parts_of_one_storage() -> None:
    x = torch.randn(64, 8, 64)
    expected = ferrotile.layer_norm(x, (64,))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda head: ferrotile.fused_norm(head, (64,), out=head), x.unbind(1)))
    assert_same_bits(x, expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@ferrotile.emulate("gfx942")
def test_a_forked_child_has_an_emulator_of_its_own() -> None:
    def check() -> None:
        assert is_emulated()

    check()
    run_processes("fork", check, ())
