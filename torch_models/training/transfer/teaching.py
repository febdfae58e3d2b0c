"""Train a parent's own head further, without losing what it knows."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from torch_models.data.batches import Batch, ImageDataset, StepSampler, loader
from torch_models.data.images import Images
from torch_models.networks.classifier import Classifier

_TAUGHT_SHARE = 0.35  # of the target, on an image that the parent gets right
_LOWEST_RATE, _HIGHEST_RATE = 0.1, 0.6


class Teacher:
    def __init__(self, parent: Classifier, training: Images, rehearsed: Images | None, device: torch.device) -> None:
        """`parent` is calibrated, and `rehearsed` are images that it trained on."""
        self.parent = copy.deepcopy(parent).eval()
        self.rehearsed = ImageDataset(rehearsed, device) if rehearsed else None
        # The more that must be kept for each image that is new, the smaller the steps.
        new_share = len(training) / (len(training) + len(rehearsed or ()))
        self.rate = _LOWEST_RATE + new_share * (_HIGHEST_RATE - _LOWEST_RATE)
        shares = _class_shares(training) + (_class_shares(rehearsed) if rehearsed else 0)
        self.log_shares = torch.tensor(np.log(np.maximum(shares, 1e-9)), dtype=torch.float32, device=device)

    def with_rehearsal(self, batches: Iterator[Batch], sampler: StepSampler) -> Iterator[Batch]:
        """Adds as many old images to each of the `batches` that `sampler` gave."""
        if self.rehearsed is None:
            yield from batches
            return
        old_batches = loader(self.rehearsed, replace(sampler, size=len(self.rehearsed)))
        for (pixels, targets), (old_pixels, old_targets) in zip(batches, old_batches, strict=True):
            yield torch.cat([pixels, old_pixels]), torch.cat([targets, old_targets])

    def loss(self, logits: torch.Tensor, images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Learns the labels, and where the parent is right, its probabilities too.

        Each class's share of the batches is added to the logits of both, so that a class that is common in the new
        data gains nothing on the others by that alone.
        """
        with torch.no_grad(), self.parent.running():
            parents = self.parent(images).float()
        is_right = (parents.argmax(1) == targets)[:, None]
        truth = functional.one_hot(targets, logits.shape[1]).float()
        wanted = torch.lerp(truth, (parents + self.log_shares).softmax(1), _TAUGHT_SHARE * is_right.float())
        return functional.cross_entropy(logits + self.log_shares, wanted)


def _class_shares(images: Images) -> np.ndarray:
    return np.bincount(images.targets, minlength=len(images.labels)) / len(images)
