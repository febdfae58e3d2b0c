"""The product as it is installed and released."""

import os
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

import tf_runtime
import torch2pb
from tests.support import ROOT, SHAPES, drawing, ok

FORMAT_1 = ROOT / "tests/fixtures/format-1"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def data_files(root):
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    files = [file for package in packages for file in (root / package).rglob("*.*")]
    return {file.relative_to(root) for file in files if file.suffix not in (".py", ".pyc")}


def test_the_runtime_installs_alone_and_shares_no_file_with_torch2pb(tf1_python, tmp_path):
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = [tf1_python, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "site", ROOT / "tf_runtime"]
    subprocess.run(pip, cwd=tmp_path, env=alone, check=True, capture_output=True)
    own = {"torch2pb_runtime", "torch2pb_runtime.pth", f"torch2pb_runtime-{PROJECT['project']['version']}.dist-info"}
    assert set(os.listdir(tmp_path / "site")) == own

    code = "import runpy, site; site.addsitedir('site'); runpy.run_module('tf_runtime', run_name='__main__')"
    words = [tf1_python, "-c", code, "verify", FORMAT_1 / "bundle"]
    finished = subprocess.run(words, cwd=tmp_path, env=alone, capture_output=True, text=True)
    assert "verified frozen_model.pb in TensorFlow 1.15" in finished.stdout, finished.stderr


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site", ROOT]
    subprocess.run(pip, check=True, capture_output=True)
    assert data_files(tmp_path / "site") == data_files(ROOT)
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
