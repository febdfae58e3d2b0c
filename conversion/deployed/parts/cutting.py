"""Where the network begins and ends.

    what clients feed -> front -> network -> back -> what clients fetch

The network is first the operators with learnt weights and all that lies between them. It then grows at both ends, until
what it takes and gives is what a PyTorch module of its kind would.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from conversion.deployed.graph import Graph, Types
from conversion.deployed.inference.preparing import Inference
from conversion.deployed.parts import beginning, ending
from conversion.deployed.parts.layout import Layouts
from conversion.deployed.parts.learnt import learnt_nodes
from conversion.deployed.parts.region import Region
from tf_runtime.contract import node_name, shape_text


@dataclass(frozen=True)
class Cut:
    """A tensor of the old graph that the network takes or gives."""

    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # as the old graph has it; None is a free axis, or an unknown rank
    to_pytorch: tuple[int, ...] | None  # see `Layouts.to_pytorch`

    @property
    def pytorch_shape(self) -> tuple[int | None, ...] | None:
        if self.shape is None or self.to_pytorch is None:
            return self.shape
        return tuple(self.shape[axis] for axis in self.to_pytorch)

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {shape_text(self.pytorch_shape)}"


@dataclass(frozen=True)
class Parts:
    """Each part names all the nodes that it needs, so a constant or a shape may be in several."""

    front: frozenset[str]  # with the placeholders, and the nodes that give `inputs`
    network: frozenset[str]  # with the nodes that give `outputs`. Empty if the graph has no learnt weights
    back: frozenset[str]
    inputs: list[Cut]  # in the order of the fed tensors that they come from
    outputs: list[Cut]  # in the order in which the fetched tensors need them
    learnt: frozenset[str]  # the nodes of the network that have weights


def cut_at(tensor: str, types: Types, layouts: Layouts) -> Cut:
    return Cut(tensor, types[tensor].dtype, types[tensor].shape, layouts.to_pytorch(tensor))


def find_parts(inference: Inference, types: Types) -> Parts:
    graph, fed, fetched = inference.graph, inference.endpoints.inputs, inference.endpoints.outputs
    network = Region(graph, types, inference.endpoints)
    learnt = learnt_nodes(graph, types, network.data, inference.variables) & graph.ancestors(fetched)
    network.start_from(learnt)
    ending.extend(network)
    entries = beginning.extend(network, inference.dropouts)
    outputs = _in_order_of_need(graph, fetched, network.exits())
    inputs = _in_order_of_feeds(graph, fed, _in_order_of_need(graph, outputs, entries))

    front = graph.ancestors([*fed, *inputs])
    back = graph.ancestors(fetched, fed={*outputs, *inputs, *fed})
    layouts = Layouts(graph, types)
    return Parts(
        frozenset(front),
        frozenset(graph.ancestors(outputs, fed=set(inputs))),
        frozenset(back),
        [cut_at(name, types, layouts) for name in inputs],
        [cut_at(name, types, layouts) for name in outputs],
        frozenset(learnt),
    )


def _in_order_of_need(graph: Graph, fetched: Sequence[str], tensors: Collection[str]) -> list[str]:
    """Depth first, and operands from left to right."""
    met: dict[str, None] = {}
    pending = list(reversed(fetched))
    while pending:
        tensor = pending.pop()
        if tensor not in met:
            met[tensor] = None
            pending += reversed(graph.operands(graph.node(tensor)))
    return [tensor for tensor in met if tensor in tensors]


def _in_order_of_feeds(graph: Graph, fed: Sequence[str], inputs: Iterable[str]) -> list[str]:
    def first_feed(tensor: str) -> int:
        if tensor in fed:
            return fed.index(tensor)
        ancestors = graph.ancestors([tensor])
        return next((place for place, name in enumerate(fed) if node_name(name) in ancestors), len(fed))

    return sorted(inputs, key=first_feed)
