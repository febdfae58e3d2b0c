"""The verdict on a bundle's TensorFlow.js model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tf_runtime.errors import InputError
from tf_runtime.manifest import FILE_OF_FORMAT, Manifest, Verdict, files_of, require_intact
from tf_runtime.reduced import is_held_out
from tf_runtime.replay import judge
from tf_runtime.tfjs import narrowed
from tf_runtime.vectors import ENCODED, ORDINARY, Case
from torch2pb_host.tfjs.node import NodeLost, NodeModel, in_node
from torch2pb_host.tfjs.package import VERSION, library, program


def replay_in_node(bundle: Path, manifest: Manifest, cases: Sequence[Case], tensorflow: str) -> list[Verdict]:
    """One verdict, or none if the bundle has no such model. It is filed with those of the version `tensorflow`."""
    cases = list(filter(_is_for_tfjs, cases)) if "tfjs" in manifest.formats else []
    if not cases:
        return []
    model = require_intact(bundle, manifest, FILE_OF_FORMAT["tfjs"])
    blank = Verdict(tensorflow, "tfjs", [], runtime=f"TensorFlow.js {VERSION}")
    try:
        node, script = program("node"), library()
    except InputError as error:
        return [replace(blank, not_run=str(error))]
    if not all(_fits(case.inputs) for case in cases):
        return [replace(blank, problems=["it cannot be fed integers past 32 bits"])]
    shards = [Path(name).name for name in files_of(bundle, manifest, FILE_OF_FORMAT["tfjs"])]
    try:
        with in_node(node, script, model, shards, manifest.contract) as running:
            return [_judged(running, cases, replace(blank, runtime=f"{blank.runtime} on Node {running.node_version}"))]
    except (NodeLost, InputError) as error:
        return [replace(blank, problems=[str(error)])]


def _is_for_tfjs(case: Case) -> bool:
    """Image files are for a SavedModel, and held-out inputs for reduced precision. Extremes must stay in 32 bits."""
    if case.kind == ENCODED or is_held_out(case):
        return False
    return case.kind == ORDINARY or (_fits(case.inputs) and _fits(case.outputs))


def _fits(arrays: Mapping[str, np.ndarray]) -> bool:
    return all((narrowed(x) == x).all() for x in arrays.values() if x.dtype.kind in "iu")


def _judged(model: NodeModel, cases: Sequence[Case], blank: Verdict) -> Verdict:
    """Node is slow, so a latency is that of the call that was compared."""
    ordinary = {id(case.inputs): case.name for case in cases if case.kind == ORDINARY}

    def run(feeds: Mapping[str, np.ndarray], fetches: Sequence[str]) -> list[np.ndarray]:
        results = model.run(feeds, fetches)
        if id(feeds) in ordinary:
            blank.milliseconds[ordinary[id(feeds)]] = round(model.milliseconds, 3)
        return results

    return judge(run, cases, blank)
