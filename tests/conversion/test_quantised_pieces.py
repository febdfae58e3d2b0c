"""A dynamically quantised ONNX file, deep enough that one value's rounding scatters all its outputs."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from conversion.graph.passes import layer_folding
from tests.conversion.parity import bundle
from tests.conversion.test_passes import model_of
from tests.conversion.test_work_saving import Writer
from tf_runtime import VerificationError
from tf_runtime.comparison import compare


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    w, folder = Writer(0), tmp_path_factory.mktemp("quantised")
    x = w.dense("x", 50, 96)
    for _ in range(10):
        branch = w.dense(w.node("Relu", w.dense(x, 96, 200)), 200, 96)
        x = w.node("LayerNormalization", branch, w.weights(96))
    model, _ = model_of("float[N,40,50]", "  ".join([*w.lines, f"y = Identity({x})"]), w.shapes)
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "float.onnx")
    quantize_dynamic(folder / "float.onnx", folder / "model.onnx", reduce_range=True)  # AVX2 would saturate otherwise
    return str(folder / "model.onnx")


def test_it_is_proved_from_each_quantiser_to_the_next(quantised, both, tmp_path):
    report = bundle(quantised, None, tmp_path / "bundle", both)
    assert [(verdict.layers, verdict.undecided) for verdict in report.manifest.verdicts] == [(21, 0)] * 2


def test_a_fault_far_smaller_than_the_scatter_is_caught(quantised, current, tmp_path, monkeypatch):
    """In the first layer, where an input of zeros does not show it."""

    def careless(layer, scale):
        return scaled(layer, scale * np.float32(1.002 if layer.inputs[1].shape[0] == 50 else 1))

    scaled = layer_folding._scaled
    monkeypatch.setattr(layer_folding, "_scaled", careless)
    with pytest.raises(VerificationError, match="from each quantiser to the next"):
        bundle(quantised, None, tmp_path / "bundle", [current])


def test_scatter_excuses_some_large_errors_but_not_many():
    expected, noise = np.linspace(1, 2, 1000, dtype=np.float32), np.full(1000, 0.8, np.float32)
    assert compare(expected + (np.arange(1000) < 50).astype(np.float32), expected, noise=noise).problem is None
    assert "on average" in compare(expected + np.float32(0.2), expected, noise=noise).problem
