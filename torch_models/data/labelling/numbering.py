"""Data that numbers its classes means each number as a position in the model's output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tf_runtime.errors import InputError
from torch_models.data.record import Record

_MOST_UNUSED = 1000  # outputs without images; numbers that leave more are codes, such as Unicode's


class Numbering:
    """Sees that numbers and names go together one to one."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._numbers: dict[str, int] = {}

    def add(self, record: Record) -> None:
        if record.number is None:
            return
        name = self._names.setdefault(record.number, record.label)
        number = self._numbers.setdefault(record.label, record.number)
        if name != record.label:
            conflict = f"the label {record.number} is called both {name} and {record.label}"
        elif number != record.number:
            conflict = f"the labels {number} and {record.number} are both called {name}"
        else:
            return
        raise InputError(f"{record.place}: {conflict}; to go by the numbers or the names alone, give --label-key")


def in_their_places(numbers: Mapping[str, int], characters: str, source: str) -> list[str]:
    """Class k as the k-th label. A recipe's `characters` fill the gaps if they agree with the rest."""
    if all(number >= 0 and characters[number : number + 1] == label for label, number in numbers.items()):
        return list(characters)
    least, most = min(numbers.values()), max(numbers.values())
    if least < 0 or most + 1 - len(numbers) > max(_MOST_UNUSED, len(numbers)):
        raise InputError(
            f"the {len(numbers):,} labels of {source} run from {least} to {most}, so they cannot be positions in the "
            "model's output: add --classes all to number them from 0 in that order, or list them in --classes"
        )
    are_bare_numbers = all(label == str(number) for label, number in numbers.items())
    labels = [str(number) if are_bare_numbers else f"(unused {number})" for number in range(most + 1)]
    for label, number in numbers.items():
        labels[number] = label
    return labels


def first_displaced(labels: Sequence[str]) -> tuple[str, int] | None:
    """Of names that all look like numbers, the first that is not its own position, and that position."""
    if not all(label.isdecimal() for label in labels):
        return None
    return next(((label, place) for place, label in enumerate(labels) if int(label) != place), None)
