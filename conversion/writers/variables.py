"""Weights as variables, with the saver by which a loader restores them from files beside the graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef
from tensorboard.compat.proto.saver_pb2 import SaverDef
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.compat.proto.variable_pb2 import VariableDef

from conversion import weight_limits
from conversion.errors import Unsupported
from conversion.graph.serialise import set_attribute
from conversion.writers.nodes import add_node, add_strings, free_name, free_scope
from conversion.writers.weights import bytes_in, is_weight, stored_size, value_of
from tf_runtime.child import TensorFlow

_SHARDS_OF_A_LARGE_MODEL = 4  # at least; one shard at a time is copied to TensorFlow


class Variable(NamedTuple):
    """The names of its nodes."""

    state: str  # which is also its key in the files
    value: str
    is_resource: bool


# Adds nodes in the place of a weight, given the names that are taken.
AddVariable = Callable[[GraphDef, NodeDef, Collection[str]], Variable]


def reference_variable(graph: GraphDef, weight: NodeDef, taken: Collection[str]) -> Variable:
    """What TensorFlow 1 makes, and its tools expect."""
    tensor = weight.attr["value"].tensor
    state = add_node(graph, weight.name, "VariableV2", dtype=tensor.dtype)
    state.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
    read = add_node(graph, free_name(f"{weight.name}/read", taken), "Identity", state.name, T=tensor.dtype)
    return Variable(state.name, read.name, is_resource=False)


def resource_variable(graph: GraphDef, weight: NodeDef, taken: Collection[str]) -> Variable:
    """What TensorFlow 2's loader needs, to keep apart the weights of two models in one process."""
    tensor = weight.attr["value"].tensor
    state = add_node(graph, free_name(f"{weight.name}/variable", taken), "VarHandleOp", dtype=tensor.dtype)
    state.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
    state.attr["shared_name"].s = state.name.encode()
    add_node(graph, weight.name, "ReadVariableOp", state.name, dtype=tensor.dtype)
    return Variable(state.name, weight.name, is_resource=True)


def move_to_variables(
    graph_def: GraphDef, add_variable: AddVariable, prefix: Path, tensorflow: TensorFlow
) -> MetaGraphDef:
    """Writes the weights to the files that begin with `prefix`, and gives the graph that restores them."""
    taken = {node.name for node in graph_def.node}
    scope = free_scope("save", graph_def)
    weights = {node.name: node for node in graph_def.node if is_weight(node)}
    meta_graph = MetaGraphDef(graph_def={"versions": graph_def.versions})
    graph = meta_graph.graph_def
    graph.node.extend(node for node in graph_def.node if node.name not in weights)
    _require_fits(stored_size(graph_def) - sum(map(bytes_in, weights.values())))
    graph.library.CopyFrom(graph_def.library)

    # A graph without any variable would give its client no saver to call.
    stored = list(weights.values()) or [_unused_weight(f"{scope}/unused")]
    variables = {add_variable(graph, weight, taken): weight for weight in stored}
    for variable in variables:
        _declare(meta_graph, variable, taken)
    meta_graph.saver_def.CopyFrom(_add_saver(graph, variables, scope))
    _write_values({variable.state: weight for variable, weight in variables.items()}, prefix, tensorflow)
    return meta_graph


def _require_fits(size: int) -> None:
    if not weight_limits.fits_one_message(size):
        raise Unsupported(
            f"{weight_limits.gigabytes(size)} of the weights lie inside branches or loops, or are bfloat16, "
            "and so cannot be variables; protobuf limits a graph to 2 GB"
        )


def _unused_weight(name: str) -> NodeDef:
    node = NodeDef(name=name, op="Const")
    set_attribute(node.attr["value"], "tensor", np.zeros(1, np.float32))
    return node


def _declare(meta_graph: MetaGraphDef, variable: Variable, taken: Collection[str]) -> None:
    # Clients often run the initialiser before they restore, so it must work, and do nothing.
    initialiser = add_node(meta_graph.graph_def, free_name(f"{variable.state}/initialise", taken), "NoOp")
    definition = VariableDef(
        variable_name=f"{variable.state}:0",
        snapshot_name=f"{variable.value}:0",
        initializer_name=initialiser.name,
        is_resource=variable.is_resource,
        trainable=True,
    )
    for collection in ("variables", "trainable_variables"):
        meta_graph.collection_def[collection].bytes_list.value.append(definition.SerializeToString())


def _add_saver(graph: GraphDef, weights: dict[Variable, NodeDef], scope: str) -> SaverDef:
    """The nodes that `tf.train.Saver` would add, under the same names."""
    count, types = len(weights), [weight.attr["value"].tensor.dtype for weight in weights.values()]
    prefix = add_strings(graph, f"{scope}/Const", ["model"], shape=[])
    keys = add_strings(graph, f"{scope}/tensor_names", [variable.state for variable in weights], shape=[count])
    slices = add_strings(graph, f"{scope}/shape_and_slices", [""] * count, shape=[count])

    save = add_node(graph, f"{scope}/SaveV2", "SaveV2", prefix, keys, slices, *(variable.value for variable in weights))
    save.attr["dtypes"].list.type.extend(types)
    saved = add_node(graph, f"{scope}/control_dependency", "Identity", prefix, f"^{save.name}", T=DT_STRING)

    restore = add_node(graph, f"{scope}/RestoreV2", "RestoreV2", prefix, keys, slices)
    restore.attr["dtypes"].list.type.extend(types)
    restored = add_node(graph, f"{scope}/restore_all", "NoOp")
    for index, variable in enumerate(weights):
        op, attribute = ("AssignVariableOp", "dtype") if variable.is_resource else ("Assign", "T")
        operands = variable.state, f"{restore.name}:{index}"
        assign = add_node(graph, f"{scope}/Assign_{index}", op, *operands, **{attribute: types[index]})
        restored.input.append(f"^{assign.name}")
    return SaverDef(
        filename_tensor_name=f"{prefix}:0",
        save_tensor_name=f"{saved.name}:0",
        restore_op_name=restored.name,
        version=SaverDef.V2,
        max_to_keep=5,
    )


def _write_values(weights: dict[str, NodeDef], prefix: Path, tensorflow: TensorFlow) -> None:
    parts = []
    for number, keys in enumerate(_shards(weights)):
        parts.append(f"{prefix.absolute()}.part-{number}")
        tensorflow.call("write_variables", [value_of(weights[key]) for key in keys], names=keys, prefix=parts[-1])
    tensorflow.call("merge_variables", parts=parts, prefix=str(prefix.absolute()))


def _shards(weights: dict[str, NodeDef]) -> Iterator[list[str]]:
    """Only a large model has more than one."""
    sizes = {key: bytes_in(weight) for key, weight in weights.items()}
    if not weight_limits.is_large(sum(sizes.values())):
        yield list(weights)
        return
    shard_size = weight_limits.LARGE_BYTES // _SHARDS_OF_A_LARGE_MODEL
    ends = dict(zip(sizes, itertools.accumulate(sizes.values()), strict=True))
    for _, keys in itertools.groupby(weights, lambda key: ends[key] // shard_size):
        yield list(keys)
