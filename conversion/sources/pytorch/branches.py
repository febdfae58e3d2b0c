"""Account for every guard of a trace, so that the graph is right at each size that it accepts.

A trace follows one path through the model's Python. For each branch that a free size decided, the other side is:

- an error in PyTorch, and then the graph stops there too;
- the same trace, and then nothing is lost;
- a short cut for a size of 1, which verification then compares with the graph; or
- another computation, and then the model is refused.

An operator's own guards are mostly about memory layout. Verification tries sizes that break each of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch.export import ExportedProgram

from conversion.errors import Unsupported
from conversion.sources.pytorch.guards import Guards, Range
from conversion.sources.size_conditions import AcceptedSizes, Axis, Condition, Sizes, Trial, branch_refusal
from conversion.sources.size_search import counterexamples, needs_a_size_of_one

MAX_TRACES = 16
_TRIES = 4  # a size may fail for a reason of its own, so several are tried


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    guards: Guards
    sizes: Sizes

    def computes_as(self, other: Trace) -> bool:
        ours, theirs = self.program.constants, other.program.constants
        if self.program.graph_module.code != other.program.graph_module.code or ours.keys() != theirs.keys():
            return False
        return all(torch.equal(ours[name], theirs[name]) for name in ours)


class Traceable(Protocol):
    def trace(self, sizes: Sizes) -> Trace | None:
        """None if PyTorch cannot trace the model at these sizes."""

    def runs(self, sizes: Sizes) -> bool | None:
        """Whether PyTorch takes these sizes. None if they are too large to try."""


def range_conditions(ranges: Mapping[Axis, Range]) -> list[Condition]:
    lower = [f"{axis} >= {lowest}" for axis, (lowest, _) in ranges.items() if lowest > 0]
    upper = [f"{axis} <= {highest}" for axis, (_, highest) in ranges.items() if highest is not None]
    return [Condition(code) for code in lower + upper]


class Accounting:
    def __init__(
        self, model: Traceable, trace: Trace, ranges: Mapping[Axis, Range], name_of: Callable[[Axis], str]
    ) -> None:
        self.model, self.trace, self.ranges, self.name_of = model, trace, ranges, name_of
        self.accepted = AcceptedSizes(range_conditions(ranges))
        self.traces = 1

    def of_branches(self) -> None:
        self._follow(self.trace, settled=[])

    def _follow(self, trace: Trace, settled: Sequence[Condition]) -> None:
        """Tries the other side of each branch in `trace`, but those that led to it."""
        path = list(settled)
        for branch in trace.guards.branches(self.ranges):
            if branch not in path and branch not in self.accepted.required:
                self._try_other_side(branch, path, trace)
                path.append(branch)

    def _try_other_side(self, branch: Condition, path: list[Condition], trace: Trace) -> None:
        kept = [*self.accepted.required, *path]
        for sizes in counterexamples(branch, kept, trace.guards.of_operators(), trace.sizes, _TRIES):
            runs = self.model.runs(sizes)
            other = None if runs is False else self.model.trace(sizes)
            if other is None and not runs:
                continue
            self.traces += 1
            if other is None or self.traces > MAX_TRACES:
                raise self._refusal(branch, sizes)
            if not other.computes_as(self.trace):
                if not (runs and needs_a_size_of_one(branch, kept, trace.sizes)):
                    raise self._refusal(branch, sizes)
                self.accepted.trials.append(Trial(sizes, branch, is_branch=True))
            taken = other.guards.branches(self.ranges)
            opposite = [each for each in taken if not each.holds(trace.sizes)][:1]
            self._follow(other, [*path, *opposite])
            return
        if not branch.holds(self.trace.sizes):
            raise self._refusal(branch, trace.sizes)
        self.accepted.required.append(branch)

    def _refusal(self, branch: Condition, sizes: Sizes) -> Unsupported:
        return branch_refusal(branch, sizes, self.name_of)

    def of_operators(self, equal_axes: Sequence[Condition]) -> None:
        """`equal_axes` are those that the trace has merged into one, and the graph therefore does not tell apart."""
        self.accepted.required += [each for each in equal_axes if each not in self.accepted.required]
        guards = self.trace.guards.of_operators()
        for guard in guards:
            if any(not guard.holds(trial.sizes) for trial in self.accepted.trials):
                continue
            candidates = counterexamples(guard, self.accepted.required, guards, self.trace.sizes, _TRIES)
            working = next((sizes for sizes in candidates if self.model.runs(sizes)), None)
            if working:
                self.accepted.trials.append(Trial(working, guard, is_branch=False))
            elif candidates:
                self.accepted.required.append(guard)
