"""Have Keras build the graph of an .h5 model. The caller has made sure that the file names no code."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .errors import as_input_error
from .graphs import new_session, silenced, tensorflow

if TYPE_CHECKING:
    from tensorboard.compat.proto.graph_pb2 import GraphDef


class Traced(NamedTuple):
    graph_def: GraphDef
    inputs: list[str]
    outputs: list[str]
    values: dict[str, np.ndarray]  # by the name of each variable's node


def trace(path: str, version: str) -> Traced:
    """Keras 3 cannot read many older files, and computes hard_sigmoid differently. So those go to tf-keras."""
    with silenced(), as_input_error("Keras cannot build the model"):
        traced = _trace_keras_3(path) if version.startswith("3") else _trace_keras_2(path)
    v1 = tensorflow().compat.v1
    needed = v1.graph_util.extract_sub_graph(
        traced.graph_def, [n.split(":")[0] for n in traced.inputs + traced.outputs]
    )
    # Attributes that an older TensorFlow lacks would stop it, even at their defaults.
    stripped = v1.train.export_meta_graph(graph_def=needed, graph=v1.Graph(), strip_default_attrs=True)
    return traced._replace(graph_def=stripped.graph_def)


def _trace_keras_2(path: str) -> Traced:
    """In a graph of its own, as in TensorFlow 1, so that its tensors get the names that its clients know."""
    tf = tensorflow()
    import tf_keras

    with tf.Graph().as_default() as graph, new_session() as session:
        model = tf_keras.models.load_model(path, {"relu6": tf.nn.relu6}, compile=False)
        values = session.run({weight.op.name: weight for weight in model.weights})
        inputs, outputs = ([tensor.name for tensor in tensors] for tensors in (model.inputs, model.outputs))
        return Traced(graph.as_graph_def(), inputs, outputs, values)


def _trace_keras_3(path: str) -> Traced:
    """Its tensors never had names, so they get those of the input and output layers."""
    tf = tensorflow()
    import keras

    model = keras.saving.load_model(path, compile=False)
    names = [tensor._keras_history.operation.name for tensor in model.outputs]

    def call(*inputs: object) -> list[object]:
        outputs = tf.nest.flatten(model(inputs[0] if len(inputs) == 1 else list(inputs), training=False))
        return [tf.identity(output, name) for output, name in zip(outputs, names)]

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, tensor.name) for tensor in model.inputs]
    graph = tf.function(call, autograph=False).get_concrete_function(*specs).graph
    variables = {id(variable.handle): variable for variable in graph.variables}
    values = {inner.op.name: np.asarray(variables.get(id(outer), outer)) for outer, inner in graph.captures}
    graph_def = graph.as_graph_def()
    for node in graph_def.node:
        if node.name in values:  # a function gets its variables as arguments
            node.op = "VarHandleOp"
    inputs = [tensor.name for tensor in graph.inputs[: len(specs)]]
    return Traced(graph_def, inputs, [tensor.op.inputs[0].name for tensor in graph.outputs], values)
