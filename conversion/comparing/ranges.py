"""Find the range of values that clients feed, where nothing states it, from how well the old model then does."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from conversion.comparing.answers import Answers
from tf_runtime.errors import InputError
from tf_runtime.preprocessing import USUAL_RANGES

ADVICE = "say what clients feed for black and white, as --range 0,1 or --range=-1,1 does"
_AS_ACCURATE = 0.03
_DECISIVE = 0.1  # of accuracy or mean confidence: a choice of range that moves the new model this far is not made


class _Fit(NamedTuple):
    accuracy: float
    confidence: float
    loss: float


def derived_range(truth: Sequence[str], answers: Callable[[list[float]], tuple[Answers, Answers]]) -> list[float]:
    """`answers` gives the old and the new model's, to some labelled images in a range. Only the old model chooses."""
    fits = [[_fit(each, truth) for each in answers(candidate)] for candidate in USUAL_RANGES]
    best = max(old.accuracy for old, _ in fits)
    [(_, commonest)] = collections.Counter(truth).most_common(1)
    by_chance = commonest / len(truth)
    if best < by_chance + (1 - by_chance) / 4:
        raise InputError(
            f"in no usual range does the old model get over {best:.0%} of these images right. Check --labels, "
            f"--ink and --colour, and {ADVICE}"
        )
    accurate = [place for place, (old, _) in enumerate(fits) if old.accuracy >= best - _AS_ACCURATE]
    least = min(fits[place][0].loss for place in accurate)
    plausible = [place for place in accurate if fits[place][0].loss <= 1.5 * least + 0.02]
    spread = np.ptp([[fits[place][1].accuracy, fits[place][1].confidence] for place in plausible], axis=0)
    if spread.max() > _DECISIVE:
        ranges = " as in ".join("{:g}..{:g}".format(*USUAL_RANGES[place]) for place in plausible)
        raise InputError(f"the old model does as well in {ranges}, and the new one does not: {ADVICE}")
    return USUAL_RANGES[plausible[0]]


def _fit(answers: Answers, truth: Sequence[str]) -> _Fit:
    right = np.array([said == label for said, label in zip(answers.labels, truth, strict=True)])
    if answers.confidence is None:
        return _Fit(float(right.mean()), 0.0, 0.0)
    chances = np.where(right, answers.confidence, 1 - answers.confidence)  # at most this went to the true class
    return _Fit(float(right.mean()), float(answers.confidence.mean()), float(-np.log(chances.clip(1e-6)).mean()))
