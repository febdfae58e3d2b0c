"""An old GraphDef: walk it, prune it, and freeze its variables."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.graph.serialise import set_attribute
from tf_runtime.child import TensorFlow
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError, abridged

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

    def ancestors(self, tensors: Iterable[str]) -> list[Any]:
        """The nodes that run when `tensors` are fetched, in the graph's order."""
        seen, pending = set(), list(map(node_name, tensors))
        while pending:
            name = pending.pop()
            if name not in seen and name in self.nodes:
                seen.add(name)
                pending += map(node_name, self.nodes[name].input)
        return [node for node in self.graph_def.node if node.name in seen]

    def pruned(self, tensors: Sequence[str]) -> Any:
        """What `tensors` need, free of the devices and neighbours that it was pinned to."""
        nodes = self.ancestors(tensors)
        library = {"function": _called_functions(self.graph_def, nodes)}
        kept = GraphDef(node=nodes, library=library, versions=self.graph_def.versions)
        for node in kept.node:
            node.device = ""
            node.attr.pop("_class", None)
        return kept

    def frozen(self, tensors: Sequence[str], tensorflow: TensorFlow) -> Any:
        """`pruned`, with each variable a constant."""
        graph_def = self.pruned(tensors)
        variables = [node for node in graph_def.node if node.op in VARIABLES]
        names = [node.name for node in variables]
        if names and not self.variables:
            raise InputError(f"{self.path} has no values for {abridged(names)}; give its checkpoint")
        values = tensorflow.call("read_variables", names=names, prefix=str(self.variables))[1] if names else []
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


def _called_functions(graph_def: Any, nodes: Iterable[Any]) -> list[Any]:
    uncalled = {function.signature.name: function for function in graph_def.library.function}
    called, pending = [], list(nodes)
    while pending and uncalled:
        node = pending.pop()
        for name in (node.op, *(each.name for value in node.attr.values() for each in (value.func, *value.list.func))):
            if name in uncalled:
                called.append(uncalled.pop(name))
                pending += called[-1].node_def
    return called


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
