"""When two frameworks count as agreeing. docs/verification.md gives the reasons.

Everything that widens or narrows the comparison comes from the reference, and nothing from the graph being judged.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .arrays import array_text, as_array, holds_strings
from .contract import shape_text

TOLERANCES = {"float16": 1e-2, "float32": 2e-4, "float64": 2e-4}  # a float64 output may be computed in float32
# A value that rounding moves further than this has jumped, and cannot be compared. The second is for 8-bit integers.
MAX_NOISE, _MAX_STEPS = 0.1, 6
# Noise past MAX_NOISE that is still bounded is a quantised model's scatter. The mean error must be this much smaller.
SCATTER = 16
UNBOUNDED = 1e9  # stands for infinity, which JSON lacks
_SMALLEST_PROBABILITY = {"float16": 6e-5, "float32": 1e-19, "float64": 1e-19}


class Difference(NamedTuple):
    largest: float
    problem: str | None = None
    share: float = 0.0  # of the allowed error, in the worst value


def compare(actual: np.ndarray, expected: np.ndarray, *, noise: np.ndarray | float = 0) -> Difference:
    """`noise` is how far rounding alone may move the reference, as `deviation` measures it."""
    if array_text(actual) != array_text(expected):
        return Difference(0.0, f"is {array_text(actual)}, but should be {array_text(expected)}", UNBOUNDED)
    errors = deviation(actual, expected)
    allowed = tolerance(expected) + np.asarray(noise, np.float64)
    with np.errstate(all="ignore"):
        share = float(np.max(np.minimum(errors / allowed, UNBOUNDED), initial=0, where=errors > 0))
        gaps = errors if holds_strings(expected) else np.abs(actual.astype(np.float64) - expected)
    largest = float(np.max(gaps, initial=0, where=np.isfinite(gaps) & ~left_to_rounding(expected, noise)))
    wrong = errors > allowed
    if expected.dtype.kind == "f" and is_scatter(noise) and not wrong.any():
        mean, most = float(errors.mean()), float(allowed.mean()) / SCATTER
        problem = f"is off by {mean:.1%} on average, where 8-bit rounding explains {most:.1%}" if mean > most else None
        return Difference(largest, problem, max(share, mean / most))
    if not wrong.any():
        return Difference(largest, None, share)
    first = np.unravel_index(np.argmax(wrong), wrong.shape)
    place = shape_text([int(index) for index in first])
    example = f"at {place} it is {actual[first]!s:.60}, but should be {expected[first]!s:.60}"
    return Difference(largest, f"differs in {wrong.sum()} of {wrong.size} values: {example}", share)


def tolerance(expected: np.ndarray) -> float:
    return TOLERANCES.get(expected.dtype.name, 0.0)


def has_jumped(expected: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
    """The values that rounding decides, as it does between two classes that tie."""
    is_quantised = expected.dtype.name in ("int8", "uint8")
    most = MAX_NOISE if expected.dtype.kind == "f" else _MAX_STEPS if is_quantised else 0
    return np.broadcast_to(np.asarray(noise) > most, expected.shape)


def is_scatter(noise: np.ndarray | float) -> bool:
    """Whether all of a float output has the same large allowance. Values that jump get no bound at all."""
    return bool(np.size(noise)) and MAX_NOISE < np.min(noise) == np.max(noise) < UNBOUNDED


def left_to_rounding(expected: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
    """The values that `compare` does not judge."""
    return has_jumped(expected, 0 if expected.dtype.kind == "f" and is_scatter(noise) else noise)


def deviation(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For floats, each error as a share of its own value plus a typical one. For integers, the difference itself.

    Strings are equal, which is 0, or they are not, which is 1.
    """
    if holds_strings(expected):
        return np.asarray(as_array("a result", actual) != as_array("its reference", expected), np.float64)
    if expected.dtype.kind != "f":
        return np.where(actual == expected, 0, np.maximum(np.abs(actual.astype(np.float64) - expected), 1))
    smallest, in_logarithms = _SMALLEST_PROBABILITY[expected.dtype.name], is_softmax(expected)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        if in_logarithms:  # it hides errors in the logits, and its logarithm shows them again
            actual, expected = np.log(np.maximum(actual, smallest)), np.log(np.maximum(expected, smallest))
        typical = max(_typical(expected), 1) if in_logarithms else _typical(expected)
        errors = np.abs(actual - expected) / (np.abs(expected) + typical)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(same, 0, np.where(np.isfinite(errors), np.minimum(errors, UNBOUNDED), UNBOUNDED))


def is_softmax(values: np.ndarray) -> bool:
    """Whether these are probabilities along some axis. Rows of NaN do not count against that."""
    with np.errstate(invalid="ignore"):
        if not values.size or (values < 0).any() or (values > 1).any():
            return False
        sums = [values.sum(axis, np.float64) for axis, size in enumerate(values.shape) if size > 1]
        return any(not (np.abs(total - 1) > tolerance(values)).any() for total in sums)


def _typical(values: np.ndarray) -> float:
    """Counting each magnitude once keeps zeros and a mask's -1e9 from setting the scale."""
    magnitudes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(magnitudes[(len(magnitudes) - 1) // 2]) if len(magnitudes) else 1e-3
