"""Ways to make up an input. Each takes the example at the wanted size, and keeps nothing of it but its scale."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

Filler = Callable[[np.ndarray, np.random.Generator], np.ndarray]
_MASKING = -1e4  # an additive mask holds one number below this


def signed(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if x.dtype.kind != "f":
        return _integers(x, random, lowest=0)
    return _unmasked(x, random.normal(0, _scale(x), x.shape))


def positive(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For a model that takes logarithms, divides by lengths, or needs its offsets in order."""
    if x.dtype.kind != "f":
        values = _integers(x, random, lowest=1)
        return np.sort(values) if x.ndim else values
    return _unmasked(x, np.abs(random.normal(0, _scale(x), x.shape)))


def descending(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For a model that packs sequences, and needs the longest first."""
    return np.flip(positive(x, random)).copy()


def small(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For a model that takes probabilities, or whose indices must be 0 at small sizes."""
    return _unmasked(x, random.uniform(0.05, 0.95, x.shape)) if x.dtype.kind == "f" else np.zeros_like(x)


def zeros(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.zeros_like(x)


def ties(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A few round numbers, each many times."""
    if x.dtype.kind != "f":
        return signed(x, random)
    return _unmasked(x, random.choice([-2, -1, -0.5, 0, 0, 0.5, 1, 1.5, 2], x.shape) * _scale(x))


def times(factor: float) -> Filler:
    def large(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if x.dtype.kind != "f":
            return signed(x, random)
        return _unmasked(x, random.normal(0, factor * _scale(x), x.shape))

    return large


def with_some(*specials: float) -> Filler:
    """A few values become `specials`, the very first among them, and most samples stay free of them."""

    def sprinkled(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
        values = signed(x, random)
        if x.dtype.kind == "f" and x.size and np.isfinite(x).all():
            places = [0, *random.integers(max(x.size // 3, 1), size=2)]
            np.put(values, places, specials)
        return values

    return sprinkled


def _integers(x: np.ndarray, random: np.random.Generator, lowest: int) -> np.ndarray:
    """They may be indices, so none is above the example's largest."""
    high = int(x.max(initial=0))
    low = min(int(x.min(initial=lowest)), lowest, high)
    return np.array(random.integers(low, high, x.shape, x.dtype, endpoint=True))


def _mask(x: np.ndarray) -> np.ndarray:
    return ~np.isfinite(x) | ((x <= _MASKING) & (x == np.nanmin(x, initial=0)) & (x == 0).any())


def _unmasked(x: np.ndarray, values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.where(_mask(x), x, values).astype(x.dtype)


def _scale(x: np.ndarray) -> float:
    """The power of two that is nearest to the size of the values."""
    usual = x[~_mask(x)].astype(np.float64)
    return float(2 ** np.round(np.log2(np.mean(usual**2)) / 2)) if usual.any() else 1.0
