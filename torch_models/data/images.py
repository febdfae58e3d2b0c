"""Decoded, labelled images."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tf_runtime.errors import InputError, abridged, note


@dataclass(frozen=True)
class Images:
    """A selection of the rows of a cache."""

    store: np.ndarray  # [all, H, W, C] uint8, memory-mapped
    digests: np.ndarray  # of every row of the store
    rows: np.ndarray
    targets: np.ndarray  # each selected row's index in `labels`
    labels: list[str]

    def __len__(self) -> int:
        return len(self.rows)

    def pixels(self, indices: np.ndarray | slice | Sequence[int]) -> np.ndarray:
        return self.store[self.rows[indices]]

    def select(self, indices: np.ndarray) -> Images:
        return replace(self, rows=self.rows[indices], targets=self.targets[indices])

    def sample(self, count: int, seed: int = 0) -> Images:
        return self.select(np.random.default_rng(seed).permutation(len(self))[:count])

    def counts(self) -> dict[str, int]:
        return dict(zip(self.labels, np.bincount(self.targets, minlength=len(self.labels)).tolist(), strict=True))

    def relabelled(self, labels: Sequence[str], whose: str) -> Images:
        """Classes are matched by name. `whose` says who lacks one, if one is lacking."""
        places = {label: index for index, label in enumerate(labels)}
        if unknown := [label for label, count in self.counts().items() if count and label not in places]:
            raise InputError(f"{whose} no class {abridged(unknown)}; its classes are {abridged(labels)}")
        targets = np.array([places.get(label, -1) for label in self.labels])[self.targets]
        return replace(self, targets=targets, labels=list(labels))

    def known_to(self, labels: Sequence[str], model: str) -> Images:
        """The images of the classes that a model has, in its numbering."""
        known = np.isin(self.labels, labels)[self.targets]
        if not known.any():
            raise InputError(
                f"{model} has none of the classes {abridged(self.labels)}; its classes are {abridged(labels)}"
            )
        if not known.all():
            unknown = [label for label, count in self.select(~known).counts().items() if count]
            note(f"Left out {np.sum(~known):,} images of classes that {model} does not have: {abridged(unknown)}")
        return self.select(known).relabelled(labels, "")

    def digest(self) -> str:
        return hashlib.sha256(self.digests[self.rows].tobytes() + self.targets.tobytes()).hexdigest()[:16]

    def without_copies_of(self, other: Images) -> Images:
        return self.select(~np.isin(self.digests[self.rows], other.digests[other.rows]))

    def split(self, share: float, seed: int) -> tuple[Images, Images]:
        """Holds out `share` of each class, and at least one image of any that has two. Copies stay together."""
        _, first, groups = np.unique(self.digests[self.rows], return_index=True, return_inverse=True)
        order = np.random.default_rng(seed).permutation(len(first))
        order = order[np.argsort(self.targets[first[order]], kind="stable")]
        classes = self.targets[first[order]]
        sizes = np.bincount(classes, minlength=len(self.labels))
        quota = np.minimum(np.maximum(np.rint(sizes * share), 1), sizes - 1)
        held = np.zeros(len(first), bool)
        held[order] = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[classes] < quota[classes]
        return self.select(~held[groups]), self.select(held[groups])
