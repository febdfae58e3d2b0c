"""Deployed graphs go to PyTorch and back. Their unedited clients, in real TensorFlow 1.15, get the old answers."""

import pytest

from tests.clients.deployed import CLIENTS
from tests.support import ok, script

pytestmark = pytest.mark.usefixtures("warm")

QUICK = ["fsrcnn-checkpoint", "made-crnn-ctc.pb", "made-detection.pb", "made-estimator", "made-jpeg-contents.pb"]
IMPORTED = [name for name in CLIENTS if name != "mtcnn.pb"]


def client_options(name):
    feeds, fetches = CLIENTS[name]
    return ["--old-outputs", ",".join(fetches)] if name in ("stylize.pb", "fsrcnn-checkpoint") else []


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.sweep) for name in IMPORTED]
)
def test_the_whole_trip(name, shared, tf1_python, warm, tmp_path):
    old, run, bundle = shared / "deployed" / name, tmp_path / "run", tmp_path / "bundle"
    ok("import", old, "--out", run, *client_options(name))
    ok("convert", f"{run}/model.py:build", "--like", old, "--out", bundle, *warm)
    new = bundle / "saved_model" if (old / "saved_model.pb").exists() else bundle / "frozen_model.pb"
    assert script(tf1_python, "deployed.py", name, old, new).split() == ["True"]
