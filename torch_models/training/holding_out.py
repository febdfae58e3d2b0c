"""Choose images to validate on that neither the run nor its parent has trained on."""

from __future__ import annotations

import numpy as np

from tf_runtime.errors import note
from torch_models.data.images import Images
from torch_models.training.transfer.parent import Parent

_TO_JUDGE_BY, _MOST_HELD_OUT = 500, 1 / 3


def share_to_judge_by(images: Images, parent: Parent, usual: float) -> float:
    """Telling a better model from its parent takes some hundreds of images, so a few new ones give up more."""
    unlearnt = np.count_nonzero(~parent.trained_on.among(images)) or len(images)
    return max(usual, min(_TO_JUDGE_BY / int(unlearnt), _MOST_HELD_OUT))


def split(images: Images, parent: Parent, share: float, seed: int) -> tuple[Images, Images]:
    """What the parent has seen stays on its side. Of the images that were added since, `share` is held out."""
    is_learnt = parent.trained_on.among(images)
    if is_learnt.all():
        _warn_of_flattery()
    if is_learnt.all() or not is_learnt.any():
        return images.split(share, seed)
    was_held_out = np.isin(images.hashes, parent.held_out_hashes) & ~is_learnt
    _, added = images.select(~is_learnt & ~was_held_out).split(share, seed)
    is_held_out = was_held_out | np.isin(images.hashes, added.hashes)
    return images.select(~is_held_out), images.select(is_held_out)


def new_among(given: Images, training: Images, parent: Parent | None) -> Images:
    """The `given` validation images, less those that this run trains on or its parent has learnt."""
    is_learnt = parent.trained_on.among(given) if parent else np.zeros(len(given), bool)
    if is_learnt.all():
        _warn_of_flattery()
    held_out = (given if is_learnt.all() else given.select(~is_learnt)).without_copies_of(training)
    if len(held_out) < len(given):
        note(f"{len(given) - len(held_out):,} validation images are also training images, and are not validated on")
    return held_out


def _warn_of_flattery() -> None:
    note("The parent trained on every image that could be held out, so accuracy is overstated; --val takes new ones")
