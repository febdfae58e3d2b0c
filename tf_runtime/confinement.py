"""Let a graph read its own assets and variables, and no other file.

A file's name is a tensor, which a graph could compute and a client could feed. So, in the copy that is run, each node
that reads a file is cut off from that tensor, and given a constant instead: the path of the model's own file.
"""

from __future__ import annotations

import collections
import os
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Mapping

from .contract import node_name
from .safety import refuse_unknown, unsafe_nodes

if TYPE_CHECKING:
    from tensorboard.compat.proto.function_pb2 import FunctionDef
    from tensorboard.compat.proto.graph_pb2 import GraphDef
    from tensorboard.compat.proto.node_def_pb2 import NodeDef

# Each with the input that names its file.
ASSET_READERS = {"InitializeTableFromTextFile": 1, "InitializeTableFromTextFileV2": 1, "ReadFile": 0}
_CHECKPOINT_WRITERS = ("SaveV2", "MergeV2Checkpoints")
FILE_OPERATORS = [*ASSET_READERS, "RestoreV2", *_CHECKPOINT_WRITERS]  # those that `confine` deals with
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_DT_STRING = 7


def confine(graph_def: GraphDef, assets: Mapping[str, Path], checkpoint: Path | None = None) -> list[str]:
    """Changes `graph_def`, and refuses it if it is still not harmless. Gives the constants that must not be fed.

    `assets` are the files by their tensors' names, and `checkpoint` is the prefix of the variables' files.
    """
    main = _Body(graph_def, None)
    bodies = [main, *(_Body(graph_def, function) for function in graph_def.library.function)]
    tracer = _AssetTracer(bodies, assets)
    strays = []
    for body in bodies:
        for node in list(body.nodes):
            if node.op in ASSET_READERS:
                index = ASSET_READERS[node.op]
                path = tracer.path_in(body, node.input[index]) if assets and index < len(node.input) else None
                if path is None:
                    strays.append(f"{node.name} ({node.op})")
                else:
                    body.pin(node, index, path)
            elif checkpoint and node.op == "RestoreV2":
                body.pin(node, 0, str(checkpoint))
            elif checkpoint and node.op in _CHECKPOINT_WRITERS:
                node.op = "NoOp"
                node.ClearField("input")
                node.ClearField("attr")
    pinned = [*ASSET_READERS, "RestoreV2"] if checkpoint else list(ASSET_READERS)
    refuse_unknown(strays + unsafe_nodes(graph_def, pinned))
    return main.constants


class _Body:
    """The nodes of the main graph, or of one function."""

    def __init__(self, graph_def: GraphDef, function: FunctionDef | None) -> None:
        self.name = None if function is None else function.signature.name
        self.nodes = graph_def.node if function is None else function.node_def
        self.arguments = [] if function is None else [argument.name for argument in function.signature.input_arg]
        self.by_name = {node.name: node for node in self.nodes}
        self.constants: list[str] = []

    def pin(self, node: NodeDef, index: int, path: str) -> None:
        constant = self.nodes.add(name=f"torch2pb/file_{uuid.uuid4().hex}", op="Const")  # a name that no graph has
        tensor = constant.attr["value"].tensor
        constant.attr["dtype"].type = tensor.dtype = _DT_STRING
        tensor.string_val.append(os.fsencode(path))
        self.constants.append(f"{constant.name}:0")
        node.input[index] = constant.name if self.name is None else f"{constant.name}:output:0"


class _AssetTracer:
    """Finds which asset a tensor names. TensorFlow 2 passes the name through a variable, and into a function."""

    def __init__(self, bodies: list[_Body], assets: Mapping[str, Path]) -> None:
        self._assets = {node_name(tensor): str(path) for tensor, path in assets.items()}
        self._calls: dict[str | None, list[tuple[_Body, NodeDef]]] = collections.defaultdict(list)
        self._assigned: dict[tuple[_Body, str], list[str]] = collections.defaultdict(list)
        for body in bodies:
            for node in body.nodes:
                callee = node.attr["f"].func.name if node.op in _CALLS else node.op
                self._calls[callee].append((body, node))
                if node.op == "AssignVariableOp" and node.input:
                    self._assigned[body, node_name(node.input[0])] += node.input[1:2]

    def path_in(self, body: _Body, tensor: str) -> str | None:
        """None if the tensor could hold anything but one asset's name. Empty in a function that nothing calls."""
        paths, seen, pending = set(), set(), [(body, tensor)]
        while pending:
            body, tensor = pending.pop()
            name = node_name(tensor)
            if (body, name) in seen:
                continue
            seen.add((body, name))
            if body.name is None and name in self._assets:
                paths.add(self._assets[name])
                continue
            sources = self._copied_from(body, name)
            if sources is None:
                return None
            pending += sources
        return None if len(paths) > 1 else next(iter(paths), "")

    def _copied_from(self, body: _Body, name: str) -> list[tuple[_Body, str]] | None:
        """None for a value that is computed, or fed."""
        if name in body.arguments:
            index = body.arguments.index(name)
            calls = self._calls[body.name]
            return [(caller, tensor) for caller, call in calls for tensor in call.input[index : index + 1]]
        node = body.by_name.get(name)
        if node is not None and node.op in ("Identity", "ReadVariableOp"):
            return [(body, tensor) for tensor in node.input[:1]]
        return [(body, tensor) for tensor in self._assigned[body, name]] or None
