"""The product as it is installed and released."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tf_runtime
import torch2pb
from tests.support import ROOT, SHAPES, drawing, ok

FORMAT_1 = ROOT / "tests/fixtures/format-1"


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site", ROOT]
    subprocess.run(pip, check=True, capture_output=True)
    code = "import sys, torch2pb.cli as cli; assert 'site' in cli.__file__.split('/'); sys.exit(cli.main(['demo']))"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    finished = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    assert "verified frozen_model.pb" in finished.stdout and "short of" not in finished.stdout
    predictions = [line.split() for line in finished.stdout.splitlines() if ".jpg " in line]
    assert sum(name[-5] == label for name, label, *_ in predictions) >= 4


@pytest.mark.parametrize(
    ("words", "unused"),
    [
        (["--help"], "numpy torch onnx tensorflow"),
        (["convert", FORMAT_1 / "bundle/model.onnx", "--out", "b", "--no-verify"], "torch tensorflow onnxruntime"),
        (["data", "count", "nowhere"], "torch onnx tensorflow matplotlib"),
    ],
    ids=["help", "convert", "data"],
)
def test_a_command_imports_nothing_heavy_that_it_does_not_use(words, unused, tmp_path):
    words = [sys.executable, "-X", "importtime", "-m", "torch2pb", *words]
    log = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "torch2pb.cli" in imported and not imported & set(unused.split())


def test_a_format_1_bundle_opens(both, warm):
    assert all(torch2pb.verify(FORMAT_1 / "bundle", child.python) for child in both)
    model = tf_runtime.load(FORMAT_1 / "bundle", child=both[0])
    assert [prediction.label for prediction in model.predict([drawing(shape, 99) for shape in SHAPES])] == SHAPES


def test_a_format_2_bundle_opens(both, warm):
    bundle = ROOT / "tests/fixtures/format-2/bundle"
    assert all(torch2pb.verify(bundle, child.python) for child in both)
    model = tf_runtime.load(bundle, child=both[0])
    assert [prediction.label for prediction in model.predict([drawing(shape, 99) for shape in SHAPES])] == SHAPES


def test_a_format_1_run_opens_whole(shapes, warm, both, tmp_path):
    ok("convert", FORMAT_1 / "run", "--out", tmp_path / "bundle")
    images = [drawing(shape, 99) for shape in SHAPES]
    then, now = (
        [p.probability for p in tf_runtime.load(bundle, child=both[0]).predict(images)]
        for bundle in (FORMAT_1 / "bundle", tmp_path / "bundle")
    )
    np.testing.assert_allclose(now, then, 1e-4)
    assert (
        ok("train", "--from", FORMAT_1 / "run", "--data", shapes, "--out", tmp_path / "more", "--epochs", 1, "--json")[
            "accuracy"
        ]
        == 1
    )
    newer = shutil.copytree(FORMAT_1 / "run", tmp_path / "newer") / "run.json"
    newer.write_text(newer.read_text().replace('"format_version": 1', '"format_version": 9'))
    with pytest.raises(torch2pb.InputError, match="format version 9"):
        torch2pb.evaluate(newer.parent, shapes)
