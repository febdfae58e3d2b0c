"""A bundle's vectors.npz: inputs, and the outputs that PyTorch gave for them."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from .errors import InputError, as_input_error

VECTORS = "vectors.npz"
REAL_IMAGES, HELD_OUT = "real images", "held-out images"  # the second is there for reduced precision only

ORDINARY = "ordinary"
UNUSUAL = "unusual"  # zeros, ties or large values: compared, but left out of the latencies and the largest difference
MAY_STOP = "may stop"  # unusual too, and the graph may answer with an error instead
_PARTS = ("inputs", "outputs", "noise", "reduced")


@dataclass
class Case:
    name: str
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    kind: str = ORDINARY
    noise: dict[str, np.ndarray] = field(default_factory=dict)  # by output; see comparison.compare
    reduced: dict[str, np.ndarray] = field(default_factory=dict)  # what reduced precision gave when it was judged


def write_cases(path: Path, cases: Sequence[Case]) -> None:
    arrays: dict[str, Any] = {}
    for case in cases:
        arrays[f"{case.name}|kind|"] = np.array(case.kind)
        for part in _PARTS:
            arrays.update({f"{case.name}|{part}|{tensor}": array for tensor, array in getattr(case, part).items()})
    np.savez(path, **arrays)


def read_cases(path: Path) -> list[Case]:
    cases: dict[str, Case] = {}
    for key, array in read_arrays(path).items():
        name, _, rest = key.partition("|")
        part, _, tensor = rest.partition("|")
        case = cases.setdefault(name, Case(name))
        if part == "kind":
            case.kind = str(array)
        elif part in _PARTS:
            getattr(case, part)[tensor] = array
        else:
            raise InputError(f"cannot read {path}: it holds the unknown array {key}")
    return list(cases.values())


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Reads an .npz of ours: never a pickle, and never compressed, so it cannot expand past its size on disk."""
    with as_input_error(f"cannot read {path}"):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > path.stat().st_size:
                raise ValueError("it is compressed, and torch2pb writes none that are")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
