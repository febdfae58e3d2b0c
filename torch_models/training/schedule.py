"""What changes from step to step. Each follows from the steps and the history alone, so a run can resume at any."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch_models.run import Measurement

_WARM_UP = 4
_MOST_STEPS_UNSAVED = 1000
_LEAST_STEPS_APART = 100  # of two measurements, unless the stage is short
_FIRST_LOOK = 20
_AVERAGED_SHARE = 0.1  # the weights that are measured and kept average roughly this last part of the steps


def rate_share(step: int, steps: int) -> float:
    """A short warm-up, then linear decay."""
    return min((step + 1) / _WARM_UP, 1 - step / steps)


def distortion_share(step: int, steps: int) -> float:
    """Mild at first, when it would only slow learning, and again at the end, to settle on images as they really are."""
    rising, falling = step / min(300, steps / 4), (steps - step) / (0.4 * steps)
    return 0.15 + 0.85 * min(rising, falling, 1)


def averaging_decay(step: int) -> float:
    """How much of the averaged weights outlasts a step."""
    return 1 - min(1, 1 / (_AVERAGED_SHARE * (step + 1)))


def next_measurement(steps: range, epoch: int, history: Sequence[Measurement], stop_at: float | None) -> int:
    """The step at which to validate and save: about every epoch, and sooner when `stop_at` may be near."""
    epochs_apart = math.ceil(min(_LEAST_STEPS_APART, len(steps) / 4) / epoch)
    every = min(epochs_apart * epoch, _MOST_STEPS_UNSAVED)
    done = history[-1].step - steps.start if history else 0
    following = (done // every + 1) * every
    if stop_at and not done:
        following = min(following, _FIRST_LOOK)
    elif stop_at:  # errors fall no faster than with the square of the steps, so the target cannot come sooner
        growth = math.sqrt(max(1 - history[-1].accuracy, 0) / max(1 - stop_at, 1e-6))
        following = min(following, math.ceil(done * min(max(growth, 1.04), 2)))
    return min(steps.start + following, steps.stop)
