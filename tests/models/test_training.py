"""The trainer: resuming, stages, several processes, and what it refuses."""

import inspect
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from types import ModuleType

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.compat.proto.event_pb2 import Event
from torch.nn import functional

import torch2pb
from tests.support import SHAPES, call, class_folders, command, drawing, ok, refused, snapshot
from torch2pb.cli import parser
from torch2pb_host.storage import locked
from torch_models.data.batches import ImageDataset, StepSampler
from torch_models.data.reading import Data
from torch_models.recipes.recipe import load_recipe
from torch_models.run import Measurement, load_classifier, read_run
from torch_models.training.board import Board
from torch_models.training.optimiser import Optimiser
from torch_models.training.schedule import next_measurement
from torch_models.training.validation import Scores


def weights(run):
    return (run / "weights.safetensors").read_bytes()


def last_state(run):
    """Weights may be the parent's, and then would show nothing of the training."""
    return {name: value.tolist() for name, value in load_file(max((run / "checkpoints").iterdir())).items()}


def with_accuracies(monkeypatch, accuracies):
    monkeypatch.setattr(Scores, "accuracy", property(lambda _: next(accuracies)))


@pytest.fixture
def train(shapes):
    return lambda out, *more: ["train", "hanzi32", "--data", shapes, "--out", out, "--epochs", 8, "--batch", 8, *more]


def test_the_seed_decides_the_weights(train, tmp_path):
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        ok(*train(tmp_path / name, "--seed", seed))
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")


def interrupt_at(monkeypatch, call_number, error=KeyboardInterrupt):
    right, calls = Optimiser.step, iter(range(10**6))

    def step(self, *arguments):
        if next(calls) == call_number:
            raise error
        right(self, *arguments)

    monkeypatch.setattr(Optimiser, "step", step)


