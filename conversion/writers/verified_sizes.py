"""The sizes of the inputs on which each saved file was compared with the reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tf_runtime.manifest import FILE_OF_FORMAT, Manifest, Verdict
from tf_runtime.reduced import is_held_out
from tf_runtime.vectors import ORDINARY, Case


class Sizes(NamedTuple):
    tensor: str
    batches: tuple[int, ...]  # the sizes of its first axis
    other_axes: tuple[tuple[int, ...], ...]


def verified_sizes(manifest: Manifest, tried: Sequence[Case]) -> dict[Sizes, list[str]]:
    """Each with the files that passed at those sizes. Scalar inputs have none."""
    files: dict[Sizes, list[str]] = {}
    for spec in manifest.contract.required_inputs:
        for verdict in manifest.verdicts:
            fed = [case.inputs[spec.name] for case in _compared(verdict, tried) if spec.name in case.inputs]
            shapes = sorted(array.shape for array in fed if array.ndim)
            if not shapes:
                continue
            batches, other_axes = {shape[0] for shape in shapes}, {shape[1:] for shape in shapes}
            names = files.setdefault(Sizes(spec.name, tuple(sorted(batches)), tuple(sorted(other_axes))), [])
            name = FILE_OF_FORMAT[verdict.format] + (" in OpenCV" if verdict.is_opencvs else "")
            if name not in names:
                names.append(name)
    return files


def _compared(verdict: Verdict, tried: Sequence[Case]) -> list[Case]:
    """Not the cases on which the file stopped with an error, or that its runtime was spared."""
    if verdict.judged_on:  # reduced precision is judged on its cases as a whole
        return list(filter(is_held_out, tried)) or [case for case in tried if case.kind == ORDINARY]
    return [case for case in tried if case.name in verdict.shares]
