"""Write a GraphDef in each form that clients load."""

from __future__ import annotations

from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf import wrappers_pb2
from tensorboard.compat.proto import meta_graph_pb2, types_pb2, variable_pb2
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.graph.operators import type_code, type_name
from conversion.graph.serialise import set_attribute, set_shape
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract, node_name
from tf_runtime.manifest import FILE_OF_FORMAT

_SIGNATURE_KEYS = {"class": "classes", "probabilities": "probabilities", "logits": "logits"}  # as Estimators had them


def write_frozen_graph(graph_def: GraphDef, folder: Path) -> None:
    """Node by node, since messages may be concatenated: this way the file is never whole in memory."""
    with (folder / FILE_OF_FORMAT["pb"]).open("wb") as file:
        for node in graph_def.node:
            file.write(GraphDef(node=[node]).SerializeToString())
        library = graph_def.library if graph_def.library.function else None
        file.write(GraphDef(library=library, versions=graph_def.versions).SerializeToString())


def write_onnx(model: ir.Model, folder: Path) -> None:
    """Weight by weight, for the same reason."""
    weights = dict(model.graph.initializers)
    model.graph.initializers.clear()
    try:
        with (folder / "model.onnx").open("wb") as file:
            file.write(ir.to_proto(model).SerializeToString())
            for name, value in weights.items():
                part = onnx.ModelProto()
                ir.serde.serialize_tensor_into(part.graph.initializer.add(), cast(ir.TensorProtocol, value.const_value))
                part.graph.initializer[0].name = name
                file.write(part.SerializeToString())
    finally:
        model.graph.initializers.update(weights)


def write_saved_model(graph_def: GraphDef, contract: Contract, folder: Path) -> None:
    meta_graph = meta_graph_pb2.MetaGraphDef(graph_def=graph_def, meta_info_def={"tags": ["serve"]})
    signature = meta_graph.signature_def["serving_default"]
    signature.method_name = "tensorflow/serving/predict"
    for table, specs in [(signature.inputs, contract.required_inputs), (signature.outputs, contract.outputs)]:
        for spec in specs:
            key = _SIGNATURE_KEYS.get(spec.role or "")
            entry = table[key if key and key not in table else node_name(spec.name)]
            entry.name, entry.dtype = spec.name, type_code(np.dtype(spec.dtype))
            set_shape(entry.tensor_shape, spec.shape)
    path = folder / FILE_OF_FORMAT["saved-model"]
    (path.parent / "variables").mkdir(parents=True)
    # TensorBoard has no SavedModel message. Its field 1 is the schema version, and field 2 the meta graph.
    version = wrappers_pb2.Int64Value(value=1).SerializeToString()
    field = wrappers_pb2.BytesValue(value=meta_graph.SerializeToString()).SerializeToString()
    path.write_bytes(version + bytes([2 << 3 | 2]) + field[1:])


def write_lite(contract: Contract, folder: Path, calibration: np.ndarray | None, tensorflow: TensorFlow) -> None:
    tensorflow.open(folder / FILE_OF_FORMAT["pb"])
    path, inputs = (folder / FILE_OF_FORMAT["tflite"]).absolute(), [spec.name for spec in contract.required_inputs]
    arrays = [] if calibration is None else [calibration]
    tensorflow.call("write_lite", arrays, inputs=inputs, outputs=contract.output_names, path=str(path))


def write_checkpoint(graph_def: GraphDef, folder: Path, tensorflow: TensorFlow) -> None:
    """The weights become real variables, with a saver: a graph without any gives its client none to call."""
    meta_graph: Any = meta_graph_pb2.MetaGraphDef(graph_def=graph_def)
    graph = meta_graph.graph_def
    weights = [n for n in graph.node if n.op == "Const" and type_name(n.attr["dtype"].type)[:5] == "float"]
    weights = [n for n in weights if n.attr["value"].tensor.tensor_shape.dim and n.attr["value"].tensor.tensor_content]
    if not weights:
        weights = [_add(graph, "save/unused", "Const", dtype=types_pb2.DT_FLOAT)]
        set_attribute(weights[0].attr["value"], "tensor", np.zeros(1, np.float32))
    names, types, values = [n.name for n in weights], [n.attr["dtype"].type for n in weights], []
    for name, strings in [("Const", None), ("tensor_names", names), ("shape_and_slices", [""] * len(names))]:
        tensor = _add(graph, f"save/{name}", "Const", dtype=types_pb2.DT_STRING).attr["value"].tensor
        tensor.dtype = types_pb2.DT_STRING
        tensor.string_val.extend(text.encode() for text in strings or ["model"])
        set_shape(tensor.tensor_shape, [len(strings)] if strings else [])
    where = ["save/Const", "save/tensor_names", "save/shape_and_slices"]
    _add(graph, "save/SaveV2", "SaveV2", *where, *names).attr["dtypes"].list.type.extend(types)
    _add(graph, "save/control_dependency", "Identity", "save/Const", "^save/SaveV2", T=types_pb2.DT_STRING)
    _add(graph, "save/RestoreV2", "RestoreV2", *where).attr["dtypes"].list.type.extend(types)
    for index, node in enumerate(weights):
        tensor = node.attr["value"].tensor
        shape = [dim.size for dim in tensor.tensor_shape.dim]
        values.append(np.frombuffer(tensor.tensor_content, type_name(tensor.dtype)).reshape(shape))
        node.op = "VariableV2"
        set_shape(node.attr["shape"].shape, shape)
        del node.attr["value"]
        _add(graph, f"save/Assign_{index}", "Assign", node.name, f"save/RestoreV2:{index}", T=types[index])
        read = _add(graph, f"{node.name}/read", "Identity", node.name, T=types[index])
        # Clients often run the initialiser before they restore, so it must work, and do nothing.
        initialiser = _add(graph, f"{node.name}/initialise", "NoOp")
        variable = variable_pb2.VariableDef(
            variable_name=f"{node.name}:0",
            snapshot_name=f"{read.name}:0",
            initializer_name=initialiser.name,
            trainable=True,
        )
        for collection in ("variables", "trainable_variables"):
            meta_graph.collection_def[collection].bytes_list.value.append(variable.SerializeToString())
    _add(graph, "save/restore_all", "NoOp", *(f"^save/Assign_{index}" for index in range(len(weights))))
    saver = meta_graph.saver_def
    saver.filename_tensor_name, saver.save_tensor_name = "save/Const:0", "save/control_dependency:0"
    saver.restore_op_name, saver.version, saver.max_to_keep = "save/restore_all", saver.V2, 5
    path = folder / FILE_OF_FORMAT["checkpoint"]
    path.write_bytes(meta_graph.SerializeToString())
    tensorflow.call("write_variables", values, names=names, prefix=str(path.with_suffix("").absolute()))
    (folder / "checkpoint").write_text(
        f'model_checkpoint_path: "{path.stem}"\nall_model_checkpoint_paths: "{path.stem}"\n'
    )


def _add(graph: Any, name: str, op: str, *inputs: str, **types: int) -> Any:
    return graph.node.add(name=name, op=op, input=inputs, attr={key: {"type": code} for key, code in types.items()})
