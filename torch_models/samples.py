"""What a run remembers of its data: some images of every class, and a short hash of each one that it trained on."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torch_models.data.images import Images

Arrays = Mapping[str, np.ndarray]  # as in a run's samples.safetensors
_HELD_OUT, _HELD_OUT_BYTES = 4000, 16 << 20
_REHEARSED, _REHEARSED_OF_A_CLASS, _REHEARSED_BYTES = 5000, 100, 32 << 20
_FEWEST_OF_A_CLASS = 10  # whatever they weigh
_STRAY_COUNT, _STRAY_SHARE = 5, 0.005  # below both, trained-on images are chance duplicates in other data


def hashes_of(images: Images) -> np.ndarray:
    """Runs store these, so they may never change."""
    digests = b"".join(hashlib.sha256(images.store[row].tobytes()).digest()[:8] for row in images.rows)
    return np.frombuffer(digests, "<i8")


def _in_memory(pixels: np.ndarray, targets: np.ndarray | None = None, labels: Sequence[str] = ()) -> Images:
    rows = np.arange(len(pixels))
    images = Images(pixels, rows, rows, np.zeros_like(rows) if targets is None else targets, list(labels))
    return replace(images, digests=hashes_of(images))


@dataclass(frozen=True)
class TrainedOn:
    """Tells the images that a run or its parents trained on from new ones."""

    hashes: np.ndarray
    known_new: np.ndarray | None = None  # for a run of format 1, whose `hashes` are of a sample only

    @classmethod
    def read(cls, arrays: Arrays) -> TrainedOn:
        if "trained_on" in arrays:
            return cls(arrays["trained_on"])
        if "training" not in arrays:
            return cls(np.empty(0, np.int64))
        training, held_out = (_in_memory(arrays[key]) for key in ("training", "held_out"))
        is_whole = len(training) < _most_held_out(training) // 8
        return cls(training.digests, None if is_whole else held_out.digests)

    def among(self, images: Images) -> np.ndarray:
        """For each image, whether it may have been trained on."""
        hashes = hashes_of(images)
        found = np.isin(hashes, self.hashes)
        if self.known_new is None or (found.sum() < _STRAY_COUNT and found.sum() < _STRAY_SHARE * len(found)):
            return found
        return ~np.isin(hashes, self.known_new)  # this is its training data, and it knows only what it held out


@dataclass(frozen=True)
class Samples:
    """Labelled images, with which a later run keeps, and checks, what this one knows."""

    held_out: Images
    rehearsed: Images

    @classmethod
    def read(cls, arrays: Arrays, labels: Sequence[str]) -> Samples | None:
        """None for an imported graph or a run of format 1."""
        if "rehearsed" not in arrays:
            return None
        return cls(*(_in_memory(arrays[key], arrays[f"{key}_classes"], labels) for key in ("held_out", "rehearsed")))


def sample_arrays(
    training: Images, held_out: Images, inherited: Samples | None, earlier: TrainedOn | None
) -> dict[str, np.ndarray]:
    """What to store for a run. `inherited` samples are passed on, so that no class is lost down a line of runs."""
    size, classes = training.store[0].size, len(training.labels)
    most_held_out = _most_held_out(training)
    most_rehearsed = min(max(_REHEARSED, _REHEARSED_OF_A_CLASS * classes), _REHEARSED_BYTES // size)
    old_held_out, old_rehearsed = ([inherited.held_out], [inherited.rehearsed]) if inherited else ([], [])
    hashes = hashes_of(training)
    arrays = {"trained_on": np.union1d(hashes, earlier.hashes if earlier else hashes)}
    for key, parts, count in [
        ("held_out", [held_out, *old_held_out], max(most_held_out, classes)),
        ("rehearsed", [training, *old_rehearsed], max(most_rehearsed, _FEWEST_OF_A_CLASS * classes)),
    ]:
        arrays[key], arrays[f"{key}_classes"] = _stratified(parts, count)
    arrays["training"] = arrays["rehearsed"][: most_held_out // 8]
    return arrays


def _most_held_out(images: Images) -> int:
    return min(_HELD_OUT, _HELD_OUT_BYTES // images.store[0].size + 8)


def _stratified(parts: Sequence[Images], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels and classes of `count` random images, taken from each class in turn."""
    targets = np.concatenate([part.targets for part in parts])
    places = [(part, index) for part in parts for index in range(len(part))]
    shuffled = np.random.default_rng(0).permutation(len(targets))
    chosen = shuffled[np.argsort(places_in_class(targets[shuffled]), kind="stable")[:count]]
    pixels = np.stack([part.pixels([index])[0] for part, index in (places[each] for each in chosen)])
    return pixels, targets[chosen].astype(np.int64)


def places_in_class(targets: np.ndarray) -> np.ndarray:
    """For each image, how many before it are of its class."""
    by_class = np.argsort(targets, kind="stable")
    places = np.empty_like(by_class)
    places[by_class] = np.arange(len(targets)) - np.searchsorted(targets[by_class], targets[by_class])
    return places
