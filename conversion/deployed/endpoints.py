"""Work out what an old graph's clients feed and fetch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from conversion.deployed.old_graph import VARIABLES, OldGraph, operands
from conversion.graph.operators import type_name
from tf_runtime.child import TensorFlow
from tf_runtime.contract import node_name, tensor_name
from tf_runtime.errors import InputError, abridged

LAYERS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul", "BatchMatMul", "BatchMatMulV2"}
COPIES = {"Identity", "StopGradient", "Snapshot", "CheckNumerics"}
_SHAPE_OPS = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
_NO_RESULT = re.compile("NoOp|Assign|Apply|Save|Restore|Summary|Assert|Grad|Backprop|^Switch$|^Const$")
_SCORING = re.compile("CrossEntropy|InTopK|^(Equal|Mean|Sum)$|^Apply|Summary")


def carrying_values(graph: OldGraph, inputs: Sequence[str]) -> set[str]:
    """The nodes that depend on the values of `inputs`, and not only on their shapes."""
    return graph.downstream(inputs, lambda node: node.op not in _SHAPE_OPS)


def random_nodes(graph: OldGraph, avoiding: set[str]) -> set[str]:
    sources = [node.name for node in graph.graph_def.node if "Random" in node.op]
    return graph.downstream(sources, lambda node: node.name not in avoiding and not _NO_RESULT.search(node.op))


class Endpoints:
    """A graph's inputs and outputs. `inputs` and `outputs` name them, where the user knows better."""

    inputs: list[str]
    outputs: list[str]
    ignored: list[str]  # every other placeholder
    switches: list[str]  # those of them that the outputs depend on

    def __init__(
        self, graph: OldGraph, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
    ) -> None:
        self.graph = graph
        self.placeholders = [
            n for n in graph.graph_def.node if n.op.startswith("Placeholder") and not _is_savers(graph, n)
        ]
        if unknown := [name for name in [*(inputs or ()), *(outputs or ())] if node_name(name) not in graph.nodes]:
            guess = Endpoints(graph)
            raise InputError(
                f"{graph.path} has no {abridged(unknown)}; "
                f"it seems to take {abridged(guess.inputs)}, and give {abridged(guess.outputs)}"
            )
        if inputs and not {node_name(name) for name in inputs} <= {node.name for node in self.placeholders}:
            raise InputError(
                f"the inputs must be among the placeholders of {graph.path}: "
                + abridged(n.name for n in self.placeholders)
            )
        feeding = [node.name for node in self.placeholders if not self._is_switch(node)]
        data = [name for name in feeding if not self._is_labels(name)]
        self.inputs = list(map(tensor_name, inputs or data or feeding))
        self.outputs = list(map(tensor_name, outputs or graph.declared_outputs or self._likely_outputs(feeding)))
        needed = {node.name for node in graph.ancestors(self.outputs)}
        self.inputs = self.inputs if inputs else [tensor_name(name) for name in feeding if name in needed]
        self.ignored = [tensor_name(n.name) for n in self.placeholders if tensor_name(n.name) not in self.inputs]
        self.switches = [name for name in self.ignored if node_name(name) in needed]

    def _is_switch(self, node: Any) -> bool:
        """An is-training flag, or a number that is compared with random ones, as a keep-probability is."""
        if any(size != 1 for size in declared_shape(node) or ()):
            return False
        if dtype_of(node) == "bool" or node.op == "PlaceholderWithDefault" and not self.graph.consumers[node.name]:
            return True
        scalars = {"Sub", "Cast", "Switch", *COPIES}
        near = self.graph.downstream([node.name], lambda user: user.op in scalars)
        users = [
            user
            for name in near
            for user in self.graph.consumers[name]
            if user.op in ("Add", "AddV2", "GreaterEqual", "Less")
        ]
        return any(self._is_noise(name) for user in users for name in operands(user))

    def _is_noise(self, tensor: str, depth: int = 3) -> bool:
        node = self.graph.node(tensor)
        scaled = depth and node.op in ("Add", "AddV2", "Mul") and self._is_noise(operands(node)[0], depth - 1)
        return "RandomUniform" in node.op or bool(scaled)

    def _is_labels(self, name: str) -> bool:
        """They reach a loss, an accuracy or nothing at all, but no layer of the forward pass."""
        reached = self.graph.downstream([name], lambda node: node.op not in _SHAPE_OPS and not _is_backward(node))
        operators = {self.graph.nodes[each].op for each in reached - {name}}
        return not operators & LAYERS and (not operators or any(map(_SCORING.search, operators)))

    def _likely_outputs(self, feeding: list[str]) -> list[str]:
        graph = self.graph
        labelled = graph.downstream(name for name in feeding if tensor_name(name) not in self.inputs)
        forward = carrying_values(graph, self.inputs) - labelled
        forward = {
            name for name in forward if not (_is_backward(graph.nodes[name]) or _NO_RESULT.search(graph.nodes[name].op))
        }
        forward -= {node.name for node in self.placeholders}
        last = [
            node for node in graph.graph_def.node if node.name in forward and not self._feeds_forward(node, forward)
        ]
        outputs = [self._before_loss(node) if graph.consumers[node.name] else node for node in last]
        layers = [node.name for node in graph.graph_def.node if node.name in forward and node.op in LAYERS]
        # A training graph also ends in statistics and summaries.
        if any(node.op in VARIABLES for node in graph.graph_def.node):
            outputs = [node for node in outputs if not layers or node.name in graph.downstream(layers[-1:])]
        for node in list(outputs):  # clients fetch the probabilities behind an argmax too
            made_by = ending_node(graph, node.name)
            if made_by.op == "ArgMax" and ending_node(graph, operands(made_by)[0]).op == "Softmax":
                outputs.append(graph.node(operands(made_by)[0]))
        return list(dict.fromkeys(node.name for node in outputs))

    def _feeds_forward(self, node: Any, forward: set[str]) -> bool:
        return any(user.name in forward or user.op == "Switch" for user in self.graph.consumers[node.name])

    def _before_loss(self, node: Any) -> Any:
        """Steps back over what prepares the scores for a loss."""
        preparing = ("Log", "Maximum", "Minimum", "ClipByValue", "Reshape", "Neg")
        while node.op in preparing or (
            node.op in ("Add", "AddV2") and self.graph.node(operands(node)[0]).op == "Softmax"
        ):
            node = self.graph.node(operands(node)[0])
        return node

    def shapes(self, tensorflow: TensorFlow) -> dict[str, tuple[str, list[int | None] | None]]:
        """Each tensor's type and shape, as TensorFlow infers them on loading the graph."""
        return tensorflow.describe(self.graph.pruned([*self.outputs, *self.inputs, *self.ignored]).SerializeToString())

    def scores(self) -> list[str]:
        """The distinct tensors that the outputs are a softmax, an argmax or a copy of."""
        found = []
        for name in self.outputs:
            node = ending_node(self.graph, name)
            while node.op in ("Softmax", "ArgMax"):
                node = ending_node(self.graph, operands(node)[0])
            found.append(tensor_name(node.name))
        return list(dict.fromkeys(found))


def ending_node(graph: OldGraph, tensor: str) -> Any:
    """The node that computes `tensor`, seen through copies and casts."""
    node, seen = graph.node(tensor), set()
    while node.op in {"Cast", "Reshape", "Squeeze", *COPIES} and operands(node) and node.name not in seen:
        seen.add(node.name)
        node = graph.node(operands(node)[0])
    return node


def dtype_of(placeholder: Any) -> str:
    return type_name(placeholder.attr["dtype"].type)


def declared_shape(node: Any) -> list[int | None] | None:
    shape = node.attr["shape"].shape if "shape" in node.attr else None
    return None if shape is None or shape.unknown_rank else [None if dim.size < 0 else dim.size for dim in shape.dim]


def _is_backward(node: Any) -> bool:
    return bool(re.search(r"(^|/)gradients(_\d+)?/", node.name))


def _is_savers(graph: OldGraph, node: Any) -> bool:
    return dtype_of(node) == "string" and bool(re.match(r"(.*/)?(save(_\d+)?/|saver_filename)", node.name))
