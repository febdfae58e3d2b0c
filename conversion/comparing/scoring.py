"""Score two classifiers on the same labelled images, and say where the new one is clearly worse."""

from __future__ import annotations

import array
import collections
import heapq
import io
from collections.abc import Iterator, Sequence

import numpy as np

from conversion.comparing.answers import Answers
from conversion.comparing.results import Accuracy, Confidence, Disagreement, Scores
from conversion.comparing.statistics import LEAST_CLASS_DROP, LEVEL, SURE, least_loss_to_show, sign_test
from tf_runtime.preprocessing import Preprocessing
from torch2pb_host.labelled import LabelledImage, calibration_error

_PICTURED = 48  # of each kind of disagreement
_PICTURE_SIDE = 128
_UNDERCONFIDENT = 0.05  # its mean confidence is this far below its accuracy
_KEPT_MEAN, _LOST_SHARE = 0.75, 0.2
LOST, GAINED, BOTH_WRONG = range(3)


def kind_of(disagreement: Disagreement) -> int:
    return {disagreement.old: LOST, disagreement.new: GAINED}.get(disagreement.label, BOTH_WRONG)


class Tally:
    """Keeps a few numbers for each image, and the pixels of only those that will be pictured."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        self._classes: dict[str, int] = {}
        self._targets = array.array("q")
        self._right = {"old": bytearray(), "new": bytearray()}
        self._confidence = {"old": array.array("d"), "new": array.array("d")}
        self._disagreements: list[Disagreement] = []
        self._surest: dict[int, list[tuple[float, int, LabelledImage]]] = collections.defaultdict(list)

    def add(self, images: Sequence[LabelledImage], old: Answers, new: Answers) -> None:
        for row, image in enumerate(images):
            self._targets.append(self._classes.setdefault(image.label, len(self._classes)))
            sureness = [None if each.confidence is None else float(each.confidence[row]) for each in (old, new)]
            for side, answers, confidence in zip(self._right, (old, new), sureness, strict=True):
                self._right[side].append(answers.labels[row] == image.label)
                self._confidence[side].extend([] if confidence is None else [confidence])
            if old.labels[row] != new.labels[row]:
                self._keep(image, Disagreement(image.place, image.label, old.labels[row], new.labels[row], *sureness))

    def _keep(self, image: LabelledImage, disagreement: Disagreement) -> None:
        heap = self._surest[kind_of(disagreement)]
        push = heapq.heappush if len(heap) < _PICTURED else heapq.heappushpop
        push(heap, (disagreement.new_confidence or 0, -len(self._disagreements), image))
        self._disagreements.append(disagreement)

    def scores(self, labels: Sequence[str]) -> Scores:
        """The classes come in the order of `labels`, and any others after them."""
        old, new = (np.frombuffer(right, bool) for right in self._right.values())
        targets = np.asarray(self._targets)
        counted = [np.ones_like(old), old, old & ~new, new & ~old]  # all, right before, lost and gained
        counts = np.stack([np.bincount(targets, each) for each in counted], axis=1).astype(int)
        order = [label for label in dict.fromkeys([*labels, *sorted(self._classes)]) if label in self._classes]
        return Scores(
            _accuracy(counts.sum(0), LEVEL, least_drop=0),
            {label: _accuracy(counts[self._classes[label]], LEVEL / len(order), LEAST_CLASS_DROP) for label in order},
            {side: self._confidence_of(side) for side in self._right} if self._confidence["old"] else None,
            1 - len(self._disagreements) / len(targets),
            [self._disagreements[number] for number in self._order()],
        )

    def pictures(self) -> dict[int, bytes]:
        """By place in the scores' disagreements."""
        kept = {-number: image for heap in self._surest.values() for _, number, image in heap}
        return {place: self._picture(kept[number]) for place, number in enumerate(self._order()) if number in kept}

    def regressions(self, scores: Scores) -> Iterator[str]:
        for subject, each in [("accuracy", scores.accuracy), *((f"class {a}", b) for a, b in scores.classes.items())]:
            if each.regressed:
                counts = f"{each.lost:,} images lost and {each.gained:,} gained, p = {each.p_value:.1g}"
                yield f"{subject} fell from {each.old:.2%} to {each.new:.2%}: {counts}"
        if scores.confidence and self._has_collapsed(scores.confidence, scores.accuracy):
            old, new = scores.confidence.values()
            yield (
                f"confidence collapsed: its mean fell from {old.mean:.1%} to {new.mean:.1%}, and the share of answers "
                f"above {SURE} from {old.share_above_90:.1%} to {new.share_above_90:.1%}"
            )

    def _has_collapsed(self, confidence: dict[str, Confidence], accuracy: Accuracy) -> bool:
        """A model that only gives up the old one's overconfidence has not."""
        old, new = confidence.values()
        changes = np.subtract(self._confidence["new"], self._confidence["old"])
        is_consistent = sign_test(int((changes < 0).sum()), int((changes > 0).sum())) < LEVEL
        lost_share = old.share_above_90 - new.share_above_90
        is_large = new.mean < _KEPT_MEAN * old.mean or lost_share > max(old.share_above_90 / 2, _LOST_SHARE)
        return is_consistent and is_large and new.mean < accuracy.new - _UNDERCONFIDENT

    def _confidence_of(self, side: str) -> Confidence:
        values, right = np.asarray(self._confidence[side]), np.frombuffer(self._right[side], bool)
        return Confidence(float(values.mean()), float(np.mean(values > SURE)), calibration_error(values, right))

    def _order(self) -> list[int]:
        ranks = [(kind_of(each), -(each.new_confidence or 0)) for each in self._disagreements]
        return sorted(range(len(ranks)), key=ranks.__getitem__)

    def _picture(self, image: LabelledImage) -> bytes:
        picture, file = self._preprocessing.viewable(image.prepared), io.BytesIO()
        picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        picture.save(file, "PNG")
        return file.getvalue()


def weak_evidence(scores: Scores) -> Iterator[str]:
    needed = least_loss_to_show(len(scores.classes))
    if few := sum(each.images < needed for each in scores.classes.values()):
        yield f"{few:,} of the classes have under {needed} images, which is too few to show that one got worse"


def _accuracy(counts: np.ndarray, level: float, least_drop: float) -> Accuracy:
    images, right_before, lost, gained = counts.tolist()
    p_value, drop = sign_test(lost, gained), (lost - gained) / images
    old, new = right_before / images, (right_before - lost + gained) / images
    return Accuracy(images, old, new, lost, gained, p_value, regressed=p_value < level and drop >= least_drop)
