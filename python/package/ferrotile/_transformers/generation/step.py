"""One step of a model's own forward pass, over a KV cache that stays in place, with the draw."""

import copy
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedConfig, masking_utils
from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_utils import AttentionInterface

from ..._native import MOST_PREFETCH_TRAFFIC
from ..._ops.tokens import sample
from ..._surgery.support import HALVES
from .. import implementation
from ..band import Band
from . import capture
from .linears import Linears
from .request import Request
from .snapshot import snapshot

_NAME = "ferrotile-step"
# The tokens before the step that is confirmed, and how far its logits may be from the model's own.
_PROBE, _LIMIT = 4, 0.125
_CURRENT: ContextVar["Step"] = ContextVar("step")


class Unconfirmed(Exception):
    """The model's step is not known to be one that can be replayed."""


class _Layer(DynamicLayer):  # type: ignore[misc]
    """One layer's keys and values, each at its column of the batch."""

    def __init__(self, like: Any, size: list[int], column: Tensor) -> None:
        super().__init__()
        self.keys, self.values = (
            it.new_zeros(*size, it.shape[1], it.shape[3]).transpose(1, 2)
            for it in (like.keys, like.values)
        )
        self.column, self.is_initialized, self.is_sliding = column, True, like.is_sliding
        self.window = like.sliding_window if like.is_sliding else None

    def update(self, keys: Tensor, values: Tensor, *_args: Any, **_kwargs: Any) -> Any:
        for held, new in ((self.keys, keys), (self.values, values)):
            held.index_copy_(2, self.column, new)
        return self.keys, self.values

    def get_seq_length(self) -> Tensor:
        return self.column[0]

    def get_mask_sizes(self, _queries: Any) -> tuple[int, int]:
        return self.keys.shape[2], 0


