"""Find dropout, which TensorFlow spells out in a dozen nodes.

until 1.12:  x / keep * floor(keep + uniform)
until 2.3:   x * scale * cast(uniform >= rate)
since:       where(uniform >= rate, x * scale, 0)
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.graph import Graph
from tf_runtime.contract import node_name

_UNIFORM = {"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"}
_TRACED_FOR_INFERENCE = re.compile(r"(.*/)?(spatial_)?dropout[^/]*/Identity", re.IGNORECASE)


@dataclass(frozen=True)
class Dropout:
    """What an Identity of the inference graph did in training."""

    rate: float | None  # None if the graph does not hold it
    whole_channels: bool = False


@dataclass(frozen=True)
class SpeltDropout:
    result: NodeDef
    scaled: str  # the tensor that the mask is applied to
    threshold: str
    threshold_is_keep: bool
    noise_shape: str

    def rate(self, constants: Constants) -> float | None:
        threshold = constants.number(self.threshold)
        if threshold is None:
            return None
        return 1 - threshold if self.threshold_is_keep else threshold

    def in_training(self, constants: Constants) -> Dropout:
        rate, sizes = self.rate(constants), constants.sizes(self.noise_shape) or []
        whole_channels = len(sizes) > 2 and sizes[1:].count(1) == len(sizes) - 2
        return Dropout(round(rate, 6) if rate and 0 < rate < 1 else None, whole_channels)

    def operand(self, graph: Graph, constants: Constants) -> str:
        """What the result equals when the rate is 0."""
        scaling = graph.node(self.scaled)
        if scaling.op in ("Mul", "Div", "RealDiv") and constants.number(graph.operands(scaling)[1]) == 1:
            return graph.operands(scaling)[0]
        return self.scaled


def spelt_dropouts(graph: Graph) -> list[SpeltDropout]:
    constants = Constants(graph)
    found = []
    for random in (node for node in graph if node.op in _UNIFORM):
        uniform = _after_unit_range(graph, constants, f"{random.name}:0")
        for mask, threshold, is_keep in _masks(graph, uniform):
            for result, scaled in _applications(graph, mask):
                found.append(SpeltDropout(result, scaled, threshold, is_keep, graph.operands(random)[0]))
    return found


def is_dropout_in_name_only(node: NodeDef) -> bool:
    """Layers that are built for inference leave only an Identity in their scope."""
    return node.op == "Identity" and bool(_TRACED_FOR_INFERENCE.fullmatch(node.name))


def _after_unit_range(graph: Graph, constants: Constants, uniform: str) -> str:
    """tf.random_uniform multiplies by the width of its range, and adds the minimum."""
    for operators, neutral in (({"Mul"}, 1), (kinds.SUMS, 0)):
        for node in graph.readers(uniform):
            if node.op in operators and constants.number(graph.operands(node)[-1]) == neutral:
                uniform = f"{node.name}:0"
    return uniform


def _masks(graph: Graph, uniform: str) -> Iterator[tuple[str, str, bool]]:
    """Each mask, the tensor that sets its share of ones, and whether that is a keep-probability."""
    for node in graph.readers(uniform):
        if node.op == "GreaterEqual" and graph.operands(node)[0] == uniform:
            rate = graph.operands(node)[1]
            casts = [each for each in graph.consumers(node.name) if each.op == "Cast"]
            yield from ((f"{mask.name}:0", rate, False) for mask in (node, *casts))
        elif node.op in ("Add", "AddV2"):
            keep = _other_operand(graph, node, uniform)
            yield from ((f"{mask.name}:0", keep, True) for mask in graph.consumers(node.name) if mask.op == "Floor")


def _applications(graph: Graph, mask: str) -> Iterator[tuple[NodeDef, str]]:
    for node in graph.readers(mask):
        if node.op == "Mul":
            yield node, _other_operand(graph, node, mask)
        elif node.op in ("Select", "SelectV2") and node_name(graph.operands(node)[0]) == node_name(mask):
            yield node, graph.operands(node)[1]


def _other_operand(graph: Graph, node: NodeDef, operand: str) -> str:
    first, second = graph.operands(node)
    return second if first == operand else first
