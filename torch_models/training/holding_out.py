"""Divide the data into images to train on and images to validate on."""

from __future__ import annotations

import numpy as np

from tf_runtime.errors import note
from torch_models.data.images import Images
from torch_models.samples import places_in_class

_TO_JUDGE_BY, _MOST_HELD_OUT = 500, 1 / 3


def share_to_judge_by(images: Images, usual: float) -> float:
    """Telling a better model from its parent takes some hundreds of images, so a small data set gives up more."""
    return max(usual, min(_TO_JUDGE_BY / len(images), _MOST_HELD_OUT))


def split(images: Images, share: float, seed: int, is_learnt: np.ndarray) -> tuple[Images, Images]:
    """Holds out up to `share` of each class, from the images that the parent has not learnt."""
    training, held_out = images.split(share, seed)
    if not is_learnt.any():
        return training, held_out
    if is_learnt.all():
        _warn_of_flattery()
        return training, held_out
    quota = np.bincount(held_out.targets, minlength=len(images.labels))
    fresh = images.select(~is_learnt).sample(len(images), seed)
    held_out = fresh.select(places_in_class(fresh.targets) < quota[fresh.targets])
    return images.without_copies_of(held_out), held_out


def new_among(given: Images, training: Images, is_learnt: np.ndarray) -> Images:
    """The `given` validation images, less those that this run trains on or its parent has learnt."""
    if is_learnt.all():
        _warn_of_flattery()
    held_out = (given if is_learnt.all() else given.select(~is_learnt)).without_copies_of(training)
    if len(held_out) < len(given):
        note(f"{len(given) - len(held_out):,} validation images are also training images, and are not validated on")
    return held_out


def _warn_of_flattery() -> None:
    note("The parent trained on every image that could be held out, so accuracy is overstated; --val takes new ones")
