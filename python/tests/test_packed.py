"""pack_weight, and products with its weights."""

import copy
import pickle
import zlib
from io import BytesIO

import pytest
import torch
from support import DEVICE, FLOATS, Recorder, assert_rounded, assert_same_bits, normal, wide
from torch import Tensor

import ferrotile
from ferrotile import PackedWeight, pack_weight
from ferrotile._ops.packed import Quantized

# With the most that quantising changes normal weights by, relative to their norm.
CODINGS = [
    *(("int4", group, 0.12) for group in (None, 32, 64, 256)),
    ("mxfp4", None, 0.13),
    ("nvfp4", None, 0.11),
    ("fp8", None, 0.03),
    ("mxfp8", None, 0.03),
]


def halves(*shape: int) -> Tensor:
    return normal(*shape, dtype=torch.bfloat16)


def ordered(*shape: int) -> PackedWeight:
    """int4 with zero points and a permutation of K, as GPTQ makes."""
    plain = pack_weight(normal(*shape), "int4", group=32).unpack()
    zeros = torch.randint(17, plain.scales.shape, dtype=torch.uint8)
    return plain._replace(zeros=zeros, order=torch.randperm(shape[-1]).int()).pack(DEVICE)


def reference(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    a, b = wide(a), wide(b)
    return a @ b.T, 2.0**-17 * (a.abs() @ b.abs().T)


def indices(*values: int) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


@pytest.mark.parametrize(("format", "group", "loss"), CODINGS)
def test_a_product_uses_the_dequantised_weights(format, group, loss) -> None:
    weight, bias = halves(300, 20).T, normal(20)
    w = pack_weight(weight, format, group=group)
    values = w.dequantize(torch.float32)
    assert (w.shape, w.device, values.device) == ((20, 300), DEVICE, DEVICE)
    assert 0 < (values - weight).norm() < loss * values.norm()
    for dtype, leading in [(torch.float16, ()), (torch.bfloat16, (2, 9))]:
        assert_same_bits(w.dequantize(dtype), values.to(dtype).contiguous())
        a, residual = normal(*leading, 300, dtype=dtype), normal(*leading, 20)
        exact, slack = reference(a, values)
        assert ferrotile.gemm(a, w).dtype == dtype
        assert_rounded(ferrotile.gemm(a, w), exact, slack)
        c = ferrotile.gemm(a, w, bias, residual=residual, out_dtype=torch.float32)
        assert c.dtype == torch.float32
        assert_rounded(c, exact + wide(bias) + wide(residual), slack)


@pytest.mark.parametrize("dtype", FLOATS)
def test_weights_take_their_codes_and_scales_bytes(dtype: torch.dtype) -> None:
    weight = normal(32, 1024, dtype=dtype).requires_grad_()
    sizes = [pack_weight(weight, it).nbytes - 4 * 32 for it in ("int4", "mxfp4", "nvfp4")]
    assert [8 * it / weight.numel() for it in sizes] == [4.25, 4.25, 4.5]


def test_zero_points_and_an_order_follow_the_formula() -> None:
    w, a = ordered(5, 96), halves(3, 96)
    plain = w.unpack()
    codes = torch.stack([plain.codes & 15, plain.codes >> 4], 2).view(5, 3, 32).float()
    values = ((codes - plain.zeros[..., None]) * plain.scales[..., None]).flatten(1)
    assert torch.equal(w.dequantize().cpu()[:, plain.order], values)
    assert_rounded(ferrotile.gemm(a, w), *reference(a.cpu()[:, plain.order], values))


def test_each_group_is_a_product_of_its_own() -> None:
    a, weight, bias = halves(22, 64), halves(3, 24, 64), normal(3, 24)
    c = ferrotile.grouped_gemm(a, pack_weight(weight, "nvfp4"), indices(7, 7, 20), bias)
    for rows, at in [(slice(7), 0), (slice(7, 20), 2)]:
        alone = ferrotile.gemm(a[rows], pack_weight(weight[at], "nvfp4"), bias[at])
        assert_same_bits(c[rows], alone)
    assert not c[20:].any()


@pytest.mark.parametrize("slab", [1, 1 << 25])
@pytest.mark.parametrize("groups", [(), (3,)])
def test_gradients(groups: tuple[int, ...], slab: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("ferrotile._ops.gemm._SLAB", slab)
    w, dc, ends = ordered(*groups, 40, 64), halves(9, 40), [indices(2, 2, 9)] * len(groups)
    a, bias, residual = given = halves(9, 64), normal(*groups, 40), halves(9, 40)
    for tensor in given:
        tensor.requires_grad_()
    product = ferrotile.grouped_gemm if groups else ferrotile.gemm
    c = product(a, w, *ends, bias, residual=residual)
    with Recorder() as recorder:
        da, dbias, dresidual = torch.autograd.grad(c, given, dc)
    widened = [args[-1] for op, args in recorder.calls if op._opname == "widen"]
    assert widened == ([16, 16, 8] if slab == 1 else [40])
    assert_same_bits(dresidual, dc)
    values = w.dequantize(torch.bfloat16)
    parts = [(slice(2), 0), (slice(0), 1), (slice(2, 9), 2)] if groups else [(slice(9), ...)]
    for rows, at in parts:
        assert_rounded(da[rows], *reference(dc[rows], values[at].T))
        assert_rounded(dbias[at], *reference(torch.ones(len(dc[rows])), dc[rows].T))


@pytest.mark.parametrize(("n", "k"), [(0, 32), (8, 0)])
@pytest.mark.parametrize("groups", [(), (0,), (2,)])
def test_empty_weights(groups: tuple[int, ...], n: int, k: int) -> None:
    w = pickle.loads(pickle.dumps(pack_weight(normal(*groups, n, k), "int4")))
    assert w.dequantize().shape == w.shape == (*groups, n, k)
    a, ends = halves(3, k).requires_grad_(), [indices(*[3] * it) for it in groups]
    c = (ferrotile.grouped_gemm if groups else ferrotile.gemm)(a, w, *ends)
    assert_same_bits(c.abs(), a.new_zeros(3, n))
    assert_same_bits(torch.autograd.grad(c, a, c)[0].abs(), torch.zeros_like(a))


def test_compile_gives_the_eager_bits() -> None:
    def block(a: Tensor, w: PackedWeight, ends: Tensor) -> Tensor:
        return ferrotile.grouped_gemm(ferrotile.gemm(a, first), w, ends)

    first, w = ordered(32, 64), pack_weight(normal(2, 8, 32), "mxfp4")
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager", dynamic=True)
    for rows, stance in [(5, "default"), (7, "fail_on_recompile")]:
        a, ends = halves(rows, 64).requires_grad_(), indices(2, rows)
        with torch.compiler.set_stance(stance):
            results = compiled(a, w, ends), block(a, w, ends)
        assert_same_bits(*results)
        assert_same_bits(*(torch.autograd.grad(c, a, c.detach()) for c in results))


def test_opcheck() -> None:
    w = ordered(8, 32)
    with Recorder() as recorder:
        ferrotile.gemm(halves(3, 32), w, w.dequantize()[:, 0])
    assert [op._opname for op, _ in recorder.calls] == ["widen", "packed_gemm"]
    for op, args in recorder.calls:
        torch.library.opcheck(op, args, test_utils=["test_schema", "test_faketensor"])


@pytest.mark.parametrize(("format", "group", "_loss"), CODINGS)
def test_a_pickle_has_the_plain_form(format, group, _loss) -> None:
    w, file = pack_weight(1000 * normal(2, 5, 301), format, group=group), BytesIO()
    torch.save(w, file)
    assert bytes(w.data[0, :64].tolist()) not in file.getvalue()
    assert bytes(w.unpack().codes[0, 0].tolist()) in file.getvalue()
    file.seek(0)
    for other in torch.load(file), pickle.loads(pickle.dumps(w)), copy.deepcopy(w):
        assert repr(other) == repr(w)
        assert_same_bits(other.dequantize(), w.dequantize())
    file.seek(0)
    assert torch.load(file, map_location="cpu").device.type == "cpu"


def test_a_pickle_keeps_the_order_and_refuses_other_scales() -> None:
    w = ordered(5, 64)
    assert_same_bits(pickle.loads(pickle.dumps(w)).dequantize(), w.dequantize())
    state = w.__getstate__()
    state["scales"].zero_()
    with pytest.raises(ValueError, match="not those that were saved"):
        object.__new__(PackedWeight).__setstate__(state)


def test_the_layout_is_the_one_that_exported_programs_have() -> None:
    """If it changes, so must the names of the operations that take it."""
    codes = (torch.arange(130 * 256) * 37 % 113).to(torch.uint8).view(130, 256)
    found = []
    for format, group in [("int4", 64), ("mxfp4", 32), ("nvfp4", 16), ("fp8", 128)]:
        k = 256 if format == "fp8" else 512
        scales = (torch.arange(130 * k // group) % 5 - 3.0).exp2()
        data = Quantized(format, (130, k), group, codes, scales).pack().data
        found += data.tolist()
    assert zlib.crc32(bytes(found)) == 2283096770


@pytest.mark.parametrize(
    ("weight", "format", "group", "message"),
    [
        (normal(4, 64), "int3", None, 'format is "int3", but must be one of'),
        (normal(4, 64), "int4", 48, "48 weights, but must have 32, 64"),
        (normal(4, 64), "int4", -1, "group is -1"),
        (normal(4, 64), "mxfp4", 16, "must have 32"),
        (normal(64), "int4", None, r"must be \[N, K\] or \[G, N, K\]"),
        (normal(4, 64).int(), "int4", None, "weight is s32"),
        (normal(4, 64) / 0, "nvfp4", None, "a NaN or an infinity"),
    ],
)
def test_packing_errors_name_the_cause(weight, format, group, message) -> None:
    with pytest.raises(ValueError, match=message):
        pack_weight(weight, format, group=group)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": halves(3, 64)}, r"b has shape \[8, 32\], but they must be \[..., K\] and \[N, K\]"),
        ({"a": normal(3, 32)}, "a is f32, but must be f16 or bf16"),
        ({"bias": normal(7)}, r"bias has shape \[7\]"),
        ({"residual": normal(3, 2, 8)}, r"residual has shape \[3, 2, 8\]"),
        ({"b_scale": normal(8)}, "b_scale must be left as None"),
        ({"transpose_b": False}, "transpose_b must be left as True"),
    ],
)
def test_errors_name_the_cause(changes: dict[str, object], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        ferrotile.gemm(**{"a": halves(2, 3, 32), "b": ordered(8, 32), **changes})
