"""Open each saved format the way its clients do."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence, Union

from .errors import blaming
from .graphs import Graph, new_session, open_graph_def, tensorflow
from .lite import LiteGraph
from .safety import require_harmless

Runnable = Union[Graph, LiteGraph]


def open_saved(path: Path, ignored: Sequence[str] = ()) -> Runnable:
    """`path` is a frozen graph, a saved_model.pb, a checkpoint's .meta file or a .tflite file."""
    with blaming(f"TensorFlow cannot load {path.name}"):
        if path.suffix == ".tflite":
            return LiteGraph(path, ignored)
        if path.name == "saved_model.pb":
            return _open_saved_model(path)
        return _open_checkpoint(path) if path.suffix == ".meta" else open_graph_def(path.read_bytes())


def _open_saved_model(path: Path) -> Graph:
    tf = tensorflow().compat.v1
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    for meta_graph in SavedModel.FromString(path.read_bytes()).meta_graphs:
        require_harmless(meta_graph.graph_def)
    with tf.Graph().as_default():
        session = new_session()
        tf.saved_model.loader.load(session, ["serve"], str(path.parent))
        return Graph(session)


def _open_checkpoint(path: Path) -> Graph:
    tf = tensorflow().compat.v1
    meta_graph = tf.MetaGraphDef.FromString(path.read_bytes())
    for node in meta_graph.graph_def.node:
        if node.op == "SaveV2":  # every checkpoint graph can write files; this copy of it cannot
            node.op = "NoOp"
            node.ClearField("input")
            node.ClearField("attr")
    require_harmless(meta_graph.graph_def, allowed=["RestoreV2"])
    with tf.Graph().as_default():
        session = new_session()
        tf.train.import_meta_graph(meta_graph).restore(session, str(path.with_suffix("")))
        return Graph(session)
