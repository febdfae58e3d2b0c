"""What a rule's parameter receives, according to its annotation."""

from __future__ import annotations

import collections.abc
import functools
import types
import typing
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from conversion.errors import Unsupported
from conversion.graph import Dim, Tensor, entries

# What flows between ONNX's nodes: a tensor, a sequence, or an optional value that is absent.
Value: TypeAlias = Tensor | list[Tensor] | None
# A graph attribute, as a function that lowers it.
Body: TypeAlias = Callable[..., list[Value]]
# Takes an input or attribute of the node, and gives the argument. It raises Unsupported if they are of different kinds.
Reader: TypeAlias = Callable[[object], object]


def reader_for(annotation: object) -> Reader:
    """Raises TypeError for an annotation that no input or attribute could be turned into."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (typing.Any, object):
        return _as_it_is
    if annotation == Dim:
        return _size
    if isinstance(annotation, type) and annotation in _PLAIN:
        return _PLAIN[annotation]
    if origin in (typing.Union, types.UnionType):
        return functools.partial(_first_that_fits, [reader_for(argument) for argument in arguments])
    if origin is typing.Literal:
        return functools.partial(_one_of, arguments)
    if origin is np.ndarray:
        return _array
    if collections.abc.Callable in (origin, annotation):
        return _body
    if origin in (list, collections.abc.Sequence) or (origin is tuple and arguments[1:] == (...,)):
        container = tuple if origin is tuple else list
        return functools.partial(_items, container, arguments[0] == Dim, reader_for(arguments[0]))
    raise TypeError(f"no input or attribute can be given as {annotation}")


def _mismatch(wanted: str, value: object) -> Unsupported:
    return Unsupported(f"it takes {wanted} where it is given {'nothing' if value is None else f'{value!r:.60}'}")


def _as_it_is(value: object) -> object:
    return value


def _nothing(value: object) -> None:
    if value is not None:
        raise _mismatch("nothing", value)


def _tensor(value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise _mismatch("a tensor", value)
    return value


def _array(value: object) -> np.ndarray:
    return value.value if isinstance(value, Tensor) else np.asarray(value)


def _number(value: object) -> float:
    number = value.item() if isinstance(value, Tensor) else value
    if not isinstance(number, int | float):
        raise _mismatch("a number", value)
    return number


def _integer(value: object) -> int:
    number = _number(value)
    if number % 1 != 0:
        raise _mismatch("a whole number", number)
    return int(number)


def _size(value: object) -> Dim:
    if not isinstance(value, Tensor) or value.is_constant:
        return _integer(value)
    sizes = _sizes(value)
    if len(sizes) != 1:
        raise _mismatch("a single size", value)
    return sizes[0]


def _sizes(value: Tensor) -> list[Dim]:
    if not value.is_constant and (value.rank > 1 or value.dtype.kind not in "iu"):
        raise _mismatch("sizes", value)
    return entries(value)


def _text(value: object) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    if not isinstance(text, str):
        raise _mismatch("a string", value)
    return text


def _body(value: object) -> object:
    if not callable(value):
        raise _mismatch("a graph", value)
    return value


def _one_of(choices: Sequence[object], value: object) -> object:
    if value not in choices:
        raise _mismatch(f"one of {', '.join(map(str, choices))}", value)
    return value


def _items(container: type, are_sizes: bool, read_item: Reader, value: object) -> object:
    if isinstance(value, Tensor):
        value = _sizes(value) if are_sizes else value.value.ravel().tolist()
    if not isinstance(value, list | tuple):
        raise _mismatch("a list", value)
    return container(map(read_item, value))


def _first_that_fits(readers: Sequence[Reader], value: object) -> object:
    refusals = []
    for read in readers:
        try:
            return read(value)
        except Unsupported as refusal:
            refusals.append(refusal)
    raise refusals[0]


_PLAIN: dict[type, Reader] = {
    Tensor: _tensor,
    np.ndarray: _array,
    int: _integer,
    float: lambda value: float(_number(value)),
    bool: lambda value: bool(_number(value)),
    str: _text,
    types.NoneType: _nothing,
}
