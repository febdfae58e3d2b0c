"""For passes that must know every user of a tensor before they change it."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence

from conversion.graph.control import bodies_of, capture
from conversion.graph.passes.driver import Graph, Pass
from conversion.graph.tensor import Tensor, in_order, rewritten

_OUTSIDE = Tensor("Outside", [], bool, [])  # stands for whoever else may use a tensor


class Wiring:
    """The main graph or one body, as it was before the pass."""

    def __init__(self, results: Sequence[Tensor], since: int) -> None:
        tensors = in_order(results, since)
        self.order = [tensor for tensor in tensors if tensor.serial >= since]  # inputs first
        self.constants = [tensor for tensor in tensors if tensor.is_constant]
        self.users: dict[Tensor, list[Tensor]] = collections.defaultdict(list)
        for tensor in self.order:
            for operand in tensor.inputs:
                self.users[operand].append(tensor)
        self._since = since
        for tensor in [*results, *(x for x in tensors if not self.holds(x))]:
            self.users[tensor].append(_OUTSIDE)

    def holds(self, tensor: Tensor) -> bool:
        """False for what a body captures."""
        return tensor.serial >= self._since


# Builds a tensor's replacement. Replacements are built inputs first, and those of its inputs are already in place.
Builder = Callable[[Tensor], Tensor]


def planned(plan: Callable[[Wiring], dict[Tensor, Builder]]) -> Pass:
    """Makes a pass of a function that says which tensors to replace. It enters branches and loops too."""

    def carry_out(results: list[Tensor], since: int) -> list[Tensor]:
        wiring = Wiring(results, since)
        builders = plan(wiring)

        def replacement(tensor: Tensor) -> Tensor:
            if wiring.holds(tensor) and (bodies := bodies_of(tensor)):
                for body in bodies:
                    body.results = carry_out(body.results, body.since)
                capture(tensor)
            better = builders[tensor](tensor) if tensor in builders else tensor
            better.name = better.name or tensor.name
            return better

        return rewritten(results, replacement, since)

    @functools.wraps(plan)
    def run(graph: Graph) -> list[Tensor]:
        return carry_out(graph.results, since=0)

    return run


def is_dense(tensor: Tensor) -> bool:
    """A product of rows and constant weights."""
    if tensor.op != "MatMul" or not tensor.is_float or not tensor.inputs[1].is_constant:
        return False
    return not (tensor.attributes.get("transpose_a") or tensor.attributes.get("transpose_b"))
