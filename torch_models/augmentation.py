"""Random distortions of a whole batch at once."""

from __future__ import annotations

import torch
from torch.nn import functional

_KNOTS = 5  # along each side of the elastic mesh


class Distortion:
    """Warps, and changes contrast. It never flips, since that would turn b into d."""

    def __init__(self, height: int, width: int, strength: float, device: torch.device) -> None:
        self.strength, self.size = strength, (height, width)
        # A warp moves a few knots, and every pixel follows its neighbouring ones: one matrix product in all.
        knots = torch.eye(_KNOTS**2, device=device).view(1, -1, _KNOTS, _KNOTS)
        weights = functional.interpolate(knots, self.size, mode="bilinear", align_corners=True).view(_KNOTS**2, -1)
        self.spread = torch.kron(weights, torch.eye(2, device=device))
        ys, xs = (torch.linspace(1 / side - 1, 1 - 1 / side, _KNOTS, device=device) for side in self.size)
        self.knots = torch.stack(
            [*torch.meshgrid(xs, ys, indexing="xy"), torch.ones(_KNOTS, _KNOTS, device=device)], -1
        ).view(-1, 3)
        self.affine_range = strength * torch.tensor([[0.15, 0.2], [0.2, 0.15], [0.1, 0.1]], device=device)

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        """From uint8 [N,C,H,W] to floats on the same scale."""
        images, count = pixels.float(), len(pixels)
        if not self.strength:
            return images
        affine = images.new_empty(count, 3, 2).uniform_(-1, 1) * self.affine_range
        moved = (
            self.knots[:, :2]
            + self.knots @ affine
            + images.new_empty(count, _KNOTS**2, 2).normal_(0, 0.04 * self.strength)
        )
        grid = (moved.view(count, -1) @ self.spread).view(count, *self.size, 2)
        paper = (
            images[:, :, :: self.size[0] - 1 or 1, :: self.size[1] - 1 or 1]
            .flatten(2)
            .median(2)
            .values[..., None, None]
        )
        ink = functional.grid_sample(images - paper, grid, align_corners=False)
        contrast = images.new_empty(count, 1, 1, 1).uniform_(1 - 0.3 * self.strength, 1 + 0.3 * self.strength)
        return torch.addcmul(paper, ink, contrast)
