"""Apply a step along sequences: as PyTorch's layers if it is made of their cells, or else as a cell of its own."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conversion.deployed.rules.operators.activations import POINTWISE_FUNCTIONS
from conversion.deployed.rules.program.layout import arranged, plain
from conversion.deployed.rules.program.nodes import Cell, Input, Node, call, in_order, item
from conversion.deployed.rules.program.sizes import Dim
from conversion.deployed.rules.program.values import Tensor, Value, scalar
from conversion.deployed.rules.recurrent.cells import ROWS
from conversion.deployed.rules.recurrent.layers import Recurrence, cell_behind, recurrence, states_of

_BATCH_FIRST = (1, 0, 2)  # of a sequence that the old graph has with time first


@dataclass(frozen=True)
class State:
    first: Value
    old: Tensor  # what the step takes
    new: Value  # and what it gives
    is_read: bool = True  # after the last step


@dataclass(frozen=True)
class Body:
    steps: Dim
    inputs: dict[Tensor, Tensor]  # each sequence, with time first, and the entry of it that the step takes
    states: list[State]
    outputs: list[Value]


@dataclass(frozen=True)
class Scanned:
    last_states: Sequence[Value]
    outputs: Sequence[Tensor]  # with time first


def as_own_cell(body: Body, name: str) -> Scanned:
    takes = [*(state.old.node for state in body.states), *(entry.node for entry in body.inputs.values())]
    gives = [arranged(x, plain(x.rank)) for x in (*(state.new for state in body.states), *body.outputs)]
    others = _from_outside(takes, gives)
    cell = Node(Cell([*takes, *others], gives), old_name=name)
    firsts = [arranged(state.first, plain(state.old.rank)) for state in body.states]
    sequences = [arranged(x, plain(x.rank)) for x in body.inputs]
    results = call("helpers.scan", cell, firsts, sequences, *([others] if others else []))
    outer = {entry.shape[0]: x.shape[1] for x, entry in body.inputs.items() if entry.rank}

    def result(place: int, shape: Sequence[Dim | None], dtype: np.dtype) -> Tensor:
        return Tensor(item(results, place), plain(len(shape)), shape, dtype)

    last_states = [result(place, state.first.shape, state.old.dtype) for place, state in enumerate(body.states)]
    outputs = [
        result(place, [body.steps, *(n if isinstance(n, int) else outer.get(n) for n in x.shape)], x.dtype)
        for place, x in enumerate(body.outputs, len(last_states))
    ]
    return Scanned(last_states, outputs)


def _from_outside(takes: Collection[Node], gives: Sequence[Node]) -> list[Node]:
    """What the step reads that is the same at every step, but depends on the network's inputs."""
    varying, fed = set(takes), set[Node]()
    nodes = in_order(gives)
    for node in nodes:
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
        elif node not in varying and (isinstance(node.target, Input) or not fed.isdisjoint(node.inputs)):
            fed.add(node)
    read = [*(source for node in nodes if node in varying for source in node.inputs), *gives]
    return list(dict.fromkeys(node for node in read if node in fed))


class _OwnCellNeeded(Exception):
    pass


def as_layers(body: Body, lengths: Value | None = None) -> Scanned | None:
    """With `lengths`, the outputs past a sequence's end are zeros, and its last states are those at its end."""
    if any(x.rank != 3 for x in body.inputs) or any(x.rank != 2 for x in body.outputs):
        return None
    layers = _Layers(body, lengths)
    try:
        return Scanned(list(map(layers.last, body.states)), list(map(layers.output, body.outputs)))
    except _OwnCellNeeded:
        return None


class _Layers:
    def __init__(self, body: Body, lengths: Value | None) -> None:
        self._body = body
        self._lengths = None if lengths is None else arranged(lengths, [0])
        self._sequences = {entry.node: arranged(x, _BATCH_FIRST) for x, entry in body.inputs.items()}
        self._states = {state.old.node: state for state in body.states}
        self._recurrences: dict[Node, Recurrence] = {}
        self._batch = next((x.shape[1] for x in body.inputs), None)

    def output(self, x: Value) -> Tensor:
        node = self._over_time(arranged(x, ROWS))
        if self._lengths:
            node = call("helpers.mask_sequences", node, self._lengths)
        width = x.shape[1] if isinstance(x.shape[1], int) else None
        return Tensor(node, _BATCH_FIRST, [self._body.steps, self._batch, width], x.dtype)

    def last(self, state: State) -> Value:
        if not state.is_read:
            return state.first
        found = cell_behind(arranged(state.new, ROWS)) if state.new.rank == 2 else None
        if found is None or (self._lengths and found[1]):  # no layer gives a cell state from before its last step
            raise _OwnCellNeeded
        whole = self._recurrence(found[0])
        node = self._at_end(whole.outputs, state) if self._lengths else whole.last_states[found[1]]
        return Tensor(node, ROWS, [self._batch, state.new.shape[1]], state.new.dtype)

    def _at_end(self, outputs: Node, state: State) -> Node:
        first = [] if scalar(state.first) == 0 else [arranged(state.first, ROWS)]
        return call("helpers.last_steps", outputs, self._lengths, *first)

    def _over_time(self, node: Node) -> Node:
        """What `node` is at every step, as [batch, time, features]."""
        if node not in self._sequences:
            self._sequences[node] = self._lifted(node)
        return self._sequences[node]

    def _lifted(self, node: Node) -> Node:
        if (found := cell_behind(node)) and not found[1]:
            return self._recurrence(found[0]).outputs
        if node.kind in (*POINTWISE_FUNCTIONS, "nn.Linear", "nn.Dropout", "operator.add", "operator.mul"):
            return replace(
                node, arguments=tuple(self._over_time(x) if isinstance(x, Node) else x for x in node.arguments)
            )
        raise _OwnCellNeeded

    def _recurrence(self, cell: Node) -> Recurrence:
        if cell not in self._recurrences:
            states = [self._states[node] for node in states_of(cell) if node in self._states]
            gets_its_own = [cell_behind(arranged(state.new, ROWS)) for state in states]
            if not states or gets_its_own != [(cell, place) for place in range(len(states_of(cell)))]:
                raise _OwnCellNeeded
            are_zeros = all(scalar(state.first) == 0 for state in states)
            firsts = [] if are_zeros else [arranged(state.first, ROWS) for state in states]
            self._recurrences[cell] = recurrence(cell, self._over_time(cell.source), firsts)
        return self._recurrences[cell]
