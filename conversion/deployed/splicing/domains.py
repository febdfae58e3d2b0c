"""What values a tensor can hold. That tells logits from probabilities, however a softmax or a sigmoid is spelt."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tf_runtime.comparison import is_softmax

# A tensor is probed by putting noise of this size in place of what the layers before it give.
EXTREME, PROBES = 1e8, 8
_LARGEST_BOUND = 1e4


@dataclass(frozen=True)
class Domain:
    kind: str = "numbers"  # or probabilities, log-probabilities, integers or strings
    lowest: float = -math.inf
    highest: float = math.inf

    @property
    def is_finished(self) -> bool:
        """Whether something like a softmax, a sigmoid or an argmax has been applied."""
        return self.kind != "numbers" or math.isfinite(self.highest - self.lowest)

    def __str__(self) -> str:
        if self.kind != "numbers":
            return self.kind
        return "any numbers" if self == ANY_NUMBERS else f"numbers from {self.lowest:g} to {self.highest:g}"


ANY_NUMBERS, PROBABILITIES, LOG_PROBABILITIES = Domain(), Domain("probabilities"), Domain("log-probabilities")
UNIT_INTERVAL = Domain("numbers", 0, 1)


def domain_of(usual: np.ndarray, probed: Sequence[np.ndarray]) -> Domain:
    if usual.dtype.kind != "f":
        return Domain("strings" if usual.dtype == object else "integers")
    if is_softmax(usual):
        return PROBABILITIES
    if (usual <= 0).all() and is_softmax(np.exp(usual)):
        return LOG_PROBABILITIES
    values = np.concatenate([[], *(array.ravel() for array in probed)])
    values = values[~np.isnan(values)]
    if not values.size:
        return ANY_NUMBERS
    return Domain("numbers", 0 - _bound(-values.min()), _bound(values.max()))


def _bound(largest: float) -> float:
    return round(float(largest), 3) + 0.0 if largest < _LARGEST_BOUND else math.inf
