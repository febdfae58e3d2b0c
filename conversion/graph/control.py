"""Branches and loops. Their bodies become TensorFlow functions, and what a body uses from outside, its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conversion.errors import Unsupported
from conversion.graph.emit import op
from conversion.graph.layout import reshape
from conversion.graph.operators import VARIANT
from conversion.graph.sizes import vector
from conversion.graph.tensor import Dim, NotConstant, Tensor, as_tensor, constant, in_order, output, serials

# Takes the step's number and the states; gives whether to go on, the next states, and the values to collect.
Step = Callable[[Tensor, list[Tensor]], tuple[Tensor | bool, Sequence[Tensor], Sequence[Tensor]]]
# A step of a loop whose length is known. It gives the next states, and the values to collect.
ScanStep = Callable[[Tensor, list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
Scan = Callable[[ScanStep, Dim, Sequence[Tensor]], tuple[list[Tensor], list[Tensor]]]  # `scan`, or one like it


@dataclass(eq=False)
class Function:
    arguments: list[Tensor]  # its own, and then what it captures
    results: list[Tensor]
    since: int  # the serial at which its body began


def bodies_of(tensor: Tensor) -> list[Function]:
    """The functions that a branch or a loop runs. Other tensors have none."""
    return [value for value in tensor.attributes.values() if isinstance(value, Function)]


def capture(node: Tensor) -> None:
    """Hands a branch or loop what its bodies use from outside, as its last inputs. A pass may have changed that."""
    bodies = bodies_of(node)
    since = bodies[0].since
    previous = [x for x in bodies[0].arguments if x.serial < since]

    def own(tensors: list[Tensor]) -> list[Tensor]:
        return tensors[: len(tensors) - len(previous)]

    loop_body = node.attributes.get("body")  # it hands what it captures on to the next turn
    results = own(loop_body.results) if loop_body else [x for body in bodies for x in body.results]
    captured = [x for x in in_order(results, since) if x.serial < since and not is_inlined(x)]
    # Outside, a pass may have replaced a captured tensor. The body goes on knowing it as it was.
    given = dict(zip(previous, node.inputs[len(own(node.inputs)) :], strict=True))
    node.inputs = [*own(node.inputs), *(given.get(x, x) for x in captured)]
    for body in bodies:
        body.arguments = [*own(body.arguments), *captured]
    if loop_body:
        loop_body.results = [*results, *captured]


def changing_shapes(tensor: Tensor) -> list[Sequence[int | None]]:
    """Those of a loop's variables, if a size changes on the way. Unless told, TensorFlow 1.15 assumes none does."""
    variables = tensor.attributes["body"].arguments if "body" in tensor.attributes else []
    changes = any(x.static_shape != start.static_shape for x, start in zip(variables, tensor.inputs, strict=False))
    return [x.static_shape for x in variables] if changes else []


def is_inlined(tensor: Tensor) -> bool:
    return tensor.is_constant and tensor.value.size <= 64


def _outside(size: Dim, since: int) -> Dim | None:
    return size if isinstance(size, int) or size.serial < since else None


