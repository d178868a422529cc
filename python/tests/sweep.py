"""Fills the table of what `ferrotile quantize` writes, by loading each family in transformers.

    python python/tests/sweep.py target/debug/ferrotile cli/src/quantize/families.txt [FAMILY...]

It proposes a row for each family and scheme, has the command use it, and keeps it only if every
result loads rightly. Some families need scipy, pillow or timm to be built.
"""

import argparse
import gc
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from checkpoints import LIMITS, WEIGHTS, Checkpoint, Refused
from families import build, classes
from loader import Layer, cover, general, layers, matches, propose, unquantized
from safetensors.torch import load_file

HEADING = f"""\
# What transformers {transformers.__version__} loads. python/tests/sweep.py writes this file.
# A row has a model_type, its schemes, and these notes, whose patterns are as for --skip:
#   left:PATTERN   is not quantised, and is listed for the loader
#   fixed:PATTERN  must be quantised
#   part:TYPE      was tried as a nested model, which may be of another family
#   not:NAME       is a class, or a pattern of layers, with which a checkpoint loads wrongly
#   stacks:WAY     is how stacked experts are quantised: split, transposed and split, or in blocks
"""


class Sweep:
    """Of one family."""

    def __init__(self, family: str, names: Sequence[str], program: str, scratch: Path) -> None:
        self.family, self.scratch, self.table = family, scratch, scratch / "families.txt"
        self.command = [program, "quantize", "--families", str(self.table)]
        self.layers: dict[Checkpoint, list[Layer]] = {}
        self.parts: set[str] = set()
        self.packed: set[Checkpoint] = set()
        for name in names:
            try:
                model = build(family, name, torch.bfloat16)
                self.add(model, "bfloat16")
            except Exception as error:
                self.say(name, "is not built", error)
                continue
            if len(self.layers) == 1 and any(self.layers.values()):
                for variant, saving in variants(family, model):
                    with suppress(Exception):
                        self.add(variant, **saving)

    def add(self, model: Any, dtype: str, is_published: bool = False, **saving: Any) -> None:
        # A class that takes one part of the configuration belongs to another family.
        if type(model.config) is not transformers.CONFIG_MAPPING[self.family]:
            return
        checkpoint = Checkpoint(model, self.scratch / str(len(self.layers)), **saving)
        # Some families share a class, and some keep their first weight in float32.
        checkpoint.state(model_type=self.family, dtype=dtype)
        if is_published:
            checkpoint.publish()
        for key, kind in model.config.sub_configs.items():
            if key in ("text_config", "encoder", "decoder") and kind is transformers.AutoConfig:
                self.parts.add(f"part:{getattr(model.config, key).model_type}")
        self.use("fp8", [])
        self.layers[checkpoint] = layers(checkpoint, self.command)

    def use(self, scheme: str, notes: list[str]) -> None:
        self.table.write_text(" ".join([self.family, scheme, *notes, *self.parts]))

    def say(self, *words: object) -> None:
        print(self.family, " ".join(" ".join(map(str, words)).split())[:240], flush=True)

    def loads(self, checkpoint: Checkpoint, scheme: str, skips: Sequence[str] = ()) -> bool | None:
        """None if the command refuses."""
        try:
            checkpoint.verify(self.command, scheme, skips)
        except Refused as refusal:
            if not skips and checkpoint is next(iter(self.layers)):
                self.say(scheme, "is refused:", refusal)
            return None
        except Exception as error:
            case = f"{checkpoint.kind.__name__} {checkpoint.folder.name}" + " --skip" * bool(skips)
            self.say(scheme, "fails for", case, repr(error))
            return False
        return True

    def mark(self, checkpoint: Checkpoint, first: Checkpoint) -> str:
        """What tells a checkpoint from the first: its layers' names, or else its class."""
        own, usual = ({it.name for it in self.layers[one]} for one in (checkpoint, first))
        patterns = cover(own - usual, usual) if checkpoint.kind is first.kind else []
        return patterns[0] if patterns else str(checkpoint.kind.__name__)

    def notes(self, scheme: str) -> list[str] | None:
        """Those with which the scheme loads rightly, if there are any."""
        found = [it for own in self.layers.values() for it in own]
        tried = [it for it, own in self.layers.items() if own]
        first, *others = tried
        modules = {name for it in tried for name in unquantized(it.loaded[0], self.layers[it])}
        for wariness in sorted({0, *(it.doubt for it in found)} - {3}):
            left, fixed = propose(found, modules, scheme, wariness)
            notes = [f"left:{it}" for it in left]
            if self.family.startswith("llama4") and scheme != "fp8-block":
                # For compressed-tensors, its loader makes a module of each expert.
                notes[notes.index("left:experts")] = "stacks:transposed"
                fixed.append("experts")
            self.use(scheme, notes + [f"fixed:{it}" for it in fixed])
            if not self.loads(first, scheme):
                continue
            # mxfp4 asks the most of the names, so it speaks for the other heads in its layout.
            known = self.packed if scheme in ("fp8", "mxfp8", "int4") else set()
            verdicts = {it: it in known or self.loads(it, scheme) for it in others}
            wrong = {self.mark(it, first) for it in others if verdicts[it] is False}
            if first.kind.__name__ in wrong:
                continue
            if scheme == "mxfp4":
                self.packed = {it for it in others if verdicts[it]}
            # The first layer of each kind is skipped.
            names = [it.name for it in self.layers[first]]
            free = [it for it in names if not any(matches(no, it) for no in left + fixed)]
            skips = list({general(it): it for it in reversed(free)}.values())
            skips = skips[1:] if len(skips) == len(free) else skips
            if skips and self.loads(first, scheme, skips) is False:
                fixed = ["*"]
            notes += [f"fixed:{it}" for it in fixed]
            return notes + sorted(f"not:{it}" for it in wrong) + sorted(self.parts)
        return None

    def stacks(self, scheme: str, notes: list[str]) -> list[str]:
        """The notes, with one that quantises stacked experts if the loader takes the result."""
        first = next(it for it, own in self.layers.items() if own)
        model = first.loaded[0]
        if not has_stacks(model.state_dict()) or "stacks:transposed" in notes:
            return notes
        stacked = Checkpoint(model, self.scratch / "stacked", save_original_format=False)
        stacked.state(model_type=self.family, dtype="bfloat16")
        way = "blocks" if (self.family, scheme) == ("gpt_oss", "mxfp4") else "split"
        tried = [it for it in notes if it != "left:experts"] + [f"stacks:{way}"]
        self.use(scheme, tried)
        # A stack whose shape does not suit is left, and that loads too.
        if not self.loads(stacked, scheme) or has_stacks(load_file(stacked.result / WEIGHTS)):
            return notes
        is_skipped = self.loads(stacked, scheme, ["1.*.experts"]) is not False
        return tried if is_skipped and self.loads(first, scheme) else notes

    def rows(self) -> list[str]:
        schemes: dict[tuple[str, ...], list[str]] = {}
        for scheme in reversed(LIMITS) if any(self.layers.values()) else ():
            if (notes := self.notes(scheme)) is not None:
                schemes.setdefault(tuple(self.stacks(scheme, notes)), []).insert(0, scheme)
        return [" ".join([self.family, ",".join(it), *notes]) for notes, it in schemes.items()]


