"""Runs in onnx-tf's environment: `python script.py MODEL.onnx GRAPH.pb`."""

import json
import sys
from pathlib import Path

import onnx
import tensorflow as tf
from onnx_tf.backend import prepare
from tensorflow.python.framework import op_def_registry
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

model = onnx.load(sys.argv[1])
ends = [*model.graph.input, *model.graph.output]
names = {end.name: f"end{index}" for index, end in enumerate(ends)}  # onnx-tf needs Python identifiers
for node in model.graph.node:
    node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
for end in ends:
    end.name = names[end.name]
converted = prepare(model)
function = tf.function(lambda *inputs: converted.tf_module(**dict(zip(converted.inputs, inputs, strict=True))))
traced = function.get_concrete_function(*(converted.signatures[name] for name in converted.inputs))
frozen = convert_variables_to_constants_v2(traced)

wanted = {safe: name for name, safe in names.items()}
with tf.Graph().as_default() as graph:
    pairs = zip(frozen.inputs, converted.inputs, strict=True)
    feeds = {tensor.name: tf.compat.v1.placeholder(tensor.dtype, tensor.shape, wanted[name]) for tensor, name in pairs}
    results = tf.import_graph_def(
        frozen.graph.as_graph_def(), feeds, [tensor.name for tensor in frozen.outputs], "onnx_tf"
    )
    for tensor, name in zip(results, sorted(converted.outputs), strict=True):
        tf.identity(tensor, wanted[name])
graph_def = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), list(names))

# TensorFlow 1.15 refuses an attribute that it does not know, even one that holds its default.
old_table = Path(__file__).parents[2] / "graph" / "operator_tables" / "1.15.json"
old_operators = json.loads(old_table.read_bytes())["operators"]
for node in [*graph_def.node, *(node for body in graph_def.library.function for node in body.node_def)]:
    known = [word.split(":")[0] for word in old_operators.get(node.op, {}).get("attributes", "").split()]
    for attribute in getattr(op_def_registry.get(node.op), "attr", ()):
        if attribute.name not in known and node.attr.get(attribute.name) == attribute.default_value:
            del node.attr[attribute.name]
Path(sys.argv[2]).write_bytes(graph_def.SerializeToString())
