"""model.tflite, from TensorFlow's own converter."""

from __future__ import annotations

import tempfile
from pathlib import Path

from conversion.writers.converted import Converted
from conversion.writers.frozen_graph import write_frozen_graph
from tf_runtime import InputError
from tf_runtime.child import TensorFlow
from tf_runtime.manifest import FILE_OF_FORMAT


def write_lite(converted: Converted, folder: Path, tensorflow: TensorFlow) -> None:
    contract = converted.contract
    if contract.initialiser:
        raise InputError(f"this graph needs {contract.initialiser} to run first, and TensorFlow Lite would not run it")
    with tempfile.TemporaryDirectory() as scratch:  # a message to the child would be two more copies of the weights
        write_frozen_graph(converted, Path(scratch), tensorflow)
        graph = tensorflow.load(Path(scratch, FILE_OF_FORMAT["pb"]))
    inputs = [spec.name for spec in contract.required_inputs]
    calibration = [converted.calibration[name] for name in inputs] if converted.calibration else []
    path = (folder / FILE_OF_FORMAT["tflite"]).absolute()
    tensorflow.call("write_lite", calibration, graph, inputs=inputs, outputs=contract.output_names, path=str(path))
