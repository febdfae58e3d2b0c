"""Functions that look at their arguments' values, mostly to check them. A trace has no values."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from conversion.sources.pytorch.decompositions.linear_algebra import are_vectors
from conversion.sources.pytorch.decompositions.table import refused
from conversion.sources.pytorch.stand_ins.table import stands_in


@stands_in
def cov(x: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None) -> Tensor:
    variables = torch.atleast_2d(x if x.is_floating_point() else x.float())
    frequencies = torch.ones_like(variables[0]) if fweights is None else fweights.to(variables.dtype)
    weights = frequencies if aweights is None else frequencies * aweights
    total = weights.sum()
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    deviations = variables - (variables * weights).sum(1, keepdim=True) / total
    return (deviations @ (deviations * weights).T / (total - lost).clamp(min=0)).squeeze()


@stands_in
def corrcoef(x: Tensor) -> Tensor:
    covariance = cov(x)
    if not covariance.dim():
        return covariance / covariance
    spread = covariance.diagonal().sqrt()
    return (covariance / spread[:, None] / spread).clamp(-1, 1)


@stands_in
def gaussian_nll_loss(
    x: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    if not isinstance(var, Tensor):
        return NotImplemented
    variance = (var if var.dim() == x.dim() else var[..., None]).clamp(min=eps)
    loss = (variance.log() + (x - target) ** 2 / variance + full * math.log(2 * math.pi)) / 2
    return loss.mean() if reduction == "mean" else loss.sum() if reduction == "sum" else loss


@stands_in
def linear_cross_entropy(*tensors: Tensor, options: object = None, **settings: Any) -> Tensor:
    """The options only save memory, with an operator that has no translation."""
    return functional.linear_cross_entropy(*tensors, **settings)


@stands_in
def istft(
    spectra: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Frames are added up where they overlap, and divided by the same sum of the squared window."""
    if return_complex:
        return NotImplemented
    frames = torch.fft.irfft(spectra[..., : n_fft // 2 + 1, :].mT, n_fft, norm="ortho" if normalized else None)
    window = frames.new_ones(win_length or n_fft) if window is None else window
    margin = n_fft - window.shape[0]
    window = functional.pad(window, (margin // 2, margin - margin // 2))
    hop, count = hop_length or n_fft // 4, frames.shape[-2]
    places = (torch.arange(count)[:, None] * hop + torch.arange(n_fft)).flatten()
    whole = n_fft + hop * (count - 1)

    def overlapped(parts: Tensor) -> Tensor:
        return parts.new_zeros(*parts.shape[:-2], whole).index_add(-1, places, parts.flatten(-2))

    signal = overlapped(frames * window) / overlapped((window * window).repeat(count, 1))
    start = n_fft // 2 if center else 0
    if length is None:
        return signal.narrow(-1, start, whole - 2 * start)
    return functional.pad(signal, (0, length)).narrow(-1, start, length)


@stands_in
def linalg_lstsq(matrix: Tensor, right: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    """The solution of least norm. Some drivers give residuals or not, by the matrix's rank, so those are refused."""
    inverse = torch.linalg.pinv(matrix, rtol=rcond)
    solution = (inverse @ right[..., None])[..., 0] if are_vectors(right, matrix) else inverse @ right
    nothing, driver = matrix.new_zeros(0), (driver or "gelsy").lower()
    has_residuals = driver != "gelsy" and matrix.shape[-2] > matrix.shape[-1]
    residuals = refused(nothing, "the residuals of torch.linalg.lstsq, with this driver") if has_residuals else nothing
    rank = nothing.long() if driver == "gels" else torch.linalg.matrix_rank(matrix, rtol=rcond)
    values = torch.linalg.svdvals(matrix) if driver in ("gelsd", "gelss") else nothing
    return torch.return_types.linalg_lstsq((solution, residuals, rank, values))  # type: ignore[attr-defined]


@stands_in
def narrow(x: Tensor, dim: int, start: Tensor | int, length: int) -> Tensor:
    if not isinstance(start, Tensor):
        return NotImplemented
    return x.index_select(dim, torch.where(start < 0, start + x.shape[dim], start) + torch.arange(length))
