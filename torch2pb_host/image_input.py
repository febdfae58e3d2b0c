"""How an imported image classifier takes its images. `conversion` finds that out, and `torch_models` trains by it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tf_runtime.contract import Contract
from tf_runtime.errors import InputError


@dataclass(frozen=True)
class ImageOptions:
    """What the user knows of an image classifier's clients, and no graph holds. Each overrides a manifest."""

    labels: Sequence[str] | None = None
    range: Sequence[float] | None = None
    colour: str | None = None
    resize: str | None = None
    ink: str | None = None

    @property
    def given(self) -> list[str]:
        return [f"--{name}" for name, value in vars(self).items() if value is not None]


@dataclass(frozen=True)
class ImageInput:
    """From [N,C,H,W] images, in the range that clients feed, to what the network takes."""

    channels_first: bool = True
    shape: list[int] = field(default_factory=list)  # otherwise: of one image, whose values are in TensorFlow's order
    # Where the old graph's front changes the values: a row for each channel of the network, and then a shift of each.
    colours: list[list[float]] = field(default_factory=list)
    shifts: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        numbers = [*self.shifts, *(number for row in self.colours for number in row)]
        is_matrix = len(self.colours) == len(self.shifts) and len({len(row) for row in self.colours}) <= 1
        if not (is_matrix and all(map(math.isfinite, numbers))):
            raise InputError("colours must be a matrix of numbers, with a shift for each row")


@dataclass(frozen=True)
class ImageClassifier:
    image: list[int]  # height, width and channels
    classes: int
    taken: ImageInput
    contract: Contract  # the old graph's, or the network's own where the front or the back does more than a recipe can
    scales_pixels: bool  # the graph itself brings 0..255 down
    fed_channels_first: bool
