"""The inputs that a conversion is proved on, and the reference's answers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from conversion.errors import Unsupported
from conversion.fitting.ports import Fitting
from conversion.sources.noise import noise_feeds
from conversion.sources.size_conditions import Condition, Sizes, Trial, shapes_at, sizes_of
from conversion.sources.source import Rounding, Source, resized
from conversion.verification import values
from conversion.verification.sizes import SizePlans
from conversion.verification.values import Filler
from tf_runtime.comparison import deviation, tolerance
from tf_runtime.errors import InputError
from tf_runtime.vectors import HELD_OUT, MAY_STOP, ORDINARY, REAL_IMAGES, UNUSUAL, Case

Arrays = dict[str, np.ndarray]  # by the client's names

# An output shows faults if another input moves this share of its values by this many tolerances.
_TELLING_SHARE, _TELLING_DISTANCE, _TELLING_INTEGERS = 0.1, 20, 32
# The inputs of these ONNX operators, from this position on, set a size or a number of turns.
_SIZE_INPUTS = {"Range": 0, "ConstantOfShape": 0, "Loop": 0, "Expand": 1, "Tile": 1, "RoiAlign": 1, "OneHot": 1}
_READ_ONLY_SHAPES = {"Shape", "Size", "FedShape", "NonZero"}


@dataclass
class PlannedCase(Case):
    is_private: bool = False  # it holds the user's own values
    trial: Trial | None = None
    unfit_inputs: Sequence[str] = ()  # those that were given NaN or infinity, which the example does not have

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.outputs.values())


class Cases:
    all: list[PlannedCase]
    noisy: PlannedCase  # random values, at other sizes than the example's
    weak: list[str]  # the outputs that hardly depend on the inputs, and so prove little

    def __init__(self, source: Source, fitting: Fitting, real: np.ndarray | None, finite_inputs: bool) -> None:
        """`real` is a batch of real images, as the client feeds them. Pixels are `finite_inputs`."""
        self._source, self._fitting, self._random = source, fitting, np.random.default_rng(0)
        self._examples = source.reference.examples() if real is None else [fitting.inputs[0].for_model(real)]
        self._plans = SizePlans(self._examples, fitting, source.sizes)
        self._may_be_large = not _sizes_follow_values(source)

        self._example = self._private("the example" if real is None else REAL_IMAGES, self._plans.example)
        for spec in fitting.ignored:
            self._example.inputs[spec.name] = np.ones([size or 1 for size in spec.shape or ()], spec.dtype)
        self.noisy, self._noisy_sizes = self._at_other_sizes()
        self.weak = self._weak_outputs()
        planned = [self._example, self.noisy, *self._at_more_sizes(), *self._at_edges(finite_inputs)]
        for sizes in self._plans.of_variants():
            planned += self._of_variant(sizes, finite_inputs)
        planned += self._of_other_examples()
        self.all = list({case.name: case for case in planned}.values())
        for case in [self.noisy, *self.all]:
            case.inputs.update(noise_feeds(source.model))

    def answers(self, inputs: Mapping[str, np.ndarray], rounding: Rounding | None = None) -> Arrays:
        results = self._source.reference.run(self.for_model(inputs), rounding)
        with np.errstate(all="ignore"):
            return {port.spec.name: port.for_client(results) for port in self._fitting.outputs}

    def for_model(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return [port.for_model(np.asarray(inputs[port.spec.name])) for port in self._fitting.inputs]

    def sizes_break(self, case: Case, condition: Condition) -> bool:
        return not condition.holds(sizes_of(self.for_model(case.inputs)))

    def add_held_out(self, images: np.ndarray) -> None:
        inputs = {self._fitting.contract.image.name: images}
        self.all.append(PlannedCase(HELD_OUT, inputs, self.answers(inputs), is_private=True))

    # Sizes

    def _at_other_sizes(self) -> tuple[PlannedCase, Sizes]:
        errors = []
        for sizes in self._plans.others() or [self._plans.example]:
            try:
                return self._random_case(sizes), sizes
            except InputError as error:
                errors.append(error)
        raise Unsupported(f"the model seems tied to the example's batch size or shape. At another, {errors[0]}")

    def _at_more_sizes(self) -> Iterator[PlannedCase]:
        for sizes in self._plans.each_axis_at_one():
            yield from self._first_taken([sizes], MAY_STOP)
        for trial, sizes in self._plans.of_trials():
            yield from self._of_trial(trial, sizes)
        yield from self._first_taken([self._plans.single()], ORDINARY)
        yield from self._first_taken(self._plans.doubled(), ORDINARY)

    def _first_taken(self, plans: Sequence[Sizes], kind: str) -> list[PlannedCase]:
        """A case at the first of these sizes that the reference takes, if there is one."""
        for sizes in plans:
            with contextlib.suppress(InputError):
                return [self._random_case(sizes, kind)]
        return []

    def _of_trial(self, trial: Trial, sizes: Sizes) -> list[PlannedCase]:
        cases = [self._random_case(sizes, UNUSUAL if trial.is_branch else MAY_STOP)]
        if trial.is_branch and self._may_be_large:  # the other path may differ for some values only
            cases += self._edge("ties", values.ties, sizes) + self._large(sizes)
        for case in cases:
            case.name += f", where {trial.broken.worded(self._source.axis_name)} fails"
            case.trial = trial
        return cases

    def _of_variant(self, sizes: Sizes, finite_inputs: bool) -> list[PlannedCase]:
        cases = self._first_taken([sizes], ORDINARY)
        edges = list(self._with_edge_values(sizes, finite_inputs)) if cases else []
        for case in edges:
            case.name += f" among {cases[0].name}"
        return cases + edges

    def _random_case(self, sizes: Sizes, kind: str = ORDINARY) -> PlannedCase:
        """If the model has a domain that no made-up values fall in, the example's are used."""
        shapes = " and ".join(dict.fromkeys(map(_shape_text, shapes_at(sizes, self._examples))))
        for filler in (values.signed, values.positive, values.descending, values.small):
            with contextlib.suppress(InputError):
                case = self._case(f"random inputs of shape {shapes}", filler, sizes, kind)
                if case.is_finite or not self._example.is_finite:
                    return case
        return self._private(f"the example at shape {shapes}", sizes, kind)

    # Values

    def _of_other_examples(self) -> Iterator[PlannedCase]:
        for number, arrays in enumerate(self._source.reference.other_examples(), 1):
            if self._plans.can_be_fed(sizes_of(arrays)):
                inputs = {
                    port.spec.name: port.for_client(x) for port, x in zip(self._fitting.inputs, arrays, strict=True)
                }
                yield PlannedCase(f"random inputs for path {number}", inputs, self.answers(inputs))

    def _at_edges(self, finite_inputs: bool) -> Iterator[PlannedCase]:
        """Noise never lands on zero or on a tie."""
        yield from self._edge("zeros", values.zeros, self._plans.single())
        yield from self._with_edge_values(self._noisy_sizes, finite_inputs)

    def _with_edge_values(self, sizes: Sizes, finite_inputs: bool) -> Iterator[PlannedCase]:
        if not any(x.dtype.kind == "f" for x in self.noisy.inputs.values()):
            return
        yield from self._edge("ties", values.ties, sizes)
        if not self._may_be_large:
            return
        yield from self._large(sizes)
        if self._source.reference.defines_nan and not finite_inputs:
            yield from self._edge("NaN", values.with_some(np.nan), sizes)
            yield from self._edge("infinity", values.with_some(np.inf, -np.inf), sizes)

    def _edge(self, name: str, filler: Filler, sizes: Sizes) -> list[PlannedCase]:
        """One case, or none if the reference has no answer to it."""
        try:
            case = self._case(name, filler, sizes, UNUSUAL)
        except InputError:
            return []
        usually_finite = [tensor for tensor in case.inputs if np.isfinite(self._example.inputs[tensor]).all()]
        case.unfit_inputs = [tensor for tensor in usually_finite if not np.isfinite(case.inputs[tensor]).all()]
        if case.unfit_inputs or not case.is_finite:
            case.kind = MAY_STOP
        return [case] if case.is_finite or self._source.reference.defines_nan else []

    def _large(self, sizes: Sizes) -> list[PlannedCase]:
        """Weak outputs are driven until they move."""
        found: list[PlannedCase] = []
        for factor in (1e2, 1e5, 1e8, 1e11) if self.weak else (1e2,):
            larger = self._times(factor, sizes)
            if not larger:
                break
            found = larger
            if sizes != self._noisy_sizes or self._moved(self.weak, larger[0]) == self.weak:
                break
        return found or self._times(10, sizes)

    def _times(self, factor: float, sizes: Sizes) -> list[PlannedCase]:
        """Results must stay finite, since frameworks overflow at other steps."""
        return [case for case in self._edge("large values", values.times(factor), sizes) if case.is_finite]

    def _weak_outputs(self) -> list[str]:
        """An argmax is not weak if the scores behind it are an output too, and those move."""
        moved = self._moved(list(self.noisy.outputs), self._random_case(self._noisy_sizes))
        proved = {port.index for port in self._fitting.outputs if port.spec.name in moved}
        return [port.spec.name for port in self._fitting.outputs if port.index not in proved]

    def _moved(self, outputs: Sequence[str], other: Case) -> list[str]:
        return [name for name in outputs if _is_far(other.outputs[name], self.noisy.outputs[name])]

    # Making a case

    def _case(self, name: str, filler: Filler, sizes: Sizes, kind: str) -> PlannedCase:
        inputs = {tensor: filler(x, self._random) for tensor, x in self._example_at(sizes).items()}
        return PlannedCase(name, inputs, self.answers(inputs), kind)

    def _private(self, name: str, sizes: Sizes, kind: str = ORDINARY) -> PlannedCase:
        inputs = self._example_at(sizes)
        return PlannedCase(name, inputs, self.answers(inputs), kind, is_private=True)

    def _example_at(self, sizes: Sizes) -> Arrays:
        rows = zip(self._fitting.inputs, self._examples, shapes_at(sizes, self._examples), strict=True)
        return {port.spec.name: port.for_client(resized(x, shape)) for port, x, shape in rows}


def _sizes_follow_values(source: Source) -> bool:
    """Large or infinite inputs could then take any amount of memory, or never end."""
    carrying: set[ir.Value | None] = {*source.inputs}
    for node in source.model.graph.all_nodes():
        if node.op_type in _SIZE_INPUTS and carrying.intersection(node.inputs[_SIZE_INPUTS[node.op_type] :]):
            return True
        if carrying.intersection(node.inputs) and node.op_type not in _READ_ONLY_SHAPES:
            carrying.update(node.outputs)
    return False


def _is_far(other: np.ndarray, expected: np.ndarray) -> bool:
    if other.shape != expected.shape:
        return True
    if expected.dtype.kind != "f":
        return int((other != expected).sum()) >= _TELLING_INTEGERS
    far = deviation(other, expected) > _TELLING_DISTANCE * tolerance(expected)
    return far.sum() > _TELLING_SHARE * far.size


def _shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "[]"
