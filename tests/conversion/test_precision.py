"""TensorFlow Lite, and the gate on reduced precision."""

import os

import pytest

import tf_runtime
from tests.support import SHAPES, call, ok


@pytest.mark.parametrize(("precision", "format"), [("float32", "tflite"), ("int8", "tflite"), ("bfloat16", "pb")])
def test_lite_and_reduced_precision(precision, format, trained, shapes, warm, current, tmp_path):
    result = ok("convert", trained, "--out", tmp_path / "b", "--formats", format, "--precision", precision, "--json")
    [verdict] = [verdict for verdict in result["verdicts"] if verdict["format"] == format]
    assert verdict["agreement"] == (None if precision == "float32" else 1)
    assert (
        (max(verdict["errors"].values()) > 1e-5) == (precision != "float32") == bool(result["needs_current_tensorflow"])
    )
    model = tf_runtime.load(tmp_path / "b", format, current)
    for count in (3, 1):
        assert [p.label for p in model.predict([shapes / name / "3.png" for name in SHAPES[:count]])] == SHAPES[:count]


def test_reduced_precision_fails_below_its_gate(trained, warm, tmp_path, monkeypatch):
    monkeypatch.setattr("conversion.lowering.in_bfloat16", lambda results: [1 - x for x in results])
    result = call("convert", trained, "--out", tmp_path / "b", "--precision", "bfloat16")
    assert result.status == 1 and "99.5% is needed" in result.err and not os.listdir(tmp_path)
