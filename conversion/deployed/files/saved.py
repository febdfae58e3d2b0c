"""What an old file holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from conversion.deployed.graph import Graph
from tf_runtime.contract import SERVE, Signature

FROZEN, CHECKPOINT, SAVED_MODEL, KERAS, BUNDLE = "frozen graph", "checkpoint", "SavedModel", "Keras model", "bundle"


@dataclass(frozen=True)
class Saved:
    file: Path
    kind: str
    graph: Graph  # all of it, with whatever trained it
    inputs: list[str] = field(default_factory=list)  # as a signature, a manifest or Keras names them
    outputs: list[str] = field(default_factory=list)
    signatures: dict[str, Signature] = field(default_factory=dict)
    tags: list[str] = field(default_factory=lambda: [SERVE])
    initialiser: str | None = None  # the node that a loader runs first
    assets: dict[str, Path] = field(default_factory=dict)  # by the tensor that a loader feeds the file's path to
    checkpoint: Path | None = None  # the prefix of the files that hold the variables
    restorer: str | None = None  # the node that restores them
    values: dict[str, np.ndarray] = field(default_factory=dict)  # of the variables, if there is no checkpoint
    dropout_rates: dict[str, float] = field(default_factory=dict)  # by scope, where the graph itself lacks them

    @property
    def files(self) -> list[Path]:
        """All that it was read from."""
        beside = sorted(self.checkpoint.parent.glob("*")) if self.checkpoint else []
        prefixes = tuple(f"{self.checkpoint.name}.{end}" for end in ("index", "data-")) if self.checkpoint else ()
        return [self.file, *(file for file in beside if file.name.startswith(prefixes)), *self.assets.values()]

    @property
    def bytes(self) -> int:
        shards = self.checkpoint.parent.glob("*.data-*") if self.checkpoint else ()
        own = [shard for shard in shards if self.checkpoint and shard.name.startswith(f"{self.checkpoint.name}.data-")]
        return sum(file.stat().st_size for file in (self.file, *own))
