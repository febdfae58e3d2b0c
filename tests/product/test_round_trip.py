"""Deployed graphs go to PyTorch and back. Their unedited clients, in real TensorFlow 1.15, get the old answers."""

import runpy
import shutil

import numpy as np
import pytest
import torch

import torch2pb
from tests.clients.deployed import CLIENTS
from tests.conversion.parity import assert_close
from tests.support import SHAPES, class_folders, drawing, ok, quick_and_swept, refused, script

pytestmark = pytest.mark.usefixtures("warm")

QUICK = ["fsrcnn-checkpoint", "made-crnn-ctc.pb", "made-detection.pb", "made-estimator"]
REFUSED = ["mtcnn.pb", "stylize.pb"]
IMPORTED = [name for name in CLIENTS if name not in REFUSED]


@pytest.mark.parametrize("name", quick_and_swept(IMPORTED, *QUICK))
def test_the_whole_trip(name, shared, tf1_python, warm, tmp_path):
    old, run, bundle = shared / "deployed" / name, tmp_path / "run", tmp_path / "bundle"
    ok("import", old, "--out", run)
    ok("convert", f"{run}/model.py:build", "--like", old, "--out", bundle, *warm)
    new = bundle / "saved_model" if (old / "saved_model.pb").exists() else bundle / "frozen_model.pb"
    assert script(tf1_python, "deployed.py", name, old, new).split() == ["True"]


def test_gradients_reach_every_weight(shared, tmp_path):
    ok("import", shared / "deployed/made-crnn-ctc.pb", "--out", tmp_path / "run")
    module, example = runpy.run_path(tmp_path / "run/model.py")["build"]()
    module.train()(*example).square().sum().backward()
    assert all(weight.grad.any() for weight in module.parameters())


@pytest.mark.parametrize("name", ["made-jpeg-contents.pb", "made-text-cnn.pb", "made-serving/1"])
def test_a_run_converts_without_naming_the_old_graph_again(name, shared, tf1_python, tmp_path):
    old, bundle = shared / "deployed" / name, tmp_path / "bundle"
    ok("import", old, "--out", tmp_path / "run")
    ok("convert", tmp_path / "run", "--out", bundle)
    new = bundle / "saved_model" if old.is_dir() else bundle / "frozen_model.pb"
    assert script(tf1_python, "deployed.py", name, old, new).split() == ["True"]


def fine_tuned(old, shapes, folder, *options):
    ok("import", old, "--out", folder / "old", *options)
    ok("train", "--from", folder / "old", "--data", shapes, "--out", folder / "new", "--epochs", 4, "--batch", 8)
    shutil.rmtree(folder / "old")
    return torch2pb.load(folder / "new")


@pytest.mark.parametrize("names_old_graph", [True, False])
def test_new_classes_replace_the_label_strings(names_old_graph, shared, shapes, tf1, tmp_path):
    old = shared / "deployed/made-label-strings.pb"
    module = fine_tuned(old, shapes, tmp_path)
    ok("convert", tmp_path / "new", "--out", tmp_path / "b", *["--like", old] * names_old_graph)
    images = np.random.default_rng(0).random([6, 28, 28, 1], np.float32)
    labels, scores = tf1.run({"x:0": images}, ["label:0", "probs:0"], tf1.load(tmp_path / "b/frozen_model.pb"))
    assert_close(scores, module(torch.tensor(images).permute(0, 3, 1, 2)).softmax(1).detach().numpy())
    assert [label.decode() for label in labels] == [SHAPES[place] for place in scores.argmax(1)]


@pytest.mark.parametrize("name", ["xception.pb", "made-resnet.pb"])
def test_a_network_that_ends_in_a_convolution_takes_a_new_head(name, shared, shapes, tmp_path):
    ok("import", shared / "deployed" / name, "--out", tmp_path / "old")
    options = ["--data", shapes, "--out", tmp_path / "new", "--epochs", 1, "--batch", 8, "--stages", "head"]
    ok("train", "--from", tmp_path / "old", *options)
    old, new = torch2pb.load(tmp_path / "old").state_dict(), torch2pb.load(tmp_path / "new").network.inner.state_dict()
    changed = [key for key in old if not torch.equal(old[key], new[key])]
    assert len(changed) == 2 and all(len(new[key]) == 3 for key in changed)


def test_folders_named_like_positions_are_not_taken_for_the_old_classes(shared, tmp_path):
    ok("import", shared / "deployed/xception.pb", "--out", tmp_path / "old")
    data = class_folders(tmp_path / "data", names=["0", "1", "A"])
    options = ["--data", data, "--out", tmp_path / "new", "--epochs", 1, "--batch", 8, "--stages", "head", "--json"]
    assert ok("train", "--from", tmp_path / "old", *options)["labels"] == ["0", "1", "A"]


@pytest.mark.parametrize(("name", "node"), [("stylize.pb", "(QuantizeV2)"), ("mtcnn.pb", "(Merge)")])
def test_the_rest_are_refused_by_node_name(name, node, shared, tmp_path):
    np.savez(tmp_path / "example.npz", **CLIENTS[name][0])
    old = shared / "deployed" / name
    assert node in refused("import", old, "--example", tmp_path / "example.npz", "--out", tmp_path / "run")


def test_a_graph_that_decodes_images_is_fine_tuned_on_what_its_front_gives(shared, shapes, tf1, tmp_path):
    module = fine_tuned(shared / "deployed/made-jpeg-contents.pb", shapes, tmp_path)
    ok("convert", tmp_path / "new", "--out", tmp_path / "b")
    image = drawing("ring", 0).convert("RGB").resize((32, 32))
    image.save(tmp_path / "ring.png")
    feeds = {"DecodeJpeg/contents:0": (tmp_path / "ring.png").read_bytes()}
    [scores] = tf1.run(feeds, ["final_result:0"], tf1.load(tmp_path / "b/frozen_model.pb"))
    assert_close(scores, module.logits_of(np.array(image)[None]).softmax(1).numpy())
    assert ok("predict", tmp_path / "b", tmp_path / "ring.png", "--json")[0]["label"] == SHAPES[scores.argmax()]


@pytest.mark.sweep
def test_a_keras_file_serves_the_clients_of_its_frozen_graph(shared, tf1_python, warm, tmp_path):
    old = shared / "deployed/xception.h5"
    ok("import", old, "--out", tmp_path / "run")
    ok("convert", f"{tmp_path}/run/model.py:build", "--like", old, "--out", tmp_path / "b", *warm)
    graphs = old.with_suffix(".pb"), tmp_path / "b/frozen_model.pb"
    assert script(tf1_python, "deployed.py", "xception.pb", *graphs).split() == ["True"]
