"""The gates on reduced precision: a classifier must keep its labels, and any other model a small relative error."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Dict, Sequence

import numpy as np

from .arrays import array_text
from .comparison import compare
from .contract import Contract
from .errors import InputError
from .manifest import Verdict
from .vectors import HELD_OUT, HELD_OUT_EXAMPLE, Case

MIN_AGREEMENT = 0.995
# The default limits on the relative error. A tenth is a signal-to-noise ratio of 20 dB.
MAX_ERRORS = {"float16": 0.01, "bfloat16": 0.05, "int8-weights": 0.1, "int8": 0.1, "integer": 0.1}

Run = Callable[[Dict[str, np.ndarray], Sequence[str]], Sequence[np.ndarray]]  # from feeds and fetches to their values


def is_held_out(case: Case) -> bool:
    return case.name == HELD_OUT or case.name.startswith(HELD_OUT_EXAMPLE)


def judge_labels(run: Run, cases: Sequence[Case], contract: Contract, verdict: Verdict) -> Verdict:
    answers = _answers(run, cases, verdict)
    if verdict.problems:
        return verdict
    scores = contract.scores.name
    ours = np.concatenate([_classes(each) for each in answers[scores]])
    theirs = np.concatenate([_classes(case.outputs[scores]) for case in cases])
    agreement = float(np.mean(ours == theirs))
    judged_on = HELD_OUT if cases[0].name == HELD_OUT else "held-out examples"
    if agreement < MIN_AGREEMENT:
        share = f"{agreement:.2%} of {len(ours):,} {judged_on}"
        verdict.problems.append(f"it gives PyTorch's label on {share}, and {MIN_AGREEMENT:.1%} is needed")
    return replace(verdict, agreement=agreement, judged_on=judged_on)


def _classes(scores: np.ndarray) -> np.ndarray:
    return scores.argmax(1) if scores.ndim > 1 else scores.reshape(-1)


def judge_error(run: Run, cases: Sequence[Case], limit: float, verdict: Verdict) -> Verdict:
    answers = _answers(run, cases, verdict)
    if verdict.problems:
        return verdict
    judged_on = f"{len(cases):,} held-out examples" if is_held_out(cases[0]) else "the example and made-up inputs"
    errors = {}
    for name, results in answers.items():
        actual = np.concatenate([each.ravel() for each in results])
        errors[name] = relative_error(actual, np.concatenate([case.outputs[name].ravel() for case in cases]))
        if errors[name] > limit:
            verdict.problems.append(
                f"on {judged_on}, {name} has a relative error of {errors[name]:.2%}, and the limit is {limit:.2%}"
            )
    return replace(verdict, relative_error=max(errors.values()), tolerance=limit, judged_on=judged_on)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The root mean square of the difference, over the standard deviation of `expected`. At most 1.

    Of integers, it is the share that differ.
    """
    if expected.dtype.kind != "f":
        return float(np.sum(actual != expected) / max(expected.size, 1))
    is_finite = np.isfinite(expected)
    is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if not np.where(is_finite, np.isfinite(actual), is_same).all():
        return 1.0
    actual, expected = actual[is_finite].astype(np.float64), expected[is_finite].astype(np.float64)
    if np.array_equal(actual, expected):
        return 0.0
    difference = np.sqrt(np.mean((actual - expected) ** 2))
    spread = expected.std() or np.abs(expected[0])
    return float(difference / max(spread, difference))


def _answers(run: Run, cases: Sequence[Case], verdict: Verdict) -> dict[str, list[np.ndarray]]:
    """By output, one for each case. The verdict is given the largest differences, or the first problem."""
    answers: dict[str, list[np.ndarray]] = {name: [] for name in cases[0].outputs}
    for case in cases:
        try:
            results = run(case.inputs, list(case.outputs))
        except InputError as error:
            verdict.problems.append(f"on {case.name}, {error}")
            break
        for (name, expected), actual in zip(case.outputs.items(), results):
            if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
                kinds = f"{array_text(actual)}, but should be {array_text(expected)}"
                verdict.problems.append(f"on {case.name}, {name} is {kinds}")
                return answers
            verdict.errors[name] = max(compare(actual, expected).largest, verdict.errors.get(name, 0))
            answers[name].append(actual)
    return answers
