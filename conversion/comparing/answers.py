"""Read a class and a confidence from what a classifier gives its clients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conversion.comparing.old_client import Trial
from conversion.comparing.served import Arrays, Served
from conversion.deployed.classes import class_count
from conversion.deployed.examples.observing import sized_by_values
from conversion.deployed.splicing.domains import ANY_NUMBERS, LOG_PROBABILITIES, PROBABILITIES, UNIT_INTERVAL, Domain
from tf_runtime.contract import node_name
from tf_runtime.model import as_probabilities

_SCORES = [PROBABILITIES, LOG_PROBABILITIES, UNIT_INTERVAL, ANY_NUMBERS]  # the most telling first


class Answers(NamedTuple):
    labels: list[str]
    confidence: np.ndarray | None  # None if clients get no scores

    def first(self, count: int) -> Answers:
        return Answers(self.labels[:count], None if self.confidence is None else self.confidence[:count])


@dataclass(frozen=True)
class Reading:
    """Which outputs of a call tell the class. Each goes by its key."""

    scores: str | None
    domain: Domain
    width: int  # of a row of scores
    is_in_class_order: bool  # otherwise the scores are the best few
    picked: str | None  # one class for each image, as a number or a string
    names: str | None  # the class of each score
    gives_strings: bool
    classes: int

    @classmethod
    def of(cls, model: Served, trial: Trial) -> Reading | None:
        """None unless the network ends in one row for each sample."""
        deployed, tensors = model.deployed, model.tensors(trial.call).outputs
        by_chance = sized_by_values(deployed.graph)
        samples = _samples(trial)
        widths = {
            key: array.size // samples
            for key, array in trial.expected.items()
            if _is_rows(array.shape, samples) and node_name(tensors[key]) not in by_chance
        }
        kind = {key: trial.expected[key].dtype.kind for key in widths}
        floats = [key for key in widths if kind[key] == "f"]
        domains = model.probe(trial.call, trial.feeds).domains([tensors[key] for key in floats])
        candidates = [key for key in floats if domains[tensors[key]] in _SCORES]
        candidates = [key for key in candidates if widths[key] > 1 or domains[tensors[key]] == UNIT_INTERVAL]
        scores = min(candidates, key=lambda key: (widths[key] == 1, _SCORES.index(domains[tensors[key]])), default=None)
        width = widths[scores] if scores else 0

        discrete = sorted((key for key in widths if kind[key] in "Oiu"), key=lambda key: kind[key] != "O")
        picks = {key: class_count(deployed, tensors[key]) for key in widths}
        picked = next((key for key in discrete if picks[key] and (widths[key] == 1 or not scores)), None)
        names = next((key for key in discrete if widths[key] == width > 1 and (picks[key] or kind[key] == "O")), None)
        is_in_class_order = not (scores and picks[scores])
        if not (picked or names or scores and is_in_class_order):
            return None
        classes = next((picks[key] for key in (picked, names) if key and picks[key]), None) or max(width, 2)
        domain = domains[tensors[scores]] if scores else ANY_NUMBERS
        gives_strings = kind.get(picked or names or "") == "O"
        return cls(scores, domain, width, is_in_class_order, picked, names, gives_strings, classes)

    @property
    def is_surely_of_classes(self) -> bool:
        """A row of plain numbers may as well be an embedding, or a box."""
        return bool(self.picked or self.names) or self.domain in (PROBABILITIES, LOG_PROBABILITIES)

    def answers(self, results: Arrays, labels: Sequence[str] | None, samples: int | None = None) -> Answers:
        """`labels` name the positions. A graph without scores has to be told for how many `samples` it ran."""
        chances = self._probabilities(results[self.scores]) if self.scores else None
        count = samples if chances is None else len(chances)
        if self.picked:
            classes = results[self.picked].reshape(count or -1, -1 if count else 1)[:, 0]
        else:
            assert chances is not None
            classes = chances.argmax(1)
            if self.names:
                classes = results[self.names].reshape(chances.shape)[np.arange(len(chances)), classes]
        known = set(labels or ())
        named = [_label(each, labels or (), known) for each in classes.tolist()]
        return Answers(named, None if chances is None else np.nan_to_num(chances.max(1), posinf=0))

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        rows = scores.reshape(-1, self.width).astype(np.float64)
        if self.width == 1 and self.is_in_class_order:  # one sigmoid, for the second of two classes
            return np.hstack([1 - rows, rows])
        if self.domain == LOG_PROBABILITIES:
            return np.exp(rows)
        with np.errstate(invalid="ignore"):
            return as_probabilities(rows, "logits", self.width) if self.domain == ANY_NUMBERS else rows


def _samples(trial: Trial) -> int:
    """A single file, or an image without a batch, is one."""
    batches = {len(array) for array in trial.feeds.values() if array.ndim}
    leading = {len(array) for array in trial.expected.values() if array.ndim}
    return max(batches & leading, default=1)


def _is_rows(shape: tuple[int, ...], samples: int) -> bool:
    if samples > 1 and shape[:1] != (samples,):
        return False
    sizes = shape[1:] if samples > 1 else shape
    return 0 not in sizes and sum(size > 1 for size in sizes) <= 1


def _label(given: int | bytes, labels: Sequence[str], known: set[str]) -> str:
    """An Estimator without a vocabulary gives positions as strings."""
    text = given.decode(errors="replace") if isinstance(given, bytes) else str(given)
    is_position = isinstance(given, int) or (text not in known and text.isdecimal())
    return labels[int(text)] if is_position and 0 <= int(text) < len(labels) else text
