"""The kernels of a transformer layer, for PyTorch on ROCm, CUDA and CPU tensors.

They run on the current stream, and under torch.compile. Those that neither cast nor quantise have
gradients.
"""

import os as _os

import torch as _torch

from . import _native, _stored, _transformers
from ._dispatch.emulate import emulate as emulate
from ._ops.attention import attention as attention
from ._ops.cast import cast as cast
from ._ops.experts import experts as experts
from ._ops.fused import NormResult as NormResult, fused_norm as fused_norm
from ._ops.gate import act_mul as act_mul
from ._ops.gemm import gemm as gemm, grouped_gemm as grouped_gemm
from ._ops.loss import linear_cross_entropy as linear_cross_entropy
from ._ops.norm import layer_norm as layer_norm, rms_norm as rms_norm
from ._ops.packed import PackedWeight as PackedWeight, pack_weight as pack_weight
from ._ops.quantize import (
    Quantized as Quantized,
    convert_fp8 as convert_fp8,
    dequantize as dequantize,
    quantize as quantize,
)
from ._ops.rope import rope as rope
from ._ops.route import route as route
from ._ops.tokens import embed as embed, prefetch as prefetch, sample as sample
from ._ops.written import load_kernels as load_kernels
from ._surgery.modules import LayerNorm as LayerNorm, RMSNorm as RMSNorm
from ._surgery.optimize import (
    Report as Report,
    optimize as optimize,
    replace_norms as replace_norms,
    restore as restore,
)
from ._transformers import from_pretrained as from_pretrained

__version__: str = _native.VERSION

# Type checkers go by `as` above, and would take an `__all__` that they cannot read for empty.
_public = globals()["__all__"] = [name for name in dir() if not name.startswith("_")]
# Pickles name classes and functions by their modules, so those must not be the private ones.
for _name in _public:
    globals()[_name].__module__ = __name__
_stored.keep_paths()
_torch.serialization.add_safe_globals([PackedWeight])
_transformers.register()

_os.register_at_fork(after_in_child=_native.forget_threads)
_os.register_at_fork(after_in_child=_native.forget_emulators)
