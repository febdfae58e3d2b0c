"""Whether a graph takes some feeds. It may run on them, and yet mix up the batch or lose the image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.graph import Graph, Types
from conversion.deployed.session import Session
from tf_runtime.errors import InputError


class Trial:
    def __init__(self, graph: Graph, types: Types, outputs: Sequence[str], session: Session) -> None:
        self._outputs, self._session = outputs, session
        self.fetchable = graph.ancestors(outputs) - enclosed_nodes(graph)
        nodes = [node for node in graph if node.name in self.fetchable]

        # After a search, as in a cascade of detectors, there may rightly be nothing.
        after_search = graph.descendants(node.name for node in graph if node.op in ("Where", "CropAndResize"))
        layers = [node for node in nodes if node.op in kinds.CONVOLUTIONS or node.op in kinds.POOLS]
        self._maps = [f"{node.name}:0" for node in layers if node.name not in after_search]
        constants = Constants(graph, types=types)
        flattening = [node for node in nodes if _flattens_blindly(graph, types, constants, node)]
        self._flattened = {f"{node.name}:0": graph.operands(node)[0] for node in flattening}

    def require_taken(self, feeds: Mapping[str, np.ndarray]) -> None:
        shapes = self._session.shapes(feeds, [*self._outputs, *self._maps, *self._flattened, *self._flattened.values()])
        if any(0 in shapes[name] for name in self._maps):
            raise InputError("the input is too small")
        if any(shapes[rows][:1] != shapes[maps][:1] for rows, maps in self._flattened.items()):
            raise InputError("the input does not have the size that the dense layers take")


def _flattens_blindly(graph: Graph, types: Types, constants: Constants, node: NodeDef) -> bool:
    """A Reshape of whole maps to [-1, n] makes maps of the wrong size into another batch, without a word."""
    if node.op != "Reshape" or not any(each.op in ("MatMul", "Identity") for each in graph.consumers(node.name)):
        return False
    maps, target = graph.operands(node)
    shape, sizes = types[maps].shape or (), constants.sizes(target) or []
    has_free_sides = len(shape) == 4 and None in shape[1:3]
    return has_free_sides and len(sizes) == 2 and sizes[0] == -1 and sizes[1] != shape[-1]
