"""Give TensorFlow a graph that belongs to no bundle, however large its weights are."""

from __future__ import annotations

from pathlib import Path

from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion import weight_limits
from conversion.writers.checkpoint import write_checkpoint
from conversion.writers.converted import Converted
from conversion.writers.frozen_graph import write_frozen_graph
from conversion.writers.weights import stored_size
from tf_runtime.child import Handle, TensorFlow
from tf_runtime.contract import Contract
from tf_runtime.manifest import FILE_OF_FORMAT
from torch2pb_host.disks import temporary_folder


def load_graph(graph_def: GraphDef, tensorflow: TensorFlow) -> Handle:
    """Through a file, since a message to the child would be several more copies of the weights."""
    is_large = weight_limits.is_large(stored_size(graph_def))
    name, write = ("checkpoint", write_checkpoint) if is_large else ("pb", write_frozen_graph)
    with temporary_folder() as folder:
        write(Converted(graph_def, Contract([], [])), Path(folder), tensorflow)
        return tensorflow.load(Path(folder, FILE_OF_FORMAT[name]), to_check=True)
