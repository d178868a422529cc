"""fused_norm."""

from dataclasses import FrozenInstanceError

import pytest
import torch
from support import (
    FLOATS,
    FP8,
    assert_rounded,
    assert_same_bits,
    assert_within,
    fields,
    norm_reference,
    normal,
    ulp,
    wide,
)

import ferrotile

N = 200
ROW = (N,)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rms", [False, True])
def test_every_input_at_once(dtype: torch.dtype, rms: bool) -> None:
    x, residual = normal(2, 3, N, dtype=dtype), normal(2, 3, 2 * N)[..., N:]
    weight, bias, input_bias, smooth = (normal(N, dtype=dtype) for _ in range(4))
    fusions = {"input_bias": input_bias, "residual": residual, "smooth_scale": smooth}
    result = ferrotile.fused_norm(x, ROW, weight, bias, rms=rms, weight_offset=1.0, **fusions)
    s = x.float() + input_bias.float() + residual
    exact, slack = norm_reference(s, weight, bias, rms=rms, offset=1.0)
    assert_rounded(result.out, exact * wide(smooth), slack * wide(smooth).abs())
    assert_same_bits(fields(result)[1:], (s, None, None, None))


def test_statistics_are_shaped_as_torchs() -> None:
    x = normal(3, 4, 50) + 2
    result = ferrotile.fused_norm(x, (4, 50), save_stats=True)
    _, mean, inv_std = torch.native_layer_norm(wide(x), (4, 50), None, None, 1e-5)
    assert_rounded(result.mean, mean, 2.0**-19 * (mean.abs() + 1 / inv_std))
    assert_rounded(result.inv_std, inv_std, 2.0**-19 * inv_std)


@pytest.mark.parametrize("dtype", [torch.int8, *FP8])
@pytest.mark.parametrize(("group", "most"), [(None, None), (64, None), (None, 96.0)])
def test_dynamic_quantisation(dtype: torch.dtype, group: int | None, most: float | None) -> None:
    x, weight = normal(2, 3, N, dtype=torch.bfloat16), normal(N)
    result = ferrotile.fused_norm(
        x, ROW, weight, quant_dtype=dtype, quant_group=group, quant_max=most
    )
    assert (result.out.dtype, result.scale.dtype) == (dtype, torch.float32)
    exact, slack = norm_reference(x, weight)
    q = most or (127 if dtype == torch.int8 else torch.finfo(dtype).max)

    def largest(values: torch.Tensor) -> torch.Tensor:
        return torch.stack([part.amax(-1) for part in values.abs().split(group or N, -1)], -1)

    assert_rounded(result.scale, largest(exact) / q, largest(slack) / q)
    scale = wide(result.scale).repeat_interleave(group or N, -1)[..., :N]
    out = wide(result.out)
    assert_within(out, exact / scale, ulp(out, dtype) / 2 + slack / scale)


def test_a_static_scale() -> None:
    x = normal(3, N)
    scale = x.new_tensor(2.0**-6)
    result = ferrotile.fused_norm(x, ROW, quant_dtype=torch.int8, static_scale=scale)
    exact, slack = norm_reference(x)
    assert result.scale is None
    assert_within(wide(result.out), (exact * 64).clamp(-127, 127), 0.5 + slack * 64)


def test_storing_the_sum_is_a_choice() -> None:
    x, residual, input_bias = normal(3, N), normal(3, N), normal(N)
    assert ferrotile.fused_norm(x, ROW, residual=residual, store_residual=False).residual is None
    result = ferrotile.fused_norm(x, ROW, input_bias=input_bias, store_residual=True)
    assert_same_bits(result.residual, x + input_bias)


def test_the_rounding_options() -> None:
    x, residual = normal(3, N, dtype=torch.bfloat16), normal(3, N, dtype=torch.bfloat16)
    result = ferrotile.fused_norm(x, ROW, residual=residual, round_residual=True)
    assert_rounded(result.out, *norm_reference(x + residual))

    # The product of two bfloat16 values is exact in float32, so only a tie in n can differ.
    weight = normal(N, dtype=torch.bfloat16)
    llama = ferrotile.rms_norm(x, ROW, eps=1e-5) * weight
    for rounds in (False, True):
        out = ferrotile.fused_norm(x, ROW, weight, rms=True, round_before_weight=rounds).out
        assert ((out == llama).float().mean() > 0.99) == rounds


