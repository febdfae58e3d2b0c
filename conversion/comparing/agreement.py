"""How far two models' outputs are apart, whatever they mean."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import numpy as np

from conversion.comparing.results import Agreement
from conversion.comparing.served import Arrays, described
from tf_runtime.comparison import deviation, tolerance


class Agreements:
    """Adds up call after call."""

    def __init__(self) -> None:
        self._outputs: dict[str, Agreement] = {}
        self._values, self._differing = collections.Counter[str](), collections.Counter[str]()

    def add(self, call: str, old: Arrays, new: Arrays) -> None:
        for key, expected in old.items():
            self._add(described(call, key), expected, new[key])

    def _add(self, name: str, old: np.ndarray, new: np.ndarray) -> None:
        found = self._outputs.setdefault(name, Agreement(name))
        size = max(old.size, new.size)
        is_alike = old.shape == new.shape  # a detector may find another number of boxes
        self._values[name] += size
        self._differing[name] += int((deviation(new, old) > tolerance(old)).sum()) if is_alike else size
        found.same = not self._differing[name]
        found.share_differing = self._differing[name] / max(self._values[name], 1)
        if old.dtype.kind == "f" and is_alike:
            are_finite = np.isfinite(old) & np.isfinite(new)
            gaps = np.abs(old[are_finite].astype(np.float64) - new[are_finite])
            found.largest_difference = max(found.largest_difference or 0.0, float(gaps.max(initial=0)))
            found.new_non_finite += int((np.isfinite(old) & ~are_finite).sum())

    def __iter__(self) -> Iterator[Agreement]:
        return iter(self._outputs.values())
