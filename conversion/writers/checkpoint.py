"""model.ckpt.*: a TensorFlow 1 checkpoint, for `import_meta_graph` and `restore`.

The weights become real variables, with a saver: a graph without any gives its client none to call.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from google.protobuf import text_format
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef
from tensorboard.compat.proto.saver_pb2 import SaverDef
from tensorboard.compat.proto.types_pb2 import DT_DOUBLE, DT_FLOAT, DT_HALF, DT_STRING
from tensorboard.compat.proto.variable_pb2 import VariableDef

from conversion.graph.operators import type_name
from conversion.graph.serialise import set_attribute, set_shape
from conversion.graph.tensorflow_messages import CheckpointState
from conversion.writers.converted import Converted
from tf_runtime.child import TensorFlow
from tf_runtime.manifest import FILE_OF_FORMAT
from tf_runtime.meta_graphs import TABLE_INITIALISERS


def write_checkpoint(converted: Converted, folder: Path, tensorflow: TensorFlow) -> None:
    graph_def = converted.graph_def
    taken = {node.name for node in graph_def.node}
    scope = _free_name("save", {name.partition("/")[0] for name in taken})
    weights = [node for node in graph_def.node if _is_weight(node)] or [_unused_weight(f"{scope}/unused")]

    meta_graph = MetaGraphDef(graph_def={"versions": graph_def.versions, "library": graph_def.library})
    meta_graph.graph_def.node.extend(node for node in graph_def.node if not _is_weight(node))
    for weight in weights:
        _add_variable(meta_graph, weight, taken)
    meta_graph.saver_def.CopyFrom(_add_saver(meta_graph.graph_def, weights, scope))
    if converted.contract.initialiser:  # where `tf.tables_initializer` looks
        meta_graph.collection_def[TABLE_INITIALISERS].node_list.value.append(converted.contract.initialiser)

    path = folder / FILE_OF_FORMAT["checkpoint"]
    path.write_bytes(meta_graph.SerializeToString())
    names, prefix = [weight.name for weight in weights], path.with_suffix("").absolute()
    tensorflow.call("write_variables", [_value(weight) for weight in weights], names=names, prefix=str(prefix))
    state = CheckpointState(model_checkpoint_path=prefix.name, all_model_checkpoint_paths=[prefix.name])
    (folder / "checkpoint").write_text(text_format.MessageToString(state))


def _is_weight(node: NodeDef) -> bool:
    """A constant with an input waits for it inside a loop or a branch, where no variable can be."""
    if node.op != "Const" or node.input:
        return False
    tensor = node.attr["value"].tensor
    return tensor.dtype in (DT_HALF, DT_FLOAT, DT_DOUBLE) and bool(tensor.tensor_shape.dim and tensor.tensor_content)


def _unused_weight(name: str) -> NodeDef:
    node = NodeDef(name=name, op="Const")
    set_attribute(node.attr["value"], "tensor", np.zeros(1, np.float32))
    return node


def _value(weight: NodeDef) -> np.ndarray:
    tensor = weight.attr["value"].tensor
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    return np.frombuffer(tensor.tensor_content, type_name(tensor.dtype)).reshape(shape)


def _add_variable(meta_graph: MetaGraphDef, weight: NodeDef, taken: Collection[str]) -> None:
    graph, tensor = meta_graph.graph_def, weight.attr["value"].tensor
    variable = _add(graph, weight.name, "VariableV2", dtype=tensor.dtype)
    variable.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
    read = _add(graph, _free_name(f"{weight.name}/read", taken), "Identity", weight.name, T=tensor.dtype)
    # Clients often run the initialiser before they restore, so it must work, and do nothing.
    initialiser = _add(graph, _free_name(f"{weight.name}/initialise", taken), "NoOp")
    definition = VariableDef(
        variable_name=f"{weight.name}:0",
        snapshot_name=f"{read.name}:0",
        initializer_name=initialiser.name,
        trainable=True,
    )
    for collection in ("variables", "trainable_variables"):
        meta_graph.collection_def[collection].bytes_list.value.append(definition.SerializeToString())


def _add_saver(graph: GraphDef, weights: Sequence[NodeDef], scope: str) -> SaverDef:
    """The nodes that `tf.train.Saver` would add, under the same names."""
    names = [weight.name for weight in weights]
    types = [weight.attr["value"].tensor.dtype for weight in weights]
    prefix = _add_strings(graph, f"{scope}/Const", ["model"], shape=[])
    keys = _add_strings(graph, f"{scope}/tensor_names", names, shape=[len(names)])
    slices = _add_strings(graph, f"{scope}/shape_and_slices", [""] * len(names), shape=[len(names)])

    save = _add(graph, f"{scope}/SaveV2", "SaveV2", prefix, keys, slices, *names)
    save.attr["dtypes"].list.type.extend(types)
    saved = _add(graph, f"{scope}/control_dependency", "Identity", prefix, f"^{save.name}", T=DT_STRING)

    restore = _add(graph, f"{scope}/RestoreV2", "RestoreV2", prefix, keys, slices)
    restore.attr["dtypes"].list.type.extend(types)
    restored = _add(graph, f"{scope}/restore_all", "NoOp")
    for index, name in enumerate(names):
        assign = _add(graph, f"{scope}/Assign_{index}", "Assign", name, f"{restore.name}:{index}", T=types[index])
        restored.input.append(f"^{assign.name}")
    return SaverDef(
        filename_tensor_name=f"{prefix}:0",
        save_tensor_name=f"{saved.name}:0",
        restore_op_name=restored.name,
        version=SaverDef.V2,
        max_to_keep=5,
    )


def _add_strings(graph: GraphDef, name: str, strings: Sequence[str], shape: Sequence[int]) -> str:
    tensor = _add(graph, name, "Const", dtype=DT_STRING).attr["value"].tensor
    tensor.dtype = DT_STRING
    tensor.string_val.extend(text.encode() for text in strings)
    set_shape(tensor.tensor_shape, shape)
    return name


def _add(graph: GraphDef, name: str, op: str, *inputs: str, **types: int) -> NodeDef:
    return graph.node.add(name=name, op=op, input=inputs, attr={key: {"type": code} for key, code in types.items()})


def _free_name(wanted: str, taken: Collection[str]) -> str:
    """An old graph's own nodes may have the usual names already."""
    candidates = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(1)))
    return next(name for name in candidates if name not in taken)
