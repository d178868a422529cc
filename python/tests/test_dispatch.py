"""The operations under PyTorch's compilers, tracers and modes."""

from collections.abc import Callable
from io import BytesIO

import pytest
import torch
import torch.nn.functional as F
from calls import CALLS
from support import DEVICE, Recorder, assert_same_bits, codes, fields, normal
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode

import ferrotile


def block(x: Tensor, residual: Tensor, weight: Tensor, b: Tensor, seed: int) -> list[object]:
    """Uses every operation."""
    row = x.shape[-1:]
    y = ferrotile.rms_norm(ferrotile.layer_norm(x, row, weight, weight), row, weight)
    a = ferrotile.fused_norm(y, row, residual=residual, quant_dtype=torch.int8, save_stats=True)
    c = ferrotile.gemm(a.out, b, a_scale=a.scale)
    grouped = ferrotile.fused_norm(x, row, quant_dtype=torch.int8, quant_group=32)
    in_place = ferrotile.fused_norm(x, row, weight, residual=residual, residual_out=residual)
    cast = ferrotile.cast(c, torch.bfloat16, seed=seed)
    return [*fields(a), cast, grouped.scale, in_place.out, *rest_of_block(y, weight)]


def rest_of_block(y: Tensor, weight: Tensor) -> list[object]:
    gated = ferrotile.act_mul(y, y, "gelu")
    a = ferrotile.act_mul(y, gated, quant_dtype=torch.float8_e4m3fn, block=(1, 32))
    twin = ferrotile.convert_fp8(a.out, a.scale, torch.float8_e4m3fnuz)
    z = ferrotile.dequantize(twin.out, twin.scale, y.dtype, block=(1, 32))
    b = ferrotile.quantize(z, torch.int8, scale_out=torch.zeros_like(a.scale[:, :1]))
    cos, sin = y[:, :8], y[:, 8:16]
    q, k = ferrotile.rope(z[:, None], gated[:, None], cos, sin, q_weight=weight)
    return [b.out, b.scale, *ferrotile.rope(q, k, cos, sin, interleaved=True, inplace=True)]


def block_inputs(rows: int, width: int) -> tuple[Tensor, Tensor, Tensor, Tensor, int]:
    x = normal(rows, 2 * width)[:, width:]
    return x, normal(rows, width), normal(width), codes(16, width), rows + width


def test_opcheck() -> None:
    inputs = block_inputs(5, 64)
    with Recorder() as recorder:
        block(*inputs)
    names = {op._opname for op, _ in recorder.calls}
    assert names == {
        *("layer_norm", "rms_norm", "fused_norm", "fused_norm_into", "gemm", "cast", "act_mul"),
        *("quantize", "quantize_into", "dequantize", "convert_fp8", "rope", "rope_"),
    }
    for op, args in recorder.calls:
        # opcheck's copies of the arguments are separate tensors, so none may be given twice.
        apart = tuple(arg.clone() if isinstance(arg, Tensor) else arg for arg in args)
        # Its check of the schema compares inputs by arithmetic, which PyTorch lacks for fp8.
        checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
        checks += [] if op._opname in ("convert_fp8", "dequantize") else ["test_schema"]
        assert set(torch.library.opcheck(op, apart, test_utils=checks).values()) == {"SUCCESS"}


@pytest.mark.parametrize(("backend", "dynamic"), [("aot_eager", False), ("inductor", True)])
def test_compile_gives_the_eager_bits(backend: str, dynamic: bool) -> None:
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, backend=backend, dynamic=dynamic)
    for shape, stance in [((5, 96), "default"), ((7, 200), "fail_on_recompile")][: 1 + dynamic]:
        x, residual, *rest = block_inputs(*shape)
        eager_residual = residual.clone()
        with torch.compiler.set_stance(stance):
            results = compiled(x, residual, *rest)
        assert_same_bits(results, block(x, eager_residual, *rest))
        assert_same_bits(residual, eager_residual)


