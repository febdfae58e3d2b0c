"""Put each function's nodes in the place of its call, so that there is one flat graph to read.

`If` and `While` become the Switch, Merge, Enter and Exit nodes that TensorFlow 1 wrote, as TensorFlow itself makes them
before it runs a graph. A call stays as an IdentityN of its results, so the tensors that clients fetch keep their names.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.function_pb2 import FunctionDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.files.validation import require_no_cycle, require_well_formed
from conversion.deployed.graph import Graph, control_inputs, number_in, operands, typed_node
from tf_runtime.child import TensorFlow
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_CONDITIONALS = {"If", "StatelessIf"}
_LOOPS = {"While", "StatelessWhile"}
_MOST_NODES = 2_000_000
_MOST_DEPTH = 100

# For each operator: the name of each result, and the attribute that says how many tensors it is, if it is a list.
ResultTable = Mapping[str, Sequence[Sequence[str]]]


def inlined(graph: Graph, tensorflow: TensorFlow) -> Graph:
    functions = {function.signature.name: function for function in graph.header.library.function}
    if not any(node.op in {*_CALLS, *_CONDITIONALS, *_LOOPS} or node.op in functions for node in graph):
        return graph
    operators = sorted({node.op for function in functions.values() for node in function.node_def})
    inliner = _Inliner(functions, tensorflow.call("name_results", operators=operators)[0], set(graph.nodes))
    for node in graph:
        inliner.add(node, _Place(anchor=None, depth=0))
    require_well_formed(inliner.nodes, "one of the graph's functions")
    flat = graph.with_nodes(inliner.nodes)
    require_no_cycle(flat)
    return flat


@dataclass(frozen=True)
class _Place:
    anchor: str | None  # a node with no input of its own runs in a branch or a loop only if it waits for a node there
    depth: int


@dataclass(frozen=True)
class _Body:
    results: list[str]
    effects: list[str]  # control inputs for the nodes that must run whether or not a result needs them


class _Inliner:
    def __init__(self, functions: Mapping[str, FunctionDef], results: ResultTable, taken: set[str]) -> None:
        self._functions, self._results, self._taken = functions, results, taken
        self.nodes: list[NodeDef] = []

    def add(self, node: NodeDef, place: _Place) -> None:
        if place.depth > _MOST_DEPTH or len(self.nodes) > _MOST_NODES:
            raise InputError(
                f"the graph's functions go past the limit of {_MOST_DEPTH} levels or {_MOST_NODES:,} nodes"
            )
        if node.op in _CONDITIONALS:
            self._add_conditional(node, place)
        elif node.op in _LOOPS:
            self._add_loop(node, place)
        elif node.op in _CALLS or self._is_direct_call(node):
            function = self._function(node, "f") if node.op in _CALLS else self._functions[node.op]
            body = self._add_body(function, node.name, operands(node), place)
            self._add_results(node, body.results, _types(function.signature.output_arg), body.effects)
        else:
            self.nodes.append(node)

    def _is_direct_call(self, node: NodeDef) -> bool:
        """An operator wins over a function of its name."""
        return node.op in self._functions and node.op not in self._results

    def _add_conditional(self, node: NodeDef, place: _Place) -> None:
        branches = [self._function(node, "else_branch"), self._function(node, "then_branch")]
        predicate, *arguments = operands(node) or [""]
        if node.attr["Tcond"].type != types_pb2.DT_BOOL:
            cast = self._new(
                node, "predicate", "Cast", [predicate], SrcT=node.attr["Tcond"].type, DstT=types_pb2.DT_BOOL
            )
            predicate = cast
        switches = [
            self._new(node, "Switch", "Switch", [argument, predicate], T=code)
            for argument, code in zip(arguments, _types(branches[0].signature.input_arg), strict=False)
        ]
        pivot = self._new(node, "pivot", "Switch", [predicate, predicate], T=types_pb2.DT_BOOL)
        bodies, finished = [], []
        for side, function in enumerate(branches):
            anchor = self._new(node, "branch", "Identity", [f"{pivot}:{side}"], T=types_pb2.DT_BOOL)
            taken = [f"{switch}:{side}" for switch in switches]
            bodies.append(self._add_body(function, f"{node.name}/{side}", taken, _Place(anchor, place.depth)))
            finished.append(self._new(node, "finished", "Identity", [anchor, *bodies[-1].effects], T=types_pb2.DT_BOOL))
        codes = _types(branches[0].signature.output_arg)
        merges = [
            self._new_merge(node, [otherwise, then], code)
            for otherwise, then, code in zip(bodies[0].results, bodies[1].results, codes, strict=False)
        ]
        self._add_results(node, merges, codes, ["^" + self._new_merge(node, finished, types_pb2.DT_BOOL)])

    def _add_loop(self, node: NodeDef, place: _Place) -> None:
        condition, step = self._function(node, "cond"), self._function(node, "body")
        starts, codes = operands(node), _types(step.signature.input_arg)
        if not len(starts) == len(codes) == len(step.signature.output_arg):
            raise InputError(f"the graph is malformed: the body of {node.name} does not fit its operands")
        changing = [index for index in range(len(starts)) if not _is_passed_through(step, index)] or [0]
        values = [
            self._new_enter(node, start, code, is_constant=index not in changing)
            for index, (start, code) in enumerate(zip(starts, codes, strict=True))
        ]
        merges = {}
        for index in changing:
            values[index] = self._new_merge(node, [values[index], ""], codes[index])
            merges[index] = self.nodes[-1]

        test = self._add_body(condition, f"{node.name}/cond", values, _Place(values[changing[0]], place.depth))
        goes_on = self._new(node, "LoopCond", "LoopCond", test.results[:1])
        ends = list(starts)
        for index in changing:
            switch = self._new(node, "Switch", "Switch", [values[index], goes_on], T=codes[index])
            ends[index] = self._new(node, "Exit", "Exit", [switch], T=codes[index])
            values[index] = self._new(node, "Identity", "Identity", [f"{switch}:1"], T=codes[index])

        anchor = values[changing[0]]
        body = self._add_body(step, f"{node.name}/body", values, _Place(anchor, place.depth))
        for index in changing:
            inputs = [body.results[index], f"^{anchor}", *body.effects]
            merges[index].input[1] = self._new(node, "NextIteration", "NextIteration", inputs, T=codes[index])
        self._add_results(node, ends, codes, [])

    def _add_body(self, function: FunctionDef, scope: str, arguments: Sequence[str], place: _Place) -> _Body:
        parameters = [argument.name for argument in function.signature.input_arg]
        if len(parameters) != len(arguments):
            raise InputError(f"the graph is malformed: {scope} does not give its function the operands that it takes")
        given = dict(zip(parameters, arguments, strict=True))
        originals = {node.name: node for node in function.node_def}
        names = {name: self._fresh(f"{scope}/{name}") for name in originals}

        def translated(reference: str) -> str:
            name, _, result = reference.lstrip("^").partition(":")
            if name not in given and name not in names:
                raise InputError(f"the graph is malformed: its function {function.signature.name} lacks {name}")
            if reference.startswith("^"):
                return "^" + (names.get(name) or node_name(given[name]))
            return given[name] if name in given and not result else self._result(names, originals, name, result)

        effects = [f"^{name}" for name in function.control_ret.values() if name in names]
        for original in function.node_def:
            node = NodeDef(name=names[original.name], op=original.op, input=map(translated, original.input))
            node.MergeFrom(NodeDef(attr=original.attr))
            if place.anchor and not self._is_in_step(node, given):
                node.input.append(f"^{place.anchor}")
            self.add(node, _Place(place.anchor, place.depth + 1))
        results = [translated(function.ret.get(result.name, "")) for result in function.signature.output_arg]
        acting = [name for name in effects if self._may_act(originals[name[1:]])]
        return _Body(results, [translated(name) for name in acting])

    def _is_in_step(self, node: NodeDef, given: Mapping[str, str]) -> bool:
        """Whether it runs only when its branch or step does. An argument may be a constant of the whole loop."""
        return any(name not in given.values() for name in node.input if not name.startswith("^"))

    def _may_act(self, node: NodeDef) -> bool:
        calls = node.op in {*_CALLS, *_CONDITIONALS, *_LOOPS} or node.op in self._functions
        return calls or bool(kinds.WRITES_VARIABLE.fullmatch(node.op) or kinds.FILLS_TABLE.fullmatch(node.op))

    def _result(self, names: Mapping[str, str], nodes: Mapping[str, NodeDef], name: str, result: str) -> str:
        """A function spells a tensor `node:result:place`, and a graph `node:index`."""
        wanted, _, place = result.partition(":")
        node, index = nodes.get(name, NodeDef()), 0
        called = self._functions[node.op].signature.output_arg if self._is_direct_call(node) else ()
        for each, counted_by in self._results.get(node.op) or [(argument.name, "") for argument in called]:
            if each == wanted and (place or "0").isdecimal():
                index += int(place or 0)
                return f"{names[name]}:{index}" if index else names[name]
            has_count = counted_by in node.attr
            index += number_in(node, counted_by) or len(node.attr[counted_by].list.type) if has_count else 1
        raise InputError(f"this TensorFlow does not know the result {wanted} of {name} ({node.op}) in the graph")

    def _function(self, node: NodeDef, attribute: str) -> FunctionDef:
        name = node.attr[attribute].func.name
        if name not in self._functions:
            raise InputError(f"the graph is malformed: {node.name} calls the function {name}, which it lacks")
        return self._functions[name]

    def _add_results(self, call: NodeDef, results: list[str], codes: list[int], effects: list[str]) -> None:
        node = NodeDef(name=call.name, op="IdentityN" if results else "NoOp")
        node.input.extend([*results, *effects, *control_inputs(call)])
        if results:
            node.attr["T"].list.type.extend(codes)
            if "_output_shapes" in call.attr:
                node.attr["_output_shapes"].CopyFrom(call.attr["_output_shapes"])
        self.nodes.append(node)

    def _new(self, owner: NodeDef, name: str, op: str, inputs: Sequence[str], **types: int) -> str:
        self.nodes.append(typed_node(self._fresh(f"{owner.name}/{name}"), op, inputs, **types))
        return self.nodes[-1].name

    def _new_merge(self, owner: NodeDef, inputs: Sequence[str], code: int) -> str:
        name = self._new(owner, "Merge", "Merge", inputs, T=code)
        self.nodes[-1].attr["N"].i = len(inputs)
        return name

    def _new_enter(self, loop: NodeDef, start: str, code: int, is_constant: bool) -> str:
        name = self._new(loop, "Enter", "Enter", [start], T=code)
        self.nodes[-1].attr["frame_name"].s = loop.name.encode()
        self.nodes[-1].attr["is_constant"].b = is_constant
        return name

    def _fresh(self, wanted: str) -> str:
        candidates = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(1)))
        name = next(name for name in candidates if name not in self._taken)
        self._taken.add(name)
        return name


def _types(arguments: Sequence[NodeDef]) -> list[int]:
    return [argument.type for argument in arguments]


def _is_passed_through(step: FunctionDef, index: int) -> bool:
    """Whether the loop's body gives this value back unchanged, as it does its weights."""
    copies = {node.name: node.input[0] for node in step.node_def if node.op == "Identity" and node.input}
    reference = step.ret.get(step.signature.output_arg[index].name, "")
    while node_name(reference) in copies:
        reference = copies.pop(node_name(reference))
    return reference == step.signature.input_arg[index].name
