"""Whether each output still means what it did: logits or probabilities, over which axis, and of which classes.

Both models are run with noise in place of what their last layers give, so their weights play no part.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from conversion.comparing.answers import Reading
from conversion.comparing.old_client import Trial
from conversion.comparing.served import Arrays, Served, described
from conversion.deployed.classes import class_count
from conversion.deployed.splicing.domains import LOG_PROBABILITIES, PROBABILITIES, Domain
from tf_runtime.errors import InputError

_LARGE = (30, 30, 1e4, 1e4)  # scales of noise. The last drive a softmax to 0 and 1 even after pooling, but may overflow
_LABEL_PROBES = 40
_LEAST_OVERLAP = 0.6  # of two ranges that count as the same. A second sigmoid leaves 0.23, and a tanh in its place 0.5


@dataclass(frozen=True)
class _Meaning:
    domain: Domain
    usual: np.ndarray
    large: list[np.ndarray]

    @property
    def probabilities(self) -> list[np.ndarray]:
        values = [self.usual, *self.large]
        return list(map(np.exp, values)) if self.domain == LOG_PROBABILITIES else values

    @property
    def softmax_axes(self) -> list[int]:
        values = self.probabilities[0].astype(np.float64)
        return [axis for axis, size in enumerate(values.shape) if size > 1 and np.allclose(values.sum(axis), 1, 0.02)]

    @property
    def is_squashed_twice(self) -> bool:
        """Given values in 0..1, a softmax makes one class up to e times as likely as another, and never more."""
        axis = tuple(self.softmax_axes)
        with np.errstate(all="ignore"):
            odds = [np.nan_to_num(each.max(axis) / each.min(axis), nan=1).max() for each in self.probabilities]
        return math.isclose(max(odds), math.e, rel_tol=0.03)

    @property
    def follows_noise(self) -> bool:
        return any(not np.array_equal(each, self.usual) for each in self.large)

    @property
    def is_clipped(self) -> bool:
        """Rather than squashed: ordinary values reach its bounds."""
        return bool(np.isin(self.usual, [self.domain.lowest, self.domain.highest]).any())


def differences(old: Served, new: Served, trials: Sequence[Trial]) -> list[str]:
    """`trials` has one for each call, on which the two give the same types and shapes."""
    problems = list(_renamed_in_manifest(old, new))
    for trial in trials:
        call = trial.call
        before, after = _meanings(old, trial), _meanings(new, trial)
        for key in trial.expected:
            counts = [class_count(model.deployed, model.tensors(call).outputs[key]) for model in (old, new)]
            if all(counts) and counts[0] != counts[1]:
                problems.append(f"{described(call, key)} is one of {counts[1]} classes, not of {counts[0]}")
            elif difference := _difference(before[key], after[key]):
                problems.append(f"{described(call, key)} {difference}")
        problems += [] if problems else _renamed_in_graph(old, new, trial)
    return problems


def _meanings(model: Served, trial: Trial) -> dict[str, _Meaning]:
    outputs = model.tensors(trial.call).outputs
    names, probe = list(dict.fromkeys(outputs.values())), model.probe(trial.call, trial.feeds)
    domains, usual = probe.domains(names), probe.values(names, scale=1)
    try:
        large = [probe.values(names, scale, seed) for seed, scale in enumerate(_LARGE)]
    except InputError:  # the back checks its values
        large = []
    return {key: _Meaning(domains[name], usual[name], [each[name] for each in large]) for key, name in outputs.items()}


def _difference(old: _Meaning, new: _Meaning) -> str | None:
    changed = f"holds {new.domain}, not {old.domain}"
    if old.domain.kind != new.domain.kind:
        return changed
    if old.domain in (PROBABILITIES, LOG_PROBABILITIES):
        if not set(old.softmax_axes) & set(new.softmax_axes):
            return f"is a softmax over axis {new.softmax_axes[0]}, not over axis {old.softmax_axes[0]}"
        if new.is_squashed_twice and not old.is_squashed_twice:
            return "is a softmax of values that are already between 0 and 1, as after another softmax"
    if old.domain.kind != "numbers" or not (old.follows_noise and new.follows_noise):
        return None
    if old.domain.is_finished:
        return changed if _overlap(old.domain, new.domain) < _LEAST_OVERLAP else None
    is_like_probabilities = new.domain.lowest >= 0 and new.domain.highest <= 1
    return changed if is_like_probabilities and not new.is_clipped else None


def _overlap(one: Domain, other: Domain) -> float:
    shared = min(one.highest, other.highest) - max(one.lowest, other.lowest)
    whole = max(one.highest, other.highest) - min(one.lowest, other.lowest)
    return shared / whole if whole else 1.0


def _renamed_in_manifest(old: Served, new: Served) -> Iterator[str]:
    before, after = (model.manifest and model.manifest.labels for model in (old, new))
    if before and after and before != after and sorted(before) == sorted(after):
        place = next(place for place, label in enumerate(before) if label != after[place])
        yield f"the classes are in another order: output {place} is {after[place]}, not {before[place]}"


def _renamed_in_graph(old: Served, new: Served, trial: Trial) -> list[str]:
    before, after = _labels_by_position(old, trial), _labels_by_position(new, trial)
    changed = [place for place in sorted(before.keys() & after.keys()) if before[place] != after[place]]
    return [f"class {place} is now called {after[place]}, not {before[place]}" for place in changed[:1]]


def _labels_by_position(model: Served, trial: Trial) -> dict[int, str]:
    """As far as some noise shows them, for a graph that gives both scores and the class that they pick."""
    reading = Reading.of(model, trial)
    if not (reading and reading.scores and reading.picked and reading.is_in_class_order):
        return {}
    outputs, probe = model.tensors(trial.call).outputs, model.probe(trial.call, trial.feeds)
    labels: dict[int, str] = {}
    for seed in range(_LABEL_PROBES):
        values = probe.values(list(outputs.values()), scale=1, seed=seed)
        results: Arrays = {key: values[name] for key, name in outputs.items()}
        places = results[reading.scores].reshape(-1, reading.width).argmax(1)
        labels.update(zip(places.tolist(), reading.answers(results, None).labels, strict=True))
    return labels
