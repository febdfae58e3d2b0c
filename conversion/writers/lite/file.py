"""The steps from a graph for Lite's target to its file."""

from __future__ import annotations

from pathlib import Path

from conversion.graph.lite.flatbuffer import from_bytes, to_bytes
from conversion.writers.converted import Converted
from conversion.writers.lite.calibration import measure_ranges
from conversion.writers.lite.integers import in_integers
from conversion.writers.lite.joining import whole_model
from conversion.writers.lite.weights import in_float16, in_int8
from tf_runtime import InputError
from tf_runtime.child import TensorFlow
from tf_runtime.manifest import CALIBRATED, FILE_OF_FORMAT


def write_lite(converted: Converted, folder: Path, tensorflow: TensorFlow) -> None:
    contract, precision = converted.contract, converted.precision
    if contract.initialiser:
        raise InputError(f"this graph needs {contract.initialiser} to run first, and TensorFlow Lite would not run it")
    content = whole_model(converted, tensorflow)
    if precision != "float32":
        model = from_bytes(content)
        if precision in CALIBRATED:
            ranges = measure_ranges(model, converted.calibration, tensorflow)
            model = in_integers(model, ranges, throughout=precision == "integer")
        for subgraph in model.with_bodies():
            (in_float16 if precision == "float16" else in_int8)(subgraph)
        content = to_bytes(model)
    (folder / FILE_OF_FORMAT["tflite"]).write_bytes(content)
