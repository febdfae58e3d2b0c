"""What every writer is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

from tf_runtime.contract import Contract


@dataclass(frozen=True)
class Converted:
    graph_def: GraphDef  # its weights are constants
    contract: Contract
    onnx: ir.Model | None = None  # what the network was lowered from
    calibration: Sequence[Mapping[str, np.ndarray]] = ()  # feeds, from which int8 activations take their ranges
    old_saved_model: Path | None = None  # the folder of one whose tags, signatures, initialiser and assets are kept
    served_only: GraphDef = field(default_factory=GraphDef)  # the SavedModel's own nodes; each replaces its namesake
    model_version: int = 1  # for TensorFlow Serving
    precision: str = "float32"  # what the writer has yet to reduce the graph to
