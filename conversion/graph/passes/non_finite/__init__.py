"""NaN and infinity: a graph treats them as PyTorch does, or stops. It never turns them into a plausible answer."""

from conversion.graph.passes.non_finite.protect import keep_non_finite

__all__ = ["keep_non_finite"]
