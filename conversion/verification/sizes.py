"""The sizes at which a graph is tried."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from conversion.fitting.ports import Fitting
from conversion.sources.size_conditions import AcceptedSizes, Axis, Sizes, Trial, sizes_of
from conversion.sources.size_search import tied_to

Growth = Callable[[Axis, int], int]  # from an axis and its size in the example to a new size

_BATCHES: list[Growth] = [
    lambda _, size: 4 if size == 3 else 3,
    lambda _, size: 2 * size,
    lambda _, size: size,
]
_GROWTHS: list[Growth] = [
    lambda axis, size: size + max(2 * axis.axis - 1, 1),  # so that height and width differ
    lambda _, size: size + 3,
    lambda _, size: size + 32,
    lambda _, size: 2 * size,
    lambda _, size: max(size - 1, 1),
    lambda _, size: max(size // 2, 1),
]


def _is_batch(axis: Axis) -> bool:
    return axis.axis == 0


class SizePlans:
    """Only the axes that the client may choose are changed, and only to sizes that the graph accepts."""

    def __init__(self, examples: Sequence[np.ndarray], fitting: Fitting, accepted: AcceptedSizes) -> None:
        self._accepted = accepted
        own = sizes_of(examples)
        fixed = {axis: fitting.inputs[axis.input].fixed_size(axis.axis) for axis in own}
        self._free = [axis for axis, size in fixed.items() if size is None]
        self.example = {axis: own[axis] if size is None else size for axis, size in fixed.items()}

    def others(self) -> list[Sizes]:
        """The best first: those in which every free axis is changed at once."""
        together = [self._grown(batch, growth) for batch in _BATCHES for growth in _GROWTHS]
        alone = [{**self.example, axis: grow(axis, self.example[axis])} for axis in self._free for grow in _GROWTHS]
        return [sizes for sizes in self._allowed(together + alone) if sizes != self.example]

    def single(self) -> Sizes:
        """One sample, if the model takes that."""
        sizes = {**self.example, **dict.fromkeys(filter(_is_batch, self._free), 1)}
        return sizes if self._accepted.allow(sizes) else self.example

    def each_axis_at_one(self) -> list[Sizes]:
        """PyTorch treats a size of 1 specially."""
        groups = dict.fromkeys(frozenset(self._tied_to(axis)) for axis in self._free if not _is_batch(axis))
        return self._allowed([{**self.example, **dict.fromkeys(group, 1)} for group in groups])

    def doubled(self) -> list[Sizes]:
        """The best first."""
        if all(map(_is_batch, self._free)):
            return []
        growths: list[Growth] = [lambda _, size: 2 * size + 2, lambda _, size: 2 * size]
        return self._allowed([self._grown(lambda *_: 2, growth) for growth in growths])

    def of_trials(self) -> list[tuple[Trial, Sizes]]:
        """Those trials that a client can bring about."""
        return [
            (trial, self._as_fed(trial.sizes))
            for trial in self._accepted.trials
            if all(axis in self._free for axis in trial.sizes if axis in trial.broken.axes)
        ]

    def of_variants(self) -> list[Sizes]:
        """Some for each of the graph's paths."""
        return self._allowed([self._as_fed(sizes) for sizes in self._accepted.of_variants])

    def can_be_fed(self, sizes: Sizes) -> bool:
        return self._as_fed(sizes) == sizes and self._accepted.allow(sizes)

    def _as_fed(self, sizes: Sizes) -> Sizes:
        return {**self.example, **{axis: sizes[axis] for axis in self._free}}

    def _allowed(self, plans: Sequence[Sizes]) -> list[Sizes]:
        return [sizes for sizes in plans if self._accepted.allow(sizes)]

    def _grown(self, batch: Growth, other: Growth) -> Sizes:
        sizes = dict(self.example)
        for axis in self._free:
            grow = batch if _is_batch(axis) else other
            sizes[axis] = grow(axis, sizes[axis])
        for condition in self._accepted.required:
            if len(condition.axes) > 1 and not condition.holds(sizes):  # axes that must be equal follow the first
                first = condition.axes[0]
                sizes.update(dict.fromkeys(self._tied_to(first), sizes[first]))
        return sizes

    def _tied_to(self, axis: Axis) -> list[Axis]:
        return [each for each in tied_to(axis, self._accepted.required, self.example) if each in self._free]