class Step:
    """It reads and writes only its own tensors, so one replay can follow another."""

    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(self, model: Any, request: Request, free_bytes: int, small_bytes: int) -> None:
        """Raises Unconfirmed, or MemoryError if transformers' own cache might fit and this not."""
        self.rule, self.cache_name = request.rule, request.cache_name
        try:
            self._build(model, request, free_bytes, small_bytes)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise Unconfirmed from error

    def _build(self, model: Any, request: Request, free_bytes: int, small_bytes: int) -> None:
        batch, device = request.tokens.shape[0], request.tokens.device
        tokens = torch.arange(batch * (_PROBE + 1), device=device).view(batch, -1) % 29 + 3
        plain, cache = _twin(model, None), DynamicCache(config=model.config)
        plain(input_ids=tokens[:, :-1], use_cache=True, **{self.cache_name: cache})
        for it in cache.layers:
            if type(it) not in (DynamicLayer, DynamicSlidingWindowLayer) or not (
                it.keys.dtype in HALVES and it.keys.device == device
            ):
                raise Unconfirmed("its cache is of another kind")
        column = sum(it.keys[:, :, 0].nbytes + it.values[:, :, 0].nbytes for it in cache.layers)
        # Room to spare saves the next call a capture.
        roomy = max(512, 1 << (request.end - 1).bit_length())
        self.is_small = roomy * column <= small_bytes
        self.room = roomy if self.is_small else max(request.end, 2 * _PROBE)
        if 2 * self.room * column > free_bytes:
            raise MemoryError

        # Each row's token; and its position, with last of all the column that it goes to.
        self.tokens, self.counters = tokens.new_zeros(batch), tokens.new_zeros(batch + 1)
        self.starts, self.ends = torch.zeros(2, batch, dtype=torch.int32, device=device)
        self.seeds, self.is_done = (
            tokens.new_zeros(batch),
            tokens.new_zeros(batch, dtype=torch.bool),
        )
        size = [batch, self.room]
        self.layers = [_Layer(it, size, self.counters[-1:]) for it in cache.layers]
        before = copy.deepcopy(cache)
        own = plain(input_ids=tokens[:, -1:], use_cache=True, **{self.cache_name: cache})
        own = own.logits[:, -1]
        self.held_back, self.stops = (
            tokens.new_tensor([it for it in these if 0 <= it < own.shape[1]])
            for these in (self.rule.held_back, self.rule.stops)
        )
        self.bias = own.new_zeros(batch, len(self.held_back))
        words = (batch, -(-own.shape[1] // 32))
        penalises = "repetition_penalty" in dict(self.rule.options)
        self.seen = self.ends.new_zeros(words) if penalises else None

        twin, self.linears = _twin(model, _NAME), Linears()
        state = snapshot(twin)
        for is_captured in (False, True):
            self.load(before, self.starts, self.ends.new_full([batch], _PROBE))
            self.advance(tokens[:, -1])
            if is_captured:
                self.replay = capture.capture(lambda: self._run(twin), device)
                self.replay()
            else:
                self._run(twin)
                is_short = self.room * column <= MOST_PREFETCH_TRAFFIC * len(self.layers)
                self.linears.plan(min(small_bytes, free_bytes // 4), is_short)
        error = (self.logits.float() - own.float()).norm() / own.float().norm()
        if not (error <= _LIMIT and snapshot(twin) == state):
            raise Unconfirmed("it gives other logits, or keeps a state of its own")

    def serves(self, request: Request) -> bool:
        is_alike = (self.rule, len(self.tokens)) == (request.rule, len(request.tokens))
        return is_alike and request.end <= self.room

    @torch.no_grad()
    def load(self, cache: Any, starts: Tensor, positions: Tensor) -> None:
        """Takes a prompt's keys and values. Its next tokens will be at these `positions`."""
        length = cache.get_seq_length()
        for own, given in zip(self.layers, cache.layers, strict=True):
            for to, held in ((own.keys, given.keys), (own.values, given.values)):
                to[:, :, length - held.shape[2] : length] = held
        self.linears.refresh()
        self.starts.copy_(starts)
        self.ends.fill_(length)
        self.counters.fill_(length - 1)[:-1] = positions - 1
        self.is_done.zero_()

    def draw(self, logits: Tensor) -> Tensor:
        """Chooses the tokens for the next replay. It gives -1 where logits are not finite."""
        if len(self.held_back):
            logits = logits.index_add(1, self.held_back, self.bias)
        options: Any = dict(self.rule.options)
        drawn, _ = sample(logits, seeds=self.seeds, positions=self.ends, seen=self.seen, **options)
        if len(self.stops) and len(drawn) > 1:
            drawn.masked_fill_(self.is_done, self.rule.pad)
            self.is_done |= (drawn[:, None] == self.stops).any(1)
        self.advance(drawn)
        return drawn

    def advance(self, tokens: Tensor) -> None:
        torch.clamp(tokens, min=0, out=self.tokens)
        self.counters += 1
        self.ends += 1

    def _run(self, twin: Any) -> None:
        self.unread, previous = {id(it.keys) for it in self.layers}, _CURRENT.set(self)
        inputs = {"input_ids": self.tokens[:, None], "position_ids": self.counters[:-1, None]}
        try:
            with self.linears.start():
                cache = {self.cache_name: Cache(layers=self.layers)}
                self.logits = twin(**inputs, **cache, use_cache=True).logits[:, -1]
        finally:
            _CURRENT.reset(previous)
        if self.unread:
            raise Unconfirmed("it has an attention of its own")
        self.drawn = self.draw(self.logits)


def _twin(model: nn.Module, attention: str | None) -> Any:
    """It has the model's tensors, but not its modules or configuration, which threads may share."""
    twins, configs = dict[nn.Module, nn.Module](), dict[int, Any]()
    for module in model.modules():
        twins[module] = object.__new__(type(module))
    for module, twin in twins.items():
        for name, it in vars(module).items():
            if isinstance(it, PreTrainedConfig) and attention is not None:
                it = copy.deepcopy(it, configs)
                it._attn_implementation = attention
            vars(twin)[name] = copy.copy(it) if isinstance(it, dict | list | set) else it
        twin._modules.update({name: twins.get(it) for name, it in module._modules.items()})  # type: ignore[arg-type]
    return twins[model]


def _mask(*, mask_function: Any, dtype: torch.dtype, **_others: Any) -> Band:
    step, parts = _CURRENT.get(), implementation.parts_of(mask_function)
    if parts.keys() - {"window"} != {"causal"}:
        raise Unconfirmed("its mask is no band")
    shape, keys = (len(step.ends), 1, 1, step.room), {"k_starts": step.starts, "k_ends": step.ends}
    return Band(shape, dtype, step.ends.device, **parts, **keys)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
) -> Any:
    step, mask = _CURRENT.get(), args[0] if args else kwargs.pop("attention_mask")
    layer = next(it for it in step.layers if it.keys is key and it.values is value)
    # transformers' own cache drops the keys before a window, so those cannot be seen.
    if layer.window not in (None, mask.options.get("window")):
        raise Unconfirmed("its cache and its mask have different windows")
    step.unread.discard(id(key))
    result = implementation.forward(module, query, key, value, mask, **kwargs)
    step.linears.follow_attention()
    return result


AttentionInterface.register(_NAME, _attend)
masking_utils.AttentionMaskInterface.register(_NAME, _mask)
