"""How good some predictions are. The same for a run and for a bundle."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from tf_runtime.errors import printable
from tf_runtime.preprocessing import Preprocessing
from torch_models.data.images import Images

_BINS = 15


class Evaluation:
    def __init__(self, images: Images, preprocessing: Preprocessing, probabilities: Iterable[np.ndarray]) -> None:
        """`probabilities` come batch by batch, and only the best of each image are kept."""
        best, confidence = [], []
        for batch in probabilities:
            best.append(np.argsort(-batch, axis=1, kind="stable")[:, :3].copy())
            confidence.append(batch.max(1))
        self.images, self.top3, self.confidence = images, np.concatenate(best), np.concatenate(confidence)
        self.preprocessing, self.predicted = preprocessing, self.top3[:, 0]

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predicted == self.images.targets))

    @property
    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy, within equal bins of confidence."""
        bins = np.clip(np.ceil(np.nan_to_num(self.confidence) * _BINS), 1, _BINS).astype(int)
        gaps = np.bincount(bins, (self.predicted == self.images.targets) - self.confidence)
        return float(np.abs(gaps).sum() / len(bins))

    def worst_mistakes(self, count: int) -> np.ndarray:
        wrong = np.flatnonzero(self.predicted != self.images.targets)
        return wrong[np.argsort(-self.confidence[wrong], kind="stable")[:count]]

    def summary(self) -> dict[str, Any]:
        labels, targets = self.images.labels, self.images.targets
        support, claimed, right = (
            np.bincount(values, minlength=len(labels))
            for values in (targets, self.predicted, targets[targets == self.predicted])
        )
        columns = (
            right / np.maximum(claimed, 1),
            right / np.maximum(support, 1),
            2 * right / np.maximum(support + claimed, 1),
        )
        return {
            "images": len(targets),
            "accuracy": self.accuracy,
            "top3_accuracy": float(np.mean((self.top3 == targets[:, None]).any(1))),
            "mean_confidence": float(self.confidence.mean()),
            "calibration_error": self.calibration_error,
            "classes": {
                label: {"precision": float(p), "recall": float(r), "f1": float(f1), "images": int(count)}
                for label, p, r, f1, count, claims in zip(labels, *columns, support, claimed, strict=True)
                if count or claims
            },
        }

    def __str__(self) -> str:
        summary = self.summary()
        names = aligned(["class", *summary["classes"]])
        rows = [
            f"{c['precision']:9.3f}  {c['recall']:6.3f}  {c['f1']:5.3f}  {c['images']:6,}"
            for c in summary["classes"].values()
        ]
        table = [f"{name}  {row}" for name, row in zip(names, ["precision  recall     F1  images", *rows], strict=True)]
        return "\n".join(
            [
                *table,
                f"mean confidence {summary['mean_confidence']:.2%}, calibration error {self.calibration_error:.3f}",
                f"top-1 {self.accuracy:.2%}, top-3 {summary['top3_accuracy']:.2%}, on {len(self.images):,} images",
            ]
        )


def aligned(labels: Iterable[str]) -> list[str]:
    """Padded to one width in a terminal, where a Chinese character takes two columns."""
    texts = [printable(label) for label in labels]
    widths = [sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text) for text in texts]
    widest = max(widths)
    return [text + " " * (widest - width) for text, width in zip(texts, widths, strict=True)]
