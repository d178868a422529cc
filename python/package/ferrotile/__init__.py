"""The kernels of a transformer layer but attention, for PyTorch on ROCm, CUDA and CPU tensors.

They run on the current stream, and under torch.compile. Those that neither cast nor quantise have
gradients.
"""

import os as _os

from . import _native
from ._cast import cast
from ._emulate import emulate
from ._fused import NormResult, fused_norm
from ._gate import act_mul
from ._gemm import gemm, grouped_gemm
from ._modules import LayerNorm, RMSNorm
from ._norm import layer_norm, rms_norm
from ._optimize import Report, optimize, replace_norms, restore
from ._quantize import Quantized, convert_fp8, dequantize, quantize
from ._rope import rope

__all__ = [
    "LayerNorm",
    "NormResult",
    "Quantized",
    "RMSNorm",
    "Report",
    "act_mul",
    "cast",
    "convert_fp8",
    "dequantize",
    "emulate",
    "fused_norm",
    "gemm",
    "grouped_gemm",
    "layer_norm",
    "optimize",
    "quantize",
    "replace_norms",
    "restore",
    "rms_norm",
    "rope",
]
__version__: str = _native.VERSION

# Pickled models name their classes, so those must not point into the private modules.
for _class in (LayerNorm, NormResult, Quantized, RMSNorm, Report):
    _class.__module__ = __name__

_os.register_at_fork(after_in_child=_native.forget_threads)
_os.register_at_fork(after_in_child=_native.forget_emulators)
