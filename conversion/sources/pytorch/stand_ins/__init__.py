"""PyTorch functions that cannot be traced as they are, written with others. Tracing calls these instead.

Each is named as the function that it replaces, and returns NotImplemented where that needs no help. What can wait
until after the trace is a decomposition instead, so that .pt2 files gain from it too.
"""

from conversion.sources.pytorch.stand_ins import free_sizes, layers, value_checks  # noqa: F401 (registers them)
from conversion.sources.pytorch.stand_ins.table import StandIns

__all__ = ["StandIns"]
