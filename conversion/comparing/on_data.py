"""Run both models over the user's images, a batch at a time."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from conversion.comparing.agreement import Agreements
from conversion.comparing.answers import Answers, Reading
from conversion.comparing.image_client import ImageClient
from conversion.comparing.old_client import OldClient
from conversion.comparing.ranges import ADVICE, derived_range
from conversion.comparing.results import Scores
from conversion.comparing.scoring import Tally, weak_evidence
from conversion.comparing.served import Arrays, Served
from tf_runtime.errors import InputError, abridged, first_line
from tf_runtime.parallel import chunked
from tf_runtime.preprocessing import Preprocessing
from torch2pb_host.image_input import ImageOptions
from torch2pb_host.labelled import ImageSupply, LabelledImage

_MOST_IMAGES, _MOST_PIXELS = 256, 2**20  # in one batch
_FOR_THE_RANGE = 500


class NewModelFails(Exception):
    """On real images, in a way that made-up feeds did not show."""


@dataclass(frozen=True)
class Findings:
    fed: str  # in words
    agreements: Agreements
    scores: Scores | None = None
    regressions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pictures: dict[int, bytes] = field(default_factory=dict)


class _Results(NamedTuple):
    images: Sequence[LabelledImage]
    batch: int
    old: Arrays
    new: Arrays


class OnData:
    def __init__(self, client: OldClient, new: Served, data: ImageSupply, options: ImageOptions) -> None:
        self._old, self._new, self._data = client.old, new, data
        self._client = ImageClient(client, new, options)
        self._call = self._client.trial.call
        self._reading = Reading.of(client.old, self._client.trial)

    def findings(self) -> Findings:
        reading = self._reading
        if reading and self._is_scored(reading):
            return self._as_classifiers(reading)
        if not self._client.knows_range:
            raise InputError(f"neither model shows the range of its pixels: {ADVICE}")
        preprocessing, agreements, count = self._client.preprocessing, Agreements(), 0
        for results in self._run(self._data.unlabelled(preprocessing), preprocessing):
            agreements.add(self._call, results.old, results.new)
            count += len(results.images)
        return Findings(f"{count:,} images: {preprocessing}", agreements)

    def _is_scored(self, reading: Reading) -> bool:
        if not self._data.has_labels():
            return False
        if reading.is_surely_of_classes or self._client.labels:
            return True
        return len(self._data.classes(self._client.preprocessing, ())) == reading.classes

    def _as_classifiers(self, reading: Reading) -> Findings:
        reading = self._by_position_if_renamed(reading)
        labels, preprocessing, notes = self._labels(reading), self._client.preprocessing, []
        if not self._client.knows_range:
            preprocessing = replace(preprocessing, range=self._derived_range(reading, labels))
            notes.append(
                "nothing states the range of the pixels, so it is the one that suits the old model; see --range"
            )
        agreements, tally = Agreements(), Tally(preprocessing)
        for results in self._run(self._data.labelled(preprocessing, labels), preprocessing):
            agreements.add(self._call, results.old, results.new)
            tally.add(results.images, *_answers(reading, labels, results))
        scores = tally.scores(labels)
        if not (scores.accuracy.old or scores.accuracy.new):
            said = abridged(dict.fromkeys(each.old for each in scores.disagreements)) or "others"
            raise InputError(f"the images are of {abridged(scores.classes)}, and the models say {said}; see --labels")
        if len(scores.classes) > 1 and scores.accuracy.old < 1.5 / len(scores.classes):
            notes.append("the old model does no better than chance: check the labels and the preprocessing")
        fed = f"{scores.accuracy.images:,} images: {preprocessing}"
        regressions = list(tally.regressions(scores))
        return Findings(fed, agreements, scores, regressions, [*notes, *weak_evidence(scores)], tally.pictures())

    def _by_position_if_renamed(self, reading: Reading) -> Reading:
        """The graph may say "seven" where the data says 7. Its scores then still tell the class."""
        if not (reading.gives_strings and reading.scores and reading.is_in_class_order):
            return reading
        said = reading.answers(self._client.trial.expected, None).labels
        labels = self._client.labels or self._data.classes(self._client.preprocessing, ())
        has_order = self._client.labels or set(labels) <= set(_positions(reading))
        if has_order and set(labels).isdisjoint(said):
            return replace(reading, picked=None, names=None, gives_strings=False)
        return reading

    def _labels(self, reading: Reading) -> Sequence[str]:
        """By position. Empty for a graph that names its classes itself."""
        if labels := self._client.labels:
            if len(labels) != reading.classes:
                raise InputError(f"the models have {reading.classes} classes, and there are {len(labels)} labels")
            return labels
        if reading.gives_strings:
            return []
        positions = _positions(reading)
        classes = self._data.classes(self._client.preprocessing, positions)
        if set(positions).isdisjoint(classes):
            raise InputError(f"nothing says which output is which of {abridged(classes)}; give their order in --labels")
        return positions

    def _derived_range(self, reading: Reading, labels: Sequence[str]) -> list[float]:
        sample = self._data.sample(self._client.preprocessing, labels, _FOR_THE_RANGE)

        def answers(candidate: list[float]) -> tuple[Answers, Answers]:
            batches = self._run(sample, replace(self._client.preprocessing, range=candidate))
            old, new = zip(*map(functools.partial(_answers, reading, labels), batches), strict=True)
            return _joined(old), _joined(new)

        return derived_range([image.label for image in sample], answers)

    def _run(self, images: Iterable[LabelledImage], preprocessing: Preprocessing) -> Iterator[_Results]:
        height, width = preprocessing.size
        for chunk in chunked(images, int(np.clip(_MOST_PIXELS // (height * width), 1, _MOST_IMAGES))):
            for some, batch, feeds in self._client.feeds(chunk, preprocessing):
                old = self._old.run(self._call, feeds)
                try:
                    new = self._new.run(self._call, feeds)
                except InputError as error:
                    files = abridged((image.place for image in some), 2)
                    raise NewModelFails(
                        f"it fails on {files}, which the old model takes: {first_line(error)}"
                    ) from None
                yield _Results(some, batch, old, new)


def _positions(reading: Reading) -> list[str]:
    return [str(place) for place in range(reading.classes)]


def _answers(reading: Reading, labels: Sequence[str], results: _Results) -> tuple[Answers, Answers]:
    """The client reads the new model's outputs just as it read the old one's."""
    count = len(results.images)
    old, new = (reading.answers(each, labels, results.batch).first(count) for each in (results.old, results.new))
    return old, new


def _joined(batches: Sequence[Answers]) -> Answers:
    confidences = [batch.confidence for batch in batches if batch.confidence is not None]
    labels = [label for batch in batches for label in batch.labels]
    return Answers(labels, np.concatenate(confidences) if confidences else None)
