"""Makes an operation of a schema, whose names all of its parts use for its arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _native
from .autograd import LIBRARY, Arguments, Kernel, Rule, autograd_kernel, tensors, track

# What `_native.route` answers where the dispatcher may be skipped.
_PLAIN, _TRACKED = 1, 2


def define(
    schema: str,
    allocate: Kernel = lambda _args: None,
    rule: Rule | None = None,
    launch: Kernel | None = None,
) -> Kernel:
    """Registers an operation, and gives the function that calls it with a dictionary of arguments.

    That dictionary has every name in the schema and may have others. A call may change it.

    Args:
        allocate: Adds the outputs to the arguments, with anything else that `launch` takes, and
            returns the result. Alone, it is the fake kernel.
        rule: Without one, a gradient through the operation is an error.
        launch: Writes the outputs. By default it is the native function of the operation's name.
    """
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.ferrotile, name).default
    declared = op._schema.arguments
    names = tuple(it.name for it in declared)
    inputs = tuple(it.name for it in declared if it.type.isSubtypeOf(torch.OptionalType.ofTensor()))
    written = tuple(it.name for it in declared if it.alias_info and it.alias_info.is_write)
    by_name = _naming(declared)
    launch = launch or getattr(_native, name)
    if written:
        launch = partial(_write, launch, written)

    def run(args: Arguments) -> Any:
        result = allocate(args)
        launch(args)
        return result

    def fake(*values: Any) -> Any:
        # One meta tensor among real ones leads here too, and must not give an unwritten result.
        devices = {str(tensor.device) for tensor in tensors(values)}
        if len(devices) > 1:
            raise ValueError(f"{name}'s tensors are on {' and '.join(sorted(devices))}")
        return allocate(by_name(values))

    def call(args: Arguments) -> Any:
        # Every other tracer is a mode, which the route sees.
        if not is_dynamo_compiling():
            route = _native.route(args, inputs)
            if route == _PLAIN:
                result = allocate(args)
                launch(args)
                return result
            if route == _TRACKED and not written:
                return track((name, rule, inputs, run, args), *[args[it] for it in inputs])
            _refuse_negated(written, args)
        return op(*[args[it] for it in names])

    for key in ("CPU", "CUDA"):
        LIBRARY.impl(name, lambda *values: run(by_name(values)), key)
    tracker = autograd_kernel(name, op, rule, inputs, by_name)
    LIBRARY.impl(name, tracker, "Autograd", with_keyset=True)
    torch.library.register_fake(op, fake, lib=LIBRARY)
    return call


def autocast_like_torch(name: str) -> None:
    """Has autocast on a GPU run `name` in float32, if this PyTorch does that for its own."""
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA"):
        torch.library.register_autocast(f"ferrotile::{name}", "cuda", torch.float32, lib=LIBRARY)


def _naming(declared: Sequence[Any]) -> Callable[[Sequence[Any]], Arguments]:
    """The dispatcher gives values by position, and leaves out the last if they are the defaults."""
    defaults = {it.name: it.default_value for it in declared}
    for it in declared:
        # A schema holds a type as a number.
        if it.default_value is not None and "ScalarType" in str(it.real_type):
            defaults[it.name] = torch.ops.aten.empty([0], dtype=it.default_value).dtype

    def by_name(values: Sequence[Any]) -> Arguments:
        args = defaults.copy()
        args.update(zip(defaults, values))  # noqa: B905
        return args

    return by_name


def _write(launch: Kernel, written: Sequence[str], args: Arguments) -> None:
    """Refuses what PyTorch's own operations would not write."""
    outputs = []
    for name in written:
        if (tensor := args[name]) is not None:
            if tensor.is_inference() and not torch.is_inference_mode_enabled():
                raise RuntimeError(
                    f"{name} is an inference tensor, which cannot be written outside "
                    "torch.inference_mode(): pass a clone of it"
                )
            outputs.append(tensor)
    launch(args)
    # Another operation may have saved one of them for its own backward pass.
    torch.autograd.graph.increment_version(outputs)


def _refuse_negated(written: Sequence[str], args: Arguments) -> None:
    """The dispatcher would fail on one before it reached the operation."""
    for name in written:
        if isinstance(args[name], Tensor) and args[name].is_neg():
            raise ValueError(
                f"{name} is a lazily negated view, which cannot be written: "
                f"pass {name}.resolve_neg()"
            )
