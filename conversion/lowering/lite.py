"""The last step for Lite's target: refuse what Lite cannot run, by module, or else translate the graph."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence

import onnx
import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.errors import Unsupported
from conversion.graph import Tensor
from conversion.graph.control import bodies_of
from conversion.graph.lite.obstacles import obstacle
from conversion.graph.lite.segment import as_graph_def
from conversion.graph.lite.translation import translate
from conversion.graph.targets import LITE
from conversion.graph.tensor import in_order
from conversion.lowering.names import module_path
from tf_runtime.errors import abridged

_UNKNOWN = "the top-level module"


def lower_to_lite(
    model: onnx.ModelProto | ir.Model, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
) -> GraphDef:
    tensors = list(_with_bodies(list(outputs.values()), since=0))
    if causes := {tensor: cause for tensor in tensors if (cause := obstacle(tensor, LITE.operators))}:
        makers = _makers(tensors, model if isinstance(model, ir.Model) else ir.from_proto(model))
        sites = collections.defaultdict(list)
        for tensor, cause in causes.items():
            sites[cause].append(module_path(makers[tensor]) if tensor in makers else _UNKNOWN)
        rows = [f"  {cause}, in {abridged(dict.fromkeys(paths))}" for cause, paths in sorted(sites.items())]
        advice = "Replace these modules, or leave out the format tflite."
        raise Unsupported("\n".join(["TensorFlow Lite cannot run this model:", *rows, advice]))
    return as_graph_def(translate(inputs, outputs))


def _with_bodies(results: Sequence[Tensor], since: int) -> Iterator[Tensor]:
    for tensor in in_order(results, since):
        if tensor.serial >= since:
            for body in bodies_of(tensor):
                yield from _with_bodies(body.results, body.since)
            yield tensor


def _makers(tensors: Sequence[Tensor], model: ir.Model) -> dict[Tensor, ir.Node]:
    """A tensor is named after the ONNX value that it is. Any other belongs to the first that it helps to compute."""
    by_name = {value.name: node for node in model.graph.all_nodes() for value in node.outputs}
    makers: dict[Tensor, ir.Node] = {}
    for tensor in reversed(tensors):
        name = tensor.name or ""
        if maker := by_name.get(name) or by_name.get(name.rpartition("/")[0]) or makers.get(tensor):
            makers.update(dict.fromkeys([tensor, *tensor.inputs], maker))
    return makers
