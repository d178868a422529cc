"""quantize, dequantize, convert_fp8 and act_mul, against PyTorch's own arithmetic."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, FLOATS, FP8, assert_rounded, assert_same_bits, normal, wide

import ferrotile
from ferrotile._ops.quantize import _doubtful

E4M3, FP4, E8M0 = torch.float8_e4m3fn, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
MX = {"block": (1, 32), "scale_dtype": E8M0}
ACTIVATIONS = {"silu": F.silu, "gelu": F.gelu, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh")}


def spread(scale, rows, columns, like):
    tall = scale.cpu().float().repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    return tall[..., : like.shape[-2], : like.shape[-1]]


@pytest.mark.parametrize("dtype", [torch.int8, *FP8])
@pytest.mark.parametrize("block", ["row", "tensor", (1, 128), (128, 128), (3, 50)])
def test_codes_and_scales_are_pytorchs(dtype, block):
    x = normal(130, 300, dtype=torch.bfloat16)
    rows, columns = {"row": (1, 300), "tensor": (130, 300)}.get(block, block)
    most = 127 if dtype == torch.int8 else torch.finfo(dtype).max
    peaks = F.max_pool2d(x.cpu().float().abs()[None], (rows, columns), ceil_mode=True)[0]
    scale = peaks / torch.tensor(float(most))
    scaled = (x.cpu().float() / spread(scale, rows, columns, x)).clamp(-most, most)
    codes = (scaled.round() if dtype == torch.int8 else scaled).to(dtype)

    result = ferrotile.quantize(x, dtype, block=block)
    assert_same_bits((result.out, result.scale), (codes, scale))
    given = ferrotile.quantize(x, dtype, block=block, static_scale=result.scale)
    assert_same_bits((given.out, given.scale), (codes, scale))
    values = ferrotile.dequantize(result.out, result.scale, torch.float16, block=block)
    assert_same_bits(values, (codes.float() * spread(scale, rows, columns, x)).half())


@pytest.mark.parametrize("dtype", [E4M3, torch.float8_e5m2, FP4])
@pytest.mark.parametrize(
    ("rule", "mode"), [("floor", "FLOOR"), ("round_up", "RCEIL"), ("even", "EVEN")]
)
def test_mx_has_torchaos_bits(dtype, rule, mode):
    from torchao.prototype.mx_formats.config import ScaleCalculationMode
    from torchao.prototype.mx_formats.mx_tensor import to_mx

    sizes = torch.linspace(-100, 100, 128, device=DEVICE).exp2()[:, None]
    for x in (normal(128, 256) * sizes, (normal(128, 256) * sizes).bfloat16()):
        x[1, :32], x[2, 0] = 0, torch.inf
        scale, codes = to_mx(x.cpu(), dtype, 32, ScaleCalculationMode[mode])
        result = ferrotile.quantize(x, dtype, scale_rule=rule, **MX)
        assert_same_bits((result.out, result.scale), (codes.view(dtype), scale))


def test_fp4_goes_there_and_back():
    x = torch.tensor([0, 0.5, -1, 1.5, 2, -3, 4, 6] * 8, device=DEVICE).view(2, 32) * 2**-20
    result = ferrotile.quantize(x, FP4, **MX)
    assert result.out.shape == (2, 16)
    assert_same_bits(ferrotile.dequantize(result.out, result.scale, x.dtype, block=(1, 32)), x)


@pytest.mark.parametrize("scale_dtype", [torch.float32, torch.bfloat16, E8M0])
def test_scales_are_written_with_any_strides(scale_dtype):
    x = normal(300, 7).T
    expected = ferrotile.quantize(x.contiguous(), E4M3, block=(1, 128), scale_dtype=scale_dtype)
    scale = torch.empty(3, 7, dtype=scale_dtype, device=DEVICE).T
    result = ferrotile.quantize(x, E4M3, block=(1, 128), scale_out=scale)
    assert result.scale is scale
    assert_same_bits((result.out, scale), (expected.out, expected.scale))


@pytest.mark.parametrize("types", [FP8[::2], FP8[1::2]])
def test_ocp_goes_to_fnuz_and_back(types):
    ocp = ferrotile.quantize(normal(5, 200), types[0], block=(2, 64))
    fnuz = ferrotile.convert_fp8(ocp.out, ocp.scale, types[1])
    back = ferrotile.convert_fp8(fnuz.out, fnuz.scale, types[0])
    values = [
        ferrotile.dequantize(q.out, q.scale, torch.float32, block=(2, 64))
        for q in (ocp, fnuz, back)
    ]
    assert torch.equal(values[0], values[1]) and torch.equal(values[0], values[2])
    assert torch.equal(fnuz.scale, 2 * ocp.scale)


@pytest.mark.parametrize(("ocp", "fnuz"), [FP8[::2], FP8[1::2]])
def test_fnuz_codes_that_ocp_lacks_are_refused_and_the_advice_works(ocp, fnuz):
    x, limit = normal(5, 200), torch.finfo(ocp).max / 2
    full = ferrotile.quantize(x, fnuz)
    for codes in (full.out, _doubtful(full.out)):
        with pytest.raises(ValueError, match=f"quant_max of {limit:.0f}, or cast the codes"):
            ferrotile.convert_fp8(codes, full.scale.to(codes.device), ocp)
    values = ferrotile.dequantize(full.out, full.scale, torch.float32)
    cast = ferrotile.dequantize(ferrotile.cast(full.out, ocp), full.scale, torch.float32)
    assert (cast - values).abs().max() <= 1e-5 * values.abs().max()

    narrow = ferrotile.quantize(x, fnuz, quant_max=limit)
    twin = ferrotile.convert_fp8(narrow.out, narrow.scale, ocp)
    assert torch.equal(*(ferrotile.dequantize(q.out, q.scale, x.dtype) for q in (narrow, twin)))


def test_ocp_e4m3_codes_are_not_read_but_their_scales_are():
    codes = ferrotile.quantize(normal(2, 64), E4M3).out
    assert _doubtful(codes).numel() == 0
    for it in (codes, _doubtful(codes)):
        with pytest.raises(ValueError, match="lacks 2 times that"):
            ferrotile.convert_fp8(it, torch.full((2, 1), 3e38, device=it.device), FP8[2])


def test_a_scale_that_cannot_be_halved_is_refused():
    zeros = ferrotile.quantize(0 * normal(2, 64), torch.float8_e4m3fnuz, **MX)
    with pytest.raises(ValueError, match=r"e8m0 lacks 0\.5 times that"):
        ferrotile.convert_fp8(zeros.out, zeros.scale, E4M3)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("act", ACTIVATIONS)
def test_act_mul(dtype, act):
    both = 2 * normal(2, 3, 2002, dtype=dtype)
    gate, up = both.chunk(2, -1)
    y, exact = ferrotile.act_mul(gate, up, act), ACTIVATIONS[act](wide(gate)) * wide(up)
    assert_rounded(y, exact, 2**-20 * wide(gate * up).abs())
    assert_same_bits(ferrotile.act_mul(both, act=act), y)


@pytest.mark.parametrize("options", [{}, {"block": "tensor"}, {"block": (1, 128)}, MX])
def test_a_fused_quantiser_gives_the_bits_of_a_separate_one(options):
    x, weight = normal(3, 512), normal(512)
    fused = ferrotile.act_mul(x, quant_dtype=E4M3, **options)
    separate = ferrotile.quantize(ferrotile.act_mul(x), E4M3, **options)
    assert_same_bits((fused.out, fused.scale), (separate.out, separate.scale))
    if options is MX:
        norm = {"quant_dtype": FP4, "quant_group": 32, "scale_dtype": E8M0, "scale_rule": "even"}
        fused = ferrotile.fused_norm(x, (512,), weight, **norm)
        separate = ferrotile.quantize(
            ferrotile.layer_norm(x, (512,), weight), FP4, scale_rule="even", **MX
        )
        assert_same_bits((fused.out, fused.scale), (separate.out, separate.scale))


def test_a_compiled_layer_gives_the_same_bits():
    def layer(x):
        scale = x.new_empty(2, 3).T
        a = ferrotile.act_mul(x, quant_dtype=E4M3, block=(1, 32), scale_out=scale)
        b = ferrotile.convert_fp8(a.out, a.scale, torch.float8_e4m3fnuz)
        y = ferrotile.dequantize(b.out, b.scale, x.dtype, block=(1, 32))
        return ferrotile.fused_norm(
            y, (64,), quant_dtype=E4M3, quant_group=32, scale_dtype=E8M0
        ).scale, y

    x = normal(3, 128)
    assert_same_bits(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ferrotile.quantize(x, torch.float16), "must be s8, an fp8 type or fp4"),
        (lambda x: ferrotile.quantize(x, E4M3, block=128), "block is 128"),
        (lambda x: ferrotile.quantize(x, E4M3, block=(0, 32)), "two positive integers"),
        (lambda x: ferrotile.quantize(x, E4M3, scale_rule="ceil", **MX), 'scale_rule is "ceil"'),
        (lambda x: ferrotile.quantize(x[0, 0], E4M3), "x is a scalar"),
        (lambda x: ferrotile.quantize(x[:, :7], FP4), "even number of values"),
        (lambda x: ferrotile.dequantize(x.to(torch.int8), x[:, :2], x.dtype), "scale has shape"),
        (lambda x: ferrotile.act_mul(x, x, "relu"), 'act is "relu"'),
        (lambda x: ferrotile.act_mul(x, x[:1]), "up has shape"),
        (lambda x: ferrotile.act_mul(x[:, :7]), "even last dimension"),
        (lambda x: ferrotile.act_mul(x, block="tensor"), "without quant_dtype"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(normal(4, 64))
