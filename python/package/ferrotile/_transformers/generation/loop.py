"""A call of generate: transformers' own prefill, and then replays that the host runs ahead of."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers.generation import GenerateDecoderOnlyOutput

from .request import Request
from .step import Step

# The steps that are queued beyond the one whose tokens the host waits for.
_AHEAD = 2


def generate(model: Any, request: Request, step: Step) -> Any:
    """Gives what transformers' own loop would."""
    prompt, cache, streamer = request.tokens, request.inputs[request.cache_name], request.streamer
    (batch, length), given = prompt.shape, request.inputs.get("position_ids")
    logits = model._prefill(prompt, request.config, request.inputs).logits[:, -1]
    step.load(cache, request.starts, length - request.starts if given is None else given[:, -1] + 1)
    if "temperature" in dict(request.rule.options):
        step.seeds.random_()
    if step.seen is not None:
        step.seen.copy_(_seen(request, step.seen.shape[1]))

    new, running = list[list[int]](), set(range(batch))
    gives_cache = request.config.return_dict_in_generate
    kept = list[Tensor]() if gives_cache and request.config.output_logits else None
    for tokens in _drawn(step, request, logits, kept):
        if any(tokens[row] < 0 for row in running):
            raise RuntimeError(f"the logits after {length + len(new)} tokens are not finite")
        new.append(tokens)
        if streamer is not None:
            streamer.put(torch.tensor(tokens, device="cpu"))
        running = {row for row in running if tokens[row] not in request.rule.stops}
        if not running:
            break
    if streamer is not None:
        streamer.end()

    sequences = torch.cat([prompt, torch.tensor(new, device=prompt.device).T], 1)
    if gives_cache or getattr(cache, "_is_user_defined", False):
        columns = slice(length, sequences.shape[1] - 1)
        for at, layer in enumerate(step.layers):
            cache.update(layer.keys[:, :, columns], layer.values[:, :, columns], at)
    if gives_cache:
        parts = {request.cache_name: cache, "logits": kept and tuple(kept[: len(new)])}
        return GenerateDecoderOnlyOutput(sequences=sequences, **parts)
    return sequences


def _seen(request: Request, words: int) -> Tensor:
    """A bit for each token of each row's prompt."""
    prompt, device = request.tokens.long(), request.tokens.device
    first = torch.as_tensor(request.unseen, device=device).view(-1, 1)
    marked = prompt.where(torch.arange(prompt.shape[1], device=device) >= first, 32 * words)
    bits = prompt.new_zeros(len(prompt), 32 * words + 1).scatter_(1, marked, 1)[:, :-1]
    return bits.view(-1, words, 32).bitwise_left_shift(torch.arange(32, device=device)).sum(2)


def _drawn(
    step: Step, request: Request, logits: Tensor, kept: list[Tensor] | None
) -> Iterator[list[int]]:
    """Each step's tokens. The first come from the prompt's `logits`. All logits may be `kept`."""
    first, queued = request.tokens.shape[1], deque[tuple[Tensor, Any]]()
    for length in range(first, request.end + _AHEAD):
        if length in (first, request.least):
            step.bias.fill_(-math.inf if length < request.least else 0)
        if length < request.end:
            if length > first:
                step.replay()
            if kept is not None:
                kept.append(
                    (step.logits if length > first else logits).to(torch.float32, copy=True)
                )
            drawn = step.drawn if length > first else step.draw(logits)
            tokens = drawn.to("cpu", non_blocking=True, copy=True)
            stream = torch.cuda.current_stream(drawn.device) if drawn.is_cuda else None
            queued.append((tokens, stream and stream.record_event()))
        if length >= first + _AHEAD:
            tokens, event = queued.popleft()
            if event is not None:
                event.synchronize()
            yield tokens.tolist()
