"""The inputs that a conversion is proved on, and the reference's answers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from conversion.errors import Unsupported
from conversion.fitting.ports import Fitting
from conversion.sources.size_conditions import Axis, Condition, Sizes, Trial, shapes_at, sizes_of
from conversion.sources.size_search import tied_to
from conversion.sources.source import Rounding, Source, resized
from conversion.verification import values
from conversion.verification.values import Filler
from tf_runtime.comparison import deviation, tolerance
from tf_runtime.errors import InputError
from tf_runtime.vectors import HELD_OUT, MAY_STOP, ORDINARY, REAL_IMAGES, UNUSUAL, Case

Arrays = dict[str, np.ndarray]  # by the client's names
Growth = Callable[[int, int], int]  # from an axis and its size in the example to a new size

_BATCHES: list[Growth] = [lambda _, n: 3 + (n == 3), lambda _, n: 2 * n, lambda _, n: n]
_GROWTHS: list[Growth] = [
    lambda axis, n: n + 2 * axis - 1,  # so that height and width differ
    lambda _, n: n + 3,
    lambda _, n: n + 32,
    lambda _, n: 2 * n,
    lambda _, n: max(n - 1, 1),
    lambda _, n: max(n // 2, 1),
]
# An output shows faults if another input moves this share of its values by this many tolerances.
_TELLING_SHARE, _TELLING_DISTANCE, _TELLING_INTEGERS = 0.1, 20, 32
# The inputs of these ONNX operators that set a size or a number of turns.
_SIZE_INPUTS = {"Range": 0, "ConstantOfShape": 0, "Loop": 0, "Expand": 1, "Tile": 1, "RoiAlign": 1, "OneHot": 1}


@dataclass
class PlannedCase(Case):
    is_private: bool = False  # it holds the user's own values
    trial: Trial | None = None
    unfit_inputs: Sequence[str] = ()  # those that were given NaN or infinity, which the example does not have

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.outputs.values())


class Cases:
    """`all` are the cases. `weak` are the outputs that hardly depend on the inputs, and so prove little."""

    def __init__(self, source: Source, fitting: Fitting, real: np.ndarray | None, finite_inputs: bool) -> None:
        """`real` is a batch of real images, as the client feeds them. Pixels are `finite_inputs`."""
        self._source, self._fitting, self._random = source, fitting, np.random.default_rng(0)
        self._examples = source.reference.examples() if real is None else [fitting.inputs[0].for_model(real)]
        self._sizes = sizes_of(self._examples)
        self._free = []
        for axis in self._sizes:
            fixed = fitting.inputs[axis.input].fixed_size(axis.axis)
            self._free += [axis] if fixed is None else []
            self._sizes[axis] = self._sizes[axis] if fixed is None else fixed
        self._example = self._private("the example" if real is None else REAL_IMAGES, self._sizes)
        self._example.inputs.update({spec.name: _ones(spec.shape, spec.dtype) for spec in fitting.ignored})
        self.noisy, self._other_sizes = self._at_other_sizes()
        self.weak = self._weak_outputs()
        planned = [self._example, self.noisy, *self._at_more_sizes(), *self._at_edges(finite_inputs)]
        self.all = list({case.name: case for case in planned}.values())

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

    def _at_other_sizes(self) -> tuple[PlannedCase, Sizes]:
        """Every free axis is changed at once, if the model allows that."""
        error = None
        plans = [self._grown(batch, growth) for batch in _BATCHES for growth in _GROWTHS]
        plans += [{**self._sizes, axis: growth(1, self._sizes[axis])} for axis in self._free for growth in _GROWTHS]
        plans = [sizes for sizes in plans if sizes != self._sizes and self._source.sizes.allow(sizes)]
        for sizes in plans or [self._sizes]:
            try:
                return self._random_case(sizes), sizes
            except InputError as refusal:
                error = error or refusal
        raise Unsupported(f"the model seems tied to the example's batch size or shape. At another, {error}")

    def _grown(self, batch: Growth, other: Growth) -> Sizes:
        """An axis keeps its size if the model's conditions allow it no other."""
        growths = {axis: (other if axis.axis else batch)(axis.axis, self._sizes[axis]) for axis in self._free}
        sizes = {**self._sizes, **growths}
        for condition in self._source.sizes.required:
            if not condition.holds(sizes) and len(condition.axes) > 1:
                sizes.update(dict.fromkeys(self._tied_to(condition.axes[0]), sizes[condition.axes[0]]))
        return sizes

    def _tied_to(self, axis: Axis) -> list[Axis]:
        return [each for each in tied_to(axis, self._source.sizes.required, self._sizes) if each in self._free]

    @functools.cached_property
    def _single(self) -> Sizes:
        """One sample, if the model takes that."""
        sizes = {**self._sizes, **{axis: 1 for axis in self._free if not axis.axis}}
        return sizes if self._source.sizes.allow(sizes) else self._sizes

    def _at_more_sizes(self) -> Iterator[PlannedCase]:
        for axis in (axis for axis in self._free if axis.axis):  # PyTorch treats a size of 1 specially
            yield from self._if_taken({**self._sizes, **dict.fromkeys(self._tied_to(axis), 1)}, MAY_STOP)
        for trial in self._source.sizes.trials:
            if all(axis in self._free for axis, size in trial.sizes.items() if axis in trial.broken.axes):
                yield from self._of_trial(trial)
        yield from self._if_taken(self._single, ORDINARY)
        if any(axis.axis for axis in self._free):
            doubled = self._if_taken(self._grown(lambda *_: 2, lambda _, n: 2 * n + 2), ORDINARY)
            yield from doubled or self._if_taken(self._grown(lambda *_: 2, lambda _, n: 2 * n), ORDINARY)

    def _of_trial(self, trial: Trial) -> Iterator[PlannedCase]:
        sizes = {axis: trial.sizes[axis] if axis in self._free else size for axis, size in self._sizes.items()}
        cases = [self._random_case(sizes, UNUSUAL if trial.is_branch else MAY_STOP)]
        if trial.is_branch and not self._sizes_follow_values:  # the other path may differ for some values only
            cases += self._edge("ties", values.ties, sizes) + self._large(sizes)
        for case in cases:
            case.name += f", where {trial.broken.worded(self._source.axis_name)} fails"
            case.trial = trial
            yield case

    def _if_taken(self, sizes: Sizes, kind: str) -> list[PlannedCase]:
        with contextlib.suppress(InputError):
            return [self._random_case(sizes, kind)] if self._source.sizes.allow(sizes) else []
        return []

    def _random_case(self, sizes: Sizes, kind: str = ORDINARY) -> PlannedCase:
        """If the model has a domain that no made-up values fall in, the example's are used."""
        name = "random inputs of shape " + " and ".join(dict.fromkeys(map(_text, shapes_at(sizes, self._examples))))
        for filler in (values.signed, values.positive, values.small):
            with contextlib.suppress(InputError):
                case = self._case(name, filler, sizes, kind)
                if case.is_finite or not self._example.is_finite:
                    return case
        return self._private(name.replace("random inputs of", "the example at"), sizes, kind)

    def _at_edges(self, finite_inputs: bool) -> list[PlannedCase]:
        """Noise never lands on zero or on a tie."""
        cases = self._edge("zeros", values.zeros, self._single)
        if any(x.dtype.kind == "f" for x in self.noisy.inputs.values()):
            cases += self._edge("ties", values.ties, self._other_sizes)
            if not self._sizes_follow_values:
                cases += self._large(self._other_sizes)
            if not finite_inputs and self._source.reference.defines_nan and not self._sizes_follow_values:
                cases += self._edge("NaN", values.with_some(np.nan), self._other_sizes)
                cases += self._edge("infinity", values.with_some(np.inf, -np.inf), self._other_sizes)
        return cases

    def _edge(self, name: str, filler: Filler, sizes: Sizes) -> list[PlannedCase]:
        try:
            case = self._case(name, filler, sizes, UNUSUAL)
        except InputError:
            return []
        finite = [name for name in case.inputs if np.isfinite(self._example.inputs[name]).all()]
        case.unfit_inputs = [name for name in finite if not np.isfinite(case.inputs[name]).all()]
        if case.unfit_inputs or not case.is_finite:
            case.kind = MAY_STOP
        return [case] if case.is_finite or self._source.reference.defines_nan else []

    def _large(self, sizes: Sizes) -> list[PlannedCase]:
        """Weak outputs are driven until they move. Results must stay finite: frameworks overflow at other steps."""
        found: list[PlannedCase] = []
        for factor in (1e2, 1e5, 1e8, 1e11) if self.weak else (1e2,):
            cases = [case for case in self._edge("large values", values.times(factor), sizes) if case.is_finite]
            if not cases:
                break
            found = cases
            if sizes != self._other_sizes or self._moves(self.weak, cases[0]) == self.weak:
                break
        return found or [case for case in self._edge("large values", values.times(10), sizes) if case.is_finite]

    def _weak_outputs(self) -> list[str]:
        names = list(self.noisy.outputs)
        moving = self._moves(names, self._random_case(self._other_sizes))
        proved = {port.index for port in self._fitting.outputs if port.spec.name in moving}
        return [port.spec.name for port in self._fitting.outputs if port.index not in proved]

    def _moves(self, names: Sequence[str], other: Case) -> list[str]:
        return [name for name in names if _is_far(other.outputs[name], self.noisy.outputs[name])]

    @functools.cached_property
    def _sizes_follow_values(self) -> bool:
        """Large or infinite inputs could then take any amount of memory, or never end."""
        carrying: set[ir.Value | None] = {*self._source.inputs}
        for node in self._source.model.graph.all_nodes():
            if carrying.intersection(node.inputs[_SIZE_INPUTS.get(node.op_type, len(node.inputs)) :]):
                return True
            if carrying.intersection(node.inputs) and node.op_type not in ("Shape", "Size", "FedShape", "NonZero"):
                carrying.update(node.outputs)
        return False

    def _case(self, name: str, filler: Filler, sizes: Sizes, kind: str) -> PlannedCase:
        inputs = {tensor: filler(x, self._random) for tensor, x in self._example_at(sizes).items()}
        return PlannedCase(name, inputs, self.answers(inputs), kind)

    def _private(self, name: str, sizes: Sizes, kind: str = ORDINARY) -> PlannedCase:
        inputs = self._example_at(sizes)
        return PlannedCase(name, inputs, self.answers(inputs), kind, is_private=True)

    def _example_at(self, sizes: Sizes) -> Arrays:
        rows = zip(self._fitting.inputs, self._examples, shapes_at(sizes, self._examples), strict=True)
        return {port.spec.name: port.for_client(resized(x, shape)) for port, x, shape in rows}


def _is_far(other: np.ndarray, expected: np.ndarray) -> bool:
    if other.shape != expected.shape:
        return True
    if expected.dtype.kind != "f":
        return int((other != expected).sum()) >= _TELLING_INTEGERS
    far = deviation(other, expected) > _TELLING_DISTANCE * tolerance(expected)
    return far.sum() > _TELLING_SHARE * far.size


def _ones(shape: Sequence[int | None] | None, dtype: str) -> np.ndarray:
    return np.ones([size or 1 for size in shape or ()], dtype)


def _text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "[]"
