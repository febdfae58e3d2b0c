"""Visit each node that the outputs need, once, and give each of its results a value."""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import stored_value
from conversion.deployed.graph import Graph, output_index
from conversion.deployed.inference.dropout import Dropout
from conversion.deployed.rules import operators, patterns, recurrent  # noqa: F401  (they register their rules)
from conversion.deployed.rules.attributes import attributes_of
from conversion.deployed.rules.folding import folded
from conversion.deployed.rules.operators.activations import dropout
from conversion.deployed.rules.program.nodes import Node
from conversion.deployed.rules.program.values import Constant, Operation, Refused, Tensor, Value
from conversion.deployed.rules.recurrent.frames import Frames
from conversion.deployed.rules.recurrent.loops import Loop
from conversion.deployed.rules.registry import PATTERNS, RULES, Results
from conversion.errors import Unsupported
from tf_runtime.contract import node_name

_MOST_REFUSALS = 32


@dataclass(frozen=True)
class Facts:
    """What is known of a graph beyond its nodes."""

    outputs: Collection[str] = ()
    weights: Collection[str] = ()  # the constant nodes that were learnt
    dropouts: Mapping[str, Dropout] = field(default_factory=dict)  # by the name of the Identity that each has become
    computed: Mapping[str, Constant] = field(default_factory=dict)  # by TensorFlow, where NumPy cannot


class Walk:
    def __init__(self, graph: Graph, facts: Facts, given: Mapping[str, Value]) -> None:
        self.graph, self.facts = graph, facts
        self._values: dict[str, Value] = {**facts.computed, **given}
        self._results: dict[str, Sequence[Value] | Refused] = {}  # by node
        self._named: set[Node] = set()
        self._frames = Frames(graph)
        self._loops: dict[str, Mapping[str, Value]] = {}

    def value(self, tensor: str) -> Value:
        pending, entered = [tensor], set()
        while pending:
            name = pending[-1]
            if name in self._values:
                pending.pop()
            elif node_name(name) in self._results:
                self._values[name] = self._result(name)
            elif name not in entered:
                entered.add(name)
                pending += reversed(self._needs(self.graph.node(name)))
            else:
                self._visit(self.graph.node(name))
        return self._values[tensor]

    def tensors(self) -> list[tuple[str, Tensor]]:
        """Those met so far, from the inputs on."""
        return [(name, x) for name, x in self._values.items() if isinstance(x, Tensor)]

    def _needs(self, node: NodeDef) -> list[str]:
        if node.op in kinds.EXITS:
            with contextlib.suppress(Unsupported):
                return list(self._frames.left_by(node).entering.values())
        return [] if node.op in {*kinds.MERGES, *kinds.EXITS} else self.graph.operands(node)

    def _read_results(self, node: NodeDef) -> set[int]:
        read = [name for reader in self.graph.consumers(node.name) for name in self.graph.operands(reader)]
        return {output_index(name) for name in (*read, *self.facts.outputs) if node_name(name) == node.name}

    def _left_loop(self, node: NodeDef) -> Value:
        """The whole loop is translated when the first of its results is needed."""
        frame = self._frames.left_by(node)
        if frame.name not in self._loops:
            invariant = {variable.old for variable in frame.variables if self._frames.is_invariant(variable)}
            read = {name for name in frame.exits if self._read_results(self.graph.node(name))}
            loop = Loop(frame, self.value, invariant, read)
            body = Walk(self.graph, replace(self.facts, dropouts={}), loop.given)
            self._loops[frame.name] = loop.results(body.value)
        return self._loops[frame.name][node.name]

    def _result(self, tensor: str) -> Value:
        results, index = self._results[node_name(tensor)], output_index(tensor)
        if isinstance(results, Refused):
            return results
        if index < len(results):
            return results[index]
        refused = Refused(f"its result {index} cannot be imported")
        refused.origin = Operation(self.graph.node(tensor).op, node_name(tensor), [], {})
        return refused

    def _visit(self, node: NodeDef) -> None:
        operands = [self._values.get(name) or Refused("it depends on itself") for name in self._needs(node)]
        operation = Operation(node.op, node.name, operands, attributes_of(node), self._read_results(node))
        causes = [x for x in operands if isinstance(x, Refused)]
        try:
            results = self._translated(node, operation, causes)
        except Unsupported as refusal:
            results = Refused(str(refusal), causes)
        for index, value in enumerate(results if isinstance(results, tuple) else [results]):
            if value.origin is None and value not in operands:  # a copy stays the value that it copies
                value.origin, value.index = operation, index
            if isinstance(value, Tensor):
                self._name_after(value.node, node.name)
        self._results[node.name] = results if isinstance(results, tuple | Refused) else [results]

    def _translated(self, node: NodeDef, operation: Operation, causes: list[Refused]) -> Results:
        if node.op == "Const":
            return self._constant(node)
        if node.op in kinds.EXITS:
            return self._left_loop(node)
        if node.op not in RULES:
            if causes or (result := folded(operation)) is None:
                raise Unsupported(_why_no_rule(node.op))
            return result
        if causes:
            return Refused(None, causes)
        if node.name in self.facts.dropouts and isinstance(x := operation.operands[0], Tensor):
            return dropout(x, self.facts.dropouts[node.name])
        for attempt in (folded, *PATTERNS[node.op]):
            if (result := attempt(operation)) is not None:
                return result
        return RULES[node.op](operation)

    def _constant(self, node: NodeDef) -> Constant:
        array = stored_value(node)
        if array is None:
            raise Unsupported("its value is damaged, or of a type that cannot be imported")
        if array.dtype.names:  # how NumPy holds a quantised type
            array = array.view(array.dtype[0])
        return Constant(array, frozenset([node.name] if node.name in self.facts.weights else []))

    def _name_after(self, node: Node, old_name: str) -> None:
        pending = [node]
        while pending:
            node = pending.pop()
            if node not in self._named:
                self._named.add(node)
                node.old_name = node.old_name or old_name
                pending += node.inputs


def _why_no_rule(op: str) -> str:
    if "Random" in op or op == "Multinomial":
        return "it is random, and no input turns that off"
    if re.search("Quantiz|quantiz|FakeQuant", op):
        return "it rounds activations to a few bits, which no float module repeats. Import the graph from before that"
    if op in (*kinds.SWITCHES, *kinds.MERGES, "If", "StatelessIf", "Case"):
        return "it branches on the values that are fed"
    return "there is no rule for this operator"


def refusals(values: Iterable[Value]) -> list[str]:
    """A line for each node that these values need and that cannot be imported. Many of one operator are abridged."""
    found: dict[Refused, None] = {}
    pending = [x for x in values if isinstance(x, Refused)]
    while pending:
        if (refused := pending.pop()) not in found:
            found[refused] = None
            pending += refused.causes
    reasons = {refused.origin: refused.reason for refused in found if refused.origin and refused.reason}
    by_operator = collections.defaultdict(list)
    for origin in sorted(reasons, key=lambda origin: origin.serial):
        by_operator[origin.op].append(f"{origin}: {reasons[origin]}")
    most, lines = max(_MOST_REFUSALS // max(len(by_operator), 1), 1), []
    for op, all_lines in by_operator.items():
        lines += all_lines[:most] + [f"and {len(all_lines) - most} more of {op}"] * (len(all_lines) > most)
    return lines
