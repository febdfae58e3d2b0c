"""Refuse what a consumer cannot run of a graph, by the modules that it came from."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence

import onnx
import onnx_ir as ir

from conversion.errors import Unsupported
from conversion.graph import Tensor
from conversion.graph.passes.shared_weights import with_bodies
from conversion.lowering.names import module_path
from tf_runtime.errors import abridged

_UNKNOWN = "the top-level module"


class BeyondConsumer(Unsupported):
    """Another consumer may run the model."""

    def __init__(self, consumer: str, causes: Sequence[str], way_out: str) -> None:
        rows = [f"  {cause}" for cause in causes]
        super().__init__(
            "\n".join([f"{consumer} cannot run this model:", *rows, f"Replace these modules, or {way_out}."])
        )
        self.causes = list(causes)


def causes_by_module(
    results: Sequence[Tensor], obstacle: Callable[[Tensor], str | None], model: onnx.ModelProto | ir.Model
) -> list[str]:
    """One line for each cause."""
    tensors = list(with_bodies(results, since=0))
    causes = {tensor: cause for tensor in tensors if (cause := obstacle(tensor))}
    if not causes:
        return []
    makers = _makers(tensors, model if isinstance(model, ir.Model) else ir.from_proto(model))
    sites = collections.defaultdict(list)
    for tensor, cause in causes.items():
        sites[cause].append(module_path(makers[tensor]) if tensor in makers else _UNKNOWN)
    return [f"{cause}, in {abridged(dict.fromkeys(paths))}" for cause, paths in sorted(sites.items())]


def _makers(tensors: Sequence[Tensor], model: ir.Model) -> dict[Tensor, ir.Node]:
    """A tensor is named after the ONNX value that it is. Any other belongs to the first that it helps to compute."""
    by_name = {value.name: node for node in model.graph.all_nodes() for value in node.outputs}
    makers: dict[Tensor, ir.Node] = {}
    for tensor in reversed(tensors):
        name = tensor.name or ""
        if maker := by_name.get(name) or by_name.get(name.rpartition("/")[0]) or makers.get(tensor):
            makers.update(dict.fromkeys([tensor, *tensor.inputs], maker))
    return makers
