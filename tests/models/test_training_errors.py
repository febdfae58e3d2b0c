"""What a user can cause is bad input. A bug in the trainer is not."""

import json
import shutil

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch

import torch2pb
from tests.models.test_training import interrupt_at
from tests.support import call, class_folders, ok, refused

NETWORK = """from torch import nn

class Network(nn.Linear):
    def forward(self, x):
        logits = super().forward(x.flatten(1))
        {}
        return logits

def build(classes):
    return Network(64, classes)
"""


def recipe_with(folder, network):
    (folder / "r.toml").write_text(f"preprocessing.size = [8, 8]\nnetworks.a.{network}")
    return folder / "r.toml"


@pytest.mark.parametrize("bug", [RuntimeError, ValueError, KeyError])
@pytest.mark.parametrize("place", ["optimiser.Optimiser.step", "augmentation.Distortion.__call__", "board.Board.write"])
def test_a_bug_in_the_trainer_is_raised_as_itself(bug, place, shapes, tmp_path, monkeypatch):
    def broken(*_):
        raise bug("planted")

    monkeypatch.setattr(f"torch_models.training.{place}", broken)
    (tmp_path / "net.py").write_text(NETWORK.format("pass"))
    with pytest.raises(bug, match="planted"):
        torch2pb.train(recipe_with(tmp_path, 'function = "net.py:build"'), tmp_path / "run", data=shapes, epochs=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.nothing", "net.py:6: x.nothing"),
        ("assert not self.training", "net.py:6: assert not self.training"),
        ("assert self.training or len(x) == 2", "net.py:6: assert self.training"),
        ("logits = logits.exp().add_(1)", "modified by an inplace operation"),
        ("logits = logits[:, :2] if self.training else logits", "must give [128, 3] logits in training"),
        ("logits = {'out': logits} if self.training else logits", "but gives a dict"),
        ("logits = None", "must give a tensor of logits"),
    ],
)
def test_a_fault_in_the_users_network_is_bad_input(line, message, shapes, tmp_path):
    (tmp_path / "net.py").write_text(NETWORK.format(line))
    recipe = recipe_with(tmp_path, 'function = "net.py:build"')
    assert message in refused("train", recipe, "--data", shapes, "--out", tmp_path / "run", "--epochs", 1)


@pytest.mark.parametrize(
    "layer",
    [
        "conv(4)",
        "conv(4, (3,))",
        "conv(4, 3, stride=0)",
        "conv(4, 3, padding='full')",
        "conv(4, 3, l2='much')",
        "conv(4, '3')",
        "dense(4)",
        "max_pool(2, padding=5)",
        "activation('swish')",
        "activation('leaky_relu', 'x')",
        "local_response_norm(1, 'a', 1, 1)",
    ],
)
def test_a_layer_that_cannot_run_is_bad_input(layer, shapes, tmp_path):
    recipe = recipe_with(tmp_path, f"layers = {json.dumps([layer, 'flatten()', 'head()'])}")
    refused("train", recipe, "--data", shapes, "--out", tmp_path / "run", "--epochs", 1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("library", [torch, np])
def test_too_little_memory_is_bad_input(library, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("torch_models.training.optimiser.Optimiser.step", lambda *_: library.empty(2**55))
    assert "smaller --batch" in refused("train", "hanzi32", "--data", shapes, "--out", tmp_path / "run")


def test_a_stage_that_the_network_lacks_is_refused_before_the_run_begins(shapes, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\nbuild = lambda classes: nn.Sequential(nn.Conv2d(1, classes, 8), nn.Flatten())"
    )
    options = ["--data", shapes, "--epochs", 1, "--trust-code", "--out"]
    ok("train", recipe_with(tmp_path, 'function = "net.py:build"'), *options, tmp_path / "old")
    words = ["train", "--from", tmp_path / "old", "--classes", "box,ring", *options, tmp_path / "new"]
    assert "use --stages all" in refused(*words)
    ok(*words, "--stages", "all")


def damaged_copies(path):
    """Rewrites the file with one tensor of each kind missing, and then misshapen."""
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    arrays = safetensors.numpy.load_file(path)
    for key in {name.split("/")[0]: name for name in sorted(arrays) if "batches" not in name}.values():
        others = {name: values for name, values in arrays.items() if name != key}
        for damaged in (others, others | {key: np.zeros([2, 7], np.float32)}):
            safetensors.numpy.save_file(damaged, path, metadata)
            yield key
    safetensors.numpy.save_file(arrays, path, metadata)


def test_a_damaged_checkpoint_is_bad_input(shapes, tmp_path, monkeypatch):
    recipe = recipe_with(tmp_path, 'layers = ["conv(4, 3)", "flatten()", "head()"]')
    words = ["train", recipe, "--data", shapes, "--out", tmp_path / "run", "--epochs", 8]
    interrupt_at(monkeypatch, 3)
    assert call(*words).status == 130
    [path] = (tmp_path / "run/checkpoints").iterdir()
    for key in damaged_copies(path):
        assert "checkpoint" in refused(*words), key
    whole = path.read_bytes()
    for metadata in (None, {}, {"history": "[]"}, {"history": "[{}]"}):
        path.write_bytes(safetensors.numpy.save(safetensors.numpy.load(whole), metadata))
        assert path.name in refused(*words)
    path.write_bytes(whole)
    assert "Resuming" in ok(*words)


def test_damaged_samples_are_bad_input(trained, tmp_path):
    parent, data = shutil.copytree(trained, tmp_path / "old"), class_folders(tmp_path / "data", 3, first=50)
    for key in damaged_copies(parent / "samples.safetensors"):
        assert "samples" in refused("train", "--from", parent, "--data", data, "--out", tmp_path / "new"), key
