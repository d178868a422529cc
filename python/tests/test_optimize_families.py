"""optimize on transformers' causal families: the awkward ones, or all with FERROTILE_LARGE=1."""

import os

import families
import pytest
import torch
from models import distance
from test_fp8_weights import reloaded

import ferrotile

CLASSES = families.families("AutoModelForCausalLM")
# The norms, sums, gated activations and RoPEs that are swapped, and the layers saved as codes.
AWKWARD = {
    # The norm asks for its device and about autocast, or checks its width.
    "nemotron": (5, 2, 0, 2, 12),
    "cpmant": (5, 0, 0, 0, 14),
    # The MLP has factors of 1.
    "falcon_h1": (5, 2, 2, 2, 16),
    # Some layers do not rotate, or only a part of each head does, or the tables are halves.
    "exaone4": (9, 0, 2, 2, 14),
    "gpt_neox": (5, 0, 0, 2, 8),
    "gpt_oss": (5, 2, 0, 2, 8),
    # The loader renames or splits layers, perhaps without their scales, or rebuilds experts.
    "phimoe": (5, 2, 0, 2, 8),
    "sarvam_moe": (9, 2, 2, 2, 14),
    "hrm_text": (66, 32, 32, 32, 0),
    "inkling2_text": (14, 0, 0, 0, 0),
    "llama4_text": (6, 2, 2, 0, 0),
}
# No tiny model of these runs.
UNBUILT = "bailing_hybrid dots3_note gemma3n gemma4_assistant gemma4_unified_assistant musicgen"
UNBUILT += " musicgen_melody reformer"
IS_LARGE = os.environ.get("FERROTILE_LARGE") == "1"


@pytest.mark.filterwarnings("ignore:ferrotile")
@pytest.mark.parametrize(
    "family", sorted(CLASSES.keys() - UNBUILT.split() if IS_LARGE else AWKWARD)
)
@torch.no_grad()
def test_a_family_keeps_its_results_and_saves_what_it_is(family, tmp_path):
    model = families.build(family, CLASSES[family])
    arguments = families.inputs(model)
    exact, report = families.outputs(model, arguments), ferrotile.optimize(model)
    assert distance(families.outputs(model, arguments), exact) < 1e-4
    ferrotile.optimize(model, quantize="fp8")
    error = distance(families.outputs(model, arguments), exact)
    loaded, codes = reloaded(model, tmp_path, type(model))
    assert distance(families.outputs(loaded.cpu(), arguments), exact) <= 1.5 * error + 1e-4 < 1
    found = (report.norms, report.residuals, report.activations, report.ropes, codes)
    assert family not in AWKWARD or found == AWKWARD[family]
