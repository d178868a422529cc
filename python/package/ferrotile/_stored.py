"""The paths by which pickles name our code. They stay the same wherever that code moves."""

import sys
from importlib import import_module

# For each path under `ferrotile`: the module that answers to it, and then the names that new
# pickles still give that path. A row with none serves older pickles of public functions.
_PATHS = {
    "_attention": ("_surgery.attention", "Attention"),
    "_experts": ("_surgery.experts", "Experts"),
    "_fp8": ("_surgery.fp8", "Linear", "LinearRecipe"),
    "_head": ("_surgery.head", "Head"),
    "_holder": ("_surgery.holder", "Holder", "PackedLinear"),
    "_invariant": ("_surgery.invariant", "before", "after"),
    "_layer": ("_surgery.layer", "Layer"),
    "_mlp": ("_surgery.mlp", "Mlp"),
    "_other_norms": ("_surgery.other_norms", "OtherNorm"),
    "_packed": ("_surgery.packed", "Packed", "_unpickled"),
    "_products": ("_surgery.products", "Covered", "Within"),
    "_swap": ("_surgery.swap", "rebuild"),
    "_weight": ("_surgery.weight", "Weight", "_View", "_unpickled"),
    "_cast": ("_ops.cast",),
    "_emulate": ("_dispatch.emulate",),
    "_fused": ("_ops.fused",),
    "_gate": ("_ops.gate",),
    "_gemm": ("_ops.gemm",),
    "_norm": ("_ops.norm",),
    "_optimize": ("_surgery.optimize",),
    "_quantize": ("_ops.quantize",),
    "_rope": ("_ops.rope",),
}


def keep_paths() -> None:
    for path, (home, *names) in _PATHS.items():
        module = sys.modules[f"ferrotile.{path}"] = import_module(f"ferrotile.{home}")
        for name in names:
            getattr(module, name).__module__ = f"ferrotile.{path}"
