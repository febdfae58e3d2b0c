"""When a difference between two classifiers is more than chance. docs/comparing.md states these rules."""

from __future__ import annotations

import numpy as np

LEVEL = 0.01  # the chance of a false alarm: once for all images, and once more for all classes together
LEAST_CLASS_DROP = 0.05  # two trainings of one recipe trade a point or two between classes
SURE = 0.9


def sign_test(lost: int, gained: int) -> float:
    """The chance of losing this many or more, if a gain is as likely as a loss: McNemar's exact test, one-sided."""
    count = lost + gained
    steps = np.arange(1, gained + 1)
    log_binomials = np.concatenate([[0], np.cumsum(np.log(count - steps + 1) - np.log(steps))])
    return min(float(np.exp(np.logaddexp.reduce(log_binomials) - count * np.log(2))), 1.0)


def least_loss_to_show(tests: int) -> int:
    """How many images must be lost, with none gained, for one of `tests` tests to fail."""
    return int(np.floor(np.log2(tests / LEVEL))) + 1
