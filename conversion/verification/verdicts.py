"""Replay the cases on the saved files, in each runtime, and decide."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from conversion.sources.source import Rounding
from conversion.verification.cases import PlannedCase
from conversion.verification.noise import QUICKLY, THOROUGHLY, measure_noise
from conversion.verification.selection import Selection
from tf_runtime.child import TensorFlow
from tf_runtime.comparison import left_to_rounding
from tf_runtime.errors import VerificationError
from tf_runtime.manifest import FILE_OF_FORMAT, Manifest, Verdict, read_manifest
from tf_runtime.vectors import ORDINARY, VECTORS, Case, write_cases
from torch2pb_host.disks import temporary_folder
from torch2pb_host.tfjs.replay import replay_in_node

_CLOSE = 0.5  # a case that uses this share of the tolerance here might exceed it on another processor
Verdicts = dict[TensorFlow, list[Verdict]]


class Planned(Protocol):
    all: list[PlannedCase]
    noisy: PlannedCase  # the one that is never given up

    def answers(self, inputs: Mapping[str, np.ndarray], rounding: Rounding | None = None) -> dict[str, np.ndarray]: ...


def judged(
    folder: Path,
    cases: Planned,
    runtimes: Sequence[TensorFlow],
    selection: Selection | None = None,
    is_quantised: bool = False,
) -> Verdicts:
    """The plain tolerance is tried first. The reference's own noise is measured only where that is tight.

    If the model `is_quantised`, the caller is to prove it in pieces wherever a case is left with noise.
    """
    verdicts = replayed(folder, cases.all, runtimes)
    for ways, share in [(QUICKLY, _CLOSE), (THOROUGHLY, 1)]:
        has_failed = bool(cases_past(1, cases, verdicts))
        for case in cases_past(share, cases, verdicts):
            keeps_shapes = measure_noise(case, cases.answers, ways, is_quantised)
            is_set_aside = selection and selection.set_aside_if_undecided(case, keeps_shapes)
            if not (is_set_aside or keeps_shapes or case is cases.noisy):
                cases.all = [other for other in cases.all if other is not case]
        if has_failed:
            verdicts = replayed(folder, cases.all, runtimes)
            _require_evidence(cases, selection)
    return verdicts


def cases_past(share: float, cases: Planned, verdicts: Verdicts) -> list[PlannedCase]:
    """Those that used more than `share` of their tolerance in some file."""
    shares = [verdict.shares for own in verdicts.values() for verdict in own]
    return [case for case in cases.all if any(used.get(case.name, 0) > share for used in shares)]


def replayed(folder: Path, cases: Sequence[Case], runtimes: Sequence[TensorFlow]) -> Verdicts:
    with temporary_folder() as private:  # these hold the user's data, which must not stray into the bundle
        vectors = Path(private, VECTORS)
        write_cases(vectors, cases)
        verdicts = {runtime: runtime.replay(folder, vectors) for runtime in runtimes}  # in turn, for the latencies
    verdicts[runtimes[0]] += replay_in_node(folder, read_manifest(folder), cases, runtimes[0].version)
    return verdicts


def _require_evidence(cases: Planned, selection: Selection | None) -> None:
    for name in cases.noisy.outputs:
        if selection and name in selection.outputs and selection.can_be_probed:
            continue
        undecided = [
            left_to_rounding(case.outputs[name], case.noise.get(name, 0)) for case in cases.all if case.kind == ORDINARY
        ]
        if all(2 * jumped.sum() > jumped.size for jumped in undecided):
            raise VerificationError(
                f"verification failed: rounding alone changes most of {name} in the reference, so nothing can be "
                "shown about it. An untrained network often behaves so; try its trained weights."
            )


def record_reduced(folder: Path, manifest: Manifest, cases: Sequence[PlannedCase], tensorflow: TensorFlow) -> None:
    """Keeps what reduced precision answers, now that it has passed on real images, for later replays to compare."""
    [name, *_] = [name for name, precision in manifest.formats.items() if precision != "float32"]
    outputs = manifest.contract.outputs
    fetches = [spec.name for spec in outputs if spec.numpy_dtype.kind == "f"] or manifest.contract.output_names
    graph = tensorflow.load(folder / FILE_OF_FORMAT[name], manifest.contract.ignored_names, to_check=True)
    for case in cases:
        if case.kind == ORDINARY and not case.is_private:
            case.reduced = dict(zip(fetches, tensorflow.run(case.inputs, fetches, graph), strict=True))
