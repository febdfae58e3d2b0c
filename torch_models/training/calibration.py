"""Temperature scaling: one factor on the logits, under which a probability of 0.9 is right nine times in ten."""

from __future__ import annotations

import math

import torch
from torch.nn import functional

_WIDEST_SCALE = 1e4
_BISECTIONS = 20
_CHANCE_GAIN = 0.5  # in nats over all the images: what a fitted scale may gain on a right one by luck


def fitted_scale(logits: torch.Tensor, targets: torch.Tensor, was_calibrated: bool = False) -> float:
    """The scale that makes the held-out `targets` likeliest.

    Logits that `was_calibrated` before some more training are rescaled only as far as the images show a need.
    """
    if not logits.isfinite().all():
        return 1.0
    truth = _hedged(targets, logits.shape[1])
    logits = logits - logits.amax(1, keepdim=True)
    low, high = -math.log(_WIDEST_SCALE), math.log(_WIDEST_SCALE)
    for _ in range(_BISECTIONS):  # the loss is convex in the scale, so its slope changes sign once
        middle = (low + high) / 2
        slope = ((logits * math.exp(middle)).softmax(1) - truth).mul(logits).sum()
        low, high = (middle, high) if slope < 0 else (low, middle)
    if math.exp(low) * _WIDEST_SCALE < 2:
        return 1.0  # no better than chance: flattening such logits would only wipe out the head
    if not was_calibrated:
        return math.exp(low)
    before = functional.cross_entropy(logits, truth, reduction="sum").item()
    after = functional.cross_entropy(logits * math.exp(low), truth, reduction="sum").item()
    evidence = 1 - _CHANCE_GAIN / max(before - after, _CHANCE_GAIN)
    return math.exp(low * evidence)


def _hedged(targets: torch.Tensor, classes: int) -> torch.Tensor:
    """The truth, with half a mistake spread over all the images: a set without one would call for an endless scale."""
    smoothing = 0.5 / (len(targets) + 1)
    is_true = functional.one_hot(targets, classes).bool()
    return torch.where(is_true, 1 - smoothing, smoothing / max(classes - 1, 1))
