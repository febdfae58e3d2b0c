"""Run a bundle's saved files on its stored vectors, in this process's TensorFlow."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np

from .comparison import compare, settle_ties
from .contract import Contract
from .errors import InputError, VerificationError
from .graphs import Graph, open_graph, tensorflow
from .manifest import FILE_OF_FORMAT, Manifest, Verdict, read_manifest, require_intact
from .vectors import VECTORS, Case, read_cases


def replay(bundle: Path) -> list[Verdict]:
    manifest = read_manifest(bundle)
    version = tensorflow().__version__
    require_able(version, manifest.needs_current_tensorflow)
    if VECTORS not in manifest.checksums:
        raise InputError(f"{bundle} was converted without verification, so it has no vectors to replay")
    cases = read_cases(require_intact(bundle, manifest, VECTORS))
    if not cases or not manifest.formats:
        raise InputError(f"{bundle} holds nothing to replay")
    verdicts = []
    for name in manifest.formats:
        path = require_intact(bundle, manifest, FILE_OF_FORMAT[name])
        try:
            verdicts.append(_judge(open_graph(path), manifest, cases, Verdict(version, name, [])))
        except (InputError, KeyError) as error:
            verdicts.append(Verdict(version, name, [str(error)]))
    return verdicts


def require_passed(verdicts: list[Verdict]) -> list[Verdict]:
    if any(verdict.problems for verdict in verdicts):
        raise VerificationError("\n  ".join(["verification failed", *map(str, verdicts)]))
    return verdicts


def require_able(version: str, needs_current_tensorflow: list[str]) -> None:
    if needs_current_tensorflow and version.startswith("1."):
        raise InputError("\n  ".join([f"TensorFlow {version} cannot run this graph:", *needs_current_tensorflow]))


def _judge(graph: Graph, manifest: Manifest, cases: list[Case], verdict: Verdict) -> Verdict:
    contract = manifest.contract
    for case in cases:
        for name, actual in zip(contract.output_names, graph.run(case.inputs, contract.output_names)):
            ending = graph.ending(name)
            if ending.type in ("ArgMax", "ArgMin") and not np.array_equal(actual, case.outputs[name]):
                scores, axis = graph.run(case.inputs, [tensor.name for tensor in ending.inputs])
                actual = settle_ties(actual, case.outputs[name], scores, int(axis))
            noise = float(case.noise.get(name, 0))
            largest, problem = compare(actual, case.outputs[name], probabilities=ending.type == "Softmax", noise=noise)
            verdict.errors[name] = max(largest, verdict.errors.get(name, 0))
            if problem:
                verdict.problems.append(f"on {case.name}, {name} {problem}")
        verdict.milliseconds[case.name] = _milliseconds(graph, contract, case)
    return verdict


def _milliseconds(graph: Graph, contract: Contract, case: Case) -> float:
    times: list[float] = []
    while len(times) < 9 and sum(times) < 0.03:
        start = time.perf_counter()
        graph.run(case.inputs, contract.output_names)
        times.append(time.perf_counter() - start)
    return round(1000 * float(np.median(times)), 3)
