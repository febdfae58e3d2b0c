"""Activations that are spelt out, recognised by what they compute: each has too many spellings to list."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from conversion.deployed.rules.folding import POINTWISE
from conversion.deployed.rules.operators.activations import softmax_along
from conversion.deployed.rules.operators.arithmetic import single
from conversion.deployed.rules.patterns.matching import Op, matches
from conversion.deployed.rules.program.layout import arranged, channels_first, mapped, with_rank
from conversion.deployed.rules.program.nodes import Layer, call, number
from conversion.deployed.rules.program.values import Constant, Operation, Tensor, Value, dims, scalar
from conversion.deployed.rules.registry import recognises

_MOST_NODES = 10
# Close together where activations bend, and far enough out to show any clipping.
_POSITIVE = np.concatenate([np.arange(1, 64) / 8 - 0.03, 10.0 ** np.arange(-3, 13, 0.5)])
_PROBES = np.concatenate([-_POSITIVE, [0.0], _POSITIVE])


def _known_activations(x: np.ndarray) -> list[tuple[str, dict[str, str], np.ndarray]]:
    with np.errstate(all="ignore"):
        hard_sigmoid, cubic = np.clip(x / 6 + 0.5, 0, 1), math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
        return [
            ("F.relu", {}, POINTWISE["Relu"](x)),
            ("F.relu6", {}, POINTWISE["Relu6"](x)),
            ("F.elu", {}, POINTWISE["Elu"](x)),
            ("F.selu", {}, POINTWISE["Selu"](x)),
            ("F.hardsigmoid", {}, hard_sigmoid),
            ("F.hardswish", {}, x * hard_sigmoid),
            ("F.silu", {}, x * POINTWISE["Sigmoid"](x)),
            ("F.mish", {}, x * np.tanh(POINTWISE["Softplus"](x))),
            ("F.gelu", {}, x * (1 + POINTWISE["Erf"](x / math.sqrt(2))) / 2),
            ("F.gelu", {"approximate": "tanh"}, x * (1 + np.tanh(cubic)) / 2),
        ]


_KNOWN = _known_activations(_PROBES)


@recognises("Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "ClipByValue", "Select", "SelectV2")
def activation(operation: Operation) -> Value | None:
    for x, constants in reversed(list(_sources(operation))):
        weights = [constant for constant in constants if scalar(constant) is None]
        if any(constant.rank > x.rank for constant in constants) or len(weights) > 1:
            continue
        if result := _prelu(operation, x, weights[0]) if weights else _without_weights(operation, x, constants):
            return result
    return None


def _sources(operation: Operation) -> Iterator[tuple[Tensor, set[Constant]]]:
    """Each tensor that the result is a function of, with some constants, value by value. The nearest comes first."""
    leaves: list[Value] = list(dict.fromkeys(operation.operands))
    for count in range(_MOST_NODES):
        tensors = [x for x in leaves if not isinstance(x, Constant) and scalar(x) is None]
        if len(tensors) == 1 and count and isinstance(tensors[0], Tensor) and tensors[0].dtype.kind == "f":
            yield tensors[0], {x for x in leaves if isinstance(x, Constant)}
        if not tensors or (latest := max(tensors, key=_serial)).op not in POINTWISE:
            return
        leaves = list(dict.fromkeys([*(x for x in leaves if x is not latest), *latest.operands]))


def _serial(x: Value) -> int:
    return x.origin.serial if x.origin else -1


def _evaluated(operation: Operation, given: Mapping[Value, np.ndarray]) -> np.ndarray:
    known = dict(given)

    def value_of(x: Value) -> np.ndarray:
        if x not in known:
            known[x] = applied(x.origin) if (fixed := scalar(x)) is None else np.array(fixed, np.float64)  # type: ignore[arg-type]
        return known[x]

    def applied(step: Operation) -> np.ndarray:
        function: Callable[..., np.ndarray] = np.where if step.op == "Select" else POINTWISE[step.op]
        return function(*map(value_of, step.operands))

    with np.errstate(all="ignore"):
        return applied(operation)


def _agree(actual: np.ndarray, expected: np.ndarray) -> bool:
    return bool((np.abs(actual - expected) <= 3e-7 * np.abs(expected) + 2e-7).all())


def _without_weights(operation: Operation, x: Tensor, constants: set[Constant]) -> Tensor | None:
    if any(single(constant) is None and constant.shape != x.shape for constant in constants):
        return None  # it might broadcast
    values = _evaluated(operation, {x: _PROBES})
    for function, options, expected in _KNOWN:
        if _agree(values, expected):
            return mapped(function, x, **options)
    slope = values[0] / _PROBES[0]
    if slope != 1 and _agree(values, np.where(_PROBES > 0, _PROBES, slope * _PROBES)):
        return mapped("F.leaky_relu", x, number(np.float32(slope)))
    return None


def _prelu(operation: Operation, x: Tensor, weights: Constant) -> Tensor | None:
    """It must be one whatever the weights are: a bias of zeros before a ReLU is not."""
    axes = [axis for axis, size in enumerate(with_rank(weights, x.rank).shape) if size != 1]
    if axes not in ([], [1], [x.rank - 1]) or x.rank < 2 or any(x.shape[axis] != weights.array.size for axis in axes):
        return None
    probes = _PROBES[:, None]
    values = _evaluated(operation, {x: probes, weights: np.array([-0.7, 0.3, 1.9])})
    if not _agree(values, np.where(probes > 0, probes, values[0] / probes[0] * probes)) or np.ptp(values[0]) == 0:
        return None
    slopes = -_evaluated(operation, {x: np.array(-1.0), weights: weights.array.ravel().astype(np.float64)})
    layer = Layer("nn.PReLU", (len(slopes),), weights={"weight": slopes.astype(x.dtype)}, sources=weights.sources)
    order = channels_first(x, axes[0]) if axes else x.order
    return Tensor(call(layer, arranged(x, order)), order, x.shape, x.dtype)


@recognises("RealDiv")
def spelt_softmax(operation: Operation) -> Value | None:
    powers = Op("Exp", [Op("Sub", "x", Op("Max", "x", "peak_axis", name="peak")), "x"], name="powers")
    for found in matches(Op("RealDiv", powers, Op("Sum", "powers", "axis", name="total")), operation):
        x, axes = found["x"], dims(found["axis"])
        keeps_axes = found["total"].rank == found.get("peak", x).rank == x.rank
        if (
            isinstance(x, Tensor)
            and keeps_axes
            and len(axes) == 1
            and dims(found.get("peak_axis", found["axis"])) == axes
        ):
            return softmax_along(x, x.axis(int(axes[0])))
    return None
