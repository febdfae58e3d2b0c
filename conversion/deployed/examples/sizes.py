"""Sizes to try for free axes. They differ from each other and from the batch, so that no two axes can be confused."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

from conversion.deployed.examples.shapes import Template

FIRST_BATCH, SECOND_BATCH = 2, 5
# Odd ones first, which show how a layer pads; then those that a U-Net can halve again and again.
UNEQUAL_SIDES: list[tuple[int, ...]] = [(37, 45), (83, 71), (64, 96), (160, 128), (192, 320), (384, 512)]
# A network that flattens its maps takes one size only, and a graph that has been optimised no longer says which.
USUAL_SIDES = [28, 32, 48, 64, 96, 128, 224, 299, 256, 227, 160, 150, 112, 100, 192, 200, 240, 300, 320, 416, 512]


@dataclass(frozen=True)
class Sizes:
    batch: int
    sides: tuple[int, ...]
    rank: int = 0  # of the inputs whose rank nothing shows
    time_first: bool = False
    scale: float = 1  # of the free axes of the user's own values

    def scaled(self, scale: float) -> Sizes:
        return replace(self, sides=tuple(math.ceil(side * scale) for side in self.sides), scale=scale)

    def shape_for(self, template: Template | None) -> tuple[int, ...]:
        template = template or Template((None,) * self.rank)
        batch_axis = self.batch_axis(template)
        sides = itertools.chain(self.sides, itertools.count(6))
        shape = [self.batch if axis == batch_axis else size for axis, size in enumerate(template.shape)]
        return tuple(next(sides) if size is None else size for size in shape)

    def batch_axis(self, template: Template) -> int | None:
        """None unless it is free."""
        axis = 1 if self.time_first and template.shape[:2] == (None, None) else 0
        return axis if template.has_batch and template.shape[axis : axis + 1] == (None,) else None
