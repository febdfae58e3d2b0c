"""Export a module so that the graph is right at each size that it accepts.

That takes accounting for every guard of every trace. Those of Python's branches are the subject of branches.py. An
operator's own are mostly about memory layout, and verification tries sizes that break each of them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir
from torch.export import ExportedProgram

from conversion.errors import Unsupported
from conversion.lowering.onnx_values import declared_shape
from conversion.request import Translations
from conversion.sources.pytorch.branches import TRIES, Branches, Variant
from conversion.sources.pytorch.export import to_onnx
from conversion.sources.pytorch.guards import relations
from conversion.sources.pytorch.tracer import Trace, Tracer
from conversion.sources.size_conditions import AcceptedSizes, Axis, Condition, Range, Sizes, Trial
from conversion.sources.size_search import counterexamples, follows_from, tied_to
from conversion.sources.variants import joined
from tf_runtime.errors import InputError


class Tied(Unsupported):
    """The model fixes an axis that should be free."""

    def __init__(self, input_name: str, axis: int, size: int, origin: str = "", evidence: str = "") -> None:
        what = f"size {size} along axis {axis}" if axis else f"a batch size of {size}"
        cause = f",\n  {origin}\n" if origin else ", perhaps by a number written into a view or reshape. "
        super().__init__(
            f"the model is tied to {what} of its input {input_name}{cause}"
            "Name the axes that are free with dynamic_axes (--dynamic-axes), "
            f"or give none, dynamic_axes={{}} (--fixed-shape), to convert it at this size.{evidence}"
        )
        self.origin = origin


class Export(NamedTuple):
    program: ExportedProgram  # of the example's path
    model: ir.Model
    sizes: AcceptedSizes


def export_at_all_sizes(
    tracer: Tracer,
    ranges: Mapping[Axis, Range],
    wanted: Sequence[Axis],
    input_names: Sequence[str],
    translations: Translations | None,
) -> Export:
    """Raises Tied unless the `wanted` axes stay free."""
    accounts = _Accounts(tracer, ranges, wanted, input_names)
    variants = accounts.of_branches()
    models = [to_onnx(variant.trace.program, "model", translations) for variant in variants]
    accounts.of_fixed_axes(models)
    for variant in variants:
        accounts.of_operators(variant)
    if len(variants) > 1:
        accounts.accepted.of_variants = [sizes for variant in variants for sizes in accounts.sizes_to_verify(variant)]
    model = joined(models, [variant.condition for variant in variants])
    return Export(variants[0].trace.program, model, accounts.accepted)


class _Accounts:
    variants: list[Variant]
    accepted: AcceptedSizes

    def __init__(
        self, tracer: Tracer, ranges: Mapping[Axis, Range], wanted: Sequence[Axis], input_names: Sequence[str]
    ) -> None:
        self._tracer, self._ranges, self._wanted, self._input_names = tracer, ranges, wanted, input_names

    def of_branches(self) -> list[Variant]:
        self._require_traceable_sizes()
        first = self._tracer.first_trace()
        for axis in self._wanted:
            if axis in first.fixed_axes and not first.guards.is_fixed_by_branch(axis):
                raise self._tied(axis, first)
        branches = Branches(self._tracer, self._ranges, lambda axis: axis.named(self._input_names))
        self.variants, self.accepted = branches.explore(first)
        for variant in self.variants:
            self._of_empty_inputs(variant)
        return self.variants

    def _require_traceable_sizes(self) -> None:
        example, traced = self._tracer.example_sizes, self._tracer.sizes
        if grown := [axis for axis in self._ranges if traced[axis] != example[axis]]:
            try:
                self._tracer.run(traced)
            except InputError as error:
                name, axis = self._input_names[grown[0].input], grown[0]
                raise Tied(name, axis.axis, example[axis], evidence=f"\nAt another size, {error}") from error

    def _of_empty_inputs(self, variant: Variant) -> None:
        """The tracer takes sizes to be positive, and so never sees `if x.numel() == 0`. Trying that costs little."""
        trace, related = variant.trace, relations(variant.trace.program)
        tried: set[Axis] = set()
        for axis in self._ranges:
            if axis in tried:
                continue
            tied = tied_to(axis, related, trace.sizes)
            tried |= tied
            sizes = {**trace.sizes, **dict.fromkeys(tied, 0)}
            if not self.accepted.allow(sizes):
                continue
            chosen = next((each for each in self.variants if each.condition.holds(sizes)), self.variants[-1])
            if not self._tracer.seems_right(chosen.trace, sizes):
                self.accepted.required.append(Condition(f"{axis} >= 1"))

    def of_fixed_axes(self, models: Sequence[ir.Model]) -> None:
        """An axis that every variant fixes alike is fixed in the graph's inputs. Any other needs a check."""
        shapes = [[declared_shape(value) or [] for value in model.graph.inputs] for model in models]
        for axis in self._ranges:
            sizes = [own[axis.input][axis.axis] for own in shapes]
            if sizes[0] is None or len(set(sizes)) > 1:
                for variant, size in zip(self.variants, sizes, strict=True):
                    if size is not None:
                        self._of_axis_in_variant(axis, size, variant)
            elif axis in self._wanted:
                raise self._tied(axis, self.variants[0].trace)

    def _of_axis_in_variant(self, axis: Axis, size: int, variant: Variant) -> None:
        is_fixed = Condition(f"{axis} == {size}")
        if axis in self._wanted and self._taken_despite(is_fixed, variant, variant.trace.sizes):
            raise self._tied(axis, variant.trace)
        self._require(is_fixed, variant)

    def of_operators(self, variant: Variant) -> None:
        trace = variant.trace
        for relation in relations(trace.program):  # the trace has merged these axes, and does not tell them apart
            self._require(relation, variant)
        guards = trace.guards.of_operators()
        for guard in guards:
            broken = guard.where(self._circumstances(variant))
            if any(not broken.holds(trial.sizes) for trial in self.accepted.trials):
                continue
            candidates = self._candidates(guard, variant, trace.sizes, guards)
            if working := next(filter(self._tracer.runs, candidates), None):
                self.accepted.trials.append(Trial(working, broken, is_branch=False))
            elif candidates:
                self._require(guard, variant)

    def sizes_to_verify(self, variant: Variant) -> list[Sizes]:
        """Those of its paths, which lie where the branches turn, and some that differ from the traced in every axis."""
        moved = variant.trace.sizes
        for axis in self._ranges:
            if moved[axis] == variant.trace.sizes[axis]:
                moved = self._taken_despite(Condition(f"{axis} == {moved[axis]}"), variant, moved) or moved
        return [*filter(self._tracer.runs, (path.sizes for path in variant.paths)), moved]

    def _taken_despite(self, broken: Condition, variant: Variant, start: Sizes) -> Sizes | None:
        return next(filter(self._tracer.runs, self._candidates(broken, variant, start)), None)

    def _candidates(
        self, broken: Condition, variant: Variant, start: Sizes, preferred: Sequence[Condition] = ()
    ) -> list[Sizes]:
        kept = [*self.accepted.required, *self._circumstances(variant)]
        return counterexamples(broken, kept, preferred, start, TRIES)

    def _circumstances(self, variant: Variant) -> list[Condition]:
        return [variant.condition] if len(self.variants) > 1 else []

    def _require(self, condition: Condition, variant: Variant) -> None:
        """Makes the graph stop unless this holds wherever the variant answers."""
        if all(follows_from(condition, [*self.accepted.required, *path.choices]) for path in variant.paths):
            return
        is_shared = all(condition in relations(each.trace.program) for each in self.variants)
        self.accepted.required.append(condition if is_shared else condition.where(self._circumstances(variant)))

    def _tied(self, axis: Axis, trace: Trace) -> Tied:
        return Tied(self._input_names[axis.input], axis.axis, trace.sizes[axis], trace.guards.origin_of_fixing(axis))
