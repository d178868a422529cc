"""One call of each function, from a float16 [rows, 64] input and a [64] weight."""

from collections.abc import Callable

import torch
from torch import Tensor

import ferrotile

Call = Callable[[Tensor, Tensor], Tensor]

CALLS: dict[str, Call] = {
    "layer_norm": lambda x, weight: ferrotile.layer_norm(x, x.shape[-1:], weight),
    "rms_norm": lambda x, weight: ferrotile.rms_norm(x, x.shape[-1:], weight),
    "fused_norm": lambda x, weight: (
        ferrotile.fused_norm(x, x.shape[-1:], weight, residual=x, quant_dtype=torch.int8).scale
    ),
    "cast": lambda x, weight: ferrotile.cast(x + weight, torch.bfloat16, seed=7),
    "quantize": lambda x, weight: ferrotile.quantize(x + weight, torch.int8, block=(2, 8)).scale,
    "dequantize": lambda x, weight: ferrotile.dequantize(
        x.detach().to(torch.int8), (x + weight)[:, ::32], torch.float32, block=(1, 32)
    ),
    "act_mul": lambda x, weight: ferrotile.act_mul(x, weight.expand_as(x), "gelu"),
    "rope": lambda x, weight: ferrotile.rope(
        x[:, None], x[:, None], x[:, :16], x[:, 16:32], k_weight=weight
    )[1][:, 0],
    "gemm": lambda x, weight: ferrotile.gemm(x, weight.repeat(8, 1)),
}
