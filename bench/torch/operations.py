"""The operations compared: ours, each peer's form of them, and their float64 references."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
from liger_kernel.ops.geglu import LigerGELUMulFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from meter import DEVICE, Kernel, Outputs, require_close
from torch import Tensor
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

import ferrotile

EPS = 1e-6
FP8, FP4, E8M0 = torch.float8_e4m3fn, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
GROUP = 128
HEAD = 128

# Limits on a row's |result - reference| / |reference|. Rounding once to bf16 gives about 0.002, to
# e4m3 0.027 and to fp4 0.12.
LIMITS = {torch.bfloat16: 0.01, FP8: 0.05, FP4: 0.2}


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=DEVICE)


def matrices(count: int) -> Callable[[int, int], Outputs]:
    return lambda rows, width: tuple(normal(rows, width) for _ in range(count))


def weights(count: int) -> Callable[[int, int], Outputs]:
    return lambda _rows, width: tuple(1 + normal(width) / 4 for _ in range(count))


@dataclass(frozen=True)
class Operation:
    """A kernel takes tensors of its `own`, and then those that all calls have `shared`."""

    bytes_per_element: float
    ours: Kernel
    eager: Kernel
    exact: Callable[..., Tensor]
    """The values of the first result, from float64 inputs."""
    own: Callable[[int, int], Outputs] = field(default=matrices(1))
    shared: Callable[[int, int], Outputs] = field(default=weights(0))
    liger: Callable[[], Kernel] | None = None
    compile: Callable[[], Kernel] | None = None
    """Unless all of `eager` is compiled."""

    def peers(self) -> dict[str, Kernel]:
        """Each peer's kernel, to be compiled afresh for the first shape that it is given."""
        torch.compiler.reset()
        liger = {"liger": self.liger()} if self.liger else {}
        fused = self.compile() if self.compile else compiled(self.eager)
        return {"eager": self.eager, "compiled": fused, **liger}

    def check(self, kernel: Kernel, inputs: Outputs) -> None:
        """Compares `kernel` with float64. It may overwrite its inputs."""
        exact = self.exact(*(tensor.float().double() for tensor in inputs))
        result, *others = kernel(*(tensor.clone() for tensor in inputs))
        dtype = FP4 if result.dtype == torch.uint8 else result.dtype
        if dtype != torch.bfloat16:
            block = (1, -(-exact.shape[-1] // others[0].shape[-1]))
            result = ferrotile.dequantize(result.view(dtype), others[0], torch.float32, block=block)
        rows = len(exact)
        require_close("y", result.double().reshape(rows, -1), exact.flatten(1), LIMITS[dtype])


def compiled(kernel: Kernel) -> Kernel:
    # `fullgraph` makes any fall back to eager an error.
    result: Kernel = torch.compile(kernel, dynamic=False, fullgraph=True)
    return result


def layernorm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, EPS)


def rmsnorm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, EPS)