def test_compiled_in_place_on_a_view() -> None:
    def normalise_keys(qkv: Tensor) -> None:
        keys = qkv[:, 1]
        ferrotile.fused_norm(keys, (64,), rms=True, out=keys)

    qkv = normal(5, 3, 64)
    expected = qkv.clone()
    expected[:, 1] = ferrotile.rms_norm(qkv[:, 1], (64,), eps=1e-5)
    torch.compile(normalise_keys, fullgraph=True)(qkv)
    assert_same_bits(qkv, expected)


def test_a_compiled_module_whose_parameters_require_grad() -> None:
    model = torch.nn.Sequential(ferrotile.LayerNorm(64), ferrotile.RMSNorm(64)).to(DEVICE)
    x = normal(3, 64)
    y = torch.compile(model, fullgraph=True)(x)
    assert_same_bits(y, model(x))
    found = (torch.autograd.grad(it, model.parameters(), x) for it in (y, model(x)))
    assert_same_bits(*found)


@pytest.mark.filterwarnings("ignore:.*jit.trace")
def test_tracers_record_the_operation() -> None:
    module = ferrotile.LayerNorm(64, device=DEVICE).requires_grad_(False)
    example, x = normal(3, 64), normal(3, 64)
    for traced in (
        torch.export.export(module, (example,)).module(),
        torch.fx.symbolic_trace(module),
        torch.jit.trace(module, example),
    ):
        assert_same_bits(traced(x), module(x))


class Quantiser(torch.nn.Module):
    def forward(self, x: Tensor) -> ferrotile.NormResult:
        return ferrotile.fused_norm(x, (64,), quant_dtype=torch.int8)


def test_a_norm_result_leaves_and_enters_a_compiled_function() -> None:
    x = normal(3, 64)
    result = torch.compile(Quantiser(), fullgraph=True, backend="aot_eager")(x)
    assert type(result) is ferrotile.NormResult
    assert_same_bits(fields(result), fields(Quantiser()(x)))
    restore = torch.compile(lambda a: a.out * a.scale, fullgraph=True, backend="aot_eager")
    assert_same_bits(restore(result), result.out * result.scale)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_that_returns_a_norm_result_is_saved_and_loaded(strict: bool) -> None:
    file, x = BytesIO(), normal(3, 64)
    torch.export.save(torch.export.export(Quantiser(), (normal(3, 64),), strict=strict), file)
    file.seek(0)
    result = torch.export.load(file).module()(x)
    assert type(result) is ferrotile.NormResult
    assert_same_bits(fields(result), fields(Quantiser()(x)))


def test_function_modes_see_the_operation() -> None:
    seen = []

    class Watcher(TorchFunctionMode):
        def __torch_function__(
            self, op: Callable[..., object], _types: object, args: tuple = (), kwargs: object = None
        ) -> object:
            seen.append(op)
            return op(*args, **(kwargs or {}))

    x = normal(3, 64)
    with Watcher():
        ferrotile.rms_norm(x, (64,))
    assert seen == [torch.ops.ferrotile.rms_norm.default]


@pytest.mark.parametrize("name", CALLS)
def test_tensors_without_data(name: str) -> None:
    args = normal(3, 64, dtype=torch.float16), normal(64, dtype=torch.float16)
    real, meta = CALLS[name](*args), CALLS[name](*(arg.to("meta") for arg in args))
    with FakeTensorMode() as mode:
        fake = CALLS[name](*map(mode.from_tensor, args))
    for result in (meta, fake):
        assert (result.shape, result.stride(), result.dtype) == (
            real.shape,
            real.stride(),
            real.dtype,
        )
    assert (meta.device.type, fake.device) == ("meta", DEVICE)


def test_vmap() -> None:
    module, x = ferrotile.LayerNorm(64, device=DEVICE), normal(3, 5, 64)
    assert_same_bits(torch.vmap(module, in_dims=1, out_dims=1)(x).contiguous(), module(x))


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_autocast_gives_the_type_that_torch_gives(name: str) -> None:
    x = normal(3, 64, dtype=torch.bfloat16)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        ours, theirs = (getattr(module, name)(x, (64,), x[0]) for module in (ferrotile, F))
    torch.testing.assert_close(ours, theirs)