@pytest.mark.parametrize("option", [{"welford": False}, {"two_pass": True}, {"fast_div": False}])
def test_the_pipeline_options(option: dict[str, bool]) -> None:
    x = normal(3, N)
    assert_rounded(ferrotile.fused_norm(x, ROW, **option).out, *norm_reference(x))


def test_in_place_on_a_view_leaves_the_rest_alone() -> None:
    qkv, residual = normal(4, 3, N), normal(4, N)
    keys, expected = qkv[:, 1], qkv.clone()
    apart = ferrotile.fused_norm(keys, ROW, residual=residual, save_stats=True)
    result = ferrotile.fused_norm(
        keys, ROW, residual=residual, save_stats=True, out=keys, residual_out=residual
    )
    assert result.out is keys
    assert result.residual is residual
    assert_same_bits(fields(result), fields(apart))
    expected[:, 1] = apart.out
    assert_same_bits(qkv, expected)


def test_writing_a_tensor_that_autograd_saved_is_noticed() -> None:
    x, weight = normal(3, N), normal(N).requires_grad_()
    loss = (x * weight).sum()
    ferrotile.fused_norm(x, ROW, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_outputs_that_overlap_are_refused() -> None:
    rows = normal(5, N)
    with pytest.raises(ValueError, match="overlap"):
        ferrotile.fused_norm(rows[:4], ROW, out=rows[1:])


@pytest.mark.parametrize("name", ["out", "residual_out"])
def test_an_inference_tensor_is_written_only_in_inference_mode(name: str) -> None:
    x = normal(3, N)
    with torch.inference_mode():
        output = torch.zeros_like(x)
    with pytest.raises(RuntimeError, match=f"^{name} is an inference tensor"):
        ferrotile.fused_norm(x, ROW, **{name: output})
    assert not output.any()
    with torch.inference_mode():
        ferrotile.fused_norm(x, ROW, **{name: output})
    assert_same_bits(output, ferrotile.layer_norm(x, ROW) if name == "out" else x)


@pytest.mark.parametrize("name", ["out", "residual_out"])
def test_a_negated_output_is_refused(name: str) -> None:
    with pytest.raises(ValueError, match=f"^{name} is a lazily negated view"):
        ferrotile.fused_norm(normal(3, N), ROW, **{name: torch._neg_view(normal(3, N))})


def test_the_result_is_frozen_and_not_a_sequence() -> None:
    result = ferrotile.fused_norm(normal(3, N), ROW)
    with pytest.raises(FrozenInstanceError):
        result.scale = result.out
    with pytest.raises(TypeError, match="not iterable"):
        iter(result)


def test_no_rows() -> None:
    result = ferrotile.fused_norm(normal(0, N), ROW, quant_dtype=torch.int8, quant_group=128)
    assert (result.out.shape, result.scale.shape) == ((0, N), (0, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"residual": normal(N)}, r"residual has shape \[200\], but input's shape is \[4, 200\]"),
        ({"quant_dtype": torch.int32}, "s32, but must .* be s8 or an fp8 type"),
        ({"quant_dtype": torch.int8, "quant_group": 48}, "group is 48"),
        ({"quant_dtype": torch.int8, "quant_group": 0}, "group is 0"),
        ({"quant_max": 100.0}, "needs y quantised"),
        ({"out": normal(4, N).half()}, "out is torch.float16, but must be torch.float32"),
        ({"out": normal(N, 4).T}, "out has shape .* pass a contiguous tensor"),
        ({"out": normal(N).expand(4, N)}, "overlaps itself"),
    ],
)
def test_errors_name_the_cause(options: dict[str, object], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        ferrotile.fused_norm(normal(4, N), ROW, **options)


@pytest.mark.parametrize("rms", [False, True])
@pytest.mark.parametrize("quant_dtype", [None, torch.int8])
def test_saved_statistics_can_be_given(rms: bool, quant_dtype: torch.dtype | None) -> None:
    x, options = normal(3, N), {"rms": rms, "quant_dtype": quant_dtype}
    saved = ferrotile.fused_norm(x, (N,), save_stats=True, **options)
    given = {"mean": None if rms else 2 * saved.mean, "inv_std": saved.inv_std}
    result = ferrotile.fused_norm(2 * x, (N,), **given, **options)
    found, expected = (it.out * (1 if it.scale is None else it.scale) for it in (result, saved))
    torch.testing.assert_close(found, 2 * expected)
