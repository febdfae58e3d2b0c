"""If, Loop, Scan, and our own checks. A graph attribute reaches its rule as a Python function that lowers it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conversion import graph as g
from conversion.errors import Invalid, Unsupported
from conversion.graph import Tensor
from conversion.lowering.names import OWN_DOMAIN
from conversion.lowering.parameters import Body, Value
from conversion.lowering.registry import lowers


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) != len(values):
        raise Unsupported("it carries a sequence or an optional value")
    return tensors


@lowers("If")
def if_(condition: Tensor, /, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    if condition.is_constant:
        return tuple(then_branch() if condition else else_branch())
    return tuple(g.branch(condition, lambda: _tensors(then_branch()), lambda: _tensors(else_branch())))


@lowers("Require", domain=OWN_DOMAIN)
def require(x: Tensor, holds: Tensor, /, *, message: str) -> Tensor:
    return g.require(x, holds, message)


@lowers("FedShape", domain=OWN_DOMAIN)
def fed_shape(x: Tensor, /) -> Tensor:
    """The shape as it is fed. Lowering takes axes of one name to be equal, which is what has to be checked."""
    source, layout = g.stored(x)
    shape = g.op("Shape", source, shape=[x.rank], dtype=np.int64)
    return g.vector([shape[place] for place in layout])


@lowers("Loop")
def loop(
    most: Tensor | None = None, condition: Tensor | None = None, /, *states: Value, body: Body
) -> tuple[Tensor, ...]:
    def allowed(count: Tensor, wanted: Tensor | None) -> Tensor:
        going = g.constant(True) if condition is None or wanted is None else g.reshape(wanted, [])
        return going if most is None else going & (count < g.reshape(most, []))

    def step(count: Tensor, now: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        results = _tensors(body(count, g.constant(True), *now))
        if not results:
            raise Invalid("its body has no outputs")
        wanted = results.pop(0)
        return allowed(count + 1, wanted), results[: len(now)], results[len(now) :]

    last, collected = g.loop(step, allowed(g.constant(0), condition), _tensors(states))
    return *last, *collected


@lowers("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise Invalid(f"it scans {num_scan_inputs} of {len(inputs)} inputs")
    _require_one_each(scan_input_axes, num_scan_inputs)
    states, sequences = inputs[:-num_scan_inputs], list(inputs[-num_scan_inputs:])
    for index, axis in enumerate(scan_input_axes):
        sequences[index] = g.move_axis(sequences[index], axis, 0)
    sequences = _directed(sequences, scan_input_directions)

    def step(count: Tensor, now: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = _tensors(body(*now, *(g.gather(x, count, 0) for x in sequences)))
        return results[: len(now)], results[len(now) :]

    last, collected = g.scan(step, g.size_along(sequences[0], 0), states)
    collected = _directed(collected, scan_output_directions)
    _require_one_each(scan_output_axes, len(collected))
    axes = scan_output_axes or [0] * len(collected)
    return *last, *(g.move_axis(x, 0, axis) for x, axis in zip(collected, axes, strict=True))


def _require_one_each(options: Sequence[int], count: int) -> None:
    if len(options) not in (0, count):
        raise Invalid(f"it has {len(options)} axes or directions for {count} sequences")


def _directed(sequences: list[Tensor], directions: Sequence[int]) -> list[Tensor]:
    _require_one_each(directions, len(sequences))
    return [g.flip(x, 0) if directions and directions[index] else x for index, x in enumerate(sequences)]
