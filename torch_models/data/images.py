"""Decoded, labelled images."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tf_runtime.errors import InputError, abridged, note
from torch_models.data.places import StoredPlaces


def digest_of(pixels: bytes) -> bytes:
    """Runs store these, so they may never change."""
    return hashlib.sha256(pixels).digest()[:8]


def places_in_class(targets: np.ndarray) -> np.ndarray:
    """For each image, how many before it are of its class."""
    by_class = np.argsort(targets, kind="stable")
    class_starts = np.searchsorted(targets[by_class], targets[by_class])
    places = np.empty_like(by_class)
    places[by_class] = np.arange(len(targets)) - class_starts
    return places


@dataclass(frozen=True)
class Images:
    """A selection of the rows of a cache."""

    store: np.ndarray  # [all, H, W, C] uint8, memory-mapped
    digests: np.ndarray  # uint64: `digest_of` every row of the store
    rows: np.ndarray
    targets: np.ndarray  # each selected row's index in `labels`
    labels: list[str]
    places: StoredPlaces | Sequence[str] = ()  # of every row of the store, if the images were read from data

    @classmethod
    def in_memory(cls, pixels: np.ndarray, targets: np.ndarray | None = None, labels: Sequence[str] = ()) -> Images:
        rows = np.arange(len(pixels))
        digests = np.frombuffer(b"".join(digest_of(image.tobytes()) for image in pixels), np.uint64)
        return cls(pixels, digests, rows, np.zeros_like(rows) if targets is None else targets, list(labels))

    @property
    def hashes(self) -> np.ndarray:
        """The digest of each selected image, in the type that runs store."""
        return self.digests[self.rows].view("<i8")

    def __len__(self) -> int:
        return len(self.rows)

    def pixels(self, indices: np.ndarray | slice | Sequence[int]) -> np.ndarray:
        return self.store[self.rows[indices]]

    def place(self, index: int) -> str:
        """The image's file, or its record in one."""
        return self.places[self.rows[index]]

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """The pixels of all the images, in order."""
        return (self.pixels(slice(start, start + size)) for start in range(0, len(self), size))

    def select(self, indices: np.ndarray) -> Images:
        return replace(self, rows=self.rows[indices], targets=self.targets[indices])

    def sample(self, count: int, seed: int = 0) -> Images:
        return self.select(np.random.default_rng(seed).permutation(len(self))[:count])

    def counts(self) -> dict[str, int]:
        return dict(zip(self.labels, np.bincount(self.targets, minlength=len(self.labels)).tolist(), strict=True))

    def relabelled(self, labels: Sequence[str], owner: str = "the selection") -> Images:
        """Classes are matched by name. `owner` says whose `labels` they are, should one be lacking."""
        places = {label: index for index, label in enumerate(labels)}
        if unknown := [label for label, count in self.counts().items() if count and label not in places]:
            raise InputError(f"{owner} has no class {abridged(unknown)}; its classes are {abridged(labels)}")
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
        return self.select(known).relabelled(labels)

    def digest(self) -> str:
        return hashlib.sha256(self.hashes.tobytes() + self.targets.tobytes()).hexdigest()[:16]

    def without_copies_of(self, other: Images) -> Images:
        return self.select(~np.isin(self.hashes, other.hashes))

    def split(self, share: float, seed: int) -> tuple[Images, Images]:
        """Holds out `share` of each class, and at least one image of any that has two. Copies stay together."""
        _, originals, original_of = np.unique(self.digests[self.rows], return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(seed).permutation(len(originals))
        targets = self.targets[originals[shuffled]]
        sizes = np.bincount(targets, minlength=len(self.labels))
        quotas = np.minimum(np.maximum(np.rint(sizes * share), 1), sizes - 1)
        is_held_out = np.zeros(len(originals), bool)
        is_held_out[shuffled] = places_in_class(targets) < quotas[targets]
        return self.select(~is_held_out[original_of]), self.select(is_held_out[original_of])
