"""A quantised tensor, held as floats: whole numbers of steps from its zero point."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Grid(NamedTuple):
    """The values that a quantised tensor can take."""

    scale: float
    zero_point: int
    dtype: torch.dtype = torch.quint8

    def rounded(self, steps: Tensor) -> Quantised:
        limits = torch.iinfo(self.dtype)
        return Quantised(steps.round().clamp(limits.min - self.zero_point, limits.max - self.zero_point), self)

    def quantised(self, values: Tensor) -> Quantised:
        """PyTorch multiplies by the inverse, in float32, and that decides ties."""
        return self.rounded(values * float(np.float32(1) / np.float32(self.scale)))


class Quantised(NamedTuple):
    steps: Tensor
    grid: Grid

    def values(self) -> Tensor:
        return self.steps * self.grid.scale
