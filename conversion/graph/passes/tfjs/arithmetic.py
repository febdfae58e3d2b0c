"""Elementwise operators that TensorFlow.js lacks, or that mean something else there."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.emit import convert, holds
from conversion.graph.operators import TENSORFLOW
from conversion.graph.passes.driver import Context, rewrites

_MAY_OVERFLOW = ("AddV2", "Sub", "Mul", "Neg", "Pow", "Sum", "Prod", "Cumsum", "Cumprod", "MatMul", "BatchMatMul")


@rewrites("FloorMod")
def stop_by_reshaping(tensor: Tensor, _: Context) -> Tensor | None:
    """`graph.require` stops by dividing by zero, which is no error here. A wrong shape is one, in every back end.

    before:  FloorMod(1, Cast(holds))
    after:   Reshape(Reshape(0, [Cast(holds)]), [])
    """
    one, divisor = tensor.inputs
    if tensor.rank or tensor.is_float or not one.is_constant:
        return None
    if divisor.op != "Cast" or divisor.inputs[0].dtype != bool:
        return None
    zeros = g.op("Reshape", g.constant(0, tensor.dtype), g.op("Pack", divisor, shape=[1]), shape=[1])
    return g.op("Reshape", zeros, g.vector([]), shape=[])


@rewrites("FloorDiv", "TruncateDiv")
def spell_out_division(tensor: Tensor, _: Context) -> Tensor | None:
    """There is no TruncateDiv, and FloorDiv always gives integers.

    before:  TruncateDiv(a, b)
    after:   FloorDiv(a - Mod(a, b), b)
    """
    a, b = tensor.inputs
    if tensor.op == "FloorDiv":
        return g.elementwise("Floor", a / b) if tensor.is_float else None
    if g.is_size(a) and g.is_size(b):
        return a // b
    return (a - g.elementwise("Mod", a, b)) // b


@rewrites("Rint")
def round_to_even(tensor: Tensor, _: Context) -> Tensor:
    """Round does the same, under another name.

    before:  Rint(x)
    after:   Round(x)
    """
    return g.elementwise("Round", *tensor.inputs)


@rewrites("Bitcast")
def next_float_by_adding(tensor: Tensor, _: Context) -> Tensor | None:
    """Suppression asks for the float after its threshold. Just over half a step is added, which rounds to a step.

    before:  Bitcast(Bitcast(x) + 1)
    after:   x + x * (a little over 2 ** -24)
    """
    [bits] = tensor.inputs
    if bits.op != "AddV2" or bits.inputs[0].op != "Bitcast" or not bits.inputs[1].is_constant:
        return None
    [x] = bits.inputs[0].inputs
    is_next = x.dtype == tensor.dtype == np.float32 and (bits.inputs[1].value == 1).all()
    return x + x * (1.001 * 2.0**-24) if is_next else None


@rewrites("Cast", *_MAY_OVERFLOW)
def wrap_short_integers(tensor: Tensor, _: Context) -> Tensor | None:
    """Integers of 8 and 16 bits are held in 32, where they would not wrap around.

    before:  AddV2(uint8, uint8)
    after:   Cast(FloorMod(AddV2(Cast(uint8), Cast(uint8)), 256))
    """
    if tensor.dtype.kind not in "iu" or tensor.dtype.itemsize >= 4:
        return None
    if tensor.op != "Cast":
        definition = TENSORFLOW.get(tensor.op)
        assert definition
        data = definition.data_among(tensor.inputs)
        inputs = [convert(x, np.int32) if x in data else x for x in tensor.inputs]
        return convert(Tensor(tensor.op, inputs, np.int32, tensor.shape, **tensor.attributes), tensor.dtype)
    [x], (lowest, highest) = tensor.inputs, tensor.limits
    count = highest - lowest + 1
    if holds(tensor.dtype, x.dtype) or _is_wrapped(x, lowest, count):
        return None
    return g.cast((g.cast(x, np.int32) - lowest) % count + lowest, tensor.dtype)


def _is_wrapped(x: Tensor, lowest: float, count: float) -> bool:
    def operand_of(x: Tensor | None, operator: str, number: float) -> Tensor | None:
        if x is None or x.op != operator or x.is_float or not x.inputs[1].is_constant:
            return None
        return x.inputs[0] if (x.inputs[1].value == number).all() else None

    return operand_of(operand_of(x, "AddV2", lowest) if lowest else x, "FloorMod", count) is not None
