"""Run a bundle's saved files on its stored vectors, in this process's TensorFlow."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Sequence

import numpy as np

from .comparison import MAX_NOISE, UNBOUNDED, compare, deviation, is_scatter, left_to_rounding, tolerance
from .contract import Contract
from .encoded_images import judge_encoded
from .errors import InputError, VerificationError
from .formats import is_heavy, open_to_check
from .graphs import tensorflow
from .lite import standalone_runtime
from .manifest import (
    FILE_OF_FORMAT,
    OPENCV_TARGET,
    WEIGHTS_ALONE,
    Manifest,
    Verdict,
    read_manifest,
    require_intact,
    require_served_intact,
)
from .memory import is_lack_of_memory, release_freed_memory
from .needs import require_able
from .opencv import OpenCVGraph, installed_opencv
from .reduced import MAX_ERRORS, Run, is_held_out, judge_error, judge_labels
from .vectors import ENCODED, HELD_OUT, MAY_STOP, ORDINARY, VECTORS, Case, read_cases

REDUCED_NOISE = 0.05  # how far another processor may take it from the answers that it gave then


def replay(bundle: Path, vectors: Path | None = None) -> list[Verdict]:
    """`vectors` takes the place of the bundle's own."""
    manifest = read_manifest(bundle)
    version = tensorflow().__version__
    require_able(version, manifest.known_obstacles)
    if vectors is None and VECTORS not in manifest.checksums:
        cause = "its model took no generated input" if manifest.verdicts else "it was converted without verification"
        raise InputError(f"{bundle} has no vectors to replay, since {cause}")
    cases = read_cases(vectors or require_intact(bundle, manifest, VECTORS))
    if not cases or not all(_is_answered(case, manifest.contract) for case in cases):
        raise InputError(f"{bundle} holds nothing to replay, or lacks the answers for it")
    require_served_intact(bundle, manifest)
    if manifest.format_version == 1:
        _allow_ties(cases, manifest.contract)
    names = [name for name in FILE_OF_FORMAT if name in manifest.formats and name != "tfjs"]  # which Node replays
    if all(case.kind == ENCODED for case in cases):
        names = [name for name in names if name == "saved-model"]
    runnable = [name for name in names if not (name == "tflite" and version.startswith("1."))]
    if not runnable:
        raise InputError(f"{bundle} holds nothing that TensorFlow {version} can replay")
    verdicts = []
    for name in runnable:
        verdicts.append(_replay_format(bundle, manifest, cases, Verdict(version, name, [])))
        release_freed_memory()  # or this graph would lie beside the next
    opencv = manifest.target == OPENCV_TARGET and "pb" in names and installed_opencv()
    if opencv:
        verdicts.append(_replay_in_opencv(bundle, manifest, cases, Verdict(version, "pb", [], runtime=opencv)))
    return verdicts


def _is_answered(case: Case, contract: Contract) -> bool:
    return case.kind == ENCODED or set(contract.outputs_given(case.inputs)) <= set(case.outputs)


def require_passed(verdicts: list[Verdict]) -> list[Verdict]:
    if any(verdict.problems for verdict in verdicts):
        raise VerificationError("\n  ".join(["verification failed", *map(str, verdicts)]))
    return verdicts


def _replay_in_opencv(bundle: Path, manifest: Manifest, cases: list[Case], blank: Verdict) -> Verdict:
    """It has no empty blobs, so cases with an empty batch are left to TensorFlow."""
    path = require_intact(bundle, manifest, FILE_OF_FORMAT["pb"])
    try:
        graph = OpenCVGraph(path, manifest.blobs, manifest.contract)
    except InputError as error:
        return replace(blank, problems=[str(error)])
    return judge(graph.run, [case for case in cases if _suits_opencv(case)], blank)


def _suits_opencv(case: Case) -> bool:
    return case.kind != ENCODED and all(value.size for value in case.inputs.values())


def _replay_format(bundle: Path, manifest: Manifest, cases: list[Case], blank: Verdict) -> Verdict:
    path = require_intact(bundle, manifest, FILE_OF_FORMAT[blank.format])
    if blank.format == "tflite":
        blank = replace(blank, runtime=standalone_runtime())
    try:
        graph = open_to_check(path, manifest.contract.ignored_names, manifest.contract.initialiser)
    except InputError as error:
        if is_lack_of_memory(error):  # which is no fault of the file's
            raise
        return replace(blank, problems=[str(error)])
    encoded = [case for case in cases if case.kind == ENCODED]
    cases = [case for case in cases if case.kind != ENCODED]
    if blank.format == "saved-model":
        blank = judge_encoded(graph, encoded, manifest, blank)
    if not cases or blank.problems:
        return blank
    if manifest.formats[blank.format] == "float32":
        verdict = judge(graph.run, cases, blank)
    else:
        verdict = _judge_reduced(graph.run, cases, manifest, blank)
    if verdict.problems or is_heavy(path):  # whose clients would see other latencies
        return verdict
    for case in cases:
        if case.kind == ORDINARY and case.name != HELD_OUT:
            verdict.milliseconds[case.name] = milliseconds(graph.run, case.inputs, list(case.outputs))
    return verdict


