"""Source code for values that a graph can be fed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tf_runtime.arrays import as_array
from tf_runtime.contract import STRING, TensorSpec, shape_text
from tf_runtime.vectors import VECTORS, Case, array_key

_MOST_BYTES = 120  # of a string that is written out; a longer one is read from the stored vectors
_MOST_NUMBERS = 8  # so few are settings, such as a threshold or a length, for which zeros may not do


def sample_feeds(specs: Mapping[str, TensorSpec], cases: Sequence[Case]) -> list[str]:
    """`cases` are those that the bundle stores. They give the free sizes, and the values that cannot be zeros."""
    case = next((case for case in cases if any(spec.name in case.inputs for spec in specs.values())), None)
    entries = [f"    {key!r}: {_value(spec, case)},  # {shape_text(spec.shape)}" for key, spec in specs.items()]
    return ["feeds = {", *entries, "}"]


def _value(spec: TensorSpec, case: Case | None) -> str:
    if case is None or spec.name not in case.inputs:
        shape = [size or 1 for size in spec.shape or ()]
        return _repeated("b''", shape) if spec.dtype == STRING else f"np.zeros({shape}, {spec.dtype!r})"
    example = as_array(spec.name, case.inputs[spec.name])
    if spec.dtype == STRING:
        first = next(example.flat, b"")
        stored = f"np.load({VECTORS!r})[{array_key(case.name, 'inputs', spec.name)!r}][:{len(first)}].tobytes()"
        return _repeated(repr(first) if len(first) <= _MOST_BYTES else stored, list(example.shape))
    if is_setting(example):
        return f"np.array({example.tolist()}, {spec.dtype!r})"
    return f"np.zeros({list(example.shape)}, {spec.dtype!r})"


def is_setting(example: np.ndarray) -> bool:
    return 0 < example.size <= _MOST_NUMBERS and bool(np.isfinite(example).all())


def _repeated(string: str, shape: list[int]) -> str:
    for size in reversed(shape):
        string = f"[{string}] * {size}"
    return string
