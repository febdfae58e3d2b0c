"""An old model, opened: what its clients rely on, the graph that they run, and its three parts."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conversion.deployed.examples.feeds import Examples
from conversion.deployed.graph import Graph, TensorType
from conversion.deployed.inference.dropout import Dropout
from conversion.deployed.parts.cutting import Cut, Parts, cut_at
from conversion.deployed.parts.layout import Layouts
from conversion.deployed.session import Session
from tf_runtime.contract import Contract, TensorSpec


@dataclass(frozen=True)
class Deployed:
    file: Path
    files: list[Path]  # with those of its variables and assets
    kind: str  # one of those in files/saved.py
    contract: Contract  # with the signatures, the tags, and the node that fills the tables. Its outputs have no roles
    switches: dict[str, np.ndarray]  # for each ignored input that once turned training on, the value that did not
    assets: dict[str, Path]  # by the tensor that a SavedModel's loader feeds each file's path to

    # Frozen, flat, free of training, and cut off at the fed tensors. Ignored inputs are unread placeholders.
    # Loops and branches are made of Enter, Switch and Merge nodes, whichever TensorFlow wrote them.
    graph: Graph
    variables: Collection[str]  # the constants that were variables until it was opened
    dropouts: dict[str, Dropout]  # by the name of the Identity that stands for each
    types: dict[str, TensorType]  # of every tensor: as TensorFlow infers them, completed from what examples show
    parts: Parts
    examples: Examples
    session: Session

    def feeds(self, seed: int = 0, batch: int | None = None, larger: bool = False) -> dict[str, np.ndarray]:
        """Values for the required inputs, or an InputError that asks for `--example`.

        `batch` holds if the graph leaves it free. With `larger`, the other free axes have a second set of sizes.
        """
        return self.examples.feeds(seed, batch, larger)

    def as_fed(self, tensor: str, free_batch: bool) -> TensorSpec:
        """An input, in a shape that the graph is known to take. It may declare none, or more than it takes."""
        shape: list[int | None] = list(self.feeds(batch=1)[tensor].shape)
        if shape and free_batch:
            shape[0] = None
        return TensorSpec(tensor, self.types[tensor].dtype, shape)

    def run(self, feeds: Mapping[str, np.ndarray], fetches: Sequence[str]) -> list[np.ndarray]:
        """Any tensor outside a loop or a branch may be fed or fetched."""
        return self.session.run(feeds, fetches)

    def cut_at(self, tensor: str) -> Cut:
        """The type and the layout of any tensor."""
        return cut_at(tensor, self.types, self._layouts)

    @functools.cached_property
    def _layouts(self) -> Layouts:
        return Layouts(self.graph, self.types)