def judge(run: Run, cases: Sequence[Case], verdict: Verdict) -> Verdict:
    """Fills in a blank `verdict`."""
    widest, undecided = 0.0, 0
    for case in cases:
        try:
            results = run(case.inputs, list(case.outputs))
        except InputError as error:
            if case.kind == MAY_STOP:
                verdict.stops.append(case.name)
            elif is_lack_of_memory(error):
                raise
            else:
                verdict.shares[case.name] = UNBOUNDED
                verdict.problems.append(f"on {case.name}, {error}")
            continue
        for (name, expected), actual in zip(case.outputs.items(), results):
            noise = case.noise.get(name, np.zeros([]))
            if not noise.ndim and noise >= UNBOUNDED:  # rounding decides all of it, even how many rows it has
                undecided += expected.size
                continue
            difference = compare(actual, expected, noise=noise)
            if difference.problem:
                verdict.problems.append(f"on {case.name}, {name} {difference.problem}")
            if case.kind == ORDINARY:
                verdict.errors[name] = max(difference.largest, verdict.errors.get(name, 0))
            verdict.shares[case.name] = max(difference.share, verdict.shares.get(case.name, 0))
            if expected.dtype.kind == "f":
                most = UNBOUNDED if is_scatter(noise) else MAX_NOISE
                everywhere = float(np.min(noise, initial=most))  # the noise that all of the output was allowed
                widest = max(widest, tolerance(expected) + everywhere)
            undecided += int(left_to_rounding(expected, noise).sum())
    return replace(verdict, tolerance=widest, undecided=undecided)


def _judge_reduced(run: Run, cases: Sequence[Case], manifest: Manifest, verdict: Verdict) -> Verdict:
    held_out = [case for case in cases if is_held_out(case)]
    if held_out and manifest.labels:
        return judge_labels(run, held_out, manifest.contract, verdict)
    precision = manifest.formats[verdict.format]
    limit = manifest.max_error or MAX_ERRORS[precision]
    if held_out:
        return judge_error(run, held_out, limit, verdict)
    ordinary = [case for case in cases if case.kind == ORDINARY]
    if precision in WEIGHTS_ALONE and ordinary and not any(case.reduced for case in cases):
        return judge_error(run, ordinary, limit, verdict)
    return _judge_as_before(run, cases, verdict)


def _judge_as_before(run: Run, cases: Sequence[Case], verdict: Verdict) -> Verdict:
    """Without the inputs that reduced precision was judged on, it has to give the answers that it gave then."""
    recorded = [
        Case(case.name, case.inputs, case.reduced, noise=dict.fromkeys(case.reduced, np.array(REDUCED_NOISE)))
        for case in cases
        if case.reduced
    ]
    if not recorded:
        return replace(verdict, problems=["the bundle holds no answers to compare its reduced precision with"])
    return judge(run, recorded, verdict)


def _allow_ties(cases: Sequence[Case], contract: Contract) -> None:
    """Format 1 does not record which classes tie, but its reference's scores show that."""
    classes = [spec.name for spec in contract.outputs if spec.role == "class"]
    if not classes or contract.scores.role == "class":
        return
    for case in cases:
        scores = case.outputs[contract.scores.name]
        if scores.ndim != 2 or scores.shape[1] == 0:
            continue
        ranked = np.sort(scores, axis=1)
        best, second_best = ranked[:, -1], ranked[:, -2:].min(1)
        tied = deviation(second_best, best) <= tolerance(ranked)
        case.noise.update({name: np.where(tied, UNBOUNDED, 0) for name in classes})


def milliseconds(run: Run, feeds: dict[str, np.ndarray], fetches: Sequence[str]) -> float:
    times: list[float] = []
    while len(times) < 9 and sum(times) < 0.02:
        start = time.perf_counter()
        run(feeds, fetches)
        times.append(time.perf_counter() - start)
    return round(1000 * float(np.median(times)), 3)
