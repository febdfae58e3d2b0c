"""Distortions, seen through an image whose channels hold each pixel's own x and y."""

import pytest
import torch

from torch_models.training import augmentation
from torch_models.training.augmentation import Distortion

CPU = torch.device("cpu")


def coordinates(count, height, width):
    ys, xs = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return torch.stack([xs, ys]).expand(count, 2, height, width).to(torch.uint8)


@pytest.fixture(autouse=True)
def fixed_contrast(monkeypatch):
    monkeypatch.setattr(augmentation, "_CONTRAST", 0)
    torch.manual_seed(0)


@pytest.mark.parametrize("warp", ["affine", "elastic"])
def test_a_warp_has_no_bias_and_never_flips(warp):
    images = coordinates(500, 24, 40)
    warped = Distortion(24, 40, warp, CPU)(images, strength=1)
    assert (warped - images)[:, :, 12, 20].mean(0).abs().max() < 0.4
    assert (warped[:, 0, 12, 28] > warped[:, 0, 12, 12]).all() and (warped[:, 1, 17, 20] > warped[:, 1, 7, 20]).all()


def test_stretching_moves_whole_rows_and_columns_within_the_frame(monkeypatch):
    stretching = augmentation._Warp(knots=5, scale=0, shear=0, shift=0, wobble=0, stretch=0.08)
    monkeypatch.setitem(augmentation._WARPS, "elastic", stretching)
    images = coordinates(20, 24, 40)
    sideways, upwards = (Distortion(24, 40, "elastic", CPU)(images, strength=1) - images).unbind(1)
    assert sideways.abs().max() > 1 and upwards.abs().max() > 1
    assert sideways.diff(dim=1).abs().max() < 1e-3 and upwards.diff(dim=2).abs().max() < 1e-3
    assert sideways[:, :, [0, -1]].abs().max() < 1e-3 and upwards[:, [0, -1]].abs().max() < 1e-3
