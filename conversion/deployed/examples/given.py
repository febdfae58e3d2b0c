"""Read the user's `--example`: an .npz whose keys are tensor names or signature keys."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from conversion.deployed.examples.shapes import Template
from conversion.deployed.examples.sizes import Sizes
from conversion.deployed.files.saved import Saved
from tf_runtime.arrays import checked_feed, string_array
from tf_runtime.contract import Contract, tensor_name
from tf_runtime.errors import InputError, abridged, as_input_error

Example = Path | Mapping[str, np.ndarray]  # such a file, or its arrays

_MOST_BYTES = 2**30


def read_example(example: Example, contract: Contract) -> dict[str, np.ndarray]:
    """By tensor name. It need not have every input."""
    source, arrays = (example, _arrays(example)) if isinstance(example, Path) else ("the model's example", example)
    specs = {spec.name: spec for spec in contract.inputs}
    keys = {key: name for each in reversed(contract.signatures.values()) for key, name in each.inputs.items()}
    given = {}
    for key, array in arrays.items():
        spec = specs.get(keys.get(key) or tensor_name(key))
        if spec is None:
            raise InputError(f"{source} has a value for {key}, but the graph takes {abridged([*keys, *specs])}")
        if array.dtype.kind == "S" and array.size == 1:  # NumPy would drop the zeros at its end
            array = string_array([array.tobytes()], array.shape)
        if spec.role != "ignored":
            given[spec.name] = checked_feed(f"in {source}, {spec.name}", array, spec.numpy_dtype, spec.shape)
    if empty := [name for name, array in given.items() if not array.size]:
        raise InputError(f"in {source}, {abridged(empty)} is empty")
    return given


def names_tensors_of(saved: Saved, path: Path) -> bool:
    """Otherwise the file may be a new model's own example."""
    keys = {key for signature in saved.signatures.values() for key in signature.inputs}
    return all(name in keys or name in saved.graph for name in _arrays(path))


def sizes_of(given: Mapping[str, np.ndarray], templates: Mapping[str, Template | None]) -> tuple[int, tuple[int, ...]]:
    """The batch and the other free sizes that the values have. They are 0 and empty if none is free."""
    batch, sides = 0, []
    for name, array in given.items():
        template = templates[name] or Template(array.shape)
        free = [axis for axis, size in enumerate(template.shape) if size is None]
        if template.has_batch and 0 in free:
            batch = batch or array.shape[0]
            free.remove(0)
        sides.append(tuple(array.shape[axis] for axis in free))
    return batch, max(sides, key=len, default=())


def varied(given: np.ndarray, template: Template, given_batch: int, sizes: Sizes, seed: int) -> np.ndarray:
    """The user's values, repeated or cut to other sizes. Another seed shifts an image or a sequence round."""
    for axis, size in enumerate(given.shape):
        if template.shape[axis] is None:
            is_batch = axis == sizes.batch_axis(template) and size == given_batch
            wanted = sizes.batch if is_batch else math.ceil(size * sizes.scale)
            given = given.take(range(wanted), axis, mode="wrap")
    return np.roll(given, seed, axis=1) if given.ndim > 2 else given


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with as_input_error(f"cannot read {path} as an .npz file of plain arrays"), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
            raise InputError(f"{path} is past the limit of {_MOST_BYTES:,} bytes")
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
        }
