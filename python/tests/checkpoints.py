"""Quantises a saved model with the ferrotile command, and checks what transformers makes of it."""

import copy
import json
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from compressed_tensors.quantization import disable_quantization
from families import inputs, outputs
from safetensors.torch import load_file, save_file
from transformers.integrations import finegrained_fp8
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

# The most that each scheme may change a weight.
LIMITS = {"fp8": 0.05, "fp8-block": 0.05, "mxfp8": 0.05, "int4": 0.13, "mxfp4": 0.16}
WEIGHTS = "model.safetensors"


class Refused(Exception):
    """The command wrote nothing."""


class Checkpoint:
    """A model in a folder, and transformers' own reading of it, which is the reference."""

    def __init__(self, model: Any, folder: Path, **saving: Any) -> None:
        self.kind, self.folder = type(model), folder
        self.result = folder.with_name(f"{folder.name}-quantized")
        model.save_pretrained(folder, **saving)

    @cached_property
    def loaded(self) -> tuple[Any, set[str]]:
        return self.load(self.folder)

    @cached_property
    def arguments(self) -> dict[str, Any] | None:
        """None if no inputs are known for the model, whose weights alone are then compared."""
        with suppress(Exception):
            return inputs(self.loaded[0])
        return None

    @cached_property
    def exact(self) -> torch.Tensor:
        return outputs(self.loaded[0], self.arguments or {})

    @cached_property
    def twin(self) -> Any:
        return copy.deepcopy(self.loaded[0])

    def load(self, folder: Path) -> tuple[Any, set[str]]:
        """The model, and the names of the tensors that the folder lacked."""
        model, info = self.kind.from_pretrained(folder, output_loading_info=True)
        model.set_experts_implementation("eager")
        return model, set(info["missing_keys"])

    def state(self, **settings: str) -> None:
        path = self.folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))

    def publish(self) -> None:
        """Gives a CLIP or SigLIP tower the names that transformers 4 gave it, as the Hub has."""
        tensors = load_file(self.folder / WEIGHTS)
        if any(re.search(r"tower\.encoder\.layers\.0\.layer_norm1", it) for it in tensors):
            names = (it.replace("_tower.", "_tower.vision_model.") for it in tensors)
            tensors = {name: it.clone() for name, it in zip(names, tensors.values(), strict=True)}
            save_file(tensors, self.folder / WEIGHTS, {"format": "pt"})

    def quantize(self, command: Sequence[str], scheme: str, skips: Sequence[str] = ()) -> Path:
        """`command` is the line up to the model's folder."""
        result = self.result
        shutil.rmtree(result, ignore_errors=True)
        line = [*command, str(self.folder), "-o", str(result), "--scheme", scheme]
        run = subprocess.run(
            line + [f"--skip={it}" for it in skips], capture_output=True, text=True
        )
        if run.returncode == 1 and not result.exists():
            raise Refused(run.stderr.strip().splitlines()[-1])
        run.check_returncode()
        return result

    def verify(self, command: Sequence[str], scheme: str, skips: Sequence[str] = ()) -> None:
        """Raises `Refused`, or any other error if the result loads wrongly."""
        folder = self.quantize(command, scheme, skips)
        with as_on_a_gpu():
            self.compare(folder, LIMITS[scheme])
        if scheme == "fp8-block" and not skips:
            self.compare(folder, LIMITS[scheme])

    @torch.no_grad()
    def compare(self, folder: Path, limit: float) -> None:
        """Each weight must be near the original, and the outputs near those of either weights."""
        original, lacking = self.loaded
        model, missing = self.load(folder)
        assert missing <= lacking, f"it lacks {min(missing - lacking)}"
        if self.arguments is not None:
            found = outputs(model, self.arguments)
            assert found.isfinite().all(), "its outputs are not finite"
        elif compressor := getattr(getattr(model, "hf_quantizer", None), "compressor", None):
            compressor.decompress_model(model)
        state, weights = model.state_dict(), {}
        for name, exact in original.state_dict().items():
            own = state[name] if name in state else stacked(state, name, len(exact))
            weights[name] = dequantized(own, state.get(f"{name}_scale_inv"))
            if name not in lacking and not torch.equal(weights[name].to(exact.dtype), exact):
                error = distance(weights[name], exact)
                assert error <= limit, f"{name} is off by {error:.3g}"
        if self.arguments is not None and not distance(found, self.exact) <= 0.1:
            self.twin.load_state_dict(weights)
            expected = outputs(self.twin, self.arguments)
            if not distance(found, expected) <= 0.25:
                # Rounding the activations may have changed a router's choice.
                found = outputs(model.apply(disable_quantization), self.arguments)
            error = distance(found, expected)
            assert error <= 0.25, f"its outputs are off by {error:.3g}"


def distance(found: torch.Tensor, exact: torch.Tensor) -> float:
    return float((found.float() - exact.float()).norm() / exact.float().norm().clamp(min=1e-9))


def stacked(state: dict[str, torch.Tensor], name: str, count: int) -> torch.Tensor:
    """One of Llama 4's stacks, from the layers that its loader has in their place."""
    module, own = name.rsplit(".", 1)
    layers = ["gate_proj", "up_proj"] if own == "gate_up_proj" else [own]
    experts = ([state[f"{module}.{at}.{it}.weight"] for it in layers] for at in range(count))
    return torch.stack([torch.cat(it).T for it in experts])


def dequantized(codes: torch.Tensor, scales: torch.Tensor | None) -> torch.Tensor:
    if scales is None:
        return codes
    return codes.float() * scales.repeat_interleave(128, -1).repeat_interleave(128, -2)


@contextmanager
def as_on_a_gpu() -> Iterator[None]:
    """On a CPU, transformers dequantises fp8-block as it reads, and ignores the list of layers.

    This has it build its fp8 modules as for a GPU, with PyTorch's product for their kernel.
    """

    def linear(x: Any, codes: Any, scales: Any, block: Any, bias: Any, *rest: Any) -> torch.Tensor:
        return torch.nn.functional.linear(x, dequantized(codes, scales).to(x.dtype), bias)

    with (
        patch.object(FineGrainedFP8HfQuantizer, "validate_environment"),
        patch.object(finegrained_fp8, "fp8_linear", linear),
    ):
        yield
