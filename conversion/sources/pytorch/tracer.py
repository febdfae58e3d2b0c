"""Run and trace a module at sizes other than its example's."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.export import ExportedProgram

from conversion.errors import Unsupported
from conversion.sources.pytorch.adapting import AdaptedFlat
from conversion.sources.pytorch.calling import Arguments, Flat
from conversion.sources.pytorch.export import quietly, trace
from conversion.sources.pytorch.guards import Guards, relations, result_shape, traced_sizes
from conversion.sources.pytorch.reference import outputs_of, results_of
from conversion.sources.size_conditions import Axis, Sizes, shapes_at, sizes_of
from conversion.sources.source import resized
from tf_runtime.comparison import compare
from tf_runtime.errors import InputError

_VALUES_TO_RUN = 1 << 23  # or a few times the example's, if that is more
_VALUES_TO_TRACE = 1 << 31  # a trace reads none of them
_SPREADS = (1, 100)  # of the random values on which two paths are compared


@dataclass(frozen=True, eq=False)
class Trace:
    program: ExportedProgram
    guards: Guards
    sizes: Sizes

    def computes_as(self, other: Trace) -> bool:
        ours, theirs = self.program.constants, other.program.constants
        if self.program.graph_module.code != other.program.graph_module.code or ours.keys() != theirs.keys():
            return False
        return all(torch.equal(ours[name], theirs[name]) for name in ours)

    @functools.cached_property
    def fixed_axes(self) -> set[Axis]:
        return {axis for axis, size in traced_sizes(self.program).items() if isinstance(size, int)}

    @property
    def assumptions(self) -> int:
        """How many sizes it takes to be a number, or to follow from another."""
        return len(self.fixed_axes) + len(relations(self.program))

    @property
    def result_kinds(self) -> list[tuple[torch.dtype, int]]:
        """The type and the rank of each."""
        values = {node.name: node.meta.get("val") for node in self.program.graph.nodes}
        return [(values[name].dtype, values[name].ndim) for name in self.program.graph_signature.user_outputs]


class Tracer:
    def __init__(
        self, flat: AdaptedFlat, examples: Sequence[np.ndarray], results: int, free_axes: Sequence[Axis]
    ) -> None:
        """`results` is how many values the module returns for its example."""
        self._flat, self._examples, self._results, self._free_axes = flat, examples, results, free_axes
        self.example_sizes = sizes_of(examples)
        # At a size of 1, broadcasting and squeeze() would mean something else.
        self.sizes = {axis: max(size, 2) if axis in free_axes else size for axis, size in self.example_sizes.items()}

    def first_trace(self) -> Trace:
        return self._trace(self._inputs_at(self.sizes))

    def trace(self, sizes: Sizes) -> Trace | None:
        """None if PyTorch cannot trace the model at these sizes."""
        if self._count(sizes) > _VALUES_TO_TRACE:
            return None
        pairs = zip(shapes_at(sizes, self._examples), self._examples, strict=True)
        try:
            return self._trace([np.empty(shape, x.dtype) for shape, x in pairs])
        except (Unsupported, MemoryError):
            return None

    def _trace(self, inputs: Sequence[np.ndarray]) -> Trace:
        free = [[axis.axis for axis in self._free_axes if axis.input == index] for index in range(len(inputs))]
        guards = Guards()
        with self._flat.traceable(), guards.watching():
            program = trace(self._flat, _tensors(inputs), free)
        guards.attach(program)
        return Trace(program, guards, sizes_of(inputs))

    def run(self, sizes: Sizes) -> int:
        """Gives the number of results. Raises InputError if PyTorch does not take these sizes."""
        return len(results_of(self._flat, self._inputs_at(sizes)))

    def runs(self, sizes: Sizes) -> bool | None:
        """Whether PyTorch takes these sizes. None if they are too large to try."""
        if self._count(sizes) > max(_VALUES_TO_RUN, 4 * self._count(self.sizes)):
            return None
        try:
            return self.run(sizes) == self._results
        except InputError:
            return False

    def seems_right(self, traced: Trace, sizes: Sizes) -> bool:
        """Whether a trace that was made at other sizes gives the model's answers at these, for a few inputs."""
        examples, random = self._inputs_at(sizes), np.random.default_rng(0)
        made_up = [
            [random.normal(0, spread, x.shape).astype(x.dtype) if x.dtype.kind == "f" else x for x in examples]
            for spread in _SPREADS
        ]
        return all(self._agrees(traced, inputs) for inputs in [examples, *made_up])

    def _agrees(self, traced: Trace, inputs: Sequence[np.ndarray]) -> bool:
        try:
            expected = outputs_of(self._flat, inputs)
        except InputError:
            return True  # there is no answer to differ from
        if not any(x.size for x in expected):  # nothing to run for, and not every operator in a trace can be run
            shapes = [result_shape(traced.program, i, sizes_of(inputs)) for i in range(len(traced.result_kinds))]
            if shapes == [list(x.shape) for x in expected]:
                return True
        try:
            with quietly():
                as_traced = Flat(traced.program.module(check_guards=False), Arguments(tuple(_tensors(inputs)), {}))
            actual = outputs_of(as_traced, inputs)
        except InputError:
            return False
        return len(actual) == len(expected) and not any(
            compare(*pair).problem for pair in zip(actual, expected, strict=True)
        )

    def _inputs_at(self, sizes: Sizes) -> list[np.ndarray]:
        return [resized(x, shape) for x, shape in zip(self._examples, shapes_at(sizes, self._examples), strict=True)]

    def _count(self, sizes: Sizes) -> int:
        return sum(map(math.prod, shapes_at(sizes, self._examples)))


def _tensors(inputs: Sequence[np.ndarray]) -> list[torch.Tensor]:
    return [torch.from_numpy(np.require(x, requirements=["C", "W"])) for x in inputs]
