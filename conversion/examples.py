"""The real inputs that a user gives for reduced precision. Some calibrate it, and the others judge it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tf_runtime.arrays import as_array, checked_feed
from tf_runtime.contract import Contract, TensorSpec, tensor_name
from tf_runtime.errors import InputError, abridged
from tf_runtime.manifest import CALIBRATED

MIN_HELD_OUT = 200  # in fewer, a gate of 99.5% cannot tell one disagreement from none
MIN_MEASURED = 25  # for a gate on the error, to which every value of every example adds
MIN_CALIBRATION = 25
MOST_EXAMPLES = 10_000
_MOST_CALIBRATION = 200

Feeds = dict[str, np.ndarray]  # by tensor name
Example = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]  # one input; or all, in order or by name
_Given = tuple[np.ndarray, ...] | dict[str, np.ndarray]


class Parts(NamedTuple):
    calibration: list[Feeds]
    held_out: list[Feeds]


@dataclass(frozen=True)
class Examples:
    """Each is what a client feeds in one call, with or without the batch axis."""

    given: Sequence[_Given]

    @classmethod
    def read(cls, examples: Iterable[Example]) -> Examples:
        if isinstance(examples, str | bytes | Mapping) or not isinstance(examples, Iterable):
            raise InputError("examples must be a list, with an input or a tuple of inputs for each call")
        given = []
        for example in examples:
            given.append(_arrays(example))
            if len(given) > MOST_EXAMPLES:
                raise InputError(f"there are more examples than the limit of {MOST_EXAMPLES:,}; a few hundred will do")
        return cls(given)

    def parts(self, contract: Contract, precision: str, has_labels: bool) -> Parts:
        """Repeats count once, so that no example which calibrates is held out too."""
        calls = (_feeds(example, number, contract) for number, example in enumerate(self.given))
        rows = (row for feeds in calls for row in _rows(feeds, contract))
        different = list({_digest(row): row for row in rows}.values())
        to_judge = MIN_HELD_OUT if has_labels else MIN_MEASURED
        to_calibrate = MIN_CALIBRATION if precision in CALIBRATED else 0
        if len(different) < to_judge + to_calibrate:
            uses = f": {to_calibrate} to calibrate on, and {to_judge} to be judged on" if to_calibrate else ""
            needed = f"{to_judge + to_calibrate} different examples or more{uses}"
            raise InputError(f"{precision} needs {needed}. There are {len(different)}.")
        count = min(len(different) // 2, len(different) - to_judge, _MOST_CALIBRATION) if to_calibrate else 0
        chosen = {index * len(different) // count for index in range(count)}  # from all over, in case they are sorted
        return Parts(
            [row for index, row in enumerate(different) if index in chosen],
            [row for index, row in enumerate(different) if index not in chosen],
        )


def _arrays(example: Example) -> _Given:
    def array(value: ArrayLike) -> np.ndarray:
        plain = value.detach().cpu() if hasattr(value, "detach") else value  # one of PyTorch's tensors
        return as_array("an example", plain).copy()

    if isinstance(example, Mapping):
        return {str(name): array(value) for name, value in example.items()}
    if isinstance(example, Sequence) and not isinstance(example, str | bytes):
        return tuple(array(value) for value in example)
    return (array(example),)


def _feeds(example: _Given, number: int, contract: Contract) -> Feeds:
    specs = contract.required_inputs
    names = [spec.name for spec in specs]
    by_name = {tensor_name(key): x for key, x in example.items()} if isinstance(example, dict) else {}
    if set(names) <= set(by_name):
        arrays = [by_name[name] for name in names]
    elif len(example) == len(names) and (not by_name or len(names) == 1):
        arrays = list(example.values() if isinstance(example, dict) else example)
    else:
        held = abridged(example) if isinstance(example, dict) else f"{len(example)} inputs"
        raise InputError(f"example {number} has {held}, but the model takes {abridged(names)}")
    return {
        spec.name: checked_feed(f"in example {number}, {spec.name}", _batched(x, spec), spec.numpy_dtype, spec.shape)
        for spec, x in zip(specs, arrays, strict=True)
    }


def _batched(x: np.ndarray, spec: TensorSpec) -> np.ndarray:
    return x[None] if spec.shape and x.ndim == len(spec.shape) - 1 else x


def _rows(feeds: Feeds, contract: Contract) -> list[Feeds]:
    """A batch is as many examples as it has rows, if the model takes any number of them."""
    tensors = [*contract.required_inputs, *contract.outputs]
    if not all(spec.shape and spec.shape[0] is None for spec in tensors):
        return [feeds]
    count, *others = {len(array) for array in feeds.values()}
    return [feeds] if others else [{name: x[row : row + 1] for name, x in feeds.items()} for row in range(count)]


def _digest(feeds: Feeds) -> bytes:
    digest = hashlib.sha256()
    for array in feeds.values():
        digest.update(repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes())
    return digest.digest()
