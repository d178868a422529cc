"""A step's linear layers, on our product, which starts before our other kernels have ended.

The first pass notes their order. In later ones, small layers that share an input are one product,
and the weights that follow attention are prefetched.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..._ops.tokens import prefetch
from ..._surgery.products import Replacing, linear
from ..._surgery.support import HALVES, is_plain

# Up to these, a product's time is mostly its launch's, and no target sums K in parts, so joining
# changes no bit.
_MOST_BYTES, _MOST_INPUTS = 24 << 20, 4095


@dataclass
class _Run:
    """Layers that were called one after another on the same input."""

    weights: list[Tensor]
    biases: list[Any]
    joined: tuple[Tensor, Any] | None = None


class Linears:
    def __init__(self) -> None:
        # None stands for attention.
        self.runs: list[_Run | None] = []
        self.is_planned = self.prefetches = False

    def start(self) -> Replacing:
        """The mode in which a pass runs."""
        self.at, self.input, self.results = 0, (None, 0), dict[int, Tensor]()
        return Replacing({own: partial(self._linear, own) for own in (F.linear, linear)})

    def plan(self, room: int, prefetches: bool) -> None:
        """Follows the first pass. The joined copies may take so much `room`."""
        self.is_planned, self.prefetches = True, prefetches
        for run in filter(None, self.runs):
            size, has_biases = sum(it.nbytes for it in run.weights), run.biases[0] is not None
            if len(run.weights) > 1 and size <= min(room, _MOST_BYTES):
                run.joined = torch.cat(run.weights), torch.cat(run.biases) if has_biases else None
                room -= size

    def refresh(self) -> None:
        """Takes any changes to the weights."""
        for run in filter(None, self.runs):
            for parts, whole in zip((run.weights, run.biases), run.joined or (), strict=False):
                if whole is not None:
                    torch.cat(parts, out=whole)

    def follow_attention(self) -> None:
        if not self.is_planned:
            self.runs.append(None)
            return
        self.at = self.runs.index(None, self.at) + 1
        later = [it and (it.joined or it.weights)[0] for it in self.runs[self.at : self.at + 2]]
        if self.prefetches and len(later) == 2 and all(it is not None for it in later):
            prefetch(*later)  # type: ignore[arg-type]

    def _linear(self, own: Any, input: Any, weight: Any, bias: Any = None) -> Any:
        if not (is_plain(input) and input.dtype in HALVES):
            return own(input, weight, bias)
        is_stored = type(weight) is nn.Parameter and (bias is None or type(bias) is nn.Parameter)
        if is_stored and weight.dim() == 2 and weight.is_contiguous():
            if not self.is_planned:
                self._note(input, weight, bias)
            elif (result := self._take(input, weight)) is not None:
                return result
        return linear(input, weight, bias)

    def _note(self, input: Tensor, weight: Tensor, bias: Any) -> None:
        run, (before, version) = self.runs[-1] if self.runs else None, self.input
        self.input = input, input._version  # type: ignore[assignment]
        if (
            run is not None
            and (before is input and version == input._version)
            and (bias is None) == (run.biases[0] is None)
            and weight.shape[1] <= _MOST_INPUTS
            and all(it is not weight for it in run.weights)
        ):
            run.weights.append(weight)
            run.biases.append(bias)
        else:
            self.runs.append(_Run([weight], [bias]))

    def _take(self, input: Tensor, weight: Tensor) -> Tensor | None:
        """The layer's part of a joined product, if it is in one."""
        run = self.runs[self.at] if self.at < len(self.runs) else None
        if run is not None and run.weights[0] is weight:
            self.at += 1
            if run.joined is not None:
                parts = linear(input, *run.joined).split([len(it) for it in run.weights], -1)
                self.results = dict(zip(map(id, run.weights), parts, strict=True))
        return self.results.pop(id(weight), None)
