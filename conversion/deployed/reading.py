"""Open a frozen graph, SavedModel, checkpoint or bundle, without running it."""

from __future__ import annotations

import ast
import graphlib
import re
from pathlib import Path, PureWindowsPath

from google.protobuf import empty_pb2, text_format
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

from conversion.deployed.old_graph import OldGraph
from conversion.weight_limits import MAX_BYTES
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError, abridged, as_input_error
from tf_runtime.manifest import FILE_OF_FORMAT, MANIFEST, read_manifest, require_intact


def read_graph(path: Path) -> OldGraph:
    file = _graph_file(path)
    with as_input_error(f"cannot read {file} as a TensorFlow graph"):
        if file.stat().st_size > MAX_BYTES:
            raise ValueError("it is past protobuf's limit of 2 GB")
        graph = _parse(file)
        if not graph.nodes or not all(node.op and node.name for node in graph.graph_def.node):
            raise ValueError("it holds no graph")
        if lacking := {node_name(name) for node in graph.graph_def.node for name in node.input} - graph.nodes.keys():
            raise ValueError(f"it uses the node {min(lacking)}, which it lacks")
        edges = {
            node.name: map(node_name, node.input) for node in graph.nodes.values() if "NextIteration" not in node.op
        }
        graphlib.TopologicalSorter(edges).prepare()  # raises on a cycle that is not a loop's
    if (path / MANIFEST).is_file():
        graph.kind, graph.declared_outputs = "bundle", read_manifest(path).contract.output_names
    return graph


def _graph_file(path: Path) -> Path:
    if (path / MANIFEST).is_file():
        return require_intact(path, read_manifest(path), FILE_OF_FORMAT["pb"])
    if (path / "saved_model.pb").is_file():
        return path / "saved_model.pb"
    state = path / "checkpoint" if path.is_dir() else path
    if state.name == "checkpoint" and state.is_file():
        with as_input_error(f"cannot read {state}"):
            latest = ast.literal_eval("b" + state.read_text("ascii").splitlines()[0].partition(":")[2].strip()).decode()
        path = state.with_name(PureWindowsPath(latest).name)  # the rest of the path may be another machine's
    elif path.is_dir():
        found = sorted(path.glob("*.meta")) or sorted(path.glob("*.pb"))
        if len(found) != 1:
            held = f"several graphs; name one of {abridged(file.name for file in found)}" if found else "no graph"
            raise InputError(f"{path} holds {held}")
        return found[0]
    meta = path.with_name(re.sub(r"\.(index|data-\d+-of-\d+)$", "", path.name) + ".meta")
    if not (meta.is_file() or path.is_file()):
        raise InputError(f"{path} does not exist, nor does {meta.name} beside it")
    return meta if meta.is_file() else path


def _parse(file: Path) -> OldGraph:
    if file.suffix == ".pbtxt":
        return OldGraph(file, "frozen graph", text_format.Parse(file.read_text("utf-8-sig"), GraphDef()))
    if file.suffix == ".meta":
        graph_def = MetaGraphDef.FromString(file.read_bytes()).graph_def
        return OldGraph(file, "checkpoint", graph_def, file.absolute().with_suffix(""))
    if file.name != "saved_model.pb":
        return OldGraph(file, "frozen graph", GraphDef.FromString(file.read_bytes()))
    fields = UnknownFieldSet(empty_pb2.Empty.FromString(file.read_bytes()))  # TensorBoard has no SavedModel message
    meta_graphs = [MetaGraphDef.FromString(entry.data) for entry in fields if entry.field_number == 2]
    meta_graph = next((each for each in meta_graphs if "serve" in each.meta_info_def.tags), meta_graphs[0])
    signatures = [s for key, s in sorted(meta_graph.signature_def.items()) if not key.startswith("__")]
    outputs = list(dict.fromkeys(tensor.name for s in signatures for _, tensor in sorted(s.outputs.items())))
    return OldGraph(file, "SavedModel", meta_graph.graph_def, file.absolute().parent / "variables/variables", outputs)
