"""Inputs for an ONNX file, which holds none."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from conversion.lowering.onnx_values import declared_shape, fed_inputs, numpy_type
from tf_runtime.errors import InputError, abridged

Run = Callable[[Sequence[np.ndarray]], object]  # it raises InputError for inputs that the model does not take
_SIZES = (33, 64, 224, 512)  # free axes are tried at these, until the model takes one
_BATCH = 2


class Unloadable(InputError):
    """The reference cannot run the model, whatever its inputs."""


class Examples:
    def __init__(self, model: ir.Model, given: Sequence[np.ndarray]) -> None:
        """Those that are `given` are for the first inputs. Floats for an input of another type give only its shape."""
        self._given, inputs = given, fed_inputs(model)
        if len(given) > len(inputs):
            raise InputError(f"{len(given)} examples were given, but the inputs are {abridged(x.name for x in inputs)}")
        for value in inputs:
            if value.dtype is None or value.shape is None:
                raise InputError(f"the input {value.name} must be a tensor of known rank")
        for value, example in zip(inputs, given, strict=False):
            _require_fit(value, example)
        self._dtypes = [numpy_type(value.dtype or 0) for value in inputs]
        self._shapes = [declared_shape(value) or [] for value in inputs]
        self._names = [list(map(_name, value.shape or ())) for value in inputs]
        self._switches = {index: found for index, value in enumerate(inputs) if (found := _tested_values(value))}

    def first(self, run: Run) -> list[np.ndarray]:
        chosen = {index: values[0] for index, values in self._switches.items()}
        try:
            return self._taken(run, self._given, chosen)
        except Unloadable:
            raise
        except InputError as error:
            raise InputError(f"{error}\nIf it needs particular inputs, give some with --example.") from None

    def of_switches(self, run: Run) -> Iterator[list[np.ndarray]]:
        """For each value that the model tests an input for, such as a sample rate, and for one that is none of them."""
        for index, values in self._switches.items():
            for value in [*values, min(values) // 2 if min(values) > 0 else max(values) + 1]:
                try:
                    yield self._taken(run, (), {index: value})
                except InputError:
                    continue

    def _taken(self, run: Run, given: Sequence[np.ndarray], chosen: Mapping[int, int]) -> list[np.ndarray]:
        errors = []
        for size in _SIZES[:1] if len(given) == len(self._shapes) else _SIZES:
            inputs = self._made_up(size, given, chosen)
            try:
                run(inputs)
            except InputError as error:
                errors.append(error)
            else:
                return inputs
        raise errors[-1]

    def _made_up(self, size: int, given: Sequence[np.ndarray], chosen: Mapping[int, int]) -> list[np.ndarray]:
        random, inputs = np.random.default_rng(0), []
        for index, (dtype, shape) in enumerate(zip(self._dtypes, self._shapes_at(size, given), strict=True)):
            if index < len(given) and (given[index].dtype.kind != "f" or dtype.kind == "f"):
                values = given[index]
            elif index in chosen:
                values = np.full(shape, chosen[index])
            elif dtype.kind == "f":
                values = np.asarray(random.normal(size=shape))
            else:
                values = np.asarray(random.integers(256 if dtype == np.uint8 else 2, size=shape))
            inputs.append(values.astype(dtype, copy=False))
        return inputs

    def _shapes_at(self, size: int, given: Sequence[np.ndarray]) -> list[list[int]]:
        """Free axes of one name have one size."""
        shapes: list[list[int]] = []
        named: dict[str, int] = {}
        batch = len(given[0]) if given and given[0].ndim else _BATCH
        for index, (names, declared) in enumerate(zip(self._names, self._shapes, strict=True)):
            is_state = index > 0 and [n is None for n in declared] == [False, True, False]  # a recurrent layer's
            usual = [n or (batch if is_state or not axis else size) for axis, n in enumerate(declared)]
            wanted = given[index].shape if index < len(given) else usual
            sizes = [named.setdefault(name, n) if name else n for name, n in zip(names, wanted, strict=True)]
            shapes.append(list(given[index].shape) if index < len(given) else sizes)
        return shapes


def _name(size: int | ir.SymbolicDim) -> str | None:
    """Some files call all their free axes "?", equal or not."""
    return None if isinstance(size, int) or not (size.value or "").isidentifier() else size.value


def _require_fit(value: ir.Value, example: np.ndarray) -> None:
    declared = declared_shape(value) or []
    if len(declared) != example.ndim or any(n not in (None, m) for n, m in zip(declared, example.shape, strict=True)):
        raise InputError(
            f"the example of {value.name} has shape {list(example.shape)}, and the file says {value.shape}"
        )


def _tested_values(value: ir.Value) -> list[int]:
    """The constants that a single integer is compared with."""
    if any(size != 1 for size in value.shape or ()) or not (value.dtype and value.dtype.is_integer()):
        return []
    operands = [x for node in value.consumers() if node.op_type == "Equal" for x in node.inputs if x is not None]
    constants = [ir.convenience.get_const_tensor(operand) for operand in operands]
    return sorted({int(tensor.numpy().item()) for tensor in constants if tensor is not None and tensor.size == 1})