@pytest.mark.parametrize("step", [3, 19, 32, 45])
def test_resuming_after_ctrl_c_gives_the_same_weights(step, train, trained, tmp_path, monkeypatch):
    stages = ["--from", trained, "--stages", "head,all"]
    ok(*train(tmp_path / "whole", *stages))
    interrupt_at(monkeypatch, step)
    assert call(*train(tmp_path / "broken", *stages)).status == 130
    assert "with other seed" in refused(*train(tmp_path / "broken", *stages, "--seed", 1))
    assert ("Resuming" in ok(*train(tmp_path / "broken", *stages))) == (step > 3)
    assert last_state(tmp_path / "broken") == last_state(tmp_path / "whole")
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def test_resuming_after_a_kill_gives_the_same_weights(train, tmp_path):
    ok(*train(tmp_path / "whole", "--epochs", 60))
    with subprocess.Popen(command(*train(tmp_path / "killed", "--epochs", 60))) as process:
        while not list(tmp_path.glob("killed/checkpoints/step-*")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert "Resuming" in ok(*train(tmp_path / "killed", "--epochs", 60))
    assert weights(tmp_path / "killed") == weights(tmp_path / "whole")


def test_the_best_and_the_latest_checkpoints_are_kept(train, tmp_path, monkeypatch):
    with_accuracies(monkeypatch, iter([0.1, 0.9, 0.2, 0.3]))
    assert ok(*train(tmp_path / "run", "--json"))["accuracy"] == 0.9
    best, latest = sorted((tmp_path / "run/checkpoints").iterdir())
    assert (best.name, latest.name) == ("step-0000020.safetensors", "step-0000040.safetensors")
    kept, then = load_file(tmp_path / "run/weights.safetensors"), load_file(best)
    calibrated = {name for name in kept if not torch.equal(kept[name], then[f"average/{name}"])}
    assert calibrated == {"network.8.0.weight", "network.8.0.bias"}


@pytest.mark.parametrize(("most", "options", "held_out"), [(99, [], 18), (6, [], 6), (6, ["--validation", 0.25], 9)])
def test_a_recipe_can_cap_the_images_held_out(most, options, held_out, shapes, tmp_path):
    recipe = tmp_path / "r.toml"
    recipe.write_text(f"preprocessing.size = [16, 16]\ntraining = {{ validation = 0.5, most_held_out = {most} }}")
    output = ok("train", recipe, "--data", shapes, "--out", tmp_path / "run", "--epochs", 1, *options)
    assert f"with {held_out} more held out" in output


def test_stop_at(train, tmp_path):
    history = ok(*train(tmp_path / "run", "--epochs", 500, "--stop-at", 0.8, "--json"))["history"]
    assert history[-1]["step"] < 200
    assert max((entry["accuracy"] for entry in history[:-1]), default=0) < 0.8 <= history[-1]["accuracy"]


@pytest.mark.parametrize("power", [0.7, 1, 2])
def test_a_target_is_noticed_soon_and_with_few_validations(power):
    """The error falls with a `power` of the steps, and reaches 5% at step 150."""
    history = []
    while not history or history[-1].accuracy < 0.95:
        step = next_measurement(range(5000), 170, history, 0.95)
        history.append(Measurement("all", step, 0, 0, 0, max(1 - 0.05 * (150 / step) ** power, 0)))
    assert history[-1].step <= 150 * 1.05 and len(history) <= 12


def test_batch_norm_ends_with_the_statistics_of_undistorted_images(shapes, tmp_path, monkeypatch):
    with_accuracies(monkeypatch, itertools.repeat(1.0))  # so that the last weights are the best
    run = torch2pb.train("hanzi32", tmp_path / "run", data=shapes, epochs=4, batch=2, distortion=2)
    training, _ = Data(shapes, run.recipe).first_of().split(run.recipe.training.validation, 0)
    model = load_classifier(tmp_path / "run")
    conv, norm, _ = model.network[0]
    images = model.as_fed(ImageDataset(training)[np.arange(len(training))][0])
    mean = conv((images - model.mean) / model.deviation).mean([0, 2, 3])
    torch.testing.assert_close(norm.running_mean, mean, atol=1e-3, rtol=0.02)


def test_a_run_resumes_with_the_defaults_that_it_began_with(shapes, tmp_path, monkeypatch):
    words = ["train", "hanzi32", "--data", shapes, "--epochs", 8, "--batch", 8, "--out"]
    ok(*words, tmp_path / "whole")
    interrupt_at(monkeypatch, 25)
    assert call(*words, tmp_path / "broken").status == 130
    now = load_recipe("hanzi32")
    later = replace(now, fast=replace(now.fast, width=2), training=replace(now.training, distortion=0.5))
    monkeypatch.setattr("torch_models.training.planning.load_recipe", lambda _: later)
    assert "Resuming" in ok(*words, tmp_path / "broken")
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def test_a_nan_loss_stops_and_keeps_the_last_good_checkpoint(train, tmp_path, monkeypatch):
    right, calls = functional.cross_entropy, iter(range(10**6))
    monkeypatch.setattr(
        functional, "cross_entropy", lambda *a, **k: right(*a, **k) * (np.nan if next(calls) == 19 else 1)
    )
    assert "NaN or infinite by step 20. The checkpoint of step 10 is kept" in refused(*train(tmp_path / "run"))
    assert all(value.isfinite().all() for value in load_classifier(tmp_path / "run").state_dict().values())


def test_tensorboard_gets_scalars_and_a_graph(trained):
    from tensorboard.compat.proto.graph_pb2 import GraphDef
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import PyRecordReader_New

    reader, events = PyRecordReader_New(str(next((trained / "tensorboard").iterdir()))), []
    for _ in range(2 + len(read_run(trained).history)):
        reader.GetNext()
        events.append(Event.FromString(reader.record()))
    nodes = GraphDef.FromString(events[1].graph_def).node
    assert [node.op for node in nodes[:3]] == ["placeholder", "Conv2d", "BatchNorm2d"] and all(
        node.input for node in nodes[1:]
    )
    assert {value.tag for value in events[-1].summary.value} == {"loss", "accuracy/training", "accuracy/validation"}


class Branching(torch.nn.Sequential):
    def forward(self, x):
        return super().forward(x) if len(x) > 1 else x


def test_a_module_that_cannot_be_followed_is_one_node_of_the_graph(tmp_path):
    from tensorboard.compat.proto.graph_pb2 import GraphDef

    network = torch.nn.Sequential(torch.nn.Tanh(), Branching(torch.nn.ReLU()), torch.nn.Sequential(torch.nn.ELU()))
    nodes = GraphDef.FromString(Board(tmp_path, network).graph).node
    assert [node.op for node in nodes] == ["placeholder", "Tanh", "Branching", "ELU", "output"]
    assert [node.input for node in nodes[1:]] == [[node.name] for node in nodes[:-1]]


def test_every_option_of_the_command_line_is_a_keyword():
    for function, words in [(torch2pb.train, ["--out", "x"]), (torch2pb.evaluate, ["x", "--data", "x"])]:
        options = set(vars(parser().parse_args([function.__name__, *words]))) - {"command", "json", "verbose"}
        printing = {"out", "pictures"} if function is torch2pb.evaluate else set()
        assert set(inspect.signature(function).parameters) == options - printing


def test_a_running_tensorboard_sees_each_step_once(train, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    # TensorBoard's own reader, and not TensorFlow's, which must stay out of this process.
    monkeypatch.setitem(sys.modules, "tensorboard.compat.notf", ModuleType("notf"))
    interrupt_at(monkeypatch, 15)
    assert call(*train(tmp_path / "run")).status == 130
    [file] = (tmp_path / "run/tensorboard").iterdir()
    reader = EventAccumulator(str(file.parent))
    assert [event.step for event in reader.Reload().Scalars("loss")] == [10]
    with file.open("rb") as held:  # as the faster readers hold it
        with file.open("ab") as torn:
            torn.write(b"\x30\0\0")
        ok(*train(tmp_path / "run"))
        assert held.read() == file.read_bytes()
    assert [event.step for event in reader.Reload().Scalars("loss")] == [10, 20, 30, 40]


def in_two_processes(*arguments):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    words = command(*arguments, "--json")[1:]
    finished = subprocess.run(
        [*launch, *words], capture_output=True, text=True, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


@pytest.mark.sweep  # retraining, and a network with auxiliary logits, cover two processes too
def test_two_processes_train_one_run(train, tmp_path):
    assert in_two_processes(*train(tmp_path / "run", "--epochs", 20))["accuracy"] == 1
    assert read_run(tmp_path / "run").settings.processes == 2


def test_processes_share_each_batch_and_an_epoch_sees_every_image():
    batches = [np.concatenate(list(StepSampler(21, 6, 0, range(4), rank, 2))) for rank in (0, 1)]
    assert set(np.concatenate(batches)) == set(range(21)) and not set(batches[0][:9]) & set(batches[1][:9])


@pytest.mark.parametrize(
    ("stages", "changed"), [("head", {"7"}), ("head,dense", {"5", "7"}), ("head,dense,all", {"0", "2", "5", "7"})]
)
def test_frozen_layers_stay_bit_identical(stages, changed, shapes, common, tmp_path):
    options = ["--epochs", 3, "--batch", 8]
    parent = common(
        "parent", lambda out: ok("train", "mnist28", "--net", "original", "--data", shapes, "--out", out, *options)
    )
    data = class_folders(tmp_path / "data", names=["x", "y"])
    output = ok(
        "train", "hnd28", "--from", parent, "--data", data, "--out", tmp_path / "run", "--stages", stages, *options
    )
    old, new = (
        load_file(parent / "weights.safetensors"),
        load_file(max((tmp_path / "run/checkpoints").iterdir())),
    )
    differing = {name.split(".")[1] for name in old if not torch.equal(old[name], new[f"model/{name}"])}
    assert differing == changed
    assert output.count("After the stage") == (stages.count(",") + 1) * ("," in stages)
    assert read_run(tmp_path / "run").normalise == [255, -255]  # dark ink, shown to features that know light ink


def test_the_head_is_kept_for_the_same_classes_in_any_order(trained, shapes, tmp_path):
    options = ["--classes", "ring,box,cross", "--epochs", 1, "--rate", 1e-6, "--stages", "head"]
    ok("train", "--from", trained, "--data", shapes, "--out", tmp_path / "run", *options)
    assert read_run(tmp_path / "run").labels == ["ring", "box", "cross"]
    assert torch2pb.evaluate(tmp_path / "run", shapes).accuracy == torch2pb.evaluate(trained, shapes).accuracy > 0.9


def test_odd_classes_are_named(train, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "lonely").mkdir()
    drawing("box", 77).save(data / "lonely/1.png")
    assert "one image only, which is trained on: lonely" in ok(*train(tmp_path / "a", "--data", data))
    assert "training data has no class lonely" in refused(*train(tmp_path / "b", "--val", data))
    assert "no images of star" in refused(*train(tmp_path / "b", "--classes", "box,star"))
    assert "6 validation images are also training images" in ok(
        *train(tmp_path / "b", "--val", class_folders(tmp_path / "v", 4, first=10))
    )


def test_out_never_overwrites(train, trained, shapes, warm, tmp_path):
    run, bundle = shutil.copytree(trained, tmp_path / "run"), tmp_path / "bundle"
    ok("convert", run, "--out", bundle)
    ok("convert", run, "--out", bundle)
    (bundle / "my notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    assert "finished run" in refused(*train(run)) and "my notes.txt" in refused("convert", run, "--out", bundle)
    for out in (bundle, bundle / "my notes.txt"):
        for words in (
            train(out),
            ["data", "generate", "--out", out],
            ["data", "unpack", shapes, "--out", out],
            ["demo", "--out", out],
        ):
            assert "not empty" in refused(*words)
    assert "not empty" in refused("convert", run, "--out", run) and "not empty" in refused(
        "evaluate", run, "--data", shapes, "--out", run
    )
    assert "exists" in refused("data", "show", shapes, "--out", bundle / "my notes.txt")
    assert snapshot(tmp_path) == before


def test_two_commands_cannot_share_a_run(train, tmp_path):
    with locked(tmp_path / "run"):
        assert "another torch2pb command" in refused(*train(tmp_path / "run"))


RECIPE = """preprocessing = { size = [24, 32], colour = "rgb", range = [-1, 1] }
inputs = [{ name = "pictures/in" }]
outputs = [{ name = "scores", role = "logits" }]
networks.mine.function = "net.py:build"
"""
NETWORK = """import pathlib, torchvision
pathlib.Path(__file__).with_name("ran").touch()
def build(classes):
    return torchvision.models.squeezenet1_1(num_classes=classes)
"""


def test_a_users_recipe_with_their_own_network(shapes, warm, tmp_path):
    (tmp_path / "mine.toml").write_text(RECIPE, "utf-8-sig", newline="\r\n")
    (tmp_path / "net.py").write_text(NETWORK)
    ok("train", tmp_path / "mine.toml", "--data", shapes, "--out", tmp_path / "run", "--epochs", 1, "--batch", 8)
    (tmp_path / "ran").unlink()
    for words in (
        ["convert", tmp_path / "run", "--out", tmp_path / "b"],
        ["evaluate", tmp_path / "run", "--data", shapes],
        ["train", "--from", tmp_path / "run", "--data", shapes, "--out", tmp_path / "b"],
    ):
        assert "--trust-code" in refused(*words) and not (tmp_path / "ran").exists()
    assert "pictures/in:0 float32 [?,24,32,3]" in ok(
        "convert", tmp_path / "run", "--out", tmp_path / "b", "--trust-code", *warm
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("colur = 1", "unknown key colur"),
        ('training.warp = "wavy"', "affine, elastic"),
        ("training.most_held_out = 0", "most_held_out must be"),
        ('flat = "yes"', "flat must be of type bool"),
        ("networks.a.layers = [\"__import__('os')\"]", "a layer is a call of"),
        ('networks.a.layers = ["conv(4, 3)"]', "must end with"),
        ('networks.a.layers = ["flatten()", "dense(99999999)", "head()"]', "past the limit"),
    ],
)
def test_a_bad_recipe_says_what_is_wrong(line, message, shapes, tmp_path):
    (tmp_path / "r.toml").write_text(f"preprocessing.size = [8, 8]\n{line}")
    assert message in refused("train", tmp_path / "r.toml", "--data", shapes, "--out", tmp_path / "run")


def test_run_and_bundle_evaluate_alike_and_match_classes_by_name(trained, converted, warm, tmp_path):
    data = class_folders(tmp_path / "data", 10, first=100)
    shutil.rmtree(data / "box")
    drawing("ring", 777).save(data / "cross/mislabelled.png")
    run, bundle = (torch2pb.evaluate(model, data) for model in (trained, converted))
    assert run.predicted.tolist() == bundle.predicted.tolist() and run.images.labels == SHAPES
    result = ok("evaluate", converted, "--data", data, "--out", tmp_path / "pictures", "--json")
    assert (result["accuracy"], result["top3_accuracy"]) == (20 / 21, 1)
    assert result["classes"]["ring"] == {"precision": 10 / 11, "recall": 1, "f1": 20 / 21, "images": 10}
    assert sorted(os.listdir(tmp_path / "pictures")) == ["confusion.png", "mistakes.png"]
    assert torch2pb.evaluate(trained, data / "ring").accuracy == 1


def test_the_home_folder_is_expanded_in_every_path(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(shutil.copytree(shapes, tmp_path / "images").parent)
    class_folders(tmp_path / "new", 2, first=50)
    (tmp_path / "r.toml").write_text("preprocessing.size = [16, 16]")
    torch2pb.train("~/r.toml", "~/a", data="~/images", val="~/new", epochs=1)
    torch2pb.train(None, "~/b", data="~/images", val="~/new", parent="~/a", epochs=1)
    assert len(torch2pb.evaluate("~/b", "~/new").images) == 6 and not (tmp_path / "~").exists()
