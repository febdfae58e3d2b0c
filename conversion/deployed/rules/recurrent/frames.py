"""The nodes that make up one of TensorFlow's loops.

Enter -> Merge -> Switch -> (body) -> NextIteration -> back to Merge
           |        |  '--> Exit
      (condition) -> LoopCond
"""

from __future__ import annotations

import collections
import functools
from dataclasses import dataclass

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.graph import Graph, output_index, text_in
from conversion.errors import Unsupported


@dataclass(frozen=True)
class Variable:
    """The tensors that hold it."""

    first: str
    in_condition: str
    old: str
    new: str
    exits: list[str]  # nodes


@dataclass(frozen=True)
class Frame:
    name: str  # of its LoopCond
    condition: str
    variables: list[Variable]
    entering: dict[str, str]  # each tensor that comes in from outside, by the result of its Enter

    @property
    def exits(self) -> list[str]:
        return [name for variable in self.variables for name in variable.exits]


class Frames:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._found: dict[str, Frame] = {}

    def left_by(self, exit_node: NodeDef) -> Frame:
        graph = self._graph
        switch = graph.node(graph.operands(exit_node)[0])
        condition = graph.node(graph.operands(switch)[-1]) if switch.op in kinds.SWITCHES else switch
        if condition.op != "LoopCond":
            raise Unsupported("it does not leave a loop as TensorFlow writes them")
        if condition.name not in self._found:
            variables = [self._variable(node) for node in graph.consumers(condition.name) if node.op in kinds.SWITCHES]
            merge = graph.node(variables[0].in_condition)
            [name] = [text_in(node, "frame_name") for node in self._sources(merge, kinds.ENTERS)]
            entering = {f"{node.name}:0": graph.operands(node)[0] for node in self._enters[name]}
            self._found[condition.name] = Frame(condition.name, graph.operands(condition)[0], variables, entering)
        return self._found[condition.name]

    def is_invariant(self, variable: Variable) -> bool:
        """A loop that was a function passes even its weights from each step to the next."""
        tensor = variable.new
        while tensor != variable.old and (node := self._graph.node(tensor)).op in {*kinds.COPIES, "IdentityN"}:
            tensor = self._graph.operands(node)[output_index(tensor)]
        return tensor == variable.old

    def _variable(self, switch: NodeDef) -> Variable:
        graph = self._graph
        merge = graph.node(graph.operands(switch)[0])
        enters, repeats = self._sources(merge, kinds.ENTERS), self._sources(merge, {"NextIteration"})
        if len(enters) != 1 or len(repeats) != 1:
            raise Unsupported("it does not leave a loop as TensorFlow writes them")
        exits = [node.name for node in graph.consumers(switch.name) if node.op in kinds.EXITS]
        first, new = graph.operands(enters[0])[0], graph.operands(repeats[0])[0]
        return Variable(first, f"{merge.name}:0", f"{switch.name}:1", new, exits)

    def _sources(self, node: NodeDef, operators: set[str]) -> list[NodeDef]:
        return [source for source in map(self._graph.node, self._graph.operands(node)) if source.op in operators]

    @functools.cached_property
    def _enters(self) -> dict[str, list[NodeDef]]:
        by_frame = collections.defaultdict(list)
        for node in self._graph:
            if node.op in kinds.ENTERS:
                by_frame[text_in(node, "frame_name")].append(node)
        return by_frame
