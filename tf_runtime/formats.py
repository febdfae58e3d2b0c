"""Open each saved format the way its clients do."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Sequence, Union

from .errors import InputError, as_input_error
from .graphs import Graph, new_session, open_graph_def, tensorflow
from .lite import LiteGraph
from .safety import known_operators, refuse_unknown, require_harmless

Runnable = Union[Graph, LiteGraph]
_OWN_FILES = "torch2pb/checkpoint"  # the node that tells RestoreV2 what to read


def open_saved(path: Path, ignored: Sequence[str] = ()) -> Runnable:
    """`path` is a frozen graph, a saved_model.pb, a checkpoint's .meta file or a .tflite file."""
    with as_input_error(f"TensorFlow cannot load {path.name}"):
        if path.suffix == ".tflite":
            return LiteGraph(path, ignored)
        if path.name == "saved_model.pb":
            return _open_saved_model(path)
        return _open_checkpoint(path) if path.suffix == ".meta" else open_graph_def(path.read_bytes())


def _open_saved_model(path: Path) -> Graph:
    """A bundle's holds constants alone, so it may read neither variables nor assets. Its initialisers are nodes too."""
    tf = tensorflow().compat.v1
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    for meta_graph in SavedModel.FromString(path.read_bytes()).meta_graphs:
        require_harmless(meta_graph.graph_def)
    with tf.Graph().as_default():
        session = new_session()
        loaded = tf.saved_model.loader.load(session, ["serve"], str(path.parent))
        _require_no_added_saver(session.graph, loaded.graph_def)
        return Graph(session)


def _open_checkpoint(path: Path) -> Graph:
    tf = tensorflow().compat.v1
    meta_graph, prefix = tf.MetaGraphDef.FromString(path.read_bytes()), path.with_suffix("")
    _confine_saver(meta_graph.graph_def, prefix)
    require_harmless(meta_graph.graph_def, allowed=["RestoreV2"])
    with tf.Graph().as_default():
        session = new_session()
        saver = tf.train.import_meta_graph(meta_graph, clear_devices=True)
        _require_no_added_saver(session.graph, meta_graph.graph_def)
        session.graph.prevent_feeding(session.graph.get_tensor_by_name(f"{_OWN_FILES}:0"))
        if saver is None:
            raise InputError(f"{path.name} has no variables to restore")
        saver.restore(session, str(prefix))
        return Graph(session)


def _confine_saver(graph_def: Any, prefix: Path) -> None:
    """Every checkpoint's graph can write files, and read any that it names or is fed. This copy reads only its own."""
    for node in graph_def.node:
        if node.op in ("SaveV2", "MergeV2Checkpoints"):
            node.op = "NoOp"
            node.ClearField("input")
            node.ClearField("attr")
        elif node.op == "RestoreV2":
            node.input[0] = _OWN_FILES
    tf = tensorflow().compat.v1
    constant = graph_def.node.add(name=_OWN_FILES, op="Const")
    constant.attr["dtype"].type = tf.string.as_datatype_enum
    constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(os.fsencode(prefix)))


def _require_no_added_saver(graph: Any, graph_def: Any) -> None:
    """TensorFlow adds a saver of its own to a graph that has variables and none, and a fetch could run that."""
    checked = {node.name for node in graph_def.node}
    added = [operation for operation in graph.get_operations() if operation.name not in checked]
    refuse_unknown([f"{each.name} ({each.type})" for each in added if each.type not in known_operators()])
