"""TensorFlow Lite, and the gate on reduced precision."""

import json
import os

import numpy as np
import pytest

import tf_runtime
import torch2pb
from conversion.verification.cases import Cases
from tests.support import SHAPES, call, drawing, ok, refused
from tf_runtime.manifest import checksum

pytestmark = pytest.mark.usefixtures("warm")


def new_images(count):
    return [drawing(SHAPES[seed % 3], 1000 + seed) for seed in range(count)]


@pytest.mark.parametrize(("precision", "format"), [("float32", "tflite"), ("int8", "tflite"), ("bfloat16", "pb")])
def test_lite_and_reduced_precision(precision, format, trained, shapes, current, tmp_path):
    options = {"formats": [format], "precision": precision, "images": new_images(480)}
    manifest = torch2pb.convert(trained, out=tmp_path / "b", **options).manifest
    [verdict] = [verdict for verdict in manifest.verdicts if verdict.format == format]
    is_reduced = precision != "float32"
    assert verdict.agreement >= 0.995 if is_reduced else verdict.agreement is None
    assert (max(verdict.errors.values()) > 1e-5) == is_reduced == bool(manifest.needs_current_tensorflow)
    model = tf_runtime.load(tmp_path / "b", format, current)
    for count in (3, 1):
        assert [p.label for p in model.predict([shapes / name / "3.png" for name in SHAPES[:count]])] == SHAPES[:count]
    assert not any("images" in key for key in np.load(tmp_path / "b/vectors.npz"))
    assert "verified" in ok("verify", tmp_path / "b")


def test_a_replay_of_reduced_precision_can_fail(trained, tmp_path):
    bundle = torch2pb.convert(trained, out=tmp_path / "b", precision="int8", images=new_images(480)).bundle
    arrays = np.load(bundle / "vectors.npz")
    np.savez(bundle / "vectors.npz", **{key: x[..., ::-1] if "|reduced|" in key else x for key, x in arrays.items()})
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["checksums"]["vectors.npz"] = checksum(bundle / "vectors.npz")
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    assert call("verify", bundle).status == 1


@pytest.mark.parametrize(("wrong", "passes"), [(2, True), (3, False)])
def test_the_gate_is_at_995_in_a_thousand(wrong, passes, trained, tmp_path, monkeypatch):
    """Of 480 images 420 are judged, so two may get another label."""
    add = Cases.add_held_out

    def with_other_labels(cases, images):
        add(cases, images)
        for scores in cases.all[-1].outputs.values():
            scores[:wrong] = np.roll(scores[:wrong], 1, 1)

    monkeypatch.setattr(Cases, "add_held_out", with_other_labels)
    options = {"out": tmp_path / "b", "precision": "bfloat16", "images": new_images(480)}
    if passes:
        assert torch2pb.convert(trained, **options).manifest.verdicts[0].agreement == 418 / 420
    else:
        with pytest.raises(torch2pb.VerificationError, match="99.29% of 420 held-out images, and 99.5% is needed"):
            torch2pb.convert(trained, **options)
        assert not os.listdir(tmp_path)


def test_too_few_images_are_refused_before_any_work(trained, tmp_path):
    assert "200 different held-out images" in refused(
        "convert", trained, "--out", tmp_path / "b", "--precision", "int8"
    )
    for images in (new_images(7), new_images(10) * 100):
        with pytest.raises(torch2pb.InputError, match="200 different"):
            torch2pb.convert(trained, out=tmp_path / "b", precision="int8", images=images)
    blank_when_calibrating = [np.zeros([9, 9], np.uint8) if n % 8 == 7 else x for n, x in enumerate(new_images(480))]
    with pytest.raises(torch2pb.InputError, match="calibrated on 25 different images or more, and there are 1"):
        torch2pb.convert(trained, out=tmp_path / "b", precision="int8", images=blank_when_calibrating)
