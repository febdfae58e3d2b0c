"""How far rounding alone moves the reference. A graph that stays within that is as right as the reference is."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from conversion.sources.source import Rounding
from tf_runtime.comparison import SCATTER, UNBOUNDED, deviation, has_jumped
from tf_runtime.errors import InputError
from tf_runtime.vectors import Case

_AMOUNT = 2e-6  # a few times what a sum of some thousand float32 terms is off by
QUICKLY, THOROUGHLY = 1, 4  # how many ways of rounding are tried
_MARGIN = 2
_LARGEST_MEAN_ERROR = 0.25  # that a quantised model is allowed; an unrelated result is off by more than twice that

Answers = Callable[[Mapping[str, np.ndarray], Rounding], Mapping[str, np.ndarray]]


def measure_noise(case: Case, answers: Answers, ways: int = THOROUGHLY, is_quantised: bool = False) -> bool:
    """Sets `case.noise`. False if rounding decides even a shape, so that the case can prove nothing."""
    spreads = {name: np.zeros(expected.shape) for name, expected in case.outputs.items()}
    # Each goes in both directions, so that two values that nearly tie are sure to change places.
    for rounding in (Rounding(seed, sign * _AMOUNT) for seed in range(ways) for sign in (1, -1)):
        try:
            moved = answers(case.inputs, rounding)
        except InputError:  # it gets no allowance
            continue
        for name, expected in case.outputs.items():
            if moved[name].shape != expected.shape:
                return False
            distances = deviation(moved[name], expected)
            if expected.dtype.kind == "f":  # a value that became NaN gets no allowance either
                distances = np.where(np.isnan(moved[name]) & ~np.isnan(expected), 0, distances)
            spreads[name] = np.maximum(spreads[name], distances)
    allowance = _quantised_allowance if is_quantised else _allowance
    case.noise = {name: allowance(spread, case.outputs[name]) for name, spread in spreads.items()}
    return True


def _allowance(spread: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each value may move as it was seen to, or as all but the most sensitive were, since a few tries miss some."""
    jumped = has_jumped(expected, _MARGIN * spread)
    usual = np.quantile(spread[~jumped], 0.99, method="lower") if not jumped.all() else 0
    return np.where(jumped, UNBOUNDED, _MARGIN * np.maximum(spread, usual)).astype(np.float32)


def _quantised_allowance(spread: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Such noise is alike everywhere, and the floats are held to it on average too."""
    if expected.dtype.kind == "f" and spread.size:
        scatter = max(_MARGIN * spread.max(), SCATTER * spread.mean())
        if scatter <= SCATTER * _LARGEST_MEAN_ERROR:
            return np.full(spread.shape, scatter, np.float32)
    return _allowance(spread, expected)
