"""The steps between what a client feeds and fetches, and what the model takes and gives.

Each step is applied twice, independently: as ONNX nodes (onnx_nodes.py), and here in NumPy around the reference.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from conversion.lowering.onnx_values import declared_shape, numpy_type
from conversion.sources.source import Source
from tf_runtime.contract import Contract, TensorSpec
from tf_runtime.preprocessing import Preprocessing

T = TypeVar("T")


class Rescaling(NamedTuple):
    scale: float
    shift: float

    @classmethod
    def between(cls, fed: Sequence[float], taken: Sequence[float]) -> Rescaling | None:
        """Each is a pair: the values of black and of white."""
        if list(fed) == list(taken):
            return None
        scale = (taken[1] - taken[0]) / (fed[1] - fed[0])
        return cls(scale, taken[0] - fed[0] * scale)


@dataclass(frozen=True)
class Input:
    """The client's tensor is cast, rescaled, reshaped, then transposed."""

    spec: TensorSpec
    model_dtype: np.dtype
    shape: list[int] | None = None
    order: list[int] | None = None
    rescaling: Rescaling | None = None

    def for_model(self, array: np.ndarray) -> np.ndarray:
        if self.rescaling:
            array = array.astype(np.float64) * self.rescaling.scale + self.rescaling.shift
        array = array.astype(self.model_dtype).reshape(self.shape or array.shape)
        return array.transpose(self.order) if self.order else array

    def for_client(self, array: np.ndarray) -> np.ndarray:
        if self.order:
            array = array.transpose(inverse(self.order))
        if self.shape:
            array = array.reshape([-1 if size is None else size for size in self.spec.shape or ()])
        if self.rescaling:
            array = (array.astype(np.float64) - self.rescaling.shift) / self.rescaling.scale
        if array.dtype.kind == "f" and np.dtype(self.spec.dtype).kind in "iu":
            array = np.rint(array)
        return array.astype(self.spec.dtype)

    def client_axis(self, axis: int) -> int:
        """Where the client has an axis of the model's. Of a tensor that is reshaped, only the batch has a place."""
        return self.order[axis] if self.order else axis

    def fixed_size(self, axis: int) -> int | None:
        """The size of an axis of the model's, unless the client may choose it."""
        shape = self.shape if self.shape and axis else self.spec.shape or []
        return shape[self.client_axis(axis)]


@dataclass(frozen=True)
class Output:
    """The model's output number `index` is given its ending, transposed, reshaped, then cast."""

    spec: TensorSpec
    index: int
    ending: str | None = None  # Softmax or ArgMax, over a row of logits
    order: list[int] | None = None
    shape: list[int] | None = None

    def for_client(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        array = outputs[self.index]
        if self.ending == "ArgMax":
            array = array.argmax(-1)
        elif self.ending == "Softmax":
            array = np.exp(array - np.logaddexp.reduce(array.astype(np.float64), -1, keepdims=True))
        if self.order:
            array = array.transpose(self.order)
        return array.reshape(self.shape or array.shape).astype(self.spec.dtype)


@dataclass(frozen=True)
class Fitting:
    inputs: list[Input]
    outputs: list[Output]
    ignored: list[TensorSpec] = field(default_factory=list)
    preprocessing: Preprocessing | None = None  # how the client prepares an image, for a model that takes one

    @property
    def contract(self) -> Contract:
        return Contract([port.spec for port in self.inputs] + self.ignored, [port.spec for port in self.outputs])

    def as_fed(self, pixels: np.ndarray) -> np.ndarray:
        assert self.preprocessing
        return self.preprocessing.tensor(pixels, self.contract.image)

    def fed_pixels(self, own: Preprocessing, pixel_range: Sequence[float] | None) -> Fitting:
        """For a model that takes images prepared by `own`, and a client that may feed another range of values."""
        fed = replace(own, range=[float(end) for end in pixel_range or own.range])
        rescaling = Rescaling.between(fed.range, own.range)
        return replace(self, inputs=[replace(port, rescaling=rescaling) for port in self.inputs], preprocessing=fed)


def to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def inverse(order: Sequence[int]) -> list[int]:
    return np.argsort(order).tolist()


def permuted(shape: Sequence[T], order: Sequence[int] | None) -> list[T]:
    return [shape[axis] for axis in order or range(len(shape))]


def own_contract(source: Source) -> Contract:
    def specs(names: Sequence[str], values: Iterable[ir.Value]) -> list[TensorSpec]:
        return [
            TensorSpec(name, numpy_type(value.dtype or ir.DataType.FLOAT).name, declared_shape(value))
            for name, value in zip(names, values, strict=True)
        ]

    return Contract(specs(source.input_names, source.inputs), specs(source.output_names, source.model.graph.outputs))


def own_ending(value: ir.Value) -> str | None:
    node = value.producer()
    while node and node.op_type in ("Identity", "Cast", "Dropout") and node.inputs[0]:
        value = node.inputs[0]
        node = value.producer()
    if node and node.op_type == "If":
        endings = {own_ending(branch.as_graph().outputs[value.index() or 0]) for branch in node.attributes.values()}
        return endings.pop() if len(endings) == 1 else None
    return node.op_type if node and node.op_type in ("Softmax", "LogSoftmax", "Sigmoid") else None
