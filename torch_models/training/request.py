"""What a user asks of `train`, as a few values. `pipeline.train` says what each option means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tf_runtime.errors import InputError
from tf_runtime.schema import require_choice
from torch_models.data.reading import Selection
from torch_models.recipes.recipe import Training

STAGES = ["head", "dense", "all"]


@dataclass(frozen=True)
class Start:
    """The network, and the weights that it starts with."""

    recipe: str | None
    net: str | None
    parent: Path | None
    trust_code: bool

    def __post_init__(self) -> None:
        if not (self.recipe or self.parent):
            raise InputError("name a recipe, or a run to start from with --from")


@dataclass(frozen=True)
class Sources:
    """Where the images are."""

    data: Path | None
    val: Path | None
    selection: Selection


@dataclass(frozen=True)
class Duration:
    """What is trained in turn, and for how long."""

    stages: Sequence[str] | None
    epochs: int | None
    stop_at: float | None

    def __post_init__(self) -> None:
        if self.stop_at is not None and not 0 < self.stop_at <= 1:
            raise InputError(f"--stop-at is a fraction, such as 0.9, not {self.stop_at:g}")
        if self.epochs is not None and self.epochs < 1:
            raise InputError("--epochs must be 1 or more")


@dataclass(frozen=True)
class Overrides:
    """Each that is not None takes the place of the recipe's."""

    batch: int | None
    rate: float | None
    validation: float | None
    distortion: float | None

    def applied_to(self, training: Training) -> Training:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return replace(training, **given)


@dataclass(frozen=True)
class Request:
    start: Start
    sources: Sources
    duration: Duration
    overrides: Overrides
    seed: int

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**64:
            raise InputError("--seed must be 0 or more, and fit in 64 bits")
        for stage in self.duration.stages or ():
            require_choice("a stage", stage, STAGES if self.start.parent else ["all"])
