"""`torch2pb import` and `torch2pb.load`, on whole networks that real TensorFlow wrote."""

import ast
import collections
import copy
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import torch2pb
from conversion.deployed.keeping import open_like
from conversion.deployed.rules.operators import activations, windows
from conversion.request import Like
from tests.support import call, ok, refused, script
from tf_runtime.arrays import string_array
from torch2pb_host.description import Names
from torch2pb_host.user_code import call_function
from torch_models.run import load_classifier

pytestmark = pytest.mark.usefixtures("warm")
FIXTURES = Path(__file__).parents[1] / "fixtures"

# The layers that each network must have, and no others. A Cell is a step of a loop that PyTorch has no layer for.
NETWORKS = {
    "unet_of_any_size": "5 Conv2d, 1 BatchNorm2d, 1 PReLU, 1 ConvTranspose2d",
    "pools_of_any_size": "2 Conv2d, 1 Linear",
    "text_by_convolution": "1 Embedding, 2 Conv1d, 1 Linear",
    "transformer": "1 Embedding, 5 Linear, 1 LayerNorm",
    "siamese": "1 Conv2d, 2 Linear",
    "fixed_batch": "1 Conv2d, 1 InstanceNorm2d, 1 ConvTranspose2d, 1 LSTM, 1 Linear",
    "odd_names": "9 Linear",
    "weights_in_8_bits": "1 Conv2d, 1 Linear",
    "stacked_lstm_with_lengths": "2 LSTM, 1 Linear",
    "gru_of_tensorflow_1": "1 Linear, 2 Cell",
    "peepholes": "1 Linear, 1 Cell",
    "encoder_and_decoder": "2 LSTM, 1 Linear",
    "unrolled_both_ways": "1 LSTM, 1 RNN, 1 Linear",
    "keras_loops": "2 LSTM, 1 GRU, 1 RNN, 1 Linear",
    "keras_with_masks": "1 Embedding, 1 Linear, 1 Cell",
    "fused_lstm": "2 LSTM, 1 Linear, 1 Cell",
}
KERAS_3 = {
    "images": "4 Conv2d, 1 BatchNorm2d, 1 GroupNorm, 1 LayerNorm, 1 ConvTranspose2d",
    "attention": "1 Embedding, 5 Linear, 1 LayerNorm, 1 Conv1d",
    "recurrent": "2 LSTM, 1 GRU, 1 RNN, 1 Linear",
    "masked": "1 Embedding, 1 Linear, 1 Cell",
}
SHARED = {
    "mobilenet-v1.pb": "28 Conv2d, 27 BatchNorm2d, 1 Dropout",
    "fsrcnn.pb": "8 Conv2d, 7 PReLU, 1 PixelShuffle",
    "unrolled-lstm.pb": "2 Linear, 2 LSTM",
    "made-crnn-ctc.pb": "2 Conv2d, 2 LSTM, 1 Linear",
    "made-text-cnn.pb": "1 Embedding, 3 Conv2d, 1 Dropout, 1 Linear",
    "ssd.pb": "28 Conv2d, 18 BatchNorm2d",
}


@pytest.fixture(scope="module")
def graphs(common, tf1_python):
    return common("network-graphs", lambda out: script(tf1_python, "network_graphs.py", out))


