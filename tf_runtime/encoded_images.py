"""Judge a SavedModel that takes image files: by the pixels that it makes of them, and by its labels."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import numpy as np

from .comparison import compare
from .errors import InputError
from .formats import Runnable
from .manifest import Manifest, Verdict
from .vectors import Case

MAX_LEVELS = 2  # of 255, in any pixel: a resize rounds once for each axis, and libraries round halves differently


def judge_encoded(graph: Runnable, cases: Sequence[Case], manifest: Manifest, verdict: Verdict) -> Verdict:
    """Each case holds files, and what the bundle's preprocessing feeds the network for them."""
    for case in cases:
        try:
            levels, problem = _examine(graph, case, manifest)
        except InputError as error:
            levels, problem = 0, str(error)
        if problem:
            verdict.problems.append(f"on {case.name}, {problem}")
        verdict = replace(verdict, grey_levels=max(levels, verdict.grey_levels or 0))
    return verdict


def _examine(graph: Runnable, case: Case, manifest: Manifest) -> tuple[int, str | None]:
    """The largest difference in a pixel, and what is wrong."""
    contract = manifest.contract
    image, scores = contract.image.name, contract.scores.name
    if not (contract.encoded_images and manifest.preprocessing and manifest.labels and image in case.outputs):
        raise InputError("the bundle does not say how its images are prepared")
    prepared, given, labels = graph.run(case.inputs, [image, scores, contract.encoded_images.labels.name])
    if prepared.shape != case.outputs[image].shape:
        return 0, f"{image} has the shape {list(prepared.shape)}, not {list(case.outputs[image].shape)}"

    black, white = manifest.preprocessing.range
    gaps = np.abs(prepared.astype(np.float64) - case.outputs[image]) * 255 / abs(white - black)
    levels = int(np.rint(np.nan_to_num(gaps, nan=255).max()))
    if levels > MAX_LEVELS:
        return levels, f"a pixel is {levels} of 255 levels from the preprocessing's, and {MAX_LEVELS} are allowed"
    problem = compare(given, graph.run({image: prepared}, [scores])[0]).problem
    if problem:
        return levels, f"{scores} is not what the network gives for the same pixels: it {problem}"
    classes = given.reshape(-1) if contract.scores.role == "class" else given.argmax(1)
    if labels.tolist() != [manifest.labels[int(index)].encode() for index in classes]:
        return levels, "the labels are not those of the highest scores"
    return levels, None
