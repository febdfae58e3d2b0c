"""When two frameworks count as agreeing. docs/verification.md gives the reasons."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .contract import shape_text

TOLERANCES = {"float16": 1e-2, "float32": 2e-4, "float64": 2e-4}  # a float64 output may be computed in float32
MIN_AGREEMENT = 0.995  # for reduced precision, which is judged by its labels


class Difference(NamedTuple):
    largest: float
    problem: str | None = None


def compare(actual: np.ndarray, expected: np.ndarray, *, probabilities: bool = False, noise: float = 0) -> Difference:
    """`noise` is how far rounding alone was seen to move the reference, relative to the values."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        got, wanted = (f"{array.dtype} {shape_text(array.shape)}" for array in (actual, expected))
        return Difference(0.0, f"is {got}, but should be {wanted}")
    if expected.dtype.kind == "f":
        wrong = relative_error(actual, expected, probabilities) > TOLERANCES[expected.dtype.name] + noise
    else:
        wrong = actual != expected
    with np.errstate(invalid="ignore"):
        gaps = np.abs(actual.astype(np.float64) - expected)
    largest = float(np.max(gaps, initial=0, where=np.isfinite(gaps)))
    if not wrong.any():
        return Difference(largest)
    first = np.unravel_index(np.argmax(wrong), wrong.shape)
    example = f"at {shape_text([int(i) for i in first])} it is {actual[first]!s}, but should be {expected[first]!s}"
    return Difference(largest, f"differs in {wrong.sum()} of {wrong.size} values: {example}")


def relative_error(actual: np.ndarray, expected: np.ndarray, probabilities: bool = False) -> np.ndarray:
    """Each error as a share of its own value plus a typical value. Infinite where NaN or infinity is out of place."""
    smallest = np.sqrt(np.finfo(expected.dtype).tiny)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        if probabilities:  # softmax hides errors in the logits, and its logarithm shows them again
            actual, expected = np.log(np.maximum(actual, smallest)), np.log(np.maximum(expected, smallest))
        typical = max(_typical(expected), 1) if probabilities else _typical(expected)
        error = np.abs(actual - expected) / (np.abs(expected) + typical)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(same, 0, np.where(np.isnan(error), np.inf, error))


def _typical(values: np.ndarray) -> float:
    """Counting each magnitude once keeps zeros and a mask's -1e9 from setting the scale."""
    magnitudes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(magnitudes[(len(magnitudes) - 1) // 2]) if len(magnitudes) else 1e-3


def settle_ties(actual: np.ndarray, expected: np.ndarray, scores: np.ndarray, axis: int) -> np.ndarray:
    """`actual`, with the reference's choice wherever the two chose classes whose scores are as good as equal."""
    shape = list(scores.shape)
    shape[axis] = 1
    if actual.shape != expected.shape or actual.size != np.prod(shape) or not actual.size:
        return actual
    choices = [
        indices.reshape(shape).astype(np.int64).clip(0, scores.shape[axis] - 1) for indices in (actual, expected)
    ]
    ours, theirs = (np.take_along_axis(scores.astype(np.float32), indices, axis) for indices in choices)
    tied = (relative_error(ours, theirs) <= TOLERANCES["float32"]) & (choices[0] != choices[1])
    return np.where(tied.reshape(actual.shape), expected.astype(actual.dtype), actual)