def built(run):
    return call_function(f"{run / 'model.py'}:build")


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def assert_imports_as(layers, old, run):
    """Importing has verified the description. This shows that the source is the same network, and that it trains."""
    ok("import", old, "--out", run)
    (module, example), loaded = built(run), torch2pb.load(run)
    kinds = collections.Counter(type(layer).__name__.rstrip("0123456789") for layer in module.children())
    assert kinds == {kind: int(count) for count, kind in map(str.split, layers.split(", "))}
    assert not module.training and not loaded.training and len(example[0]) > 1
    torch.testing.assert_close(as_tuple(loaded(*example)), as_tuple(module(*example)), rtol=0, atol=0)
    for network in (module, copy.deepcopy(loaded)):
        sum(y.square().sum() for y in as_tuple(network.train()(*example))).backward()
        assert all(weights.grad is not None for weights in network.parameters())
    assert not [name for name, _ in module.named_buffers() if "running_" not in name and "num_batches" not in name]
    nodes = list(ast.walk(ast.parse((run / "model.py").read_text())))
    packages = [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    packages += [n.names[0].name for n in nodes if isinstance(n, ast.Import)]
    assert {name.split(".")[0] for name in packages} <= {"torch", "safetensors", "pathlib", "typing"}


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_of_tensorflow_1_become_ordinary_layers(name, graphs, tmp_path):
    assert_imports_as(NETWORKS[name], graphs / f"{name}.pb", tmp_path / "run")


@pytest.mark.sweep
@pytest.mark.parametrize("name", KERAS_3)
def test_networks_of_current_keras_become_ordinary_layers(name, common, tmp_path):
    models = common("keras-3-models", lambda out: script(sys.executable, "keras_3_models.py", out))
    assert_imports_as(KERAS_3[name], models / name, tmp_path / "run")


@pytest.mark.parametrize("name", SHARED)
def test_deployed_networks_become_ordinary_layers(name, shared, tmp_path):
    assert_imports_as(SHARED[name], shared / "deployed" / name, tmp_path / "run")
    assert "permute" not in (tmp_path / "run/model.py").read_text()


def test_rounded_activations_are_refused_by_node_name(shared, tmp_path):
    message = refused("import", shared / "deployed/stylize.pb", "--out", tmp_path / "run")
    assert "(QuantizedConv2D): it rounds activations" in message and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    [
        "gru_of_tensorflow_1",
        *(pytest.param(n, marks=pytest.mark.sweep) for n in NETWORKS if n != "gru_of_tensorflow_1"),
    ],
)
def test_free_sizes_stay_free_through_our_own_exporter(name, graphs, tmp_path):
    takes = ok("import", graphs / f"{name}.pb", "--out", tmp_path / "run", "--json")["takes"]
    free = {port["name"]: [axis for axis, size in enumerate(port["shape"]) if size is None] for port in takes}
    report = torch2pb.convert(*built(tmp_path / "run"), tmp_path / "b", input_names=list(free), dynamic_axes=free)
    assert [spec.shape for spec in report.manifest.contract.inputs] == [port["shape"] for port in takes]


def test_a_fixed_batch_is_freed_unless_samples_are_mixed(graphs, tmp_path):
    freed = ok("import", graphs / "fixed_batch.pb", "--out", tmp_path / "a", "--json")
    mixed = ok("import", graphs / "mixed_samples.pb", "--out", tmp_path / "b", "--json")
    assert (freed["takes"][0]["shape"], mixed["takes"][0]["shape"]) == ([None, 3, 8, 6], [4, 5])
    assert "stays fixed at 4" in mixed["notes"][0]


def test_inputs_and_outputs_go_by_name(graphs, tmp_path):
    ok("import", graphs / "siamese.pb", "--out", tmp_path / "run")
    module, (left, right) = built(tmp_path / "run")
    by_name = torch2pb.load(tmp_path / "run")(right=right, left=left)
    assert by_name._fields == module(left, right)._fields == ("dense_1", "sequential_dense")
    assert torch.equal(by_name.dense_1, module(left, right).dense_1)


def test_any_text_becomes_a_new_identifier():
    texts = ["class", "forward", "", "1", "a-b", "a_b", "a_b_1", "a.b", 'x"); import os #', "層", "__init__", "F"]
    names = list(map(Names().new, texts))
    assert len(set(names)) == len(texts) and all(name.isidentifier() and name.isascii() for name in names)
    taken = set(dir(nn.Module())) - {"smart_apply"}  # which transformers adds to every module, once it has made one
    assert taken.isdisjoint([*names, *map(Names().new, taken)])


@pytest.mark.parametrize(
    ("module", "name", "wrong"),
    [
        (activations, "_UNARY", {**activations._UNARY, "Relu": "F.elu"}),
        (windows.Window, "with_same_padding", lambda w: w._replace(padding=(0, w.extent - 1))),
    ],
)
@pytest.mark.parametrize("graph", ["classifier.pb", "deaf_to_its_input.pb"])
def test_a_wrong_rule_is_caught_and_no_run_is_written(graph, module, name, wrong, graphs, tmp_path, monkeypatch):
    monkeypatch.setattr(module, name, wrong)
    result = call("import", graphs / graph, "--out", tmp_path / "run")
    assert result.status == 1 and "in PyTorch, " in result.err and not list(tmp_path.iterdir())


