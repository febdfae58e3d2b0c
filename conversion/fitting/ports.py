"""Fit a model to a client's contract: names, layout, flattening, types, and endings such as softmax.

Each step is applied twice, independently: as ONNX nodes (wrapping.py), and here in NumPy around the reference.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from conversion.lowering.onnx_values import declared_shape, numpy_type
from conversion.sources.source import Source
from tf_runtime.contract import Contract, TensorSpec, node_name
from tf_runtime.errors import InputError, abridged

T = TypeVar("T")


@dataclass(frozen=True)
class Input:
    """The client's tensor is cast, reshaped, then transposed."""

    spec: TensorSpec
    model_dtype: np.dtype
    shape: list[int] | None = None
    order: list[int] | None = None

    def for_model(self, array: np.ndarray) -> np.ndarray:
        array = array.astype(self.model_dtype).reshape(self.shape or array.shape)
        return array.transpose(self.order) if self.order else array

    def client_axis(self, axis: int) -> int:
        """Where the client has an axis of the model's. Of a tensor that is reshaped, only the batch has a place."""
        return self.order[axis] if self.order else axis

    def fixed_size(self, axis: int) -> int | None:
        """The size of an axis of the model's, unless the client may choose it."""
        shape = self.shape if self.shape and axis else self.spec.shape or []
        return shape[self.client_axis(axis)]

    def for_client(self, array: np.ndarray) -> np.ndarray:
        array = array.transpose(np.argsort(self.order)) if self.order else array
        array = array.reshape(len(array), *(self.spec.shape or [])[1:]) if self.shape else array
        return array.astype(self.spec.dtype)


@dataclass(frozen=True)
class Output:
    """The model's output number `index` is given its ending, transposed, then cast."""

    spec: TensorSpec
    index: int
    ending: str | None = None
    order: list[int] | None = None

    def for_client(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        array = outputs[self.index]
        if self.ending == "ArgMax":
            array = array.argmax(-1)
        elif self.ending == "Sigmoid":
            array = np.exp(-np.logaddexp(0, -array.astype(np.float64)))
        elif self.ending:
            array = array - np.logaddexp.reduce(array.astype(np.float64), -1, keepdims=True)
            array = np.exp(array) if self.ending == "Softmax" else array
        return (array.transpose(self.order) if self.order else array).astype(self.spec.dtype)


@dataclass(frozen=True)
class Fitting:
    inputs: list[Input]
    outputs: list[Output]
    ignored: list[TensorSpec] = field(default_factory=list)

    @property
    def contract(self) -> Contract:
        return Contract([port.spec for port in self.inputs] + self.ignored, [port.spec for port in self.outputs])


def to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def permuted(shape: Sequence[T], order: Sequence[int] | None) -> list[T]:
    return [shape[axis] for axis in order or range(len(shape))]


def own_contract(source: Source) -> Contract:
    def specs(names: Sequence[str], values: Iterable[ir.Value]) -> list[TensorSpec]:
        pairs = zip(names, values, strict=True)
        return [TensorSpec(name, numpy_type(v.dtype or ir.DataType.FLOAT).name, declared_shape(v)) for name, v in pairs]

    return Contract(specs(source.input_names, source.inputs), specs(source.output_names, source.model.graph.outputs))


def own_ending(value: ir.Value) -> str | None:
    node = value.producer()
    while node and node.op_type in ("Identity", "Cast", "Dropout") and node.inputs[0]:
        node = node.inputs[0].producer()
    return node.op_type if node and node.op_type in ("Softmax", "LogSoftmax", "Sigmoid") else None


def by_options(
    source: Source,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    channels_last: Collection[str] | bool,
) -> Fitting:
    own = own_contract(source)
    inputs, outputs = _renamed(own.inputs, input_names, "input"), _renamed(own.outputs, output_names, "output")
    names = [spec.name for spec in inputs + outputs]
    if isinstance(channels_last, bool):
        moved = {spec.name for spec in inputs + outputs if channels_last and len(spec.shape or ()) >= 4}
    else:
        moved = {node_name(name) + ":0" for name in _listed(channels_last)}
    if moved - set(names):
        raise InputError(
            f"channels_last names {abridged(sorted(moved - set(names)))}, but the tensors are {abridged(names)}"
        )

    def laid_out(spec: TensorSpec, order: Callable[[int], list[int]]) -> tuple[TensorSpec, list[int] | None]:
        if spec.name not in moved:
            return spec, None
        if spec.shape is None or len(spec.shape) < 3:
            raise InputError(f"channels_last names {spec}, which has no axes after its channels")
        return replace(spec, shape=permuted(spec.shape, to_last(len(spec.shape)))), order(len(spec.shape))

    fed, fetched = [laid_out(spec, to_first) for spec in inputs], [laid_out(spec, to_last) for spec in outputs]
    return Fitting(
        [Input(spec, np.dtype(spec.dtype), order=order) for spec, order in fed],
        [Output(spec, index, order=order) for index, (spec, order) in enumerate(fetched)],
    )


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _renamed(specs: list[TensorSpec], names: Sequence[str] | None, kind: str) -> list[TensorSpec]:
    names = _listed(names or ())
    if names and len(names) != len(specs):
        raise InputError(f"{len(names)} {kind} names were given, but the {kind}s are {abridged(specs)}")
    return [replace(spec, name=name) for spec, name in zip(specs, names, strict=True)] if names else specs
