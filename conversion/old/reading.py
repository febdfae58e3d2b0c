"""Open a frozen graph, SavedModel, checkpoint or bundle, without running it."""

from __future__ import annotations

import ast
import collections
import functools
import graphlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from google.protobuf import empty_pb2, text_format
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

from conversion.graph.serialise import MAX_BYTES, set_attribute
from tf_runtime.child import TensorFlow
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError, blaming, some
from tf_runtime.manifest import FILE_OF_FORMAT, MANIFEST, read_manifest, require_intact
from tf_runtime.safety import ancestors, called_functions

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


@dataclass
class OldGraph:
    path: Path
    kind: str
    graph_def: Any
    variables: Path | None = None  # the prefix of the files that hold their values
    declared_outputs: list[str] = field(default_factory=list)  # by a signature or a manifest

    @functools.cached_property
    def nodes(self) -> dict[str, Any]:
        return {node.name: node for node in self.graph_def.node}

    @functools.cached_property
    def consumers(self) -> dict[str, list[Any]]:
        consumers = collections.defaultdict(list)
        for node in self.graph_def.node:
            for name in operands(node):
                consumers[node_name(name)].append(node)
        return consumers

    def node(self, tensor: str) -> Any:
        return self.nodes[node_name(tensor)]

    def downstream(self, names: Iterable[str], enters: Callable[[Any], bool] = lambda node: True) -> set[str]:
        found, pending = set(), list(map(node_name, names))
        while pending:
            name = pending.pop()
            if name not in found:
                found.add(name)
                pending += [node.name for node in self.consumers[name] if enters(node)]
        return found

    def pruned(self, tensors: Sequence[str]) -> Any:
        """What `tensors` need, free of the devices and neighbours that it was pinned to."""
        nodes = ancestors(self.graph_def, tensors)
        library = {"function": called_functions(self.graph_def, nodes)}
        kept = GraphDef(node=nodes, library=library, versions=self.graph_def.versions)
        for node in kept.node:
            node.device = ""
            node.attr.pop("_class", None)
        return kept

    def frozen(self, tensors: Sequence[str], tensorflow: TensorFlow) -> Any:
        """`pruned`, with each variable a constant."""
        graph_def = self.pruned(tensors)
        variables = [node for node in graph_def.node if node.op in VARIABLES]
        if variables and not self.variables:
            raise InputError(f"{self.path} has no values for {some(n.name for n in variables)}; give its checkpoint")
        values = (
            tensorflow.call("read_variables", names=[n.name for n in variables], prefix=str(self.variables))[1]
            if variables
            else []
        )
        for node, value in zip(variables, values, strict=True):
            node.op = "Const"
            node.ClearField("attr")
            # A boolean variable is an is-training flag, such as tflearn's, and may have been saved while set.
            set_attribute(node.attr["value"], "tensor", np.zeros_like(value) if value.dtype == bool else value)
            node.attr["dtype"].type = node.attr["value"].tensor.dtype
        types = {node.name: node.attr["dtype"].type for node in variables}
        for node in graph_def.node:
            node.attr.pop("_output_shapes", None)  # those of a variable's handle no longer hold
            _read_constant(node, types)
        return graph_def


def _read_constant(node: Any, types: dict[str, int]) -> None:
    """Adapts a node to a variable that has become a constant. `types` follows the variables through the graph."""
    source = types.get(node_name(node.input[0])) if node.input else None
    if node.op.startswith("Assign"):  # an update of batch-norm statistics, in a branch that only training takes
        node.op, node.input[:] = ("NoOp", []) if node.op.endswith("VariableOp") else ("Identity", node.input[:1])
        for name in [name for name in node.attr if name != "T"]:
            del node.attr[name]
    elif node.op == "ReadVariableOp":
        node.op, node.attr["T"].type = "Identity", node.attr["dtype"].type
        del node.attr["dtype"]
    elif source and node.op in ("Switch", "RefSwitch", "Identity"):
        node.op, node.attr["T"].type, types[node.name] = node.op.removeprefix("Ref"), source, source


def operands(node: Any) -> list[str]:
    return [name for name in node.input if not name.startswith("^")]


def read_graph(path: Path) -> OldGraph:
    file = _graph_file(path)
    with blaming(f"cannot read {file} as a TensorFlow graph"):
        if file.stat().st_size > MAX_BYTES:
            raise ValueError("it is past protobuf's limit of 2 GB")
        graph = _parse(file)
        if not graph.nodes or not all(node.op and node.name for node in graph.graph_def.node):
            raise ValueError("it holds no graph")
        for name in (
            name for node in graph.graph_def.node for name in node.input if node_name(name) not in graph.nodes
        ):
            raise ValueError(f"it uses the node {node_name(name)}, which it lacks")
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
    if (
        state.name == "checkpoint" and state.is_file()
    ):  # the path in it may be another machine's, so only its name counts
        with blaming(f"cannot read {state}"):
            latest = ast.literal_eval("b" + state.read_text("ascii").splitlines()[0].partition(":")[2].strip()).decode()
        path = state.with_name(PureWindowsPath(latest).name)
    elif path.is_dir():
        found = sorted(path.glob("*.meta")) or sorted(path.glob("*.pb"))
        if len(found) != 1:
            raise InputError(
                f"{path} holds "
                + (f"several graphs; name one of {some(f.name for f in found)}" if found else "no graph")
            )
        return found[0]
    meta = path.with_name(re.sub(r"\.(index|data-\d+-of-\d+)$", "", path.name) + ".meta")
    if not (meta.is_file() or path.is_file()):
        raise InputError(f"{path} does not exist, nor does {meta.name} beside it")
    return meta if meta.is_file() else path


def _parse(file: Path) -> OldGraph:
    if file.suffix == ".pbtxt":
        return OldGraph(file, "frozen graph", text_format.Parse(file.read_text("utf-8-sig"), GraphDef()))
    if file.suffix == ".meta":
        return OldGraph(
            file, "checkpoint", MetaGraphDef.FromString(file.read_bytes()).graph_def, file.absolute().with_suffix("")
        )
    if file.name != "saved_model.pb":
        return OldGraph(file, "frozen graph", GraphDef.FromString(file.read_bytes()))
    fields = UnknownFieldSet(empty_pb2.Empty.FromString(file.read_bytes()))  # TensorBoard has no SavedModel message
    meta_graphs = [MetaGraphDef.FromString(entry.data) for entry in fields if entry.field_number == 2]
    meta_graph = next((each for each in meta_graphs if "serve" in each.meta_info_def.tags), meta_graphs[0])
    signatures = [s for key, s in sorted(meta_graph.signature_def.items()) if not key.startswith("__")]
    outputs = list(dict.fromkeys(tensor.name for s in signatures for _, tensor in sorted(s.outputs.items())))
    return OldGraph(
        file, "SavedModel", meta_graph.graph_def, file.absolute().parent / "variables" / "variables", outputs
    )
