"""Probabilities mean what they say."""

import numpy as np
import pytest
import torch

import torch2pb
from tests.support import class_folders, drawing, ok
from torch_models.training.calibration import fitted_scale


def calibration_error(confidence, is_right):
    """As Guo and others define it, in 15 bins."""
    edges, total = np.linspace(0, 1, 16), 0.0
    for low, high in zip(edges, edges[1:], strict=False):
        inside = (low < confidence) & (confidence <= high)
        if inside.any():
            total += inside.mean() * abs(is_right[inside].mean() - confidence[inside].mean())
    return total


@pytest.mark.parametrize("was_calibrated", [False, True])
@pytest.mark.parametrize("scale", [0.01, 0.5, 1, 3])
def test_a_known_scale_is_recovered(scale, was_calibrated):
    random = torch.Generator().manual_seed(0)
    true_logits = 4 * torch.randn(20_000, 10, generator=random)
    targets = true_logits.softmax(1).multinomial(1, generator=random)[:, 0]
    assert fitted_scale(true_logits / scale, targets, was_calibrated) == pytest.approx(scale, rel=0.03)


@pytest.mark.parametrize("count", [1, 6, 1000])
def test_no_mistakes_give_high_confidence_but_not_certainty(count):
    targets = torch.arange(count) % 3
    logits = torch.eye(3)[targets]
    confidence = (logits * fitted_scale(logits, targets)).softmax(1).amax(1)
    torch.testing.assert_close(confidence, torch.full([count], (count + 0.5) / (count + 1)))


@pytest.mark.parametrize("logits", [-torch.eye(3), torch.zeros(3, 3), torch.eye(3).log()])
def test_logits_that_no_scale_can_help_are_left_alone(logits):
    assert fitted_scale(logits, torch.arange(3)) == 1


def test_a_run_is_calibrated_and_evaluate_says_how_well(tmp_path):
    data, new = class_folders(tmp_path / "data", 100), class_folders(tmp_path / "new", 100, first=100)
    ok("train", "hanzi32", "--data", data, "--out", tmp_path / "run", "--epochs", 4, "--batch", 16)
    drawing("ring", 777).save(new / "box/mislabelled.png")
    evaluation = torch2pb.evaluate(tmp_path / "run", new)
    error = calibration_error(evaluation.confidence, evaluation.predicted == evaluation.images.targets)
    result = ok("evaluate", tmp_path / "run", "--data", new, "--no-pictures", "--json")
    assert result["calibration_error"] == pytest.approx(error, abs=1e-6) and error <= 0.02
    assert result["mean_confidence"] == pytest.approx(evaluation.confidence.mean())
