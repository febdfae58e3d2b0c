"""What is being converted: an ONNX graph, and the program whose answers are the right ones."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from conversion.lowering.onnx_values import fed_inputs
from conversion.sources.size_conditions import AcceptedSizes, Axis

# The operators whose inputs are compared, where a model's outputs say too little.
DYNAMIC_QUANTISER = "DynamicQuantizeLinear"  # an ONNX file's reference shows its input too, as it does a layer's
LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Softmax", "Sigmoid", "ArgMax", "TopK"}
Exchange = Callable[[ir.Node, np.ndarray], np.ndarray]  # from a layer and its input to what it gets instead


class Rounding(NamedTuple):
    """One way to round a little differently: each inexact result is moved by about `amount` of its size."""

    seed: int
    amount: float


class ModuleCall(NamedTuple):
    path: str
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


class Reference(abc.ABC):
    """The program whose answers are the right ones. Its methods raise InputError for inputs that it does not take."""

    name: str
    defines_nan: bool  # ONNX leaves open what most operators make of NaN

    @abc.abstractmethod
    def examples(self) -> list[np.ndarray]: ...

    def other_examples(self) -> list[list[np.ndarray]]:
        """Made-up inputs that take paths which random values would miss."""
        return []

    @abc.abstractmethod
    def run(self, inputs: Sequence[np.ndarray], rounding: Rounding | None = None) -> list[np.ndarray]: ...

    @abc.abstractmethod
    def layer_inputs(self, inputs: Sequence[np.ndarray], rounding: Rounding | None = None) -> dict[ir.Node, np.ndarray]:
        """What the first input of the ONNX graph's `LAYERS` should be, for as many of them as it can tell."""

    def exchangeable(self, inputs: Sequence[np.ndarray], layers: Sequence[ir.Node]) -> list[ir.Node]:
        """Those of the `layers` that `run_exchanging` can take."""
        return []

    def run_exchanging(
        self, inputs: Sequence[np.ndarray], layers: Sequence[ir.Node], exchange: Exchange, rounding: Rounding | None
    ) -> list[np.ndarray]:
        """As `run`, with the first input of each of the `layers` passed through `exchange`."""
        raise NotImplementedError

    def module_calls(self, inputs: Sequence[np.ndarray]) -> list[ModuleCall]:
        """In the order in which they finish."""
        return []


@dataclass
class Source:
    model: ir.Model
    reference: Reference
    input_names: list[str]
    output_names: list[str]
    sizes: AcceptedSizes = field(default_factory=AcceptedSizes)
    notes: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> list[ir.Value]:
        return fed_inputs(self.model)

    def axis_name(self, axis: Axis) -> str:
        return axis.named(self.input_names)


def resized(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Cut, or repeated, along each axis."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    if array.ndim == 1 and array.dtype.kind == "i" and shape[0] > len(array):  # lengths or offsets must stay in order
        return array[np.arange(shape[0]) * len(array) // shape[0]]
    for axis, (old, new) in enumerate(zip(array.shape, shape, strict=True)):
        if old != new:
            array = array.take(np.arange(new) % old, axis)
    return array
