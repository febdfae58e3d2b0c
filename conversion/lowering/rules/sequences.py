"""Sequences and optional values, which exist at conversion time only: as a list, and as a value or None."""

from __future__ import annotations

from conversion import graph as g
from conversion.graph import Tensor
from conversion.lowering.parameters import Value
from conversion.lowering.registry import lowers


@lowers("SequenceConstruct", "SequenceEmpty")
def sequence_construct(*items: Tensor, dtype: int = 1) -> list[Tensor]:
    return list(items)


@lowers("SequenceAt")
def sequence_at(items: list[Tensor], position: int, /) -> Tensor:
    return items[position]


@lowers("SequenceLength")
def sequence_length(items: list[Tensor], /) -> Tensor:
    return g.constant(len(items))


@lowers("SequenceInsert")
def sequence_insert(items: list[Tensor], item: Tensor, position: int | None = None, /) -> list[Tensor]:
    return [*items, item] if position is None else [*items[:position], item, *items[position:]]


@lowers("SequenceErase")
def sequence_erase(items: list[Tensor], position: int = -1, /) -> list[Tensor]:
    return [item for index, item in enumerate(items) if index != range(len(items))[position]]


@lowers("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, /, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is not None and split.rank:
        return g.split(x, g.entries(split), axis)
    size, each = int(g.size_along(x, axis)), 1 if split is None else int(split)
    parts = g.split(x, [min(each, size - start) for start in range(0, size, each)], axis)
    return parts if keepdims or split is not None else [g.squeeze(part, [axis]) for part in parts]


@lowers("ConcatFromSequence")
def concat_from_sequence(items: list[Tensor], /, *, axis: int, new_axis: int = 0) -> Tensor:
    return g.stack(items, axis) if new_axis else g.concat(items, axis)


@lowers("Optional", "OptionalGetElement")
def optional(value: Value = None, /, *, type: object = None) -> Value:
    return value


@lowers("OptionalHasElement")
def optional_has_element(value: Value = None, /) -> Tensor:
    return g.constant(value is not None)
