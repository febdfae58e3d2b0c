"""Score weights on held-out images, and say whether they beat the parent's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from torch_models.data.batches import ImageDataset
from torch_models.data.images import Images
from torch_models.evaluation.predictions import logits_by_batch
from torch_models.networks.classifier import Classifier
from torch_models.run import Measurement
from torch_models.training.calibration import fitted_scale

_MOST_LOGITS = 1 << 23  # past this many, evenly spaced images stand for the rest in calibration
_CLEAR_GAIN = 1.64  # standard errors, which luck gives one time in twenty
_MOST_LOST = 0.004  # by the other classes. The promise is one point, and a held-out set is only a sample
_MINOR_SHARE = 0.25  # of the largest class: a class with fewer new images is one of the "other" classes


@dataclass(frozen=True)
class Scores:
    is_right: torch.Tensor  # for each image
    logits: torch.Tensor  # of those that calibration uses
    targets: torch.Tensor  # likewise

    @property
    def accuracy(self) -> float:
        return self.is_right.double().mean().item()

    def accuracy_on(self, chosen: torch.Tensor) -> float:
        return int(self.is_right[chosen].sum()) / max(int(chosen.sum()), 1)

    def scale(self, was_calibrated: bool) -> float:
        return fitted_scale(self.logits, self.targets, was_calibrated)


class Validation:
    def __init__(self, parts: Sequence[Images], device: torch.device) -> None:
        """The first of `parts` is held out from the new data. Any other is scored with it."""
        self.datasets = [ImageDataset(part, device) for part in parts if len(part)]
        self.targets = torch.cat([dataset.targets for dataset in self.datasets]).cpu()
        places = torch.arange(len(self.targets))
        self.is_new = places < len(parts[0])
        classes = len(parts[0].labels)
        spacing = len(places) * classes // _MOST_LOGITS + 1
        self.calibrates = places % spacing == 0
        counts = np.bincount(parts[0].targets, minlength=classes)
        is_minor_class = torch.from_numpy(counts < _MINOR_SHARE * counts.max())
        self.is_other = is_minor_class[self.targets]

    def score(self, model: Classifier) -> Scores:
        predicted, kept, start = [], [], 0
        for dataset in self.datasets:
            for logits in logits_by_batch(model, dataset):
                predicted.append(logits.argmax(1).cpu())
                kept.append(logits.cpu()[self.calibrates[start : start + len(logits)]])
                start += len(logits)
        return Scores(torch.cat(predicted) == self.targets, torch.cat(kept), self.targets[self.calibrates])

    def described(self, entry: Measurement, scores: Scores, parent: Scores | None) -> Measurement:
        """`entry`, with the accuracies of `scores`, and whether they beat those of a `parent` that is retrained."""
        if parent is None:
            return replace(entry, accuracy=scores.accuracy)
        return replace(
            entry,
            accuracy=scores.accuracy,
            new_accuracy=None if self.is_new.all() else scores.accuracy_on(self.is_new),
            other_accuracy=scores.accuracy_on(self.is_other) if self.is_other.any() else None,
            eligible=scores is parent or self._beats(scores, parent),
        )

    def _beats(self, scores: Scores, parent: Scores) -> bool:
        """Clearly better on the new data, better in all, and not at the cost of the other classes."""
        gained = int((scores.is_right & ~parent.is_right)[self.is_new].sum())
        lost = int((parent.is_right & ~scores.is_right)[self.is_new].sum())
        is_clear = gained - lost > _CLEAR_GAIN * math.sqrt(gained + lost)  # McNemar's test
        others_lose = parent.accuracy_on(self.is_other) - scores.accuracy_on(self.is_other)
        return is_clear and scores.accuracy > parent.accuracy and others_lose <= _MOST_LOST
