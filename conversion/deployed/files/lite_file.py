"""Describe anyone's .tflite file, without running it."""

from __future__ import annotations

import collections
import math
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from ai_edge_litert import schema_py_generated as schema

from conversion.graph.lite.flatbuffer import IDENTIFIER, TYPES, operator_name
from tf_runtime.contract import Signature
from tf_runtime.errors import InputError, abridged, as_input_error, printable

T = TypeVar("T")
_MOST_AXES = 32


class LiteTensor(NamedTuple):
    name: str
    dtype: str
    shape: list[int | None]


class LiteDescription(NamedTuple):
    inputs: list[LiteTensor]
    outputs: list[LiteTensor]
    signatures: dict[str, Signature]
    operators: dict[str, int]
    weights: int
    notes: list[str]


def describe_lite(path: Path) -> LiteDescription:
    with as_input_error(f"cannot read {path}"):
        content = path.read_bytes()
    if content[4:8] != IDENTIFIER:
        raise InputError(f"{path} is not a TensorFlow Lite model")
    try:
        return _Reader(content).description()
    except (struct.error, IndexError, KeyError, TypeError, ValueError, AttributeError):  # from offsets that go astray
        raise InputError(f"{path} is a damaged TensorFlow Lite model") from None


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._model = schema.Model.GetRootAs(content)
        self._unread = len(content)

    def description(self) -> LiteDescription:
        model = self._model
        subgraphs = list(self._each(model.Subgraphs, model.SubgraphsLength()))
        codes = list(self._each(model.OperatorCodes, model.OperatorCodesLength()))
        names = [self._text(x.CustomCode()) or operator_name(x.BuiltinCode(), x.DeprecatedBuiltinCode()) for x in codes]
        nodes = (node for each in subgraphs for node in self._each(each.Operators, each.OperatorsLength()))
        operators = collections.Counter(names[node.OpcodeIndex()] for node in nodes)
        tensors = (tensor for each in subgraphs for tensor in self._each(each.Tensors, each.TensorsLength()))
        weights = {x.Buffer(): math.prod(size or 0 for size in self._shape(x)) for x in tensors if self._is_stored(x)}

        main = subgraphs[0]
        inputs = [main.Tensors(index) for index in self._each(main.Inputs, main.InputsLength())]
        outputs = [main.Tensors(index) for index in self._each(main.Outputs, main.OutputsLength())]
        notes = [note for tensor in inputs + outputs if (note := self._scale_note(tensor))]
        if custom := [name for name, code in zip(names, codes, strict=True) if code.CustomCode()]:
            notes.append(f"it needs operators that are not built in: {abridged(custom)}")
        definitions = self._each(model.SignatureDefs, model.SignatureDefsLength())
        signatures = {
            self._text(x.SignatureKey()): self._signature(x, subgraphs[x.SubgraphIndex()]) for x in definitions
        }
        fed, fetched = ([self._described(tensor) for tensor in tensors] for tensors in (inputs, outputs))
        return LiteDescription(fed, fetched, signatures, dict(operators.most_common()), sum(weights.values()), notes)

    def _spend(self, amount: int) -> None:
        """A damaged file's lists may share their items, and so seem far longer than the file."""
        self._unread -= amount
        if self._unread < 0:
            raise ValueError

    def _each(self, item: Callable[[int], T], length: int) -> Iterator[T]:
        self._spend(length)
        return map(item, range(length))

    def _text(self, content: bytes | None) -> str:
        self._spend(len(content or b"") // 8)  # a name is read a few times
        return printable((content or b"").decode(errors="replace"))

    def _is_stored(self, tensor: schema.Tensor) -> bool:
        buffer = self._model.Buffers(tensor.Buffer())
        return bool(buffer.DataLength() or buffer.Size())

    def _shape(self, tensor: schema.Tensor) -> list[int | None]:
        rank = tensor.ShapeLength()
        if rank > _MOST_AXES:
            raise ValueError
        size_along = tensor.ShapeSignature if tensor.ShapeSignatureLength() == rank else tensor.Shape
        return [None if size < 0 else size for size in map(size_along, range(rank))]

    def _described(self, tensor: schema.Tensor) -> LiteTensor:
        return LiteTensor(self._text(tensor.Name()), TYPES[tensor.Type()].lower(), self._shape(tensor))

    def _scale_note(self, tensor: schema.Tensor) -> str | None:
        quantisation = tensor.Quantization()
        if not (quantisation and quantisation.ScaleLength() and quantisation.ZeroPointLength()):
            return None
        scale, zero_point = quantisation.Scale(0), quantisation.ZeroPoint(0)
        return f"{self._text(tensor.Name())} is quantised, with scale {scale:.8g} and zero point {zero_point}"

    def _signature(self, definition: schema.SignatureDef, subgraph: schema.SubGraph) -> Signature:
        def keyed(item: Callable[[int], schema.TensorMap], length: int) -> dict[str, str]:
            entries = self._each(item, length)
            return {self._text(x.Name()): self._text(subgraph.Tensors(x.TensorIndex()).Name()) for x in entries}

        inputs = keyed(definition.Inputs, definition.InputsLength())
        return Signature(inputs, keyed(definition.Outputs, definition.OutputsLength()))
