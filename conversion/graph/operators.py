"""TensorFlow 1.15's operators, as tools/operator_table.py recorded them."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tensorboard.compat.proto import types_pb2

T = TypeVar("T")

VARIANT = np.dtype(object)  # stands for TensorFlow's list handles
# Each entry of their result is an entry of their first operand.
MOVES_VALUES = {"Identity", "Reshape", "Transpose", "StridedSlice", "GatherV2", "Tile", "MirrorPad"}
PRODUCTS = {"MatMul", "BatchMatMulV2", "Conv2D", "Conv3D", "DepthwiseConv2dNative"}
PRODUCTS |= {"Conv2DBackpropInput", "Conv3DBackpropInputV2"}
_FLOATS = {"HALF": "float16", "FLOAT": "float32", "DOUBLE": "float64"}
_IRREGULAR = {VARIANT.name: "VARIANT", **{ours: theirs for theirs, ours in _FLOATS.items()}}


class Argument(NamedTuple):
    name: str
    type_attribute: str
    list_attribute: str  # for a list: its length if all share `type_attribute`, otherwise its types


@dataclass(frozen=True)
class Operator:
    inputs: list[Argument]
    outputs: list[Argument]
    attributes: dict[str, str]  # name to kind, such as "list(i)"
    types: dict[str, list[str]] | None  # what CPU kernels take, by attribute; None if there is no such kernel
    current_types: dict[str, list[str]] | None


@functools.cache
def _table() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("operators.json").read_bytes())


@functools.cache
def operator(name: str) -> Operator | None:
    row = _table().get(name)
    if row is None:
        return None

    def arguments(text: str) -> list[Argument]:
        return [Argument(*(word.replace("*", ":") + ":").split(":")[:3]) for word in text.split()]

    def types(table: dict[str, str] | None) -> dict[str, list[str]] | None:
        return None if table is None else {attribute: names.split() for attribute, names in table.items()}

    attributes = dict(word.split(":") for word in row["attributes"].split())
    current = types(row.get("current_types", row["types"]))
    return Operator(arguments(row["inputs"]), arguments(row["outputs"]), attributes, types(row["types"]), current)


def by_argument(arguments: list[Argument], items: Sequence[T]) -> list[tuple[Argument, Sequence[T]]]:
    """Deals `items` out to `arguments`, of which at most one is a list."""
    dealt, start = [], 0
    for argument in arguments:
        count = len(items) - len(arguments) + 1 if argument.list_attribute else 1
        dealt.append((argument, items[start : start + count]))
        start += count
    return dealt


@functools.cache
def type_code(dtype: np.dtype) -> int:
    return types_pb2.DataType.Value("DT_" + _IRREGULAR.get(dtype.name, dtype.name.upper()))


def type_name(code: int) -> str:
    known = code in types_pb2.DataType.values()
    name = types_pb2.DataType.Name(code).removeprefix("DT_").removesuffix("_REF") if known else "UNKNOWN"
    return _FLOATS.get(name, name.lower())
