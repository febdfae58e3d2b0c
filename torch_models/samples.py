"""What a run remembers of its data: some images of every class, and a short hash of each one that it trained on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from torch_models.data.images import Images, places_in_class

Arrays = Mapping[str, np.ndarray]  # as in a run's samples.safetensors
_HELD_OUT, _HELD_OUT_BYTES = 4000, 16 << 20
_REHEARSED, _REHEARSED_OF_A_CLASS, _REHEARSED_BYTES = 5000, 100, 32 << 20
_FEWEST_OF_A_CLASS = 10  # whatever they weigh
_STRAY_COUNT, _STRAY_SHARE = 5, 0.005  # below both, trained-on images are chance duplicates in other data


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
        training, held_out = Images.in_memory(arrays["training"]), Images.in_memory(arrays["held_out"])
        is_whole = len(training) < _most_for_quantising(training)
        return cls(training.hashes, None if is_whole else held_out.hashes)

    def among(self, images: Images) -> np.ndarray:
        """For each image, whether it may have been trained on."""
        found = np.isin(images.hashes, self.hashes)
        are_strays = found.sum() < min(_STRAY_COUNT, _STRAY_SHARE * len(found))
        if self.known_new is None or are_strays:
            return found
        return ~np.isin(images.hashes, self.known_new)  # this is its training data, and it knows only what it held out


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
        held_out = Images.in_memory(arrays["held_out"], arrays["held_out_classes"], labels)
        rehearsed = Images.in_memory(arrays["rehearsed"], arrays["rehearsed_classes"], labels)
        return cls(held_out, rehearsed)


def sample_arrays(
    training: Images, held_out: Images, inherited: Samples | None, earlier: TrainedOn | None
) -> dict[str, np.ndarray]:
    """What to store for a run. `inherited` samples are passed on, so that no class is lost down a line of runs."""
    classes = len(training.labels)
    to_hold_out, to_rehearse = [held_out], [training]
    if inherited:
        to_hold_out.append(inherited.held_out)
        to_rehearse.append(inherited.rehearsed)
    arrays = {"trained_on": np.union1d(training.hashes, earlier.hashes) if earlier else np.unique(training.hashes)}
    arrays["held_out"], arrays["held_out_classes"] = _stratified(to_hold_out, max(_most_held_out(training), classes))
    arrays["rehearsed"], arrays["rehearsed_classes"] = _stratified(to_rehearse, _most_rehearsed(training))
    arrays["training"] = arrays["rehearsed"][: _most_for_quantising(training)]
    return arrays


def held_out_in_words(arrays: Arrays, labels: Sequence[str]) -> str:
    """The images that a run was validated on. Their number is known only where it has stored them all."""
    if "held_out" not in arrays:
        return "the images that were held out from training"
    held_out = Images.in_memory(arrays["held_out"])
    are_all = "trained_on" in arrays and len(held_out) < max(_most_held_out(held_out), len(labels))
    images = f"{len(held_out):,} images" if are_all else "images"
    if np.isin(held_out.hashes, TrainedOn.read(arrays).hashes).mean() > _STRAY_SHARE:
        return f"{images} that it or its parent had partly trained on, so this is overstated"
    return f"the {images} that were held out from training"


def _most_rehearsed(images: Images) -> int:
    classes = len(images.labels)
    wanted = max(_REHEARSED, _REHEARSED_OF_A_CLASS * classes)
    affordable = _REHEARSED_BYTES // images.store[0].size
    return max(min(wanted, affordable), _FEWEST_OF_A_CLASS * classes)


def _most_for_quantising(images: Images) -> int:
    return _most_held_out(images) // 8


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
