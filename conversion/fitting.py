"""Fit a model to a client's contract: names, layout, flattening, types, and endings such as softmax.

Each step is applied twice, independently: as ONNX nodes (wrapping.py), and here in NumPy around the reference.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from conversion.rules.types import numpy_type
from conversion.source import Source, declared_shape
from tf_runtime.contract import Contract, TensorSpec, fits, node_name
from tf_runtime.errors import InputError, some

ENDING_OF_ROLE = {"probabilities": "Softmax", "class": "ArgMax"}
T = TypeVar("T")
Shape = list[int | None]


@dataclass(frozen=True)
class Target:
    """A contract to fit, and what its shapes alone do not say."""

    contract: Contract
    image: list[int | None] | None = None  # height, width and channels, which a flat input hides
    channels_first: bool = False
    classes: int | None = None  # which an argmax hides
    endings: dict[str, str] = field(default_factory=dict)  # by output, where its role does not imply it
    separate_outputs: bool = False  # they are not all one tensor's softmax, argmax or copy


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

    def for_client(self, array: np.ndarray) -> np.ndarray:
        array = array.transpose(np.argsort(self.order)) if self.order else array
        return (array.reshape(len(array), *(self.spec.shape or [])[1:]) if self.shape else array).astype(
            self.spec.dtype
        )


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


def _to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _to_first(rank: int) -> list[int]:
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
        moved = {
            node_name(name) + ":0" for name in ([channels_last] if isinstance(channels_last, str) else channels_last)
        }
    if moved - set(names):
        raise InputError(f"channels_last names {some(sorted(moved - set(names)))}, but the tensors are {some(names)}")

    def laid_out(spec: TensorSpec) -> tuple[TensorSpec, int]:
        if spec.name not in moved:
            return spec, 0
        if spec.shape is None or len(spec.shape) < 3:
            raise InputError(f"channels_last names {spec}, which has no axes after its channels")
        return replace(spec, shape=permuted(spec.shape, _to_last(len(spec.shape)))), len(spec.shape)

    return Fitting(
        [
            Input(spec, np.dtype(spec.dtype), order=_to_first(rank) if rank else None)
            for spec, rank in map(laid_out, inputs)
        ],
        [
            Output(spec, i, order=_to_last(rank) if rank else None)
            for i, (spec, rank) in enumerate(map(laid_out, outputs))
        ],
    )


def _renamed(specs: list[TensorSpec], names: Sequence[str] | None, kind: str) -> list[TensorSpec]:
    names = [names] if isinstance(names, str) else names
    if names and len(names) != len(specs):
        raise InputError(f"{len(names)} {kind} names were given, but the {kind}s are {some(specs)}")
    return [replace(spec, name=name) for spec, name in zip(specs, names, strict=True)] if names else specs


def by_target(source: Source, target: Target) -> Fitting:
    own, wanted = own_contract(source), target.contract
    try:
        if len(own.inputs) != len(wanted.required_inputs):
            raise _Misfit(
                f"the old graph needs {some(s.name for s in wanted.required_inputs)}; "
                "if clients feed others, name them with --old-inputs"
            )
        inputs = [
            _fit_input(spec, partner, target)
            for spec, partner in zip(own.inputs, _partners(own.inputs, wanted.required_inputs), strict=True)
        ]
        endings = [own_ending(value) for value in source.model.graph.outputs]
        if len(own.outputs) != len(wanted.outputs) and (len(own.outputs) > 1 or target.separate_outputs):
            raise _Misfit(f"clients may fetch {some(wanted.output_names)}; name those that they do with --old-outputs")
        partners = (
            own.outputs * len(wanted.outputs) if len(own.outputs) == 1 else _partners(wanted.outputs, own.outputs)
        )
        indices = [own.outputs.index(partner) for partner in partners]
        outputs = [
            _fit_output(own.outputs[i], i, endings[i], spec, target)
            for spec, i in zip(wanted.outputs, indices, strict=True)
        ]
    except _Misfit as misfit:
        raise InputError(
            f"the model cannot stand in for the old graph: {misfit}\n{side_by_side(wanted, own)}"
        ) from None
    return Fitting(inputs, outputs, [spec for spec in wanted.inputs if spec.role == "ignored"])


class _Misfit(Exception):
    pass


def _partners(specs: list[TensorSpec], others: list[TensorSpec]) -> list[TensorSpec]:
    """By name if the names agree, otherwise in order, unless two look alike and so could be swapped unnoticed."""
    by_name = {other.name: other for other in others}
    if all(spec.name in by_name for spec in specs):
        return [by_name[spec.name] for spec in specs]
    if any((a.dtype, a.shape) == (b.dtype, b.shape) for a, b in itertools.combinations(others, 2)):
        raise _Misfit(
            "several tensors look alike; give the old names in the model's order, with --input-names and --output-names"
        )
    return others


def _accepts(own: Shape, wanted: Shape) -> bool:
    """Whatever a client may feed to `wanted` fits `own`."""
    return len(own) == len(wanted) and all(a is None or a == b for a, b in zip(own, wanted, strict=True))


def _fit_input(own: TensorSpec, wanted: TensorSpec, target: Target) -> Input:
    shape, dtype = own.shape or [], np.dtype(own.dtype)
    if dtype.kind != "f" and np.dtype(wanted.dtype).kind == "f":
        raise _Misfit(f"{wanted.name} is fed {wanted.dtype}")
    fed = wanted.shape if wanted.shape is not None else [None, *(target.image or shape[1:])]
    fed = [None, *fed[1:]] if fed and shape[:1] == [None] else fed  # a free batch serves a fixed one too
    spec, rank = replace(wanted, shape=fed), len(shape)
    moved = (
        [Input(spec, dtype, order=_to_first(rank))]
        if rank > 2 and _accepts(permuted(shape, _to_last(rank)), fed)
        else []
    )
    plain = [Input(spec, dtype)] if _accepts(shape, fed) else []
    if target.channels_first or rank < 4:
        moved, plain = plain, moved
    if moved or plain:
        return (moved + plain)[0]
    sizes, fed_sizes = [n or 0 for n in shape[1:]], [n or 0 for n in fed[1:]]
    if sizes and _accepts(shape[:1], fed[:1]) and math.prod(sizes) == math.prod(fed_sizes) != 0:
        image = [*sizes[1:], sizes[0]]
        if rank == 4 and len(fed) < 4 and fits(image, target.image or ([*fed_sizes, 1] if len(fed) == 3 else None)):
            return (
                Input(spec, dtype, [-1, *sizes])
                if target.channels_first
                else Input(spec, dtype, [-1, *image], _to_first(4))
            )
        if rank == 2 and (len(fed) == 3 or 1 in fed_sizes):  # with one channel there is only one way to flatten
            return Input(spec, dtype, [-1, *sizes])
    raise _Misfit(f"its input has another size than {wanted.name}")


def _fit_output(own: TensorSpec, index: int, has: str | None, wanted: TensorSpec, target: Target) -> Output:
    ending = target.endings.get(wanted.name, ENDING_OF_ROLE.get(wanted.role or ""))
    shape, is_float = own.shape, np.dtype(own.dtype).kind == "f"
    if is_float and has != ending and has and ending != "ArgMax" and (has, ending) != ("LogSoftmax", "Softmax"):
        raise _Misfit(f"it ends in {has}, and {wanted.name} does not; return the logits instead")
    ending = ending if is_float and has != ending else None
    if shape and ending == "ArgMax":
        if not fits(shape[-1:], [target.classes]):
            raise _Misfit(f"it has {shape[-1]} classes, not {target.classes}")
        shape = shape[:-1]
    elif is_float != (np.dtype(wanted.dtype).kind == "f"):
        raise _Misfit(f"{wanted.name} is {wanted.dtype}")
    orders = [None, _to_last(len(shape))] if shape and len(shape) > 2 and not ending else [None]
    for order in orders if target.channels_first or len(shape or ()) < 4 else orders[::-1]:
        if shape is None or wanted.shape is None or fits(permuted(shape, order), [None, *wanted.shape[1:]]):
            return Output(wanted, index, ending, order)
    raise _Misfit(f"its output has another shape, or number of classes, than {wanted.name}")


def side_by_side(old: Contract, new: Contract) -> str:
    left, right = (["  old graph", *str(old).split("\n")], ["  this model", *str(new).split("\n")])
    width = max(map(len, left))
    return "\n".join(f"{a:{width}}  |{b}" for a, b in itertools.zip_longest(left, right, fillvalue=""))
