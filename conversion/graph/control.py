"""Branches and loops. Their bodies become TensorFlow functions, and what a body uses from outside, its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from conversion.errors import Unsupported
from conversion.graph.emit import op
from conversion.graph.layout import reshape
from conversion.graph.operators import VARIANT
from conversion.graph.optimise import optimise
from conversion.graph.sizes import vector
from conversion.graph.tensor import Dim, NotConstant, Tensor, as_tensor, constant, in_order, output, serials

# Takes the step's number and the states; gives whether to go on, the next states, and the values to collect.
Step = Callable[[Tensor, list[Tensor]], tuple[Tensor | bool, Sequence[Tensor], Sequence[Tensor]]]


@dataclass(eq=False)
class Function:
    arguments: list[Tensor]
    results: list[Tensor]
    since: int  # the serial at which its body began


def bodies_of(tensor: Tensor) -> list[Function]:
    """The functions that a branch or a loop runs. Other tensors have none."""
    return [value for value in tensor.attributes.values() if isinstance(value, Function)]


def _captured(results: Sequence[Tensor], since: int) -> list[Tensor]:
    return [tensor for tensor in in_order(results, since) if tensor.serial < since and not is_inlined(tensor)]


def is_inlined(tensor: Tensor) -> bool:
    return tensor.is_constant and tensor.value.size <= 64


def _outside(size: Dim, since: int) -> Dim | None:
    return size if isinstance(size, int) or size.serial < since else None


def branch(condition: Tensor, *bodies: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """Runs the first body if `condition` holds, otherwise the second."""
    if condition.is_constant:
        return list(bodies[0]() if condition else bodies[1]())
    condition, since = reshape(condition, []), next(serials)
    first, second = (optimise(body(), since) for body in bodies)
    if [x.rank for x in first] != [x.rank for x in second]:
        raise NotConstant(condition)  # a rank must be known now
    captured = _captured([*first, *second], since)
    then_branch, else_branch = Function(captured, first, since), Function(captured, second, since)
    node = Tensor("StatelessIf", [condition, *captured], bool, [], then_branch=then_branch, else_branch=else_branch)
    node.attributes["Tout"] = [x.dtype for x in first]

    def shape(a: Tensor, b: Tensor) -> list[Dim | None]:
        return [_outside(m, since) if m == n else None for m, n in zip(a.shape, b.shape, strict=True)]

    return [output(node, index, a.dtype, shape(a, b)) for index, (a, b) in enumerate(zip(first, second, strict=True))]


def loop(step: Step, start: Tensor | bool, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Gives the last states, and each collected value stacked along a new first axis."""
    shapes: list[list[Dim | None]] = [list(state.shape) for state in states]
    while True:  # assume that the states keep their sizes, and free those that turn out not to
        since = next(serials)
        going, count = Tensor("Argument", [], bool, []), Tensor("Argument", [], np.int64, [])
        arguments = [Tensor("Argument", [], state.dtype, shape) for state, shape in zip(states, shapes, strict=True)]
        go_on, following, collected = step(count, arguments)
        if [x.rank for x in following] != [x.rank for x in states]:
            raise Unsupported("a value changes rank from one iteration to the next")
        pairs = zip(shapes, following, strict=True)
        kept = [[a if a == b else None for a, b in zip(shape, x.shape, strict=True)] for shape, x in pairs]
        if kept == shapes:
            break
        shapes = kept
    lists = [Tensor("Argument", [], VARIANT, []) for _ in collected]
    pushed = [Tensor("TensorListPushBack", pair, VARIANT, []) for pair in zip(lists, collected, strict=True)]
    results = optimise([reshape(as_tensor(go_on), []), count + 1, *following, *pushed], since)
    captured = _captured(results, since)
    variables = [going, count, *arguments, *lists, *captured]
    empty = [
        op("EmptyTensorList", np.int32(-1), np.int32(-1), shape=[], dtype=VARIANT, element_dtype=x.dtype)
        for x in collected
    ]
    inputs = [reshape(as_tensor(start), []), constant(0), *states, *empty, *captured]
    cond, body = Function(variables, [going], since), Function(variables, [*results, *captured], since)
    node = Tensor("StatelessWhile", inputs, bool, [], cond=cond, body=body)
    last = [output(node, 2 + index, x.dtype, shapes[index]) for index, x in enumerate(states)]
    steps = output(node, 1, np.int64, [])
    return last, [
        _stacked(output(node, 2 + len(states) + index, VARIANT, []), steps, x, since)
        for index, x in enumerate(collected)
    ]


def _stacked(handle: Tensor, steps: Tensor, element: Tensor, since: int) -> Tensor:
    shape = [_outside(size, since) for size in element.shape]
    element_shape = vector([-1 if size is None else size for size in shape], np.int32)
    return Tensor("TensorListStack", [handle, element_shape], element.dtype, [steps, *shape])


def scan(
    step: Callable[[Tensor, list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]],
    length: Dim,
    states: Sequence[Tensor],
) -> tuple[list[Tensor], list[Tensor]]:
    """A loop of `length` steps."""
    last, stacked = loop(lambda count, now: (count + 1 < length, *step(count, now)), length > 0, states)
    return last, [op("Identity", x, shape=[length, *x.shape[1:]]) for x in stacked]
