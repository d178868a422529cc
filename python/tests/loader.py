"""Proposes a family's row of the table, from what transformers does with each layer's name."""

import inspect
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from checkpoints import WEIGHTS, Checkpoint, Refused
from safetensors.torch import load_file
from torch import nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.quantizers.quantizers_utils import should_convert_module


@dataclass(frozen=True)
class Layer:
    """One that the command would quantise, going by its name."""

    name: str
    modules: tuple[str, ...]  # Those that the loader puts it in.
    is_converted: bool  # The loader joins, splits or transposes it.
    is_stacked: bool  # It goes into one tensor with the other experts'.
    is_linear: bool  # And it is not tied.
    needs_values: bool  # The model cannot run with fp8 codes for its weight.

    @property
    def doubt(self) -> int:
        """How wary a row must be to leave it: 1, 2, or 3 for never."""
        return 2 if self.is_stacked else 1 if self.is_converted or self.needs_values else 3

    def suits(self, scheme: str) -> bool:
        if self.is_stacked:
            return scheme != "mxfp8"
        return self.is_linear and not (scheme == "fp8-block" and self.needs_values)

    def is_fixed(self, scheme: str) -> bool:
        """Whether the loader would miss that it is left."""
        if self.is_converted:
            return scheme in ("int4", "mxfp4") or not self.is_stacked
        # The loader of fp8-block renames the list's entries too.
        return scheme != "fp8-block" and any(tail(it) != tail(self.name) for it in self.modules)


def layers(checkpoint: Checkpoint, command: Sequence[str]) -> list[Layer]:
    """`command` has a table that says nothing of the family but its name."""
    try:
        folder = checkpoint.quantize(command, "fp8")
    except Refused:
        return []
    keys = load_file(folder / WEIGHTS)
    names = [it.removesuffix(".weight_scale") for it in keys if it.endswith(".weight_scale")]
    model = checkpoint.loaded[0]
    state, mapping = model.state_dict(), get_model_conversion_mapping(model)
    renamings = [it for it in mapping if isinstance(it, WeightRenaming)]
    converters = [it for it in mapping if isinstance(it, WeightConverter)]
    tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
    wide = list(model._keep_in_fp32_modules or ())

    def follow(name: str) -> Layer:
        old = f"{name}.weight"
        new, source = rename_source_key(old, renamings, converters, model.base_model_prefix, state)
        if new not in state:
            new, source = old, None
        ends = next((it.target_patterns for it in converters if source in it.source_patterns), [""])
        targets = [it for end in ends if (it := new.replace(ends[0], end)) in state]
        paths = tuple(it.rpartition(".")[0] for it in targets)
        modules = [model.get_submodule(it) for it in paths]
        return Layer(
            name,
            paths,
            is_converted=source is not None,
            is_stacked=any(it.endswith(".experts") for it in paths),
            is_linear=all(isinstance(it, nn.Linear) for it in modules) and tied.isdisjoint(targets),
            needs_values=any(type(it) is not nn.Linear for it in modules)
            or any(is_read(model, it) or not should_convert_module(it, wide) for it in paths),
        )

    return [follow(name) for name in names]


def is_read(model: Any, path: str) -> bool:
    """Whether the module's parent uses its weight without calling it."""
    parent, _, own = path.rpartition(".")
    code = source_of(model.get_submodule(parent).__class__)
    return bool(re.search(rf"self\.{own}\.weight\b(?!\.(device|shape))", code))


@cache
def source_of(kind: type) -> str:
    methods = [
        it for name, it in vars(kind).items() if inspect.isfunction(it) and "init" not in name
    ]
    with suppress(OSError):
        return "".join(map(inspect.getsource, methods))
    return ""


def unquantized(model: Any, found: Iterable[Layer]) -> set[str]:
    """The other modules that a loader takes for quantised unless it is told otherwise."""
    modules = model.named_modules(remove_duplicate=False)
    names = {name for name, it in modules if isinstance(it, nn.Linear) or name.endswith(".experts")}
    return names - {name for it in found for name in it.modules}


def tail(name: str) -> str:
    """What follows the prefix, which loaders change freely."""
    return re.sub(r"^.*?(?=\b\d+\.)", "", name)


def general(name: str) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", name)


def matches(pattern: str, name: str) -> bool:
    return fnmatchcase(f".{name}.weight.", f"*.{pattern}.*")


def cover(names: Iterable[str], others: Collection[str]) -> list[str]:
    """A few patterns for the command, which match `names` and none of the `others`."""
    patterns: list[str] = []
    others = {*map(general, others)}
    for name in sorted({*map(general, names)}, key=lambda it: (len(it), it)):
        if not any(matches(it, name) for it in patterns):
            parts = name.split(".")
            towers = name.split(".*")[0].split(".")[:-1] + ["experts"] * ("experts" in parts)
            suffixes = [".".join(parts[at:]) for at in reversed(range(len(parts)))]
            ends = [f"{it}.weight" for it in suffixes]
            options = (it for it in towers + suffixes + ends if not it.startswith("*"))
            patterns += [it for it in options if not any(matches(it, no) for no in others)][:1]
    return sorted(patterns)


def propose(
    found: Sequence[Layer], modules: set[str], scheme: str, wariness: int
) -> tuple[list[str], list[str]]:
    """The patterns of the layers to leave, and of those that cannot be left."""
    unsuited = [it for it in found if not it.suits(scheme) or it.doubt <= wariness]
    # What is left under one of its names is left under all.
    unsuited += [it for it in found if not it.is_stacked and modules.intersection(it.modules)]
    kinds = {general(it.name) for it in unsuited}
    taken = [it for it in found if general(it.name) not in kinds]
    names = {name for it in taken for name in (it.name, *it.modules)}
    modules = modules.union(*(it.modules for it in unsuited))
    # A list of experts is taken if its own layers are.
    left = {it for it in modules - names if not any(own.startswith(f"{it}.") for own in names)}
    fixed = {it.name for it in taken if it.is_fixed(scheme)}
    return cover(left | kinds, names), cover(fixed, {it.name for it in taken} - fixed)
