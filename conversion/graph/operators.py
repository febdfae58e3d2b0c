"""The operators that a graph is made of: TensorFlow's, as tools/operator_table.py recorded them, and our composites."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple, TypedDict, TypeVar

import numpy as np
from tensorboard.compat.proto import types_pb2

T = TypeVar("T")

VARIANT = np.dtype(object)  # stands for TensorFlow's list handles
STRING = np.dtype(bytes)  # never a constant: NumPy would drop the zeros at its end
# What a model means, where TensorFlow has no one operator for it. See composites.py. Passes leave none in a graph.
COMPOSITES = {"Convolution", "TransposedConvolution", "LayerNorm", "Gelu", "HardSigmoid", "HardSwish"}
COMPOSITES |= {"RNN", "GRU", "LSTM", "SuppressOverlaps"}
GROUPS = "_groups"  # marks a grouped Conv2D, which otherwise shows in its shapes alone; TensorFlow ignores it
INLINED = "_lower_using_switch_merge"  # has TensorFlow run a loop's body as part of the main graph, as it does its own
UNDECLARED = {GROUPS: "int", INLINED: "bool"}  # the attributes that no operator lists, and their kinds
DATA_TYPES = ("T", "Tparams")  # the attributes that hold the type of an operator's data
BROADCASTING = {"AddV2", "Sub", "Mul", "RealDiv", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "Pow", "Atan2"}
BROADCASTING |= {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "Maximum", "Minimum", "SelectV2"}
BROADCASTING |= {"LogicalAnd", "LogicalOr", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"}
BROADCASTING |= {"SquaredDifference", "DivNoNan", "MulNoNan", "Xlogy", "Xdivy", "Igamma", "Igammac"}
BROADCASTING |= {"Polygamma", "Zeta"}
# Each entry of their result is an entry of their first operand.
MOVES_VALUES = {"Identity", "Reshape", "Transpose", "StridedSlice", "GatherV2", "Tile", "MirrorPad"}
PRODUCTS = {"MatMul", "BatchMatMulV2", "Conv2D", "Conv3D", "DepthwiseConv2dNative"}
PRODUCTS |= {"Conv2DBackpropInput", "Conv3DBackpropInputV2"}
_FLOATS = {"HALF": "float16", "FLOAT": "float32", "DOUBLE": "float64"}
_IRREGULAR = {VARIANT.name: "VARIANT", STRING.name: "STRING", **{ours: theirs for theirs, ours in _FLOATS.items()}}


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

    @property
    def data_types(self) -> list[str] | None:
        """What CPU kernels take as data. None if nothing is ruled out."""
        return next((self.types[name] for name in DATA_TYPES if self.types and name in self.types), None)

    def data_among(self, inputs: Sequence[T]) -> list[T]:
        """The operands that are data, rather than indices, axes or conditions."""
        dealt = by_argument(self.inputs, inputs)
        return [x for argument, group in dealt if argument.type_attribute in DATA_TYPES for x in group]


class _Row(TypedDict):
    inputs: str
    outputs: str
    attributes: str
    types: dict[str, str] | None


class _Recording(TypedDict):
    graph_version: int
    operators: dict[str, _Row]


class OperatorTable:
    """One consumer's operators, read from operator_tables/ when they are first asked for."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._parsed: dict[str, Operator] = {}

    @functools.cached_property
    def _recording(self) -> _Recording:
        return json.loads(resources.files(__package__).joinpath("operator_tables", f"{self.name}.json").read_bytes())

    @property
    def graph_version(self) -> int:
        """The consumer's own version of the GraphDef format."""
        return self._recording["graph_version"]

    def get(self, name: str) -> Operator | None:
        if name not in self._parsed and name in self._recording["operators"]:
            self._parsed[name] = _parsed(self._recording["operators"][name])
        return self._parsed.get(name)


def _parsed(row: _Row) -> Operator:
    attributes = dict(word.split(":") for word in row["attributes"].split())
    types = None if row["types"] is None else {name: kinds.split() for name, kinds in row["types"].items()}
    return Operator(_arguments(row["inputs"]), _arguments(row["outputs"]), attributes, types)


def _arguments(text: str) -> list[Argument]:
    """From words such as `x:T` and `values:T*N`."""
    arguments = []
    for word in text.split():
        name, _, attributes = word.partition(":")
        type_attribute, _, list_attribute = attributes.partition("*")
        arguments.append(Argument(name, type_attribute, list_attribute))
    return arguments


TENSORFLOW = OperatorTable("current")  # all that a rule may emit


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


@functools.cache
def type_name(code: int) -> str:
    known = code in types_pb2.DataType.values()
    name = types_pb2.DataType.Name(code).removeprefix("DT_").removesuffix("_REF") if known else "UNKNOWN"
    return _FLOATS.get(name, name.lower())
