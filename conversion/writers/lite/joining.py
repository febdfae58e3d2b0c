"""The network is already a Lite model. TensorFlow's converter makes one of any nodes around it, and the two are joined.

Such nodes are an old graph's front and back, or all of a graph from onnx-tf.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.errors import Unsupported
from conversion.graph.lite.flatbuffer import from_bytes, to_bytes
from conversion.graph.lite.model import Subgraph
from conversion.graph.lite.segment import CONTENT, LITE_MODEL, placeholder_for
from conversion.graph.operators import type_code
from conversion.writers.converted import Converted
from conversion.writers.frozen_graph import in_pieces
from tf_runtime.child import TensorFlow
from tf_runtime.contract import node_name
from tf_runtime.errors import abridged
from torch2pb_host.disks import temporary_folder


def whole_model(converted: Converted, tensorflow: TensorFlow) -> bytes:
    """Its inputs and outputs are named after the contract's tensors, without the :0."""
    graph_def, contract = converted.graph_def, converted.contract
    inputs = [spec.name.removesuffix(":0") for spec in contract.required_inputs]
    outputs = [name.removesuffix(":0") for name in contract.output_names]
    segment = next((node for node in graph_def.node if node.op == LITE_MODEL), None)
    if segment is None:
        model = _by_tensorflow(graph_def, inputs, outputs, tensorflow)
    elif (list(segment.input), [node.name for node in _results(graph_def, segment)]) == (inputs, outputs):
        return segment.attr[CONTENT].s
    else:
        model = _joined(graph_def, segment, inputs, outputs, tensorflow)
    for value, name in zip(model.inputs, inputs, strict=True):
        value.name = name
    model.separate_outputs(outputs)
    return to_bytes(model)


def _results(graph_def: GraphDef, segment: NodeDef) -> list[NodeDef]:
    return [node for node in graph_def.node if node.input and node_name(node.input[0]) == segment.name]


def _joined(
    graph_def: GraphDef, segment: NodeDef, inputs: list[str], outputs: list[str], tensorflow: TensorFlow
) -> Subgraph:
    """To the converter, what the network takes are more outputs, and what it gives are more inputs."""
    network = from_bytes(segment.attr[CONTENT].s)
    slots = [node.name for node in _results(graph_def, segment)]
    entries = [f"{segment.name}/entry_{index}" for index in range(len(segment.input))]
    around = GraphDef(versions=graph_def.versions, library=graph_def.library)
    around.node.extend(node for node in graph_def.node if node.name not in (segment.name, *slots))
    around.node.extend(map(placeholder_for, network.outputs, slots))
    for name, source, value in zip(entries, segment.input, network.inputs, strict=True):
        around.node.add(name=name, op="Identity", input=[source]).attr["T"].type = type_code(value.dtype)
    shell = _by_tensorflow(around, [*inputs, *slots], [*outputs, *entries], tensorflow)

    entering = shell.outputs[len(outputs) :]
    leaving = dict(zip(shell.inputs[len(inputs) :], network.outputs, strict=True))
    network.substitute(dict(zip(network.inputs, entering, strict=True)))
    shell.substitute(leaving)
    front = shell.leading_to(entering)
    back = [node for node in shell.nodes if node not in front]
    results = [leaving.get(value, value) for value in shell.outputs[: len(outputs)]]
    model = Subgraph(shell.inputs[: len(inputs)], results, [*front, *network.nodes, *back])
    for value in model.values():  # so that no inner tensor has the name of an input or output
        value.name = ""
    return model


def _by_tensorflow(
    graph_def: GraphDef, inputs: Sequence[str], outputs: Sequence[str], tensorflow: TensorFlow
) -> Subgraph:
    with temporary_folder() as scratch:  # a message to the child would be two more copies of the weights
        frozen, lite = Path(scratch, "graph.pb"), Path(scratch, "model.tflite")
        with frozen.open("wb") as file:
            file.writelines(in_pieces(graph_def))
        fed, fetched = ([name if ":" in name else f"{name}:0" for name in names] for names in (inputs, outputs))
        graph = tensorflow.load(frozen)
        lacking, _ = tensorflow.call("convert_to_lite", [], graph, inputs=fed, outputs=fetched, path=str(lite))
        if lacking is not None:
            raise _refusal(graph_def, lacking)
        return from_bytes(lite.read_bytes())


def _refusal(graph_def: GraphDef, operators: Sequence[str]) -> Unsupported:
    rows = []
    for operator in operators:
        nodes = [node.name for node in graph_def.node if node.op == operator]
        rows.append(f"  it has no operator for {operator}" + (f", in {abridged(nodes)}" if nodes else ""))
    rows = rows or ["  its converter does not take the TensorFlow nodes that this graph keeps"]
    advice = "Leave out the format tflite, or convert the network alone, with the native back end."
    return Unsupported("\n".join(["TensorFlow Lite cannot run this graph:", *rows, advice]))
