"""How good some predictions are. The same for a run and for a bundle."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypedDict

import numpy as np
from PIL import Image

from tf_runtime.preprocessing import Preprocessing
from torch2pb_host.labelled import aligned, calibration_error
from torch_models.data.images import Images


class ClassScores(TypedDict):
    """The scores of one class, as a dict.

    Attributes:
        precision: Of the images that were given this class, the share that have it.
        recall: Of the images that have this class, the share that were given it.
        f1: The harmonic mean of those two.
        images: How many have this class.
    """

    precision: float
    recall: float
    f1: float
    images: int


class Mistake(TypedDict):
    """An image that was given another class than its label, as a dict.

    Attributes:
        file: Its path, which may lead into an archive. That of a record ends in its number and offset.
        label: Its class in the data.
        predicted: The class that it was given.
        confidence: The probability of that class.
    """

    file: str
    label: str
    predicted: str
    confidence: float


class Summary(TypedDict):
    """The scores of an evaluation, as a dict.

    Attributes:
        images: How many were scored.
        accuracy: The share whose likeliest class is the true one.
        top3_accuracy: The share whose true class is among the three likeliest.
        mean_confidence: The mean probability of the likeliest class.
        calibration_error: The expected gap between confidence and accuracy, over 15 bins.
        classes: The scores of each class that has images, or was predicted.
        mistakes: Every mistake, the most confident first.
    """

    images: int
    accuracy: float
    top3_accuracy: float
    mean_confidence: float
    calibration_error: float
    classes: dict[str, ClassScores]
    mistakes: list[Mistake]


class Evaluation:
    """What `evaluate` returns. As a string, it is the table that the command prints.

    Attributes:
        images (Images): Those that were scored. Their `targets` are the true classes, as positions in their `labels`.
        predicted (np.ndarray): The likeliest class of each image.
        top3 (np.ndarray): The three likeliest classes of each, best first.
        confidence (np.ndarray): The probability of each image's likeliest class.
    """

    def __init__(self, images: Images, preprocessing: Preprocessing, probabilities: Iterable[np.ndarray]) -> None:
        """`probabilities` come batch by batch, and only the best of each image are kept."""
        best, confidence = [], []
        for batch in probabilities:
            best.append(_best_three(batch))
            confidence.append(batch.max(1))
        self.images, self.top3, self.confidence = images, np.concatenate(best), np.concatenate(confidence)
        self.preprocessing, self.predicted = preprocessing, self.top3[:, 0]

    @property
    def accuracy(self) -> float:
        """The share of images whose likeliest class is the true one."""
        return float(np.mean(self.predicted == self.images.targets))

    @property
    def calibration_error(self) -> float:
        """The expected gap between confidence and accuracy."""
        return calibration_error(self.confidence, self.predicted == self.images.targets)

    def worst_mistakes(self, count: int | None = None) -> np.ndarray:
        wrong = np.flatnonzero(self.predicted != self.images.targets)
        return wrong[np.argsort(-self.confidence[wrong], kind="stable")[:count]]

    def mistake(self, index: int) -> Mistake:
        labels = self.images.labels
        return Mistake(
            file=self.images.place(index),
            label=labels[self.images.targets[index]],
            predicted=labels[self.predicted[index]],
            confidence=float(self.confidence[index]),
        )

    def viewable(self, index: int) -> Image.Image:
        return self.preprocessing.viewable(self.images.pixels([index])[0])

    def summary(self) -> Summary:
        """All the scores, as `--json` prints them."""
        targets = self.images.targets
        return Summary(
            images=len(targets),
            accuracy=self.accuracy,
            top3_accuracy=float(np.mean((self.top3 == targets[:, None]).any(1))),
            mean_confidence=float(self.confidence.mean()),
            calibration_error=self.calibration_error,
            classes=self._class_scores(),
            mistakes=[self.mistake(index) for index in self.worst_mistakes()],
        )

    def _class_scores(self) -> dict[str, ClassScores]:
        """Of each class that has images, or was predicted."""
        labels, targets = self.images.labels, self.images.targets
        actual = np.bincount(targets, minlength=len(labels)).tolist()
        predicted = np.bincount(self.predicted, minlength=len(labels)).tolist()
        right = np.bincount(targets[targets == self.predicted], minlength=len(labels)).tolist()
        return {
            label: ClassScores(
                precision=right[index] / max(predicted[index], 1),
                recall=right[index] / max(actual[index], 1),
                f1=2 * right[index] / (actual[index] + predicted[index]),
                images=actual[index],
            )
            for index, label in enumerate(labels)
            if actual[index] or predicted[index]
        }

    def __str__(self) -> str:
        summary = self.summary()
        rows = ["precision  recall     F1  images"]
        rows += [
            "{precision:9.3f}  {recall:6.3f}  {f1:5.3f}  {images:6,}".format(**c) for c in summary["classes"].values()
        ]
        names = aligned(["class", *summary["classes"]])
        lines = [f"{name}  {row}" for name, row in zip(names, rows, strict=True)]
        lines.append(
            f"mean confidence {summary['mean_confidence']:.2%}, calibration error {self.calibration_error:.3f}"
        )
        lines.append(f"top-1 {self.accuracy:.2%}, top-3 {summary['top3_accuracy']:.2%}, on {len(self.images):,} images")
        return "\n".join(lines)


def _best_three(probabilities: np.ndarray) -> np.ndarray:
    """Of equal ones, the first. With thousands of classes, sorting each row would take longer than the network."""
    left, best = np.nan_to_num(probabilities, nan=-1), []
    for _ in range(min(3, left.shape[1])):
        best.append(left.argmax(1))
        left[np.arange(len(left)), best[-1]] = -np.inf
    return np.stack(best, 1)
