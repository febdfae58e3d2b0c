"""Histograms."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from conversion.sources.pytorch.decompositions.table import aten, decomposes


def _totals(bins: Tensor, is_counted: Tensor, weights: Tensor, count: int) -> Tensor:
    """What is not counted goes into one more bin, which is dropped."""
    places = torch.where(is_counted, bins.clamp(max=count - 1), count)
    return weights.new_zeros(count + 1).index_add(0, places, weights)[:count]


def _range(x: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """That of `x` unless one is given. An empty range gets a `margin` on both sides."""
    start, stop = (x.amin(), x.amax()) if given is None else (x.new_full([], bound) for bound in given)
    widening = torch.where(start == stop, margin, 0).to(x.dtype)
    return start - widening, stop + widening


@decomposes(aten.histc.default)
def equal_bins(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    x = x.flatten()
    start, stop = _range(x, None if low == high else (low, high), margin=1)
    places = ((x - start) * bins / (stop - start)).long()
    return _totals(places, (x >= start) & (x <= stop), torch.ones_like(x), bins)


@decomposes(aten.histogram.bins_tensor)
def histogram(
    x: Tensor, edges: Tensor, *, weight: Tensor | None = None, density: bool = False
) -> tuple[Tensor, Tensor]:
    x = x.flatten()
    weights = torch.ones_like(x) if weight is None else weight.flatten()
    places = torch.searchsorted(edges, x, right=True) - 1
    totals = _totals(places, (x >= edges[0]) & (x <= edges[-1]), weights, edges.shape[0] - 1)
    return totals / totals.sum() / edges.diff() if density else totals, edges.clone()


@decomposes(aten.histogram.bin_ct)
def histogram_of_equal_bins(
    x: Tensor,
    bins: int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    start, stop = _range(x, range, margin=0.5)
    return histogram(x, torch.linspace(start, stop, bins + 1, dtype=x.dtype), weight=weight, density=density)
