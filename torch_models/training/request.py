"""What a user asks of `train`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tf_runtime.errors import InputError
from tf_runtime.schema import require_choice

STAGES = ["head", "dense", "all"]


@dataclass(frozen=True)
class Request:
    recipe: str | None
    out: Path
    data: Path | None = None
    val: Path | None = None
    net: str | None = None
    epochs: int | None = None
    classes: Sequence[str] | None = None
    parent: Path | None = None
    stages: Sequence[str] | None = None
    stop_at: float | None = None
    seed: int = 0
    device: str | None = None
    trust_code: bool = False
    training: Mapping[str, Any] = field(default_factory=dict)  # overrides for the recipe's
    keys: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.stop_at is not None and not 0 < self.stop_at <= 1:
            raise InputError(f"--stop-at is a fraction, such as 0.9, not {self.stop_at:g}")
        if self.seed < 0 or (self.epochs is not None and self.epochs < 1):
            raise InputError("--epochs must be 1 or more, and --seed 0 or more")
        if not (self.recipe or self.parent):
            raise InputError("name a recipe, or a run to start from with --from")
        for stage in self.stages or ():
            require_choice("a stage", stage, STAGES if self.parent else ["all"])