def has_stacks(names: Iterable[str]) -> bool:
    return any(name.endswith(".experts.down_proj") for name in names)


def variants(family: str, model: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The model in other types: under the loader's own names with its head tied the other way, and
    under its published names."""
    is_tied = getattr(model.config, "tie_word_embeddings", False)
    with suppress(Exception):
        other = build(family, type(model).__name__, torch.float16, tie_word_embeddings=not is_tied)
        yield other, {"dtype": "float16", "save_original_format": False}
    yield model.float(), {"dtype": "float32", "is_published": True}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the ferrotile program")
    parser.add_argument("table", type=Path)
    parser.add_argument("families", nargs="*", help="default: all")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    gc.set_threshold(50_000)
    names = classes()
    for family in args.families or names:
        with TemporaryDirectory() as scratch:
            sweep = Sweep(family, names[family], args.command, Path(scratch))
            rows = sweep.rows()
            is_run = any(own and it.arguments for it, own in sweep.layers.items())
            sweep.say("built:", len(sweep.layers), "ran:", is_run, "rows:", len(rows))
        old = args.table.read_text().splitlines()
        rows += [it for it in old if it.split()[0] not in ("#", family)]
        args.table.write_text(HEADING + "".join(f"{it}\n" for it in sorted(rows)))
        # The modules that have been imported would slow every later collection.
        del sweep
        gc.collect()
        gc.freeze()


if __name__ == "__main__":
    main()