def test_the_run_keeps_the_old_front_and_back(graphs, current, tmp_path):
    old = shutil.copy(graphs / "jpeg_classifier.pb", tmp_path)
    ok("import", old, "--out", tmp_path / "run", "--labels", "a,b,c")
    Path(old).unlink()
    kept = open_like(Like(None, kept=tmp_path / "run/old"), None, current)
    pixels, file = np.random.default_rng(0).integers(256, size=[1, 12, 12, 3], dtype=np.uint8), io.BytesIO()
    Image.fromarray(pixels[0]).save(file, "PNG")
    [expected] = kept.run({"file:0": string_array([file.getvalue()], ())}, ["scores:0"])
    np.testing.assert_allclose(load_classifier(tmp_path / "run").logits_of(pixels).softmax(1), expected, 1e-4)


def test_only_a_classifier_takes_labels_and_trains(graphs, shapes, tmp_path):
    old = graphs / "pools_of_any_size.pb"
    assert "--size" in refused("import", old, "--out", tmp_path / "a", "--labels", "a,b,c")
    ok("import", old, "--out", tmp_path / "a")
    assert "torch2pb.load" in refused("train", "--from", tmp_path / "a", "--data", shapes, "--out", tmp_path / "b")
    ok("import", old, "--out", tmp_path / "c", "--labels", "a,b,c", "--size", "20,24")
    assert load_classifier(tmp_path / "c").image_shape == (20, 24, 3)


def test_load_gives_the_module_of_any_run(trained):
    for run in (trained, FIXTURES / "format-1/run"):
        module = torch2pb.load(run)
        height, width, channels = module.image_shape
        assert not module.training and module(torch.rand(2, channels, height, width)).shape[0] == 2


def test_an_imported_run_of_format_2_still_opens():
    run, golden = FIXTURES / "format-2/imported", np.load(FIXTURES / "format-2/imported.npz")
    images = torch.from_numpy(golden["x"]).permute(0, 3, 1, 2)
    for module in (torch2pb.load(run), built(run)[0], load_classifier(run)):
        np.testing.assert_allclose(module(images).softmax(1).detach(), golden["scores"], 1e-4)


@pytest.mark.parametrize(
    "damage",
    [
        lambda network: network["calls"][0].update(function="torch.load"),
        lambda network: network["calls"][0].update(function="self.forward"),
        lambda network: network["calls"][0].update(result="x = print()"),
        lambda network: network["calls"][0]["arguments"].append('") + print("'),
        lambda network: network["calls"][0]["arguments"].append({"own": "__class__"}),
        lambda network: network["calls"][0]["arguments"].append({"value": "later"}),
        lambda network: network["calls"][0]["options"].update({"a=1, b": 2}),
        lambda network: network["layers"]["stem"].update(kind="nn.DataParallel"),
        lambda network: network["layers"]["stem"].update(arguments=[10**6, 10**6, 3]),
        lambda network: network["layers"]["stem"]["options"].update(device="cuda"),
        lambda network: network["layers"].update(training=network["layers"]["stem"]),
    ],
)
def test_a_damaged_description_is_refused(damage, tmp_path):
    run = Path(shutil.copytree(FIXTURES / "format-2/imported", tmp_path / "run"))
    fields = json.loads((run / "run.json").read_text())
    damage(fields["network"]["imported"])
    (run / "run.json").write_text(json.dumps(fields))
    for load in (torch2pb.load, load_classifier):
        with pytest.raises(torch2pb.InputError):
            load(run)


def test_loading_runs_no_file_of_the_run(tmp_path):
    run = Path(shutil.copytree(FIXTURES / "format-2/imported", tmp_path / "run"))
    (run / "model.py").write_text("raise SystemExit")
    assert isinstance(torch2pb.load(run).stem, nn.Conv2d)
