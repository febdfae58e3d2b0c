"""A loop that takes one step for each entry of its sequences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from conversion.deployed.rules.patterns.matching import Op, Tree, matches
from conversion.deployed.rules.program import sizes
from conversion.deployed.rules.program.layout import as_tensor
from conversion.deployed.rules.program.nodes import call, in_order
from conversion.deployed.rules.program.sizes import Dim
from conversion.deployed.rules.program.slices import along_axis
from conversion.deployed.rules.program.values import (
    Constant,
    Operation,
    Refused,
    Sizes,
    Tensor,
    Value,
    dims,
    scalar,
    sizes_or_constant,
)
from conversion.deployed.rules.recurrent.arrays import Array, Step, stand_in
from conversion.deployed.rules.recurrent.cells import LOOP_STATE, over_batch
from conversion.deployed.rules.recurrent.frames import Frame, Variable
from conversion.deployed.rules.recurrent.scanning import Body, Scanned, State, as_layers, as_own_cell
from conversion.errors import Unsupported

Evaluate = Callable[[str], Value]
# How dynamic_rnn stops at the longest sequence of a batch.
_UP_TO_LONGEST = Op(
    "Minimum", "steps", [Op("Maximum", "one", Op("Max", "lengths", "axes")), Op("Max", "lengths", "axes")]
)


class Loop:
    def __init__(self, frame: Frame, outside: Evaluate, invariant: Collection[str], read: Collection[str]) -> None:
        """`invariant` has the `old` tensors of the variables that never change, and `read` the exits that are used."""
        self._frame, self._read, self._step = frame, read, Step()
        self._first = {variable.old: outside(variable.first) for variable in frame.variables}
        self._changing = [variable for variable in frame.variables if variable.old not in invariant]
        self.given = {tensor: outside(source) for tensor, source in frame.entering.items()}
        for variable in frame.variables:
            first = self._first[variable.old]
            inside = first if variable.old in invariant else self._stand_in(first)
            self.given[variable.in_condition] = self.given[variable.old] = inside

    def _stand_in(self, first: Value) -> Value:
        if isinstance(first, Array | Refused):
            return first
        if isinstance(first, Constant) and first.dtype.kind == "i" and not first.rank and first.array == 0:
            return self._step
        shape = first.shape if isinstance(first, Tensor) or first.rank < 2 else (None, *first.shape[1:])
        state = stand_in("state", shape, first.dtype)
        state.origin = Operation(LOOP_STATE, "", [], {})
        return state

    def results(self, inside: Evaluate) -> Mapping[str, Value]:
        """By the name of each Exit. `inside` gives the values in the body, from those in `given`."""
        news = {variable.old: inside(variable.new) for variable in self._changing}
        condition = inside(self._frame.condition)
        if causes := [x for x in (*news.values(), condition) if isinstance(x, Refused)]:
            return {name: Refused(None, causes) for name in self._frame.exits}
        counters = [variable for variable in self._changing if self.given[variable.old] is self._step]
        arrays = [variable for variable in self._changing if isinstance(self.given[variable.old], Array)]
        states = [variable for variable in self._changing if variable not in (*counters, *arrays)]
        for counter in counters:
            self._require_counting(news[counter.old])
        steps, lengths = self._count_steps(condition)
        written = [self._written(news[variable.old], steps) for variable in arrays]
        inputs = {
            along_axis(x, 0, slice(steps)) if x.shape[0] != steps else x: entry for x, entry in self._step.reads.items()
        }
        if not inputs:
            raise Unsupported("its loop reads no sequence")
        rows = along_axis(next(iter(inputs)), 0, 0)
        body = Body(steps, inputs, [self._state(v, news[v.old], rows) for v in states], [entry for entry, _ in written])

        scanned = self._scanned(body, lengths)
        lasts = self._first | {variable.old: sizes_or_constant(steps, np.int32) for variable in counters}
        lasts |= {variable.old: last for variable, last in zip(states, scanned.last_states, strict=True)}
        for variable, (_, keeps_last), stacked in zip(arrays, written, scanned.outputs, strict=True):
            kept = along_axis(stacked, 0, slice(-1, None)) if keeps_last else stacked
            kept = Tensor(kept.node, kept.order, [1 if keeps_last else steps, *kept.shape[1:]], kept.dtype)
            lasts[variable.old] = Array(kept.shape[0], kept)
        return {name: lasts[variable.old] for variable in self._frame.variables for name in variable.exits}

    def _state(self, variable: Variable, new: Value, rows: Value) -> State:
        first, old = self._first[variable.old], as_tensor(self.given[variable.old])
        if new.rank != old.rank or any(
            isinstance(n, int) and n != m for n, m in zip(old.shape[1:], new.shape[1:], strict=True)
        ):
            raise Unsupported("a state of its loop changes its shape")
        return State(
            over_batch(first, rows) if first.rank > 1 else first,
            old,
            new,
            is_read=any(name in self._read for name in variable.exits),
        )

    def _require_counting(self, new: Value) -> None:
        if not any(scalar(found["one"]) == 1 for found in matches(Op("Add", "step", "one"), new, {"step": self._step})):
            raise Unsupported("its loop has a counter that does not go up by one")

    def _written(self, array: Value, steps: Dim) -> tuple[Value, bool]:
        if (
            not isinstance(array, Array)
            or array.entry is None
            or not (array.keeps_last or _may_equal(array.size, steps))
        ):
            raise Unsupported("its loop does not fill an array step by step")
        return array.entry, array.keeps_last

    def _count_steps(self, condition: Value) -> tuple[Dim, Value | None]:
        """Also gives the lengths of the sequences, if the loop stops at the longest."""
        limits, lengths = [], None
        for limit in self._limits(condition):
            if found := next(matches(_UP_TO_LONGEST, limit), None) if isinstance(limit, Tensor) else None:
                limit, lengths = found["steps"], found["lengths"]
            if not isinstance(limit, Constant | Sizes):
                raise Unsupported("the values that are fed decide how often its loop runs")
            limits += dims(limit)
        return functools.reduce(sizes.minimum, dict.fromkeys(limits)), lengths

    def _limits(self, condition: Value) -> list[Value]:
        if condition.op == "LogicalAnd":
            return [limit for part in condition.operands if scalar(part) != 1 for limit in self._limits(part)]
        if condition.op != "Less" or condition.operands[0] is not self._step:
            raise Unsupported("the values that are fed decide how often its loop runs")
        return [condition.operands[1]]

    def _scanned(self, body: Body, longest_of: Value | None) -> Scanned:
        unmasked, lengths = _without_masks(body, self._step)
        if longest_of is not None and longest_of is not lengths:
            raise Unsupported("its loop stops at the longest sequence, but does not leave the shorter ones as they are")
        if scanned := as_layers(unmasked, lengths):
            return scanned
        results = [as_tensor(x).node for x in (*body.outputs, *(state.new for state in body.states))]
        if self._step.node in in_order(results):
            device = call("Tensor.device", next(iter(body.inputs)).node)
            counts = Tensor(
                call("torch.arange", body.steps, dtype=np.dtype(np.int32), device=device), [0], [body.steps], np.int32
            )
            body = replace(body, inputs=body.inputs | {counts: self._step})
        return as_own_cell(body, self._frame.name.removesuffix("LoopCond") + "Exit")


def _may_equal(a: Dim, b: Dim) -> bool:
    return a == b or not (isinstance(a, int) and isinstance(b, int))


def _without_masks(body: Body, step: Step) -> tuple[Body, Value | None]:
    """Past a sequence's end, dynamic_rnn keeps each state and gives zeros. Gives the rest, and the lengths."""
    ended = Op("GreaterEqual", "step", "lengths")
    masking: Tree = [Op("Select", ended, "kept", "new"), Op("SelectV2", ended, "kept", "new")]
    results: Sequence[Value] = [*(state.new for state in body.states), *body.outputs]
    found = [each for x in results if (each := next(matches(masking, x, {"step": step}), None))]
    if not found or len(found) < len(results) or len({each["lengths"] for each in found}) > 1:
        return body, None
    of_states, of_outputs = found[: len(body.states)], found[len(body.states) :]
    keeps_states = all(each["kept"] is state.old for each, state in zip(of_states, body.states, strict=True))
    if not keeps_states or any(scalar(each["kept"]) != 0 for each in of_outputs) or found[0]["lengths"].rank != 1:
        return body, None
    states = [replace(state, new=each["new"]) for each, state in zip(of_states, body.states, strict=True)]
    return replace(body, states=states, outputs=[each["new"] for each in of_outputs]), found[0]["lengths"]
