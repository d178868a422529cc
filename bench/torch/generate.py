"""Times transformers' generate on a model of Llama 3.2 1B's shape with random weights, on cuda:0.

It is greedy, for one sequence after a prompt of 256 tokens. Each side's logits for the prompt are
first compared with eager mode's.
"""

import argparse
import copy
from functools import partial
from typing import Any

import meter
import torch
import transformers
from transformers import LlamaConfig, LlamaForCausalLM

import ferrotile

SIZES = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
PROMPT, TOKENS, ROUNDS = 256, 64, 5
# Whether each side is optimised, in fp8, and compiled with a static cache.
SIDES = {
    "eager": (False, False, False),
    "ferrotile": (True, False, False),
    "ferrotile-fp8": (True, True, False),
    "compiled": (False, False, True),
    "ferrotile-compiled": (True, False, True),
}


def generate(model: Any, prompt: torch.Tensor, tokens: int, is_compiled: bool) -> None:
    cache = {"cache_implementation": "static", "max_cache_len": PROMPT + TOKENS + 1}
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    model.generate(prompt, do_sample=False, **lengths, **cache if is_compiled else {}).cpu()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", nargs="+", default=SIDES, choices=SIDES)
    sides = parser.parse_args().sides
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=128256, num_key_value_heads=8, pad_token_id=0, **SIZES)
    with torch.device(meter.DEVICE):
        eager = LlamaForCausalLM(config).bfloat16().eval()
        prompt = torch.randint(3, config.vocab_size, (1, PROMPT))
    models, first, calls = {side: copy.deepcopy(eager) for side in sides}, {}, []
    for side, model in models.items():
        is_ours, is_fp8, is_compiled = SIDES[side]
        if is_ours:
            ferrotile.optimize(model, quantize="fp8" if is_fp8 else None)
        found, expected = (it(prompt).logits.float() for it in (model, eager))
        meter.require_close(side, found, expected, 0.5 if is_fp8 else 0.1)
        both, alone = (partial(generate, model, prompt, it, is_compiled) for it in (TOKENS + 1, 1))
        (first[side],) = meter.seconds([both], samples=1, warm_up=0)
        calls += [both, alone]

    times = meter.seconds(calls, samples=ROUNDS, warm_up=0)
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}.")
    for side, with_tokens, for_prompt in zip(models, times[::2], times[1::2], strict=True):
        rate = TOKENS / (with_tokens - for_prompt)
        print(f"{side:20} {rate:5.0f} tokens a second, after a first call of {first[side]:.1f} s")


if __name__ == "__main__":
    main()
