"""Give TensorFlow a graph that belongs to no bundle, however large its weights are."""

from __future__ import annotations

from pathlib import Path

from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion import weight_limits
from conversion.writers.checkpoint import write_checkpoint
from conversion.writers.converted import Converted
from conversion.writers.weights import stored_size
from tf_runtime.child import Handle, TensorFlow
from tf_runtime.contract import Contract
from tf_runtime.manifest import FILE_OF_FORMAT
from torch2pb_host.disks import temporary_folder


def load_graph(graph_def: GraphDef, tensorflow: TensorFlow) -> Handle:
    if not weight_limits.is_large(stored_size(graph_def)):
        return tensorflow.load(graph_def.SerializeToString())
    with temporary_folder() as folder:
        write_checkpoint(Converted(graph_def, Contract([], [])), Path(folder), tensorflow)
        return tensorflow.load(Path(folder, FILE_OF_FORMAT["checkpoint"]))
