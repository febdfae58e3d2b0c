"""Make each variable a constant, with the value that the saver would restore to it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.files.saved import Saved
from conversion.deployed.graph import (
    Graph,
    constant_node,
    control_inputs,
    number_in,
    output_index,
    type_code_in,
    typed_node,
)
from conversion.errors import Unsupported
from conversion.weight_limits import require_fits_one_message
from tf_runtime.child import TensorFlow
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError, abridged

_PASSES_ON = {"Identity", "RefIdentity", *kinds.SWITCHES, *kinds.ENTERS}


@dataclass(frozen=True)
class Entry:
    """A tensor in a checkpoint."""

    key: str
    part: str = ""  # of a partitioned variable: the whole's shape, then "start,length" or "-" for each axis

    def cut_from(self, whole: np.ndarray) -> np.ndarray:
        if not self.part:
            return whole
        spans = [re.fullmatch(r"(\d{1,12}),(\d{1,12})", span) for span in self.part.rpartition(" ")[2].split(":")]
        if len(spans) != whole.ndim:
            raise InputError(f"the checkpoint's {self.key} does not have the shape that the graph gives it")
        return whole[tuple(slice(int(span[1]), int(span[1]) + int(span[2])) if span else slice(None) for span in spans)]


def restored_entries(graph: Graph, restorer: str | None) -> dict[str, list[Entry]]:
    """What the saver restores to each variable or table. The keys are often not their names."""
    constants, entries = Constants(graph), {}
    for name in graph.ancestors([restorer] if restorer else []):
        node = graph.nodes[name]
        if node.op in ("Assign", "AssignVariableOp") or node.op.startswith("LookupTableImport"):
            target, *values = (source_of(graph, operand) for operand in graph.operands(node))
            found = [_entry(graph, constants, value) for value in values]
            if None not in found:
                entries[node_name(target)] = [entry for entry in found if entry]
    return entries


def source_of(graph: Graph, tensor: str) -> str:
    """Seen through copies."""
    while graph.node(tensor).op in ("Identity", "IdentityN"):
        tensor = graph.operands(graph.node(tensor))[output_index(tensor)]
    return tensor


def _entry(graph: Graph, constants: Constants, tensor: str) -> Entry | None:
    restore, index = graph.node(tensor), output_index(tensor)
    if restore.op != "RestoreV2":
        return None
    keys, parts = (constants.value(name) for name in graph.operands(restore)[1:])
    if keys is None or parts is None or keys.dtype != object or parts.dtype != object:
        return None
    if index >= min(keys.size, parts.size):
        return None
    return Entry(keys.flat[index].decode(errors="replace"), parts.flat[index].decode(errors="replace"))


def read_entries(entries: list[Entry], checkpoint: Path, tensorflow: TensorFlow) -> list[np.ndarray]:
    keys = list(dict.fromkeys(entry.key for entry in entries))
    wholes = dict(zip(keys, tensorflow.call("read_variables", names=keys, prefix=str(checkpoint))[1], strict=True))
    return [entry.cut_from(wholes[entry.key]) for entry in entries]


def frozen(graph: Graph, saved: Saved, entries: Mapping[str, list[Entry]], tensorflow: TensorFlow) -> Graph:
    names = [node.name for node in graph if node.op in kinds.VARIABLES]
    if not names:
        return graph
    if saved.checkpoint:
        values = read_entries([entries.get(name, [Entry(name)])[0] for name in names], saved.checkpoint, tensorflow)
    elif lacking := [name for name in names if name not in saved.values]:
        raise InputError(f"{saved.file} has no values for {abridged(lacking)}; give its checkpoint")
    else:
        values = [saved.values[name] for name in names]
    require_fits_one_message(sum(value.nbytes for value in values))
    return with_values(graph, {name: constant_node(name, value) for name, value in zip(names, values, strict=True)})


def with_values(graph: Graph, sources: Mapping[str, NodeDef]) -> Graph:
    """Puts `sources` in the place of the variables of their names, and adapts the nodes that read those."""
    codes = {name: type_code_in(node, "dtype") or type_code_in(node, "T") for name, node in sources.items()}
    nodes, enclosed = list(sources.values()), enclosed_nodes(graph)
    for node in graph.in_order:
        operands = graph.operands(node)
        code = codes.get(node_name(operands[0])) if operands else None
        if code is None:
            continue
        if node.op in _PASSES_ON:
            codes[node.name] = code
            node.op, node.attr["T"].type = node.op.removeprefix("Ref"), code
            node.attr.pop("_output_shapes", None)
        else:
            nodes += _reading_a_constant(node, code, node.name in enclosed)
    return graph.with_nodes([*graph, *nodes])


def _reading_a_constant(node: NodeDef, code: int, is_enclosed: bool) -> list[NodeDef]:
    if node.op == "ReadVariableOp":
        return [typed_node(node.name, "Identity", node.input, T=code)]
    if node.op == "VariableShape":
        out_type = type_code_in(node, "out_type") or types_pb2.DT_INT32
        return [typed_node(node.name, "Shape", node.input, T=code, out_type=out_type)]
    if node.op == "ResourceGatherNd":
        return [typed_node(node.name, "GatherNd", node.input, Tparams=code, Tindices=type_code_in(node, "Tindices"))]
    if node.op == "ResourceGather":
        batch_dims = number_in(node, "batch_dims")
        axis = constant_node(f"{node.name}/frozen_axis", np.array(batch_dims % 256, np.int32))
        if is_enclosed:
            axis.input.append(f"^{node_name(node.input[1])}")  # which puts it in the same branch or loop
        inputs = [*node.input[:2], axis.name, *control_inputs(node)]
        types = {"Tparams": code, "Tindices": type_code_in(node, "Tindices"), "Taxis": types_pb2.DT_INT32}
        gather = typed_node(node.name, "GatherV2", inputs, **types)
        if batch_dims:
            gather.attr["batch_dims"].i = batch_dims
        return [axis, gather]
    return []


def require_stateless(running: Graph, needed: set[str]) -> None:
    """`running` is all that a client's call sets going, and `needed` are the nodes that its values come from."""
    writers = []
    for node in running:
        if kinds.WRITES_VARIABLE.fullmatch(node.op) and running.operands(node):
            target = running.node(running.operands(node)[0])
            while target.op in {*_PASSES_ON, "IdentityN"} and running.operands(target):
                target = running.node(running.operands(target)[0])
            if target.name in needed:
                writers.append(f"{node.name} ({node.op})")
    if writers:
        raise Unsupported(f"the graph keeps state from one call to the next, in {abridged(writers)}")
