"""Open each saved format the way its clients do."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Mapping, Sequence, Union

from . import large_weights, meta_graphs
from .confinement import confine
from .contract import node_name
from .errors import InputError, as_input_error
from .graphs import Graph, new_session, tensorflow
from .lite import LiteGraph
from .memory import release_freed_memory
from .safety import known_operators, refuse_unknown, require_harmless

if TYPE_CHECKING:
    from tensorboard.compat.proto.graph_pb2 import GraphDef
    from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

Runnable = Union[Graph, LiteGraph]


def open_saved(path: Path, ignored: Sequence[str] = (), initialiser: str | None = None) -> Runnable:
    """`path` is a frozen graph, a saved_model.pb, a checkpoint's .meta file or a .tflite file.

    Only a frozen graph has to be told its `initialiser`. The others name their own.
    """
    with as_input_error(f"TensorFlow cannot load {path.name}"):
        if path.suffix == ".tflite":
            return LiteGraph(path, ignored)
        if path.name == "saved_model.pb":
            return _open_saved_model(path)
        if path.suffix == ".meta":
            return _open_checkpoint(path)
        return open_graph_def(path.read_bytes(), initialiser)


def open_graph_def(
    serialized: bytes, initialiser: str | None = None, assets: Mapping[str, Path] | None = None, optimised: bool = True
) -> Graph:
    """`assets` are the files that the graph may read, as `meta_graphs.asset_files` gives them.

    A graph that is not `optimised` is there to be examined, and each new set of fetches would copy its constants.
    """
    tf = tensorflow().compat.v1
    with as_input_error("TensorFlow cannot load the graph"), tf.Graph().as_default():
        graph_def = tf.GraphDef.FromString(serialized)
        names = {node.name for node in graph_def.node}
        assets = {tensor: path for tensor, path in (assets or {}).items() if node_name(tensor) in names}
        file_names = confine(graph_def, assets)
        weights = large_weights.LargeWeights()
        if not optimised:
            graph_def = weights.taken_from(graph_def, large_weights.MAX_EXAMINED_BYTES)
        tf.import_graph_def(graph_def, name="")
        graph = Graph(new_session(optimised), never_fed=file_names)
        weights.restore(graph.session)
    graph.initialise([initialiser] if initialiser else [], assets)
    return graph


def is_heavy(path: Path) -> bool:
    """Whether `open_to_check` opens the file otherwise than its clients do."""
    has_variables = path.name == "saved_model.pb" and (path.parent / "variables/variables.index").exists()
    return path.suffix == ".pb" and not has_variables and path.stat().st_size > large_weights.MAX_CONSTANT_BYTES


def open_to_check(path: Path, ignored: Sequence[str] = (), initialiser: str | None = None) -> Runnable:
    """As `open_saved`, for a few runs. A heavy graph then takes a third of the memory, and may be slower."""
    with as_input_error(f"TensorFlow cannot load {path.name}"):
        if is_heavy(path):
            return _open_heavy(path, initialiser)
    return open_saved(path, ignored, initialiser)


def _open_heavy(path: Path, initialiser: str | None) -> Graph:
    tf = tensorflow().compat.v1
    graph_def, assets, initialisers = _read_frozen(path, initialiser)
    file_names = confine(graph_def, assets)
    weights = large_weights.LargeWeights()
    graph_def = weights.taken_from(graph_def, large_weights.MAX_CONSTANT_BYTES // 2)  # room for the variables
    with tf.Graph().as_default():
        tf.import_graph_def(graph_def, name="")
        graph = Graph(new_session(), never_fed=file_names)
    del graph_def
    weights.restore(graph.session)
    release_freed_memory()
    graph.initialise(initialisers, assets)
    return graph


def _read_frozen(path: Path, initialiser: str | None) -> tuple[GraphDef, dict[str, Path], list[str]]:
    """The graph, its assets and its initialisers, from a frozen graph or a SavedModel without variables."""
    if path.name != "saved_model.pb":
        return tensorflow().compat.v1.GraphDef.FromString(path.read_bytes()), {}, [initialiser] if initialiser else []
    meta_graph = _read_meta_graph(path)
    return meta_graph.graph_def, meta_graphs.asset_files(meta_graph, path.parent), meta_graphs.initialisers(meta_graph)


def _read_meta_graph(path: Path) -> MetaGraphDef:
    tensorflow()  # quietly
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return meta_graphs.for_serving(SavedModel.FromString(path.read_bytes()).meta_graphs)


def _open_saved_model(path: Path) -> Graph:
    """TensorFlow's own loader runs the file as it is, so it serves only for a model that reads no other file."""
    tf = tensorflow().compat.v1
    folder, meta_graph = path.parent, _read_meta_graph(path)
    assets = meta_graphs.asset_files(meta_graph, folder)
    has_variables = meta_graph.HasField("saver_def")
    if assets or has_variables:
        return _open_confined(meta_graph, assets, folder / "variables/variables" if has_variables else None)
    require_harmless(meta_graph.graph_def)
    with tf.Graph().as_default():
        graph = Graph(new_session())
        tf.saved_model.loader.load(graph.session, list(meta_graph.meta_info_def.tags), str(folder))
    _require_no_added_saver(graph, meta_graph.graph_def)
    if not meta_graphs.main_op(meta_graph):  # which the loader has run
        graph.initialise(meta_graphs.initialisers(meta_graph), {})
    return graph


def _open_checkpoint(path: Path) -> Graph:
    meta_graph = tensorflow().compat.v1.MetaGraphDef.FromString(path.read_bytes())
    return _open_confined(meta_graph, {}, path.with_suffix(""))


def _open_confined(meta_graph: MetaGraphDef, assets: dict[str, Path], checkpoint: Path | None) -> Graph:
    """Takes the loader's steps, on a copy of the graph that can reach no files but these."""
    tf = tensorflow().compat.v1
    file_names = confine(meta_graph.graph_def, assets, checkpoint)
    with tf.Graph().as_default():
        saver = tf.train.import_meta_graph(meta_graph, clear_devices=True)
        graph = Graph(new_session(), never_fed=file_names)
        _require_no_added_saver(graph, meta_graph.graph_def)
        if checkpoint and saver is None:
            raise InputError(f"the graph has no variables to restore from {checkpoint.name}")
        if checkpoint:
            saver.restore(graph.session, str(checkpoint))
    graph.initialise(meta_graphs.initialisers(meta_graph), assets)
    return graph


def _require_no_added_saver(graph: Graph, graph_def: GraphDef) -> None:
    """TensorFlow adds a saver of its own to a graph that has variables and none, and a fetch could run that."""
    checked = {node.name for node in graph_def.node}
    added = [operation for operation in graph.session.graph.get_operations() if operation.name not in checked]
    refuse_unknown([f"{each.name} ({each.type})" for each in added if each.type not in known_operators()])