def silu_mul(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def gelu_mul(gate: Tensor, up: Tensor) -> Tensor:
    return F.gelu(gate, approximate="tanh") * up


def alone(function: Callable[..., Tensor]) -> Kernel:
    return lambda *inputs: (function(*inputs),)


def by_rows(y: Tensor) -> Outputs:
    scale = y.abs().amax(-1, keepdim=True).float() / torch.finfo(FP8).max
    return (y * scale.reciprocal()).to(FP8), scale


def by_groups(y: Tensor) -> Outputs:
    codes, scale = by_rows(y.unflatten(-1, (-1, GROUP)))
    return codes.flatten(-2), scale.squeeze(-1)


def from_groups(codes: Tensor, scale: Tensor) -> Tensor:
    groups: Tensor = codes.to(scale.dtype).unflatten(-1, (-1, GROUP))
    return (groups * scale[..., None]).flatten(-2)


def torchao_mx(dtype: torch.dtype, x: Tensor) -> Outputs:
    scale, codes = to_mx(x, dtype, 32, ScaleCalculationMode.RCEIL)
    return codes, scale


def codes(function: Callable[..., Any], **options: Any) -> Kernel:
    def kernel(*inputs: Tensor) -> Outputs:
        result = function(*inputs, **options)
        return result.out, result.scale

    return kernel


def our_add_rmsnorm_fp8(x: Tensor, residual: Tensor, weight: Tensor) -> Outputs:
    result: Any = ferrotile.fused_norm(
        x, weight.shape, weight, eps=EPS, rms=True, residual=residual, quant_dtype=FP8
    )
    return result.out, result.scale, result.residual


def add_rmsnorm_fp8(x: Tensor, residual: Tensor, weight: Tensor) -> Outputs:
    total = x + residual
    return *by_rows(rmsnorm(total, weight)), total


# Liger has no quantiser, so a compiled one follows its kernels.
def liger_add_rmsnorm_fp8() -> Kernel:
    quantiser = compiled(by_rows)

    def kernel(x: Tensor, residual: Tensor, weight: Tensor) -> Outputs:
        y, total = LigerFusedAddRMSNormFunction.apply(x, residual, weight, EPS)
        return *quantiser(y), total

    return kernel


def liger_silu_mul_fp8() -> Kernel:
    quantiser = compiled(by_groups)
    return lambda gate, up: quantiser(LigerSiLUMulFunction.apply(gate, up))


def heads(rows: int, width: int) -> Outputs:
    """q and k, which has a fifth of the heads or more."""
    count = width // HEAD
    return normal(rows, count - (keys := -(-count // 5)), HEAD), normal(rows, keys, HEAD)


def tables(rows: int, _width: int) -> Outputs:
    """As wide as a head, with each half repeated, as transformers and Liger have them."""
    angles = (100 * normal(rows, HEAD // 2).float()).repeat(1, 2)
    return angles.cos().bfloat16(), angles.sin().bfloat16()


def turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat((-second, first), -1) * sin[:, None]


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *norms: Tensor) -> Outputs:
    if norms:
        q, k = rmsnorm(q, norms[0]), rmsnorm(k, norms[1])
    return turned(q, cos, sin), turned(k, cos, sin)


def our_rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *norms: Tensor) -> Outputs:
    q_weight, k_weight = norms or (None, None)
    cos, sin = cos[:, : HEAD // 2], sin[:, : HEAD // 2]
    return ferrotile.rope(q, k, cos, sin, q_weight=q_weight, k_weight=k_weight)


def liger_rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *norms: Tensor) -> Outputs:
    if norms:
        q, k = (LigerRMSNormFunction.apply(x, w, EPS) for x, w in zip((q, k), norms, strict=True))
    q, k = (x[None].transpose(1, 2) for x in (q, k))
    return tuple(x.transpose(1, 2)[0] for x in LigerRopeFunction.apply(q, k, cos[None], sin[None]))


def mx(dtype: torch.dtype, code_bytes: float) -> Operation:
    ours = codes(ferrotile.quantize, dtype=dtype, block=(1, 32), scale_dtype=E8M0)
    return Operation(2 + code_bytes + 1 / 32, ours, partial(torchao_mx, dtype), Tensor.clone)


def rotation(norms: int) -> Operation:
    return Operation(
        4,
        our_rope,
        rope,
        lambda *inputs: rope(*inputs)[0],
        heads,
        lambda rows, width: tables(rows, width) + weights(norms)(rows, HEAD),
        lambda: liger_rope,
    )


OPERATIONS = {
    "layernorm": Operation(
        4,
        lambda x, weight, bias: (ferrotile.layer_norm(x, weight.shape, weight, bias, EPS),),
        alone(layernorm),
        layernorm,
        shared=weights(2),
        liger=lambda: lambda *inputs: (LigerLayerNormFunction.apply(*inputs, EPS),),
    ),
    "rmsnorm": Operation(
        4,
        lambda x, weight: (ferrotile.rms_norm(x, weight.shape, weight, EPS),),
        alone(rmsnorm),
        rmsnorm,
        shared=weights(1),
        liger=lambda: lambda *inputs: (LigerRMSNormFunction.apply(*inputs, EPS),),
    ),
    "add-rmsnorm-fp8": Operation(
        7,
        our_add_rmsnorm_fp8,
        add_rmsnorm_fp8,
        lambda x, residual, weight: rmsnorm(x + residual, weight),
        matrices(2),
        weights(1),
        liger_add_rmsnorm_fp8,
    ),
    "quantize-fp8": Operation(3, codes(ferrotile.quantize, dtype=FP8), by_rows, Tensor.clone),
    "quantize-fp8-groups": Operation(
        3 + 4 / GROUP,
        codes(ferrotile.quantize, dtype=FP8, block=(1, GROUP)),
        by_groups,
        Tensor.clone,
    ),
    "quantize-mxfp8": mx(FP8, 1),
    "quantize-mxfp4": mx(FP4, 0.5),
    "dequantize-fp8-groups": Operation(
        3 + 4 / GROUP,
        alone(partial(ferrotile.dequantize, dtype=torch.bfloat16, block=(1, GROUP))),
        lambda *inputs: (from_groups(*inputs).bfloat16(),),
        from_groups,
        lambda rows, width: by_groups(normal(rows, width)),
    ),
    "silu-mul": Operation(
        6,
        alone(ferrotile.act_mul),
        alone(silu_mul),
        silu_mul,
        matrices(2),
        liger=lambda: alone(LigerSiLUMulFunction.apply),
    ),
    "gelu-tanh-mul": Operation(
        6,
        alone(partial(ferrotile.act_mul, act="gelu_tanh")),
        alone(gelu_mul),
        gelu_mul,
        matrices(2),
        liger=lambda: alone(LigerGELUMulFunction.apply),
    ),
    "silu-mul-fp8-groups": Operation(
        5 + 4 / GROUP,
        codes(ferrotile.act_mul, quant_dtype=FP8, block=(1, GROUP)),
        lambda gate, up: by_groups(silu_mul(gate, up)),
        silu_mul,
        matrices(2),
        liger=liger_silu_mul_fp8,
    ),
    "rope": rotation(0),
    "norm-rope": rotation(2),
}


def trained(forward: Operation, inputs: int, bytes_per_element: float) -> Operation:
    """Forward and backward. The result's gradient follows that many `inputs` of its own."""

    def both(kernel: Kernel) -> Kernel:
        def step(*tensors: Tensor) -> Outputs:
            leaves = [it.detach().requires_grad_() for it in tensors]
            del leaves[inputs]
            with torch.enable_grad():
                (y,) = kernel(*leaves)
                return *torch.autograd.grad(y, leaves, tensors[inputs]), y.detach()

        return step

    liger = forward.liger
    return Operation(
        bytes_per_element,
        both(forward.ours),
        both(forward.eager),
        lambda *tensors: both(forward.eager)(*tensors)[0],
        matrices(inputs + 1),
        forward.shared,
        liger and (lambda: both(liger())),
        lambda: both(compiled(forward.eager)),
    )


TRAINING = {
    "train-layernorm": trained(OPERATIONS["layernorm"], 1, 10),
    "train-rmsnorm": trained(OPERATIONS["rmsnorm"], 1, 10),
    "train-silu-mul": trained(OPERATIONS["silu-mul"], 2, 16),
}
