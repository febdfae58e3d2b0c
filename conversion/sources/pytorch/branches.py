"""Find every path that the sizes of its inputs can make a model take.

A trace follows one path through the model's Python. For each branch that a free size decided, the other side is:

- an error in PyTorch, and then the graph stops there too;
- the same trace, and then nothing is lost;
- a short cut for a size of 1 that gives the same answers, which verification then compares with the graph; or
- another computation, which becomes one more variant in the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from conversion.errors import Unsupported
from conversion.sources.free_axes import range_conditions
from conversion.sources.pytorch.tracer import Trace, Tracer
from conversion.sources.size_conditions import (
    AcceptedSizes,
    Axis,
    Condition,
    Range,
    Sizes,
    Trial,
    all_of,
    any_of,
    branch_refusal,
)
from conversion.sources.size_search import counterexamples, follows_from, needs_a_size_of_one

MAX_VARIANTS = 8
MAX_TRACES = 32
TRIES = 4  # a size may fail for a reason of its own, so several are tried


class _Path(NamedTuple):
    """One way through the model's Python."""

    choices: list[Condition]  # how it takes each branch that has two sides. No sizes meet those of two paths.
    needs: list[Condition]  # the branches that have no other side
    sizes: Sizes  # some that take it


@dataclass
class Variant:
    """One computation, and the paths that lead to it."""

    trace: Trace
    paths: list[_Path] = field(default_factory=list)

    @property
    def condition(self) -> Condition:
        return any_of([all_of(path.choices) for path in self.paths])


class Branches:
    def __init__(self, tracer: Tracer, ranges: Mapping[Axis, Range], name_of: Callable[[Axis], str]) -> None:
        self._tracer, self._ranges, self._name_of = tracer, ranges, name_of
        self._bounds = range_conditions(ranges)
        self._variants: list[Variant] = []
        self._trials: list[Trial] = []
        self._traces = 1

    def explore(self, first: Trace) -> tuple[list[Variant], AcceptedSizes]:
        """The first variant is the example's."""
        self._variants.append(Variant(first))
        self._follow(first, self._variants[0], [], [])
        return self._variants, AcceptedSizes([*self._bounds, *self._needs()], self._trials)

    def _follow(self, trace: Trace, variant: Variant, choices: list[Condition], needs: list[Condition]) -> None:
        """Tries the other side of each branch in `trace`, but those that led to it."""
        branches = trace.guards.branches(self._ranges)
        for branch in branches:
            known = [*self._bounds, *choices, *needs]
            if follows_from(branch, known):
                continue
            other = self._other_side(branch, known, [*branches, *trace.guards.of_operators()], trace.sizes)
            if other is None:
                needs = [*needs, branch]
                continue
            if not other.computes_as(variant.trace) and self._is_short_cut(branch, known, trace, other, variant):
                self._trials.append(Trial(other.sizes, branch, is_branch=True))
                its_variant = variant
            else:
                its_variant = self._variant_for(other, branch)
            self._follow(other, its_variant, [*choices, branch.negated()], needs)
            choices = [*choices, branch]
        variant.paths.append(_Path(choices, needs, trace.sizes))

    def _other_side(
        self, branch: Condition, known: Sequence[Condition], preferred: Sequence[Condition], start: Sizes
    ) -> Trace | None:
        """None if PyTorch seems to take no sizes there."""
        above_one = [Condition(f"{axis} >= 2") for axis in branch.axes]
        for sizes in counterexamples(branch, known, [*preferred, *above_one], start, TRIES):
            runs = self._tracer.runs(sizes)
            other = None if runs is False else self._tracer.trace(sizes)
            if other is None and not runs:
                continue
            if other is None:
                raise self._refusal(branch, sizes, "PyTorch cannot export that path")
            self._traces += 1
            if self._traces > MAX_TRACES:
                raise self._refusal(branch, sizes, f"it has more than {MAX_TRACES} paths to try")
            return other
        if not branch.holds(start):
            raise self._refusal(branch, start, "its condition is not understood")
        return None

    def _is_short_cut(
        self, branch: Condition, known: Sequence[Condition], trace: Trace, other: Trace, variant: Variant
    ) -> bool:
        """Libraries have many of these, and a graph without branches is faster, and runs in more places."""
        if not (needs_a_size_of_one(branch, known, trace.sizes) and self._tracer.runs(other.sizes)):
            return False
        return self._tracer.seems_right(variant.trace, other.sizes)

    def _variant_for(self, trace: Trace, branch: Condition) -> Variant:
        for variant in self._variants:
            if trace.computes_as(variant.trace):
                variant.trace = min(variant.trace, trace, key=lambda each: each.assumptions)
                return variant
        if not self._tracer.runs(trace.sizes):
            raise self._refusal(branch, trace.sizes, "inputs of that size are too large to verify")
        if trace.result_kinds != self._variants[0].trace.result_kinds:
            raise self._refusal(branch, trace.sizes, "its results then have another type or rank")
        if len(self._variants) == MAX_VARIANTS:
            raise self._refusal(branch, trace.sizes, f"a graph holds at most {MAX_VARIANTS} variants")
        self._variants.append(Variant(trace))
        return self._variants[-1]

    def _needs(self) -> list[Condition]:
        """Each is asked for on the paths that have it."""
        paths = [path for variant in self._variants for path in variant.paths]
        needs = [
            need if all(need in other.needs for other in paths) else need.where(path.choices)
            for path in paths
            for need in path.needs
        ]
        return list(dict.fromkeys(needs))

    def _refusal(self, branch: Condition, sizes: Sizes, obstacle: str) -> Unsupported:
        return branch_refusal(branch, sizes, self._name_of, obstacle)
