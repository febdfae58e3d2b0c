"""The promises that only real handwriting can show."""

import gzip
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import torch2pb
from tests.models.test_calibration import calibration_error
from tests.support import ROOT, ok, refused, script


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
    assert calibration_error(bundle.confidence, bundle.predicted == bundle.images.targets) <= 0.02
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


def mnist(shared, part):
    images, labels = (
        np.frombuffer(gzip.decompress((shared / f"mnist/{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in [("images-idx3", 16), ("labels-idx1", 8)]
    )
    return images.reshape(-1, 28, 28), labels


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
    images, labels = mnist(shared, "t10k")
    scores = []
    for graph in (old, tmp_path / "bundle/frozen_model.pb"):
        tf1.open(graph)
        scores.append(
            np.mean(tf1.run({"inputs:0": images.reshape(-1, 28, 28, 1) / 255}, ["output:0"])[0].argmax(1) == labels)
        )
    assert scores[1] > max(scores[0] + 0.02, 0.97)


WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TWO_CONV = "tf1-models/two-conv.pb", "inputs:0", "output:0"
KERAS = "tf1-models/keras-convnet.pb", "conv2d_1_input:0", "dense_2/Softmax:0"
MADE_DIGITS = "deployed/made-digits.pb", "conv2d_input:0", "dense_1/Softmax:0"


def some_digits(shared, folder, count, seed=0, names="0123456789", only=range(10)):
    images, labels = mnist(shared, "train")
    for row in np.random.default_rng(seed).permutation(np.flatnonzero(np.isin(labels, only)))[:count]:
        (folder / names[labels[row]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[row]).save(folder / names[labels[row]] / f"{row}.png")
    return folder


@pytest.fixture
def retrained(shared, current, warm, tmp_path):
    """Follows the manual, and gives what a client gets for the test images: from the old graph, then the new."""

    def follow(graph, data, *options):
        (name, feed, fetch), (images, _) = graph, mnist(shared, "t10k")
        ok("import", shared / name, "--out", tmp_path / "old")
        ok("train", "mnist28", "--from", tmp_path / "old", "--data", data, "--out", tmp_path / "new", *options)
        ok("convert", tmp_path / "new", "--like", shared / name, "--out", tmp_path / "bundle", "--formats", "pb")
        for path in (shared / name, tmp_path / "bundle/frozen_model.pb"):
            current.open(path)
            yield current.run({feed: images[..., None] / np.float32(255)}, [fetch])[0]

    return follow


def test_folders_named_in_words_keep_the_clients_order_and_threshold(retrained, shared, tmp_path):
    data, (_, labels) = some_digits(shared, tmp_path / "data", 1000, names=WORDS), mnist(shared, "t10k")
    old, new = retrained(MADE_DIGITS, data)
    assert np.mean(new.argmax(1) == labels) >= np.mean(old.argmax(1) == labels)
    assert np.mean(new.max(1) > 0.9) >= np.mean(old.max(1) > 0.9) - 0.02
    assert calibration_error(new.max(1), new.argmax(1) == labels) <= 0.02
    for name, names in [("digits", "0123456789"), ("words", WORDS)]:
        few = some_digits(shared, tmp_path / name, 200, names=names, only=[3, 8])
        assert "--classes" in refused("train", "--from", tmp_path / "old", "--data", few, "--out", tmp_path / "few")


@pytest.mark.sweep
@pytest.mark.parametrize("count", [300, 1500])
@pytest.mark.parametrize("graph", [TWO_CONV, KERAS, MADE_DIGITS], ids=lambda graph: graph[0])
def test_a_few_new_images_never_make_a_deployed_graph_worse(graph, count, retrained, shared, tmp_path):
    _, labels = mnist(shared, "t10k")
    old, new = (np.mean(s.argmax(1) == labels) for s in retrained(graph, some_digits(shared, tmp_path / "d", count)))
    has_room = (graph, count) == (TWO_CONV, 1500)
    assert new >= old + 0.01 * has_room


@pytest.mark.sweep
def test_three_of_a_hundred_classes_leave_the_rest_alone(hwdb100, tmp_path):
    ok("train", "hanzi32", "--data", hwdb100 / "train", "--out", tmp_path / "old", "--epochs", 7)
    for file in hwdb100.glob("train/0000[012]/*.png"):  # the same characters, written at a slant
        (tmp_path / "data" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).rotate(40, fillcolor=255).save(tmp_path / "data" / file.parent.name / file.name)
    result = ok("train", "--from", tmp_path / "old", "--data", tmp_path / "data", "--out", tmp_path / "new", "--json")
    old, new = (torch2pb.evaluate(tmp_path / name, hwdb100 / "test") for name in ("old", "new"))
    before, after = (np.mean((e.predicted == e.images.targets)[e.images.targets >= 3]) for e in (old, new))
    assert not result["kept_parent"] and after >= before - 0.01
    assert abs(result["other_accuracy"] - after) < 0.02