def branch(condition: Tensor, *bodies: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """The results of the first of two `bodies` if the scalar `condition` holds, and otherwise of the second.

    Each is a function without arguments. Their results must agree in number, type and rank.
    """
    if condition.is_constant:
        return list(bodies[0]() if condition else bodies[1]())
    condition, since = reshape(condition, []), next(serials)
    first, second = (list(body()) for body in bodies)
    if [x.dtype for x in first] != [x.dtype for x in second]:
        raise Unsupported("its branches give results of different number or type")
    if [x.rank for x in first] != [x.rank for x in second]:
        raise NotConstant(condition)  # a rank must be known now
    then_branch, else_branch = Function([], first, since), Function([], second, since)
    node = Tensor("StatelessIf", [condition], bool, [], then_branch=then_branch, else_branch=else_branch)
    node.attributes["Tout"] = [x.dtype for x in first]
    capture(node)

    def shape(a: Tensor, b: Tensor) -> list[Dim | None]:
        return [_outside(m, since) if m == n else None for m, n in zip(a.shape, b.shape, strict=True)]

    return [output(node, index, a.dtype, shape(a, b)) for index, (a, b) in enumerate(zip(first, second, strict=True))]


class _Turn(NamedTuple):
    """One turn of a loop, as traced."""

    since: int
    number: Tensor
    states: list[Tensor]
    go_on: Tensor | bool
    following: Sequence[Tensor]
    collected: Sequence[Tensor]
    shapes: list[list[Dim | None]]  # of the states, with None for a size that changes


def _traced(step: Step, states: Sequence[Tensor]) -> _Turn:
    """Assumes that the states keep their sizes, and traces again with those freed that turn out not to."""
    shapes: list[list[Dim | None]] = [list(state.shape) for state in states]
    while True:
        since = next(serials)
        count = Tensor("Argument", [], np.int64, [])
        arguments = [Tensor("Argument", [], state.dtype, shape) for state, shape in zip(states, shapes, strict=True)]
        go_on, following, collected = step(count, arguments)
        if [(x.rank, x.dtype) for x in following] != [(x.rank, x.dtype) for x in states]:
            raise Unsupported("a value changes rank or type from one iteration to the next")
        pairs = zip(shapes, following, strict=True)
        kept = [[a if a == b else None for a, b in zip(shape, x.shape, strict=True)] for shape, x in pairs]
        if kept == shapes:
            return _Turn(since, count, arguments, go_on, following, collected, shapes)
        shapes = kept


def loop(step: Step, start: Tensor | bool, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Runs `step` while it says to go on, or never if `start` is false.

    `step` takes the step's number and the `states`. It gives whether to go on, the next states, and values to collect.
    The loop gives the last states, and each collected value stacked along a new first axis.
    """
    start, first_count = reshape(as_tensor(start), []), constant(0)
    turn = _traced(step, states)
    going = Tensor("Argument", [], bool, [])
    lists = [Tensor("Argument", [], VARIANT, []) for _ in turn.collected]
    pushed = [Tensor("TensorListPushBack", pair, VARIANT, []) for pair in zip(lists, turn.collected, strict=True)]

    # The loop's variables, in order: whether to go on, the count, the states, and a list for each collected value.
    initial = [start, first_count, *states, *map(_empty_list, turn.collected)]
    variables = [going, turn.number, *turn.states, *lists]
    results = [reshape(as_tensor(turn.go_on), []), turn.number + 1, *turn.following, *pushed]
    cond, body = Function(variables, [going], turn.since), Function(variables, results, turn.since)
    node = Tensor("StatelessWhile", initial, bool, [], cond=cond, body=body)
    capture(node)

    steps = output(node, 1, np.int64, [])
    last = [output(node, 2 + index, x.dtype, turn.shapes[index]) for index, x in enumerate(states)]
    handles = [output(node, 2 + len(states) + index, VARIANT, []) for index in range(len(lists))]
    return last, [_stacked(handle, steps, x, turn.since) for handle, x in zip(handles, turn.collected, strict=True)]


def _empty_list(element: Tensor) -> Tensor:
    any_shape = no_limit = np.int32(-1)
    return op("EmptyTensorList", any_shape, no_limit, shape=[], dtype=VARIANT, element_dtype=element.dtype)


def _stacked(handle: Tensor, steps: Tensor, element: Tensor, since: int) -> Tensor:
    shape = [_outside(size, since) for size in element.shape]
    element_shape = vector([-1 if size is None else size for size in shape], np.int32)
    return Tensor("TensorListStack", [handle, element_shape], element.dtype, [steps, *shape])


def scan(step: ScanStep, length: Dim, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """A `loop` of `length` steps from `states`. Its `step` gives only the next states and the values to collect."""
    last, stacked = loop(lambda count, now: (count + 1 < length, *step(count, now)), length > 0, states)
    return last, [op("Identity", x, shape=[length, *x.shape[1:]]) for x in stacked]
