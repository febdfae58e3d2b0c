"""Functions that Lite lacks, from those that it has. Each form keeps the digits of small results."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.driver import Context, rewrites

_abs, _exp, _expm1, _log, _log1p, _sqrt = (
    functools.partial(g.elementwise, name) for name in ("Abs", "Exp", "Expm1", "Log", "Log1p", "Sqrt")
)
_LARGE = 1e4  # past it, x squared plus one is x squared
_LOG_SERIES = [2 / (2 * n + 1) for n in range(8)]
_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(11)]
# Abramowitz and Stegun, 7.1.26, which is right to 1.5e-7.
_ERFC_SCALE, _ERFC_FIT = 0.3275911, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
_LONGEST_TRANSFORM = 4096  # its two tables take 128 MB


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term is first."""
    result = g.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def _signed_as(x: Tensor, magnitude: Tensor) -> Tensor:
    return g.where(x < 0, -magnitude, magnitude)


def _erf(x: Tensor) -> Tensor:
    size = _abs(x)
    tail = _polynomial(1 / (size * _ERFC_SCALE + 1), _ERFC_FIT) * _exp(-(x * x))
    return g.where(size >= 1, _signed_as(x, 1 - tail), x * _polynomial(x * x, _ERF_SERIES))


def _log_of_one_plus(x: Tensor) -> Tensor:
    """Near 0 it is twice the inverse hyperbolic tangent of a small ratio, whose series converges fast."""
    ratio = x / (x + 2)
    return g.where(_abs(x) < 0.5, ratio * _polynomial(ratio * ratio, _LOG_SERIES), _log(x + 1))


def _exp_less_one(x: Tensor) -> Tensor:
    power = _exp(x)
    return g.where(_abs(x) < 1, g.elementwise("Tanh", x * 0.5) * (power + 1), power - 1)


def _asinh(x: Tensor) -> Tensor:
    size = _abs(x)
    near = _log1p(size + x * x / (_sqrt(x * x + 1) + 1))
    return _signed_as(x, g.where(size > _LARGE, _log(size) + math.log(2), near))


def _other_side(x: Tensor) -> Tensor:
    """Of a right triangle whose hypotenuse is 1."""
    return _sqrt((1 - x) * (x + 1))


def _truncated_remainder(a: Tensor, b: Tensor) -> Tensor:
    return a % b if a.dtype.kind == "u" else _signed_as(a, _abs(a) % _abs(b))


def _bitwise_and(a: Tensor, b: Tensor) -> Tensor:
    """A sum is the exclusive or, plus twice the and. The last bit is taken apart, so that nothing overflows."""
    high_a, high_b = a // 2, b // 2
    return high_a + high_b - g.elementwise("BitwiseXor", high_a, high_b) + (a % 2) * (b % 2)


_FORMS: dict[str, Callable[..., Tensor]] = {
    "Acos": lambda x: g.elementwise("Atan2", _other_side(x), x),
    "Acosh": lambda x: g.where(x > _LARGE, _log(x) + math.log(2), _log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1))),
    "Asin": lambda x: g.elementwise("Atan2", x, _other_side(x)),
    "Asinh": _asinh,
    "Atan": lambda x: g.elementwise("Atan2", x, 1),
    "Atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "BitwiseAnd": _bitwise_and,
    "BitwiseOr": lambda a, b: g.elementwise("BitwiseXor", a, b) + _bitwise_and(a, b),
    "Cosh": lambda x: (_exp(x) + _exp(-x)) * 0.5,
    "Erf": _erf,
    "Expm1": _exp_less_one,
    "Invert": lambda x: g.constant(-1).value.astype(x.dtype) - x,
    "IsFinite": lambda x: _abs(x) <= x.largest_finite,
    "IsInf": lambda x: _abs(x) > x.largest_finite,
    "IsNan": lambda x: g.elementwise("NotEqual", x, x),
    "Log1p": _log_of_one_plus,
    "Mod": _truncated_remainder,
    "Reciprocal": lambda x: 1 / x,
    "Sinh": lambda x: (_expm1(x) - _expm1(-x)) * 0.5,
    "Softplus": lambda x: g.maximum(x, 0) + _log1p(_exp(-_abs(x))),
    "Softsign": lambda x: x / (_abs(x) + 1),
    "Tan": lambda x: g.elementwise("Sin", x) / g.elementwise("Cos", x),
}


@rewrites(*_FORMS)
def spell_out_functions(tensor: Tensor, _: Context) -> Tensor:
    """Lite has few of TensorFlow's elementwise functions.

    before:  Tan(x)
    after:   Sin(x) / Cos(x)
    """
    return _FORMS[tensor.op](*tensor.inputs)


@rewrites("Real", "Imag")
def transform_by_products(tensor: Tensor, _: Context) -> Tensor | None:
    """Lite's own Fourier transform takes only real signals whose length is a power of two.

    before:  Real(FFT(Complex(a, b)))
    after:   MatMul(a, cosines) + MatMul(b, sines)
    """
    [spectrum] = tensor.inputs
    length = spectrum.shape[-1]
    if spectrum.op not in ("FFT", "IFFT") or not isinstance(length, int) or length > _LONGEST_TRANSFORM:
        return None
    transform = np.fft.fft if spectrum.op == "FFT" else np.fft.ifft
    table = transform(np.eye(length, dtype=np.float32))
    factors = (table.real, -table.imag) if tensor.op == "Real" else (table.imag, table.real)
    a, b = (g.cast(part, np.float32) for part in spectrum.inputs[0].inputs)
    return g.cast(a @ g.constant(factors[0]) + b @ g.constant(factors[1]), tensor.dtype)


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    larger = g.maximum(a, b)
    return g.where(g.equal(a, b), a + math.log(2), larger + _log1p(_exp(g.minimum(a, b) - larger)))


@rewrites("Cumprod", "CumulativeLogsumexp")
def accumulate_by_doubling(tensor: Tensor, _: Context) -> Tensor | None:
    """Lite's only running total is the sum. Each step here doubles how far back an entry has looked.

    before:  Cumprod(x)
    after:   y * (y moved by 2), where y is x * (x moved by 1), and so on
    """
    x, axis = tensor.inputs[0], int(tensor.inputs[1])
    length, is_reversed = x.shape[axis], tensor.attributes["reverse"]
    if not isinstance(length, int):
        return None
    combine, neutral = (Tensor.__mul__, 1) if tensor.op == "Cumprod" else (_log_add_exp, -math.inf)

    def moved(x: Tensor, distance: int) -> Tensor:
        return g.pad(x, {axis: (-distance, distance) if is_reversed else (distance, -distance)}, neutral)

    x = moved(x, 1) if tensor.attributes["exclusive"] else x
    for power in range(max(length - 1, 0).bit_length()):
        x = combine(x, moved(x, 2**power))
    return x


@rewrites("TensorScatterAdd")
def scatter_by_segments(tensor: Tensor, _: Context) -> Tensor:
    """Lite cannot scatter into a given tensor.

    before:  TensorScatterAdd(x, rows, updates)
    after:   UnsortedSegmentSum(Concat(x, updates), Concat(every row, rows))
    """
    x, rows, updates = tensor.inputs
    segments = g.concat([g.arange(x.shape[0], np.int32), rows[:, 0]], 0)
    return g.op("UnsortedSegmentSum", g.concat([x, updates], 0), segments, g.cast(x.shape[0], np.int32), shape=x.shape)
