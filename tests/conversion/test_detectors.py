"""Detectors with their post-processing, converted with default options."""

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torchvision.models import detection

from tests.conversion import tiny_detectors as tiny
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import assert_close, bundle, check
from tests.conversion.test_zoo import settled
from tf_runtime import VerificationError

sweep = pytest.mark.sweep


def check_detector(model, runtimes, folder, sizes=((90, 41), (64, 64), (33, 120)), least=5):
    """A plain client gets PyTorch's detections, which are many and distinct, at sizes that conversion never saw."""
    report = bundle(model, [tiny.photo(50, 70)], folder / "bundle", runtimes)
    images = [tiny.photo(*size) for size in sizes]
    with torch.no_grad():
        wanted = [model([image])[0] for image in images]
    for runtime in runtimes:
        runtime.open(report.bundle / "frozen_model.pb")
        for image, found in zip(images, wanted, strict=True):
            assert len(found["scores"].unique()) == len(found["scores"]) >= least
            actual = runtime.run({"images_0": image.numpy()}, [f"output_0_{name}" for name in found])
            for ours, theirs in zip(actual, found.values(), strict=True):
                assert_close(ours, theirs.numpy(), 1e-3)
    return report


def test_mask_r_cnn(both, tmp_path):
    torch.manual_seed(0)
    report = check_detector(tiny.lively(tiny.r_cnn(masks=True)), both, tmp_path)
    assert not report.manifest.conditions


@sweep
@pytest.mark.parametrize("build", [tiny.r_cnn, lambda: tiny.retinanet(detections_per_img=30)])
def test_other_tiny_detectors(build, both, tmp_path):
    torch.manual_seed(0)
    check_detector(tiny.lively(build()), both, tmp_path)


@sweep
def test_ssdlite(both, tmp_path):
    torch.manual_seed(0)
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=6, detections_per_img=20)
    check_detector(settled(tiny.lively(model), (3, 64, 64)), both, tmp_path)


@sweep
def test_batch_of_two_images(both):
    torch.manual_seed(0)
    images, others = [tiny.photo(50, 70), tiny.photo(60, 40)], [tiny.photo(33, 90), tiny.photo(80, 80)]
    check(tiny.lively(tiny.r_cnn(masks=True)), (images,), both, [(others,)], 1e-3)


@sweep
def test_nothing_detected(both):
    torch.manual_seed(0)
    model = tiny.r_cnn(masks=True, box_score_thresh=0.5).eval()
    assert not len(model([tiny.photo(40, 40)])[0]["boxes"])
    check(model, [tiny.photo(50, 70)], both, [([tiny.photo(40, 40)],)])


@pytest.mark.parametrize("count", [0, 1, 60, 1000, 1001, 3000])
def test_batched_nms_follows_both_of_torchvisions_ways(count, both, nms_graph):
    torch.manual_seed(count)
    corners = torch.rand(count, 2) * 200 - 20
    boxes = torch.cat([corners, corners + torch.rand(count, 2) * 60], 1)
    inputs = boxes, torch.randperm(count).float() - 9, torch.randint(5, (count,)) ** 3
    for runtime in both:
        runtime.open(nms_graph)
        [kept] = runtime.run({f"inputs_{index}": x.numpy() for index, x in enumerate(inputs)}, ["output"])
        assert_close(kept, torchvision.ops.batched_nms(*inputs, 0.3).numpy())


@pytest.fixture(scope="module")
def nms_graph(both, tmp_path_factory):
    model = Fn(lambda *inputs: torchvision.ops.batched_nms(*inputs, 0.3))
    example = torch.rand(9, 4).cumsum(1), torch.rand(9), torch.randint(3, (9,))
    return bundle(model, example, tmp_path_factory.mktemp("nms") / "b", both).bundle / "frozen_model.pb"


def test_masks_are_pasted_as_torchvision_does():
    from conversion.sources.pytorch.libraries.detection import paste_masks

    torch.manual_seed(0)
    corners = (torch.rand(200, 2, 2) * 60 - 5).sort(1).values.flatten(1)
    boxes = torch.cat([corners, corners.round()]).clamp(0, 47)
    masks = torch.rand(400, 1, 14, 14)
    wanted = detection.roi_heads.paste_masks_in_image(masks, boxes, (47, 50))
    np.testing.assert_allclose(paste_masks(masks, boxes, (47, 50)), wanted, atol=1e-5)


class Small(nn.Module):
    """`bias` sets the scores' level, and `gain` how far apart they lie."""

    def __init__(self, bias, gain):
        super().__init__()
        self.scores, self.sizes = nn.Conv2d(3, 1, 3), nn.Conv2d(3, 4, 3)
        self.scores.weight.data *= gain
        self.scores.bias.data.fill_(bias)

    def forward(self, image):
        scores, boxes = self.scores(image).sigmoid().flatten(), self.sizes(image).flatten(1).T.abs().cumsum(1)
        found, scores = boxes[scores > 0.3], scores[scores > 0.3]
        return found[torchvision.ops.nms(found, scores, 0.4)]


BLIND = {"selected nothing": (-9, 0), "rounding decides": (0.7, 1e-7)}


def convert_small(cause, runtimes, folder):
    torch.manual_seed(0)
    return bundle(Small(*BLIND[cause]), torch.rand(3, 12, 12), folder / "b", runtimes, {})


@pytest.mark.parametrize("cause", BLIND)
def test_scores_that_show_nothing_are_made_up(cause, both, tmp_path):
    report = convert_small(cause, both, tmp_path)
    assert report.verified and any("made-up scores" in note and cause in note for note in report.notes)


@pytest.mark.parametrize("cause", BLIND)
def test_fault_behind_scores_that_show_nothing_is_caught(cause, current, tmp_path, monkeypatch):
    from conversion import graph as g

    suppress = g.non_max_suppression
    monkeypatch.setattr(g, "non_max_suppression", lambda b, s, most, iou, *rest: suppress(b, s, most, iou * 1.5, *rest))
    with pytest.raises(VerificationError, match="made-up scores"):
        convert_small(cause, [current], tmp_path)


@sweep
def test_yolo_as_loaded(both, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "1")
    from ultralytics import YOLO

    torch.manual_seed(0)
    yolo = YOLO("yolo11n.yaml")
    network = settled(yolo.model, (3, 128, 128))
    report = bundle(yolo, torch.rand(1, 3, 64, 96), tmp_path / "b", both)
    assert not network.model[-1].dynamic
    images = torch.rand(3, 3, 160, 64)
    for runtime in both:
        runtime.open(report.bundle / "frozen_model.pb")
        [actual] = runtime.run({"x": images.numpy()}, ["output_0"])
        wanted = network(images)[0].detach().numpy()
        assert_close(actual[:, :4], wanted[:, :4], 1e-3)
        assert_close(actual[:, 4:], wanted[:, 4:], 1e-3)


@sweep
def test_untrained_ssdlite_at_a_fixed_shape(both):
    """All its scores are equal."""
    torch.manual_seed(0)
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    check(model, (torch.rand(1, 3, 64, 64),), both, [(torch.rand(1, 3, 64, 64),)], dynamic_axes={})


@sweep
def test_r_cnn_at_a_fixed_shape(both):
    torch.manual_seed(0)
    model, others = tiny.lively(tiny.r_cnn(masks=True)), [([tiny.photo(50, 70)],)]
    check(model, [tiny.photo(50, 70)], both, others, 1e-3, dynamic_axes={})
