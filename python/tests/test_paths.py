"""Pickles name our code by paths that do not depend on the package's folders."""

import pickle
import re

import pytest
from decoder import Decoder

import ferrotile


@pytest.mark.parametrize("quantize", [None, "fp8", "int4"])
def test_a_new_pickle_names_no_folder(quantize):
    model = Decoder().eval()
    ferrotile.optimize(model, quantize=quantize)
    stored = pickle.dumps([model, *(getattr(ferrotile, it) for it in ferrotile.__all__)], 2)
    paths = set(re.findall(rb"cferrotile([.\w]*)\n", stored))
    assert paths >= {b"", b"._swap", b"._layer"}
    assert not any(it.startswith((b"._dispatch", b"._ops", b"._surgery")) for it in paths)


@pytest.mark.parametrize("path", ["_norm.rms_norm", "_gate.act_mul", "_optimize.restore"])
def test_a_function_that_a_release_pickled(path):
    module, name = path.split(".")
    assert pickle.loads(f"cferrotile.{module}\n{name}\n.".encode()) is getattr(ferrotile, name)
