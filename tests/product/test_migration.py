"""inspect, import, convert --like and verify --like, on graphs that real TensorFlow 1.15 wrote."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import torch2pb
from conversion.deployed.files.reading import read_saved
from conversion.deployed.opening import open_deployed
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import assert_close
from tests.conversion.test_lowering import model
from tests.support import RECIPES, call, ok, quick_and_swept, refused, script

pytestmark = pytest.mark.usefixtures("warm")


@pytest.fixture(scope="session")
def old_graphs(common, tf1_python):
    return common("old-graphs", lambda out: script(tf1_python, "old_graphs.py", out))


def there_and_back(old, folder, tf1):
    ok("import", old, "--out", folder / "run")
    ok("convert", folder / "run", "--like", old, "--out", folder / "bundle", "--runtime", tf1.python, "--formats", "pb")
    ok("verify", folder / "bundle", "--like", old)
    tf1.open(folder / "bundle/frozen_model.pb")


@pytest.mark.parametrize("form", ["frozen_model.pb", "model.ckpt"])
@pytest.mark.parametrize(
    "name", quick_and_swept([each for each in RECIPES if each != "hnd28"], "hanzi32", "mnist28", "fnt64")
)
def test_the_originals_go_to_pytorch_and_back(name, form, originals, tf1, tmp_path):
    there_and_back(originals / name / form, tmp_path, tf1)
    golden = {key.replace("|", "/"): value for key, value in np.load(originals / name / "golden.npz").items()}
    outputs = ok("inspect", originals / name / "frozen_model.pb", "--json")["outputs"]
    wanted = {end["name"]: golden.pop(end["name"]) for end in outputs}
    assert len(golden) == (2 if name.startswith(("fnt", "hwdb")) else 1)  # what is left is what clients feed
    for actual, expected in zip(tf1.run(golden, list(wanted)), wanted.values(), strict=True):
        assert_close(actual, expected, 1e-3)


def assert_same_as_old(old, feeds, fetch, folder, tf1):
    there_and_back(old, folder, tf1)
    [actual] = tf1.run(feeds, [fetch])
    assert_close(actual, open_deployed(old, tf1, outputs=[fetch]).run(feeds, [fetch])[0], 1e-3)


@pytest.mark.parametrize(
    ("name", "feed", "shape", "fetch", "switches"),
    [
        ("two-conv.pb", "inputs", [28, 28, 1], "output", {}),
        ("keras-convnet.pb", "conv2d_1_input", [28, 28, 1], "dense_2/Softmax", {}),
        ("softmax-regression.pb", "input/x_input", [784], "output", {}),
        ("checkpoint", "x", [784], "Softmax", {"Placeholder": 1.0}),
    ],
)
def test_other_peoples_models_go_there_and_back(name, feed, shape, fetch, switches, shared, tf1, tmp_path):
    images = np.random.default_rng(0).random([5, *shape], np.float32)
    assert_same_as_old(shared / "tf1-models" / name, {feed: images, **switches}, fetch, tmp_path, tf1)


@pytest.mark.parametrize(
    ("name", "feed", "switches", "dropouts"),
    [
        ("layers_api.pb", "in", {"training": False}, 1),
        ("layers_api", "in", {"training": False}, 1),
        ("by_hand.pb", "in", {"keep": 1.0, "rate": 0.0}, 2),
        ("keras", "conv2d_input", {}, 2),
        ("moving_averages", "in", {"training": False}, 0),
        ("batch_of_one.pb", "in", {}, 0),
    ],
)
def test_every_way_of_writing_a_classifier(name, feed, switches, dropouts, old_graphs, tf1, tmp_path):
    random, batch = np.random.default_rng(0), 1 if name == "batch_of_one.pb" else 5
    images = (
        random.integers(256, size=[5, 13, 16, 3], dtype=np.uint8)
        if "layers" in name
        else random.random([batch, 13, 16, 1])
    )
    assert_same_as_old(old_graphs / name, {feed: images, **switches}, "out", tmp_path, tf1)
    assert sum("Dropout" in type(layer).__name__ for layer in torch2pb.load(tmp_path / "run").modules()) == dropouts


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("odd_operators.pb", ["gamma (Lgamma): there is no rule", "psi (Digamma): there is no rule"]),
        ("always_random.pb", ["baked/random_uniform/RandomUniform (RandomUniform): it is random"]),
    ],
)
def test_what_cannot_be_imported_is_refused_by_node_name(name, causes, old_graphs, tmp_path):
    message = refused("import", old_graphs / name, "--out", tmp_path / "run")
    assert all(cause in message for cause in causes) and not list(tmp_path.iterdir())


def test_an_imported_run_trains_with_no_recipe_and_takes_labels_from_a_file(old_graphs, shapes, tmp_path):
    (tmp_path / "labels.txt").write_text("ring\nbox\ncross\n\n", "utf-8-sig", newline="\r\n")
    ok(
        "import",
        old_graphs / "layers_api.pb",
        "--out",
        tmp_path / "old",
        "--labels",
        tmp_path / "labels.txt",
        "--colour",
        "bgr",
    )
    ok("train", "--from", tmp_path / "old", "--data", shapes, "--out", tmp_path / "new", "--epochs", 2, "--batch", 8)
    result = ok("convert", tmp_path / "new", "--out", tmp_path / "bundle", "--json")
    assert result["labels"] == ["ring", "box", "cross"] and result["preprocessing"]["range"] == [0, 255]
    assert [(spec["name"], spec["dtype"]) for spec in result["contract"]["inputs"]] == [
        ("in:0", "uint8"),
        ("training:0", "bool"),
    ]


def test_a_wrong_guess_at_the_clients_range_is_caught(trained, shapes, tmp_path):
    recipe = "preprocessing = { size = [32, 32], range = [0, 255] }\ntraining = { label_smoothing = 0 }"
    (tmp_path / "r.toml").write_text(recipe)
    ok("train", tmp_path / "r.toml", "--data", shapes, "--out", tmp_path / "a", "--epochs", 30, "--batch", 8)
    ok("convert", tmp_path / "a", "--out", tmp_path / "b")
    ok("import", tmp_path / "b", "--out", tmp_path / "old")
    assert "--range=0,255" in refused("convert", trained, "--like", tmp_path / "b", "--out", tmp_path / "c")
    assert "same label on 100.0%" in ok(
        "convert", trained, "--like", tmp_path / "b", "--out", tmp_path / "c", "--range", "0,255"
    )
    assert torch2pb.evaluate(tmp_path / "c", shapes).accuracy == torch2pb.evaluate(trained, shapes).accuracy
    assert "seem to feed values in 0..255" in refused(
        "train", "hanzi32", "--from", tmp_path / "old", "--data", shapes, "--out", tmp_path / "new"
    )


def test_like_fits_any_module(originals, tf1, tmp_path):
    module, images = (
        nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2 * 26 * 26, 10)),
        torch.randn(4, 1, 28, 28),
    )
    torch2pb.convert(
        module, images[:1], tmp_path / "b", like=originals / "mnist28/frozen_model.pb", runtimes=tf1.python
    )
    tf1.open(tmp_path / "b/frozen_model.pb")
    classes, probabilities = tf1.run({"x:0": images.flatten(1).numpy()}, ["ArgMax:0", "softmax_tensor:0"])
    assert_close(probabilities, module(images).softmax(1).detach().numpy())
    assert_close(classes, module(images).argmax(1).numpy())


@pytest.mark.parametrize(
    ("shape", "classes", "ending", "cause"),
    [
        ([1, 64, 64], 7, nn.Identity(), "number of classes"),
        ([1, 32, 128], 140, nn.Identity(), "another size"),
        ([1, 64, 64], 140, nn.Softmax(1), "return the logits"),
    ],
)
def test_like_refuses_with_both_contracts_side_by_side(shape, classes, ending, cause, originals, tmp_path):
    module = nn.Sequential(nn.Flatten(), nn.Linear(4096, classes), ending)
    with pytest.raises(
        torch2pb.InputError,
        match=rf"(?s){cause}.*old network +\|  this model.*Reshape:0 float32 \[\?,1,64,64\] +\|  takes",
    ):
        torch2pb.convert(module, torch.randn(2, *shape), tmp_path / "b", like=originals / "hwdb64/frozen_model.pb")


def test_like_names_the_option_that_settles_an_ambiguous_graph(old_graphs, trained, tmp_path):
    module, options = Fn(lambda dense, x: dense(x.flatten(1)), nn.Linear(208, 3)), {"like": old_graphs / "two_heads.pb"}
    with pytest.raises(torch2pb.InputError, match="out:0, boxes:0.*--old-outputs"):
        torch2pb.convert(module, torch.randn(2, 1, 13, 16), tmp_path / "b", **options)
    report = torch2pb.convert(module, torch.randn(2, 1, 13, 16), tmp_path / "b", old_outputs=["out"], **options)
    assert report.manifest.contract.output_names == ["out:0"]


def test_verify_like_fails_on_another_contract(converted, originals):
    for name, cause in [("hanzi32", "Softmax:0 is float32 [2,3], not float32 [2,100]"), ("mnist28", "x:0 is missing")]:
        result = call("verify", converted, "--like", originals / name / "frozen_model.pb")
        assert result.status == 1 and cause in result.err


def test_inspect_reads_every_kind_of_file(trained, tmp_path):
    ok("convert", trained, "--out", tmp_path / "b", "--formats", "saved-model,checkpoint")
    for name in ("", "frozen_model.pb", "saved_model", "model.ckpt.index", "checkpoint", "model.onnx"):
        found = ok("inspect", tmp_path / "b" / name, "--json")
        assert [end["shape"] for end in found["inputs"] + found["outputs"]] == [[None, 32, 32, 1], [None, 3]], name
        assert found["outputs"][0]["name"].startswith("FullyConnected_1/Softmax") and found["weights"] > 50_000
        assert found["tensorflow_1_15_obstacles"] == []
    assert "cannot read" in refused("inspect", tmp_path / "b/report.html")


def test_inspect_says_what_would_stop_tensorflow_1(converted, tmp_path):
    graph_def = read_saved(converted).graph.graph_def()
    next(node for node in graph_def.node if node.op == "MatMul").attr["grad_a"].b = False
    (tmp_path / "new.pb").write_bytes(graph_def.SerializeToString())
    assert "MatMul has no attribute grad_a" in ok("inspect", tmp_path / "new.pb")
    onnx.save(model("g (float[2] x) => (float[2] y) { y = mine.Odd(x) }"), tmp_path / "m.onnx")
    assert "mine::Odd" in ok("inspect", tmp_path / "m.onnx")
