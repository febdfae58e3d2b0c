"""A bundle's vectors.npz: inputs, and the outputs that PyTorch gave for them."""

from __future__ import annotations

import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

import numpy as np

from .arrays import as_array, holds_strings, string_array
from .contract import NUMERIC_DTYPES
from .errors import InputError, as_input_error

VECTORS = "vectors.npz"
REAL_IMAGES, HELD_OUT = "real images", "held-out images"  # the second is there for reduced precision only
HELD_OUT_EXAMPLE = "held-out example"  # and so are these, each with its number

ORDINARY = "ordinary"
UNUSUAL = "unusual"  # zeros, ties or large values: compared, but left out of the latencies and the largest difference
MAY_STOP = "may stop"  # unusual too, and the graph may answer with an error instead
ENCODED = "encoded"  # image files, with the network's input for them in the place of outputs
_PARTS = ("inputs", "outputs", "noise", "reduced")
_LENGTHS = "lengths of "  # before a part's name: strings are stored as their joined bytes, and the length of each


@dataclass
class Case:
    name: str
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    kind: str = ORDINARY
    noise: dict[str, np.ndarray] = field(default_factory=dict)  # by output; see comparison.compare
    reduced: dict[str, np.ndarray] = field(default_factory=dict)  # what reduced precision gave when it was judged


def array_key(case: str, part: str, tensor: str) -> str:
    return f"{case}|{part}|{tensor}"


def write_cases(path: Path, cases: Sequence[Case]) -> None:
    arrays: dict[str, np.ndarray] = {}
    for case in cases:
        arrays[array_key(case.name, "kind", "")] = np.array(case.kind)
        for part in _PARTS:
            for tensor, value in getattr(case, part).items():
                array = as_array(tensor, value)
                if holds_strings(array):
                    array, lengths = _joined(array)
                    arrays[array_key(case.name, _LENGTHS + part, tensor)] = lengths
                arrays[array_key(case.name, part, tensor)] = array
    np.savez(path, **arrays)  # type: ignore[arg-type]  # no key is one of its own parameters


def read_cases(path: Path) -> list[Case]:
    cases: dict[str, Case] = {}
    arrays = read_arrays(path)
    for key, array in arrays.items():
        name, _, rest = key.partition("|")
        part, _, tensor = rest.partition("|")
        case = cases.setdefault(name, Case(name))
        if part == "kind":
            case.kind = str(array)
        elif part in _PARTS and np.asarray(array).dtype.name in NUMERIC_DTYPES:
            lengths = arrays.get(array_key(name, _LENGTHS + part, tensor))
            getattr(case, part)[tensor] = array if lengths is None else _split(array, np.asarray(lengths), path)
        elif not part.startswith(_LENGTHS):
            raise InputError(f"cannot read {path}: it holds the unknown array {key}")
    for case in cases.values():
        for tensor in case.noise.keys() & case.outputs.keys():
            with as_input_error(f"cannot read {path}: the noise of {tensor} does not fit it"):
                np.broadcast_to(case.noise[tensor].astype(np.float64), case.outputs[tensor].shape)
    return list(cases.values())


def _joined(strings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(string) for string in strings.flat], np.int64).reshape(strings.shape)
    return np.frombuffer(b"".join(strings.flat), np.uint8), lengths


def _split(joined: np.ndarray, lengths: np.ndarray, path: Path) -> np.ndarray:
    if lengths.dtype != np.int64 or (lengths < 0).any() or lengths.sum() != joined.nbytes:
        raise InputError(f"cannot read {path}: its strings do not have the lengths that it gives")
    stream = io.BytesIO(joined.tobytes())
    return string_array([stream.read(length) for length in lengths.flat], lengths.shape)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Reads an .npz of ours: never a pickle, and never compressed, so it cannot expand past its size on disk."""
    with as_input_error(f"cannot read {path}"):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > path.stat().st_size:
                raise ValueError("it is compressed, and torch2pb writes none that are")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
