"""The contract that an old graph's clients rely on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from conversion.deployed.endpoints import LAYERS, Endpoints, carrying_values, ending_node
from conversion.deployed.old_graph import operands
from conversion.fitting.to_client import ENDING_OF_ROLE, Client, Shape
from tf_runtime.child import TensorFlow
from tf_runtime.contract import NUMERIC_DTYPES, Contract, TensorSpec, tensor_name
from tf_runtime.errors import InputError

_ENDINGS = ("Softmax", "LogSoftmax", "Sigmoid", "ArgMax")
_ROLE_OF_ENDING = {ending: role for role, ending in ENDING_OF_ROLE.items()}


def client_of(ends: Endpoints, tensorflow: TensorFlow) -> Client:
    graph, shapes = ends.graph, ends.shapes(tensorflow)
    if not (ends.inputs and ends.outputs):
        raise InputError(
            f"cannot find the inputs and outputs of {graph.path}; name them with --old-inputs and --old-outputs"
        )

    def spec(name: str, role: str | None = None) -> TensorSpec:
        if name not in shapes or shapes[name][0] not in NUMERIC_DTYPES:
            raise InputError(
                f"{name} of {graph.path} is not a tensor of numbers; --old-inputs and --old-outputs choose others"
            )
        return TensorSpec(name, *shapes[name], role)

    outputs, endings, classes = [], {}, None
    for output in map(spec, ends.outputs):
        node = ending_node(graph, output.name)
        if node.op in _ENDINGS:
            endings[output.name] = node.op
        if node.op == "ArgMax":
            classes = (shapes[tensor_name(operands(node)[0])][1] or [None])[-1]
        is_scores = output.dtype.startswith("float") and len(output.shape or ()) == 2
        outputs.append(replace(output, role=_ROLE_OF_ENDING.get(node.op, "logits" if is_scores else None)))
    ignored = [spec(name, "ignored") for name in ends.ignored if shapes[name][0] in NUMERIC_DTYPES]
    contract = Contract([*map(spec, ends.inputs), *ignored], outputs)
    return Client(contract, *_image(ends, shapes), classes, endings, separate_outputs=len(ends.scores()) > 1)


def _image(ends: Endpoints, shapes: Mapping[str, tuple[str, Shape | None]]) -> tuple[Shape | None, bool]:
    """Height, width and channels, if an image comes before the first layer; and whether channels are fed first."""
    carrying = carrying_values(ends.graph, ends.inputs[:1])
    image, transposed, channels_first, found = None, False, False, False
    for node in (node for node in ends.graph.ancestors(ends.outputs) if node.name in carrying):
        shape = shapes.get(tensor_name(node.name), ("", None))[1] or []
        if not found and (node.op in LAYERS or len(shape) == 4):
            image, found = None if node.op in LAYERS else shape[1:], True
        transposed |= node.op == "Transpose"
        if "Conv" in node.op:
            channels_first = transposed != ("data_format" in node.attr and node.attr["data_format"].s.startswith(b"NC"))
            break
    return [*image[1:], image[0]] if image and channels_first else image, channels_first
