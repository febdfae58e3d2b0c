"""An old graph without its network: the front and the back, with slots for what a new network gives."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed.graph import Graph, Types, placeholder_node, rewire, type_code_in, typed_node
from conversion.deployed.model import Deployed
from conversion.deployed.splicing.back import Exit
from conversion.fitting.network import optional_input
from conversion.graph.operators import type_code
from conversion.graph.serialise import set_shape
from tf_runtime.contract import Contract, TensorSpec, node_name, tensor_name


@dataclass(frozen=True)
class Shell:
    graph: Graph
    entries: list[str]  # the tensors that the network takes
    slots: list[str]  # the placeholders for what it gives
    scope: str  # no node of the old graph is in it

    @classmethod
    def of(cls, old: Deployed, entries: Sequence[str], exits: Sequence[Exit]) -> Shell:
        scope = _unused_scope(old.graph, "network")
        contract = old.contract
        wanted = [*contract.output_names, *(spec.name for spec in contract.inputs), *entries]
        kept = old.graph.ancestors([*wanted, *filter(None, [contract.initialiser])], {each.tensor for each in exits})
        nodes = {node.name: copy.copy(node) for node in old.graph if node.name in kept}
        slots = [f"{scope}/slot_{index}" for index in range(len(exits))]
        for slot, exit_ in zip(slots, exits, strict=True):
            kind, name = old.types[exit_.tensor], node_name(exit_.tensor)
            if name in nodes or tensor_name(name) != exit_.tensor:  # otherwise the old tensor keeps its name
                name = f"{slot}/joined"
                rewire(nodes.values(), {exit_.tensor: name})
            code = type_code(np.dtype(kind.dtype))
            nodes[slot] = placeholder_node(slot, code, kind.shape)
            nodes[name] = typed_node(name, exit_.ending or "Identity", [slot], T=code)
        return cls(old.graph.with_nodes(nodes.values()), list(entries), list(map(tensor_name, slots)), scope)

    def around(
        self, network: GraphDef, inner: Contract, outer: Contract, types: Types, switches: Mapping[str, np.ndarray]
    ) -> GraphDef:
        """The front, the network and the back, in that order. `inner` is the network's contract; `types` are ours."""
        spliced = GraphDef(versions=self.graph.header.versions, library=network.library)
        shell = self.graph.graph_def()
        spliced.library.MergeFrom(shell.library)
        front = self.graph.ancestors([*self.entries, *(spec.name for spec in outer.inputs)])
        ignored = {node_name(spec.name): spec for spec in outer.inputs if spec.role == "ignored"}
        for node in shell.node:
            if node.name in ignored:
                spliced.node.extend(optional_input(ignored[node.name], switches.get(tensor_name(node.name))))
            elif node.name in front:
                spliced.node.append(node)

        entries = {node_name(spec.name): (spec, entry) for spec, entry in zip(inner.inputs, self.entries, strict=True)}
        for node in network.node:
            if node.name in entries:
                spec, entry = entries[node.name]
                spliced.node.append(_reading(entry, self._scoped(node.name), spec, types))
            else:
                node.name, node.input[:] = self._scoped(node.name), map(self._scoped, list(node.input))
                spliced.node.append(node)

        results = {node_name(slot): node_name(spec.name) for slot, spec in zip(self.slots, inner.outputs, strict=True)}
        for node in shell.node:
            if node.name in results:
                source = self._scoped(results[node.name])
                spliced.node.append(typed_node(node.name, "Identity", [source], T=type_code_in(node, "dtype")))
            elif node.name not in front:
                spliced.node.append(node)
        return spliced

    def _scoped(self, name: str) -> str:
        return f"^{self.scope}/{name[1:]}" if name.startswith("^") else f"{self.scope}/{name}"


def _reading(entry: str, name: str, spec: TensorSpec, types: Types) -> NodeDef:
    """The network relies on its input's shape, so that is checked wherever the old graph does not promise it."""
    wanted, promised = spec.shape or [], types[entry].shape
    is_sure = promised is not None and all(size in (None, old) for size, old in zip(wanted, promised, strict=True))
    code = type_code(np.dtype(spec.dtype))
    node = typed_node(name, "Identity" if is_sure else "EnsureShape", [entry.removesuffix(":0")], T=code)
    if not is_sure:
        set_shape(node.attr["shape"].shape, wanted)
    return node


def _unused_scope(graph: Graph, scope: str) -> str:
    used = {name.partition("/")[0] for name in graph.nodes}
    while scope in used:
        scope += "_"
    return scope
