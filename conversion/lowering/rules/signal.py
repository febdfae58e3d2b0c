"""Fourier transforms. ONNX keeps real and imaginary parts along a last axis."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Dim, Tensor
from conversion.lowering.registry import lowers


@lowers("DFT", since=20)
def dft(x: Tensor, length: Dim | None = None, axis: int = -2, /, *, inverse: int = 0, onesided: int = 0) -> Tensor:
    """In float64: at lengths that are no power of two, TensorFlow's float32 transform loses three digits."""
    real = np.float64
    signal = g.move_axis(g.pad(g.cast(x, real), {-1: (0, 2 - int(x.shape[-1]))}), axis, -2)
    size = signal.shape[-2]
    length = length if length is not None else 2 * (size - 1) if inverse and onesided else size
    signal = g.pad(signal, {-2: (0, length - size)})
    if inverse and onesided:  # the missing half mirrors the given one, conjugated
        places = g.arange(length)
        mirrored = g.gather(signal, g.minimum(places, length - places), -2)
        signal = g.where((places * 2 > length)[:, None], mirrored * np.array([1, -1], real), mirrored)
    shape = signal.shape[:-1]
    numbers = Tensor("Complex", [signal[..., 0], signal[..., 1]], np.complex128, shape)
    spectrum = Tensor("IFFT" if inverse else "FFT", [numbers], np.complex128, shape)
    parts = ["Real"] if inverse and onesided else ["Real", "Imag"]
    y = g.stack([Tensor(part, [spectrum], real, shape) for part in parts], -1)
    y = g.narrow(y, -2, 0, length // 2 + 1) if onesided and not inverse else y
    return g.cast(g.move_axis(y, -2, axis), x.dtype)


@lowers("DFT")
def dft_with_axis_attribute(
    x: Tensor, length: Dim | None = None, /, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, length, axis, inverse=inverse, onesided=onesided)


@lowers("STFT")
def stft(
    x: Tensor, step: Dim, window: Tensor | None = None, length: Dim | None = None, /, *, onesided: int = 1
) -> Tensor:
    x = x[..., None] if x.rank == 2 else x
    length = window.shape[0] if window is not None else x.shape[1] if length is None else length
    frames = g.gather(x, (g.arange((x.shape[1] - length) // step + 1) * step)[:, None] + g.arange(length), 1)
    return dft(frames if window is None else frames * window[:, None], onesided=onesided)
