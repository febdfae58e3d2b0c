"""The second back end: onnx-tf 1.10, in an environment of its own, since it imports beside nothing current."""

from __future__ import annotations

import subprocess
from pathlib import Path

import onnx
import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.errors import Unsupported
from conversion.lowering.onnx_tf.downgrade import downgraded
from tf_runtime.errors import verbose
from torch2pb_host.disks import temporary_folder
from torch2pb_host.interpreters import environment

REQUIREMENTS = ["tensorflow-cpu==2.15.1", "onnx==1.16.2", "onnx-tf==1.10.0", "tensorflow-probability==0.23.0"]
SCRIPT = Path(__file__).with_name("script.py")


def onnx_tf_python() -> Path:
    return environment("onnx-tf", "3.11", REQUIREMENTS)


def lower_with_onnx_tf(model: ir.Model) -> GraphDef:
    python = onnx_tf_python()
    with temporary_folder() as folder:
        source, result = Path(folder, "model.onnx"), Path(folder, "graph.pb")
        onnx.save(downgraded(model), source)
        finished = subprocess.run(
            [python, "-P", SCRIPT, source, result], capture_output=not verbose(), text=True, errors="replace"
        )
        if finished.returncode:
            raise Unsupported(
                f"onnx-tf cannot convert the model: {(finished.stderr or '?').strip().splitlines()[-1].strip()}"
            )
        return GraphDef.FromString(result.read_bytes())
