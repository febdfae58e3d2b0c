"""Random distortions of a whole batch at once."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch.nn import functional

_CONTRAST = 0.4  # at strength 1


@dataclass(frozen=True)
class _Warp:
    """How far the knots of a mesh move at strength 1, in halves of the image."""

    knots: int  # along each side
    scale: float
    shear: float
    shift: float
    wobble: float  # of each knot by itself
    stretch: float  # of each inner row and column of knots as one, which widens a part at the cost of the next


_WARPS = {
    "affine": _Warp(knots=4, scale=0.25, shear=0.3, shift=0.15, wobble=0.035, stretch=0),
    "elastic": _Warp(knots=5, scale=0.2, shear=0.35, shift=0.08, wobble=0.07, stretch=0.08),
}


class Distortion:
    """Warps, and changes contrast. It never flips, since that would turn b into d."""

    def __init__(self, height: int, width: int, warp: str, device: torch.device) -> None:
        self.warp = _WARPS[warp]
        knots, scale, shear, shift = self.warp.knots, self.warp.scale, self.warp.shear, self.warp.shift
        # A warp moves a few knots, and every pixel follows its neighbouring ones: one matrix product in all.
        each_knot = torch.eye(knots**2, device=device).view(1, -1, knots, knots)
        self.spread = functional.interpolate(each_knot, (height, width), mode="bilinear", align_corners=True)[0]
        ys, xs = (torch.linspace(1 / side - 1, 1 - 1 / side, knots, device=device) for side in (height, width))
        xs, ys = torch.meshgrid(xs, ys, indexing="xy")
        self.knots = torch.stack([xs, ys, torch.ones_like(xs)]).flatten(1)
        self.affine_range = torch.tensor([[scale, shear, shift], [shear, scale, shift]], device=device)

    def __call__(self, pixels: torch.Tensor, strength: float) -> torch.Tensor:
        """From uint8 [N,C,H,W] to floats on the same scale."""
        images, (count, _, height, width) = pixels.float(), pixels.shape
        if not strength:
            return images
        affine = images.new_empty(count, 2, 3).uniform_(-strength, strength) * self.affine_range
        wobble = images.new_empty(count, 2, self.warp.knots**2).normal_(0, self.warp.wobble * strength)
        if self.warp.stretch:
            wobble += self._stretches(count, strength)
        grid = torch.tensordot(self.knots[:2] + affine @ self.knots + wobble, self.spread, 1).permute(0, 2, 3, 1)
        corners = images[:, :, :: height - 1 or 1, :: width - 1 or 1]
        paper = corners.flatten(2).median(2).values[..., None, None]
        ink = functional.grid_sample(images - paper, grid, align_corners=False)
        contrast = images.new_empty(count, 1, 1, 1).uniform_(1 - _CONTRAST * strength, 1 + _CONTRAST * strength)
        return torch.addcmul(paper, ink, contrast)

    def _stretches(self, count: int, strength: float) -> torch.Tensor:
        """Columns of knots move sideways, and rows up or down. The outer ones stay."""
        inner = self.knots.new_empty(2, count, self.warp.knots - 2).normal_(0, self.warp.stretch * strength)
        of_columns, of_rows = functional.pad(inner, (1, 1))
        xs, ys = torch.broadcast_tensors(of_columns[:, None, :], of_rows[:, :, None])
        return torch.stack([xs, ys], 1).flatten(2)
