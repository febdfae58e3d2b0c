"""Random distortions of a whole batch at once."""

from __future__ import annotations

import torch
from torch.nn import functional

_KNOTS = 4  # along each side of the elastic mesh
_SCALE, _SHEAR, _SHIFT, _WOBBLE, _CONTRAST = 0.25, 0.3, 0.15, 0.035, 0.4  # at strength 1


class Distortion:
    """Warps, and changes contrast. It never flips, since that would turn b into d."""

    def __init__(self, height: int, width: int, device: torch.device) -> None:
        # A warp moves a few knots, and every pixel follows its neighbouring ones: one matrix product in all.
        each_knot = torch.eye(_KNOTS**2, device=device).view(1, -1, _KNOTS, _KNOTS)
        self.spread = functional.interpolate(each_knot, (height, width), mode="bilinear", align_corners=True)[0]
        ys, xs = (torch.linspace(1 / side - 1, 1 - 1 / side, _KNOTS, device=device) for side in (height, width))
        xs, ys = torch.meshgrid(xs, ys, indexing="xy")
        self.knots = torch.stack([xs, ys, torch.ones_like(xs)]).flatten(1)
        self.affine_range = torch.tensor([[_SCALE, _SHEAR, _SHIFT], [_SHEAR, _SCALE, _SHIFT]], device=device)

    def __call__(self, pixels: torch.Tensor, strength: float) -> torch.Tensor:
        """From uint8 [N,C,H,W] to floats on the same scale."""
        images, (count, _, height, width) = pixels.float(), pixels.shape
        if not strength:
            return images
        affine = images.new_empty(count, 2, 3).uniform_(-strength, strength) * self.affine_range
        wobble = images.new_empty(count, 2, _KNOTS**2).normal_(0, _WOBBLE * strength)
        grid = torch.tensordot(self.knots[:2] + affine @ self.knots + wobble, self.spread, 1).permute(0, 2, 3, 1)
        corners = images[:, :, :: height - 1 or 1, :: width - 1 or 1]
        paper = corners.flatten(2).median(2).values[..., None, None]
        ink = functional.grid_sample(images - paper, grid, align_corners=False)
        contrast = images.new_empty(count, 1, 1, 1).uniform_(1 - _CONTRAST * strength, 1 + _CONTRAST * strength)
        return torch.addcmul(paper, ink, contrast)
