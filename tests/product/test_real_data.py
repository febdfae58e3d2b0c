"""The promises that only real handwriting can show."""

import gzip
import subprocess
import sys

import numpy as np

import torch2pb
from tests.support import ROOT, ok, script


def test_an_unedited_client_reads_real_handwriting(hwdb100, both, warm, tmp_path):
    """At a fifth of the default length, for the sake of time. The original reached 91%."""
    ok("train", "hanzi32", "--data", hwdb100 / "train", "--out", tmp_path / "run", "--epochs", 7)
    words = [sys.executable, ROOT / "convert.py", tmp_path / "run", "--out", tmp_path / "bundle", *warm]
    finished = subprocess.run(words, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
    for child in both:
        assert (
            float(script(child.python, "hanzi_client.py", tmp_path / "bundle/frozen_model.pb", hwdb100 / "test"))
            >= 0.95
        )
    labels = [row["label"] for row in ok("predict", tmp_path / "bundle", *hwdb100.glob("test/00098/*.png"), "--json")]
    assert labels.count("00098") >= 25
    run, bundle = (torch2pb.evaluate(tmp_path / name, hwdb100 / "test") for name in ("run", "bundle"))
    assert (run.predicted == bundle.predicted)[run.confidence > 0.5].all() and np.mean(
        run.predicted != bundle.predicted
    ) < 1e-3


def test_the_deep_variant_converges(hwdb100, tmp_path):
    classes = ",".join(f"{number:05}" for number in range(20))
    options = ["--net", "deep", "--classes", classes, "--batch", 32, "--stop-at", 0.8, "--epochs", 2, "--json"]
    assert ok("train", "hwdb64", "--data", hwdb100 / "train", "--out", tmp_path / "run", *options)["accuracy"] >= 0.8


def test_mnist_transfers_to_hand_drawn_letters(shared, tmp_path):
    ok("train", "mnist28", "--data", shared / "mnist", "--out", tmp_path / "mnist", "--stop-at", 0.97)
    options = ["--data", shared / "chars74k.tar.xz", "--classes", "e,Sample045", "--epochs", 40, "--json"]
    result = ok("train", "hnd28", "--from", tmp_path / "mnist", "--out", tmp_path / "letters", *options)
    assert result["labels"] == ["e", "i"] and result["accuracy"] >= 0.95


def test_fine_tuning_a_deployed_graph_serves_its_client_better(shared, tf1, warm, tmp_path):
    old = shared / "tf1-models/two-conv.pb"
    ok("import", old, "--out", tmp_path / "old")
    ok(
        "train",
        "mnist28",
        "--from",
        tmp_path / "old",
        "--data",
        shared / "mnist",
        "--out",
        tmp_path / "new",
        "--epochs",
        1,
    )
    ok("convert", tmp_path / "new", "--like", old, "--out", tmp_path / "bundle", *warm)
    images, labels = (
        np.frombuffer(gzip.decompress((shared / f"mnist/t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in [("images-idx3", 16), ("labels-idx1", 8)]
    )
    scores = []
    for graph in (old, tmp_path / "bundle/frozen_model.pb"):
        tf1.open(graph)
        scores.append(
            np.mean(tf1.run({"inputs:0": images.reshape(-1, 28, 28, 1) / 255}, ["output:0"])[0].argmax(1) == labels)
        )
    print(scores)
    assert scores[1] > max(scores[0] + 0.02, 0.97)
