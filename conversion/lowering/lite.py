"""The last step for Lite's target: refuse what Lite cannot run, by module, or else translate the graph."""

from __future__ import annotations

from collections.abc import Mapping

import onnx
import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.graph import Tensor
from conversion.graph.lite.obstacles import obstacle
from conversion.graph.lite.segment import as_graph_def
from conversion.graph.lite.translation import translate
from conversion.graph.targets import LITE
from conversion.lowering.blame import BeyondConsumer, causes_by_module


def lower_to_lite(
    model: onnx.ModelProto | ir.Model, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
) -> GraphDef:
    if causes := causes_by_module(list(outputs.values()), lambda x: obstacle(x, LITE.operators), model):
        raise BeyondConsumer("TensorFlow Lite", causes, "leave out the format tflite")
    return as_graph_def(translate(inputs, outputs))
