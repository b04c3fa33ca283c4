"""Published files, beside ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest
from optional import package

from uopc.onnx import InferenceSession


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["minilm", "minilm-quantized", "piper"])
def test_a_published_file(name, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    make, inputs, size, tolerance = package("onnx_files").MODELS[name]
    make(path := tmp_path / "model.onnx")
    ours, theirs = InferenceSession(path), package("onnxruntime").InferenceSession(path)
    for length in size, size, size, size, 7, size + 9, 21:
        found, expected = (x.run(None, inputs(length))[0] for x in (ours, theirs))
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max())
