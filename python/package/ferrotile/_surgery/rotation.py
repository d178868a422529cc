"""A model's own function for RoPE: what it computes, and our kernel in its place."""

import inspect
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from .._ops.rope import rope
from . import probe
from .facts import Facts
from .support import FLOATS, lack, needs_gradient, takes, version_of
from .watch import ROTATION, Watch

# The batch, heads, tokens and D of q, and then the tables' batch.
_SHAPES = ((2, 3, 5, 16, 2), (3, 2, 4, 72, 1))

# For each cos that was used: its sin, the versions and the layout, and the angles' two tables.
_ANGLES = WeakTensorKeyDictionary()
_CONFIRMED: dict[Any, "Rotation"] = {}
# What the last tables that were waited for turned out to be.
_was_rotation = True


class Rotation(NamedTuple):
    function: Any
    interleaved: bool
    table: str
    """Where a table has each pair's angle: in each "half", in its "evens" and odds, or in "all"."""
    is_partial: bool
    """Whether narrower tables turn only the start of each head."""
    narrows: bool
    """Whether float32 tables give a result of q's type."""
    facts: Facts


def angles(rotation: Rotation, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Any:
    """The tables that our kernel takes, if it gives the function's result for these arguments.

    q and k are [batch, heads, tokens, D], and the tables [batch or 1, tokens, width].
    """
    # A fake tensor, like other subclasses, has no values to look at.
    if not (takes(q) and takes(k) and takes(cos) and type(cos) is type(sin) is Tensor):
        return None
    width = cos.shape[-1] * (2 if rotation.table == "all" else 1)
    may_widen = rotation.narrows or torch._C._is_any_autocast_enabled()
    if not (
        (q.dim(), k.dim(), cos.dim()) == (4, 4, 3)
        and (q.dtype, q.shape[0], q.shape[2:]) == (k.dtype, k.shape[0], k.shape[2:])
        and (cos.dtype, cos.shape) == (sin.dtype, sin.shape)
        and cos.shape[:2] in ((1, q.shape[2]), (q.shape[0], q.shape[2]))
        and (width == q.shape[3] or (width < q.shape[3] and rotation.is_partial))
        and (cos.dtype == q.dtype or (cos.dtype == torch.float32 and may_widen))
        and not needs_gradient(cos, sin)
    ):
        lack("RoPE with these shapes or types, or with tables that are trained")
        return None
    is_captured = cos.is_cuda and torch.cuda.is_current_stream_capturing()
    versions = [version_of(it) for it in (cos, sin)]
    key = (versions, rotation.table, is_captured)
    other, seen, found = _ANGLES.get(cos, [None] * 3)
    if other is not sin or seen != key:
        found = _unpaired(cos.detach(), sin.detach(), rotation.table, is_captured)
        _ANGLES[cos] = sin, key, found
    return found


def _unpaired(cos: Tensor, sin: Tensor, table: str, is_captured: bool) -> Any:
    """A rotation has the same angle for both elements of a pair, which only the values can show."""
    global _was_rotation
    cos, sin = cos.flatten(0, 1), sin.flatten(0, 1)
    if table == "all":
        return cos, sin
    (cos, cos_too), (sin, sin_too) = (
        it.chunk(2, -1) if table == "half" else (it[:, ::2], it[:, 1::2]) for it in (cos, sin)
    )
    if not cos.is_meta:
        are_equal = ((cos == cos_too) & (sin == sin_too)).all()
        # A capture cannot wait for the answer, so it goes by the run before it.
        is_rotation = _was_rotation = _was_rotation if is_captured else bool(are_equal)
        if is_captured and is_rotation:
            torch._assert_async(are_equal, "RoPE's tables are no longer those of a rotation")
        if not is_rotation:
            lack("RoPE's tables with two angles for one pair")
            return None
    return cos, sin


def rotate(
    interleaved: bool, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, **norms: Any
) -> tuple[Tensor, Tensor]:
    q, k, batch = q.transpose(1, 2), k.transpose(1, 2), (q.shape[0], q.shape[2])
    is_shared = cos.shape[0] == batch[1]
    if not is_shared:
        q, k = q.flatten(0, 1), k.flatten(0, 1)
    q, k = rope(q, k, cos, sin, interleaved=interleaved, **norms)
    if not is_shared:
        q, k = q.unflatten(0, batch), k.unflatten(0, batch)
    return q.transpose(1, 2), k.transpose(1, 2)


def rotation_of(theirs: Any) -> Rotation | None:
    known = _CONFIRMED.get(theirs)
    if known is not None and known.facts.hold(theirs):
        return known
    # The kernels library makes a module of a function.
    is_module = hasattr(theirs, "kernel_layer_name") and isinstance(theirs, torch.nn.Module)
    function = (
        inspect.getclosurevars(type(theirs).forward).nonlocals["func"] if is_module else theirs
    )
    watch = Watch(ROTATION)
    for form in product((False, True), ("half", "evens", "all")):

        def result_type(*types: torch.dtype, share: int = 1, form: Any = form) -> Any:
            return probe.attempt(_result_type, function, watch, *form, share, *types)

        if all(result_type(it, it) == it for it in FLOATS):
            mixed = [result_type(it, torch.float32) for it in FLOATS]
            is_partial = all(result_type(it, it, share=2) == it for it in FLOATS)
            if None not in mixed:
                narrows, facts = mixed == list(FLOATS), Facts(function, watch)
                _CONFIRMED[theirs] = Rotation(theirs, *form, is_partial, narrows, facts)
                return _CONFIRMED[theirs]
    return None


def _result_type(
    function: Any,
    watch: Watch,
    interleaved: bool,
    table: str,
    share: int,
    dtype: torch.dtype,
    table_dtype: torch.dtype,
) -> torch.dtype | None:
    """None unless the function gives our results and gradients, turning one `share` of a head."""
    for batch, heads, tokens, width, tables in _SHAPES:
        q, k = (
            probe.normal((batch, it, tokens, width), it).to(dtype).requires_grad_()
            for it in (heads, 1)
        )
        shape = (tables, tokens, width // share // 2)
        cos, sin = (probe.normal(shape, seed).to(table_dtype) for seed in (4, 5))
        paired = [
            it.tile(2) if table == "half" else it.repeat_interleave(1 + (table == "evens"), -1)
            for it in (cos, sin)
        ]
        theirs = watch.run(function, q, k, *paired)
        ours = rotate(interleaved, q, k, cos.flatten(0, 1), sin.flatten(0, 1))
        both = (
            probe.with_gradients([it.to(dtype) for it in its], (q, k)) for its in (ours, theirs)
        )
        if type(theirs) is not tuple or not probe.are_close(*both):
            return None
    result: torch.dtype = theirs[0].dtype
    return result
