"""Opening old graphs: their endpoints, the graph that clients run, example feeds, and the three parts."""

import json
import shutil

import h5py
import numpy as np
import pytest

from conversion.deployed.opening import open_deployed
from tests.clients import deployed as clients
from tests.product.test_fuzz import damaged_graph, fuzz
from tests.support import ok, refused, script
from tf_runtime import InputError
from tf_runtime.contract import node_name

LAST, FIRST, STEPS = (0, 3, 1, 2), (0, 1, 2, 3), (0, 2, 1)
N = None

# The shapes, in PyTorch's layout, of what each network takes and gives.
OURS = {
    "slim": ([(N, 3, 12, 14)], [(N, 5)]),
    "inverted_flag": ([(N, 2, 9, 8)], [(N, 3)]),
    "with_tflearn": ([(N, 1, 8, 10)], [(N, 4)]),
    "optimised": ([(N, 3, 32, 32)], [(N, 3)]),
    "channels_first": ([(N, 3, 3, 3)], [(N, 3, 3, 3)]),
    "one_dimension": ([(N, 2, N)], [(N, 3, N)]),
    "two_inputs_two_heads": ([(N, 1, 6, 7), (N, 4)], [(N, 3), (N, 2)]),
    "long_skip": ([(N, 3, N, N)], [(N, 3, N, N)]),
    "flat_with_shared_batch": ([(N, 1, 6, 8)], [(N, 6)]),
    "queue_in_front": ([(N, 1, 6, 5)], [(N, 3)]),
    "served_two_ways": ([(N, 1, 4, 5)], [(N, 3)]),
    "padded_to_a_limit": ([(1, 3, N, N)], [(1, 2, N, N)]),
    "like_facenet": ([(N, 3, N, N)], [(N, 5)]),
    "autoencoder": ([(N, 6)], [(N, 6)]),
    "renamed_and_partitioned": ([(N, 5)], [(N, 3)]),
    "tagger": ([(N, N), (N,)], [(N, N, 3)]),
    "unrolled_to_the_end": ([(N, 4, 3)], [(N, 5)]),
    "mel_front": ([(N, 8, 11)], [(N, 3)]),
    "label_table": ([(N, 4)], [(N, 3)]),
    "estimator_with_vocabulary": ([(N, 5)], [(N, 3)]),
    "keras_2_file": ([(N, 3, 10, 12)], [(N, 3)]),
    "keras_2_recurrent_file": ([(N, N)], [(N, 2)]),
    "keras_3_file": ([(N, 3, 10, 12)], [(N, 3)]),
    "keras_3_exported": ([(N, 3, 10, 12)], [(N, 3)]),
    "keras_3_recurrent": ([(N, N)], [(N, 2)]),
    "keras_2_saved_model": ([(N, 3, 10, 12)], [(N, 3)]),
    "module_with_vocabulary": ([(N, 2)], [(N, 2)]),
    "module_with_encoded_images": ([(N, 3, 8, 10)], [(N, 2)]),
}
SSD_HEADS = [(N, channels, side, side) for channels in (16, 8) for side in (33, 17, 9, 5, 3)]
SHARED = {
    "mobilenet-v1.pb": ([(1, 3, 224, 224)], [(1, 1001)]),
    "retrained-mobilenet.pb": ([(1, 3, 224, 224)], [(1, 2)]),
    "xception.pb": ([(N, 1, 64, 64)], [(N, 7)]),
    "ssd.pb": ([(N, 3, 260, 260)], SSD_HEADS),
    "fsrcnn.pb": ([(N, 1, N, N)], [(N, 1, N, N)]),
    "fsrcnn-checkpoint": ([(N, 1, N, N)], [(N, 1, N, N)]),
    "unrolled-lstm.pb": ([(N, 200, 3)], [(N, 6)]),
    "keywords.pb": ([(1, 1, 49, 10)], [(1, 12)]),
    "stylize.pb": ([(N, 3, N, N), (26,)], [(N, 3, N, N)]),
    "made-mobilenet-v2.pb": ([(N, 3, 96, 96)], [(N, 10)]),
    "made-resnet.pb": ([(N, 3, 64, 64)], [(N, 10)]),
    "made-unet.pb": ([(N, 3, 64, 64)], [(N, 1, 64, 64)]),
    "made-unet-softmax.pb": ([(N, 3, 64, 64)], [(N, 3, 64, 64)]),
    "made-crnn-ctc.pb": ([(N, 1, 32, 100), (N,)], [(N, 25, 37)]),
    "made-text-cnn.pb": ([(N, 56)], [(N, 2)]),
    "made-jpeg-contents.pb": ([(1, 3, 32, 32)], [(1, 5)]),
    "made-image-bytes.pb": ([(N, 1, 28, 28)], [(N, 10)]),
    "made-label-strings.pb": ([(N, 1, 28, 28)], [(N, 10)]),
    "made-detection.pb": ([(N, 3, 64, 64)], [(N, 4, 8, 8), (N, 1, 8, 8)]),
    "made-estimator": ([(N, 4)], [(N, 3)]),
    "made-serving/1": ([(N, 1, 28, 28)], [(N, 10)]),
}


def model_in(folder):
    return next((path for path in folder.glob("model*") if path.suffix in ("", ".pb", ".h5", ".meta")), None)


def client_in(folder):
    arrays = {key: array.astype(object) if array.dtype.kind == "S" else array for key, array in read(folder).items()}
    return [{key[len(verb) :]: v for key, v in arrays.items() if key.startswith(verb)} for verb in ("feed|", "fetch|")]


def read(folder):
    with np.load(folder / "client.npz") as file:
        return dict(file)


def by_tensor(old, values, side):
    signature = old.contract.signatures.get("serving_default")
    return {getattr(signature, side)[key] if signature else key: value for key, value in values.items()}


def assert_serves(old, feeds, expected):
    feeds, expected = by_tensor(old, feeds, "inputs"), by_tensor(old, expected, "outputs")
    assert set(feeds) <= {spec.name for spec in old.contract.inputs}
    assert all(map(clients.same, expected.values(), old.run(feeds, list(expected))))


def shapes_at_cuts(old):
    return tuple([cut.pytorch_shape for cut in cuts] for cuts in (old.parts.inputs, old.parts.outputs))


def assert_three_parts(old):
    """Each part gives from its own inputs what it gives within the whole, and only the network has weights."""
    parts, fetched = old.parts, old.contract.output_names
    inputs, outputs = ([cut.name for cut in cuts] for cuts in (parts.inputs, parts.outputs))
    feeds, others = old.feeds(1), old.feeds(2)
    taken = dict(zip(inputs, old.run(feeds, inputs), strict=True))
    given = dict(zip(outputs, old.run(taken, outputs), strict=True))
    assert all(map(clients.same, old.run(feeds, fetched), old.run({**feeds, **given}, fetched)))
    assert not all(map(clients.same, given.values(), old.run(others, outputs)))
    assert parts.learnt <= parts.network - parts.front - parts.back
    assert parts.front | parts.network | parts.back >= old.graph.ancestors(fetched)
    assert not any(node_name(name) in parts.network for name in inputs)


@pytest.mark.parametrize("name", OURS)
def test_every_way_of_writing_and_saving_a_model(name, deployed_graphs, current):
    old = open_deployed(model_in(deployed_graphs / name), current)
    feeds, expected = client_in(deployed_graphs / name)
    assert_serves(old, feeds, expected)
    if not old.contract.signatures:
        assert set(old.contract.output_names) == set(expected)
    assert shapes_at_cuts(old) == OURS[name]
    assert_three_parts(old)
    assert not any("Random" in node.op or "Variable" in node.op or "Call" in node.op for node in old.graph)


@pytest.mark.parametrize("name", ["slim", "tagger", "estimator_with_vocabulary", "keras_2_file", "keras_2_saved_model"])
def test_in_tensorflow_1(name, deployed_graphs, tf1):
    assert_serves(open_deployed(model_in(deployed_graphs / name), tf1), *client_in(deployed_graphs / name))


@pytest.fixture(scope="module")
def shared_results(shared, tf1_python, common):
    """What each client gets from its old graph, in real TensorFlow 1.15."""
    return common("deployed-results", lambda out: script(tf1_python, "deployed.py", shared / "deployed", out))


def expected_of(name, results):
    with np.load(results / f"{name.replace('/', '-')}.npz") as file:
        arrays = [array.astype(object) if array.dtype.kind == "S" else array for array in file.values()]
    return dict(zip(clients.CLIENTS[name][1], arrays, strict=True))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.sweep) if name in ("unrolled-lstm.pb", "ssd.pb") else name
        for name in SHARED
    ],
)
def test_other_peoples_graphs_need_no_options(name, shared, shared_results, tf1):
    old = open_deployed(shared / "deployed" / name, tf1)
    feeds, expected = clients.CLIENTS[name][0], expected_of(name, shared_results)
    assert_serves(old, feeds, expected)
    if not old.contract.signatures and name not in ("stylize.pb", "fsrcnn-checkpoint"):  # their clients stop early
        assert set(old.contract.output_names) == set(expected)
    assert shapes_at_cuts(old) == SHARED[name]
    assert_three_parts(old)


def test_a_file_of_keras_2_0_has_the_names_and_values_of_its_frozen_graph(shared, shared_results, current):
    old = open_deployed(shared / "deployed/xception.h5", current)
    assert_serves(old, clients.CLIENTS["xception.pb"][0], expected_of("xception.pb", shared_results))


def test_inputs_that_steer_a_loop_need_an_example(shared, shared_results, current, tmp_path):
    path, feeds = shared / "deployed/mtcnn.pb", clients.CLIENTS["mtcnn.pb"][0]
    with pytest.raises(InputError, match="min_size:0, factor:0.*--example"):
        open_deployed(path, current).feeds()
    np.savez(tmp_path / "example.npz", min_size=feeds["min_size:0"], **{"factor:0": feeds["factor:0"]})
    old = open_deployed(path, current, example=tmp_path / "example.npz")
    assert old.feeds(3)["factor:0"] == feeds["factor:0"] and old.feeds()["input:0"].shape[2] == 3
    assert_serves(old, feeds, expected_of("mtcnn.pb", shared_results))


@pytest.mark.parametrize(
    ("name", "switches", "rates"),
    [
        ("slim", {"is_training:0": False}, [0.2]),
        ("inverted_flag", {"deterministic:0": True}, [0.25]),
        ("with_tflearn", {}, [0.4]),
        ("tagger", {"keep:0": 1}, [None]),
        ("keras_2_saved_model", {}, [0.25]),
        ("module_with_encoded_images", {"serving_default_training:0": False}, [0.4]),
    ],
)
def test_switches_are_off_and_dropout_is_remembered(name, switches, rates, deployed_graphs, current):
    old = open_deployed(model_in(deployed_graphs / name), current)
    assert old.switches == switches and set(switches) <= set(old.contract.ignored_names)
    assert [dropout.rate for dropout in old.dropouts.values()] == rates
    assert {old.graph.nodes[node].op for node in old.dropouts} == {"Identity"}


def test_layout_comes_from_the_operators_where_every_size_is_three(deployed_graphs, current):
    old = open_deployed(deployed_graphs / "channels_first/model.pb", current)
    layouts = [old.cut_at(name).to_pytorch for name in ("image:0", "transpose:0", "conv2d/BiasAdd:0", "out:0")]
    assert layouts == [FIRST, LAST, LAST, FIRST]
    old = open_deployed(deployed_graphs / "one_dimension/model.pb", current)
    assert [old.cut_at(name).to_pytorch for name in ("signal:0", "out:0")] == [STEPS, STEPS]
    assert open_deployed(deployed_graphs / "tagger/model.pb", current).cut_at("ids:0").to_pytorch is None


def test_feeds_differ_in_every_free_size_and_keep_within_bounds(deployed_graphs, current):
    old = open_deployed(deployed_graphs / "tagger/model.pb", current)
    small, large = old.feeds(batch=3), old.feeds(1, batch=4, larger=True)
    assert len({*small["ids:0"].shape, *large["ids:0"].shape}) == 4
    for feeds in (small, large):
        assert set(feeds["ids:0"].flat) == set(range(9))
        assert feeds["lengths:0"].min() >= 1 and feeds["lengths:0"].max() == feeds["ids:0"].shape[1]
    words = open_deployed(deployed_graphs / "module_with_vocabulary/model", current).feeds(batch=9)
    assert set(words["serving_default_words:0"].flat) == {b"teal", b"plum", b"rust"}


def test_any_tensor_or_key_may_be_named(deployed_graphs, current, tmp_path):
    path = deployed_graphs / "two_inputs_two_heads/model.pb"
    old = open_deployed(path, current, ["conv2d/BiasAdd"], ["dense_1/BiasAdd"])
    assert [spec.name for spec in old.contract.required_inputs] == ["conv2d/BiasAdd:0", "facts:0"]
    assert not any(node.op == "Conv2D" for node in old.graph)
    with pytest.raises(InputError, match="has no nothing:0; it seems to take image:0, facts:0"):
        open_deployed(path, current, outputs=["nothing"])

    np.savez(tmp_path / "example.npz", words=[["plum", "teal"]])
    path = deployed_graphs / "module_with_vocabulary/model"
    old = open_deployed(path, current, ["words"], ["scores"], tmp_path / "example.npz")
    assert list(old.contract.signatures["serving_default"].outputs) == ["scores"]
    assert old.feeds()["serving_default_words:0"].tolist() == [[b"plum", b"teal"]]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"picture": np.zeros([1, 4])}, "has a value for picture, but the graph takes image:0"),
        ({"image": np.zeros([1, 5])}, r"takes float32 \[\?,4\]"),
        ({"image": np.array([print])}, "plain arrays"),
    ],
)
def test_a_wrong_example_is_refused(arrays, cause, deployed_graphs, current, tmp_path):
    np.savez(tmp_path / "example.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        open_deployed(deployed_graphs / "label_table/model.pb", current, example=tmp_path / "example.npz")


def test_the_highest_version_is_read(deployed_graphs, current, tmp_path):
    shutil.copytree(deployed_graphs / "keras_2_saved_model/model", tmp_path / "9")
    shutil.copytree(deployed_graphs / "module_with_vocabulary/model", tmp_path / "10")
    assert open_deployed(tmp_path, current).file.parent.name == "10"


def test_signatures_that_were_traced_apart_share_one_network(deployed_graphs, current):
    old = open_deployed(deployed_graphs / "keras_3_recurrent/model", current)
    feeds, expected = client_in(deployed_graphs / "keras_3_recurrent")
    serve = old.contract.signatures["serve"]
    [actual] = old.run({serve.inputs["ids"]: feeds["ids"]}, [serve.outputs["output_0"]])
    assert clients.same(expected["output_0"], actual)


def test_a_signature_may_feed_what_another_computes(deployed_graphs, current):
    old = open_deployed(deployed_graphs / "served_two_ways/model", current)
    assert [spec.name for spec in old.contract.inputs] == ["tf_example:0"]
    assert old.contract.signatures["predict"].inputs == {"images": "x:0"} and "x" in old.parts.front
    assert old.run({"x:0": np.zeros([4, 20])}, ["out:0"])[0].shape == (4, 3)


def test_a_graph_that_keeps_state_is_refused(deployed_graphs, current):
    with pytest.raises(InputError, match=r"keeps state.*remember \(Assign\)"):
        open_deployed(deployed_graphs / "keeps_state", current)


def test_a_keras_file_runs_no_code_and_reads_no_other_file(deployed_graphs, current, tmp_path):
    with pytest.raises(InputError, match=r"twice \(Lambda\)"):
        open_deployed(deployed_graphs / "keras_with_lambda/model.h5", current)

    path = shutil.copyfile(deployed_graphs / "keras_2_file/model.h5", tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        model = json.loads(file.attrs["model_config"])
        model["config"]["layers"][-1]["config"]["activation"] = "mine"
        model["config"]["layers"][-2]["class_name"] = "MyDropout"
        file.attrs["model_config"] = json.dumps(model)
    with pytest.raises(InputError, match=r"dropout \(MyDropout\), out \(the activation mine\)"):
        open_deployed(path, current)
    with h5py.File(path, "r+") as file:
        file["more"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
    with pytest.raises(InputError, match="only its own file"):
        open_deployed(path, current)


def test_damaged_graphs_are_opened_or_refused(deployed_graphs, current, tmp_path):
    names = ("inverted_flag", "long_skip", "label_table", "flat_with_shared_batch", "optimised", "one_dimension")
    graphs = [(deployed_graphs / name / "model.pb").read_bytes() for name in names]

    def attempt(source):
        (tmp_path / "old.pb").write_bytes(damaged_graph(source.choice(graphs), source))
        open_deployed(tmp_path / "old.pb", current).feeds()

    fuzz(60, attempt)


def test_inspect_shows_what_a_model_must_take_and_give(deployed_graphs, warm):
    path = deployed_graphs / "module_with_encoded_images/model"
    found = ok("inspect", path, "--json")
    parts = found["parts"]
    assert list(found["signatures"]["serving_default"]["outputs"]) == ["classes", "scores"]
    assert [(port["shape"], port["permutation"]) for port in parts["takes"]] == [([None, 3, 8, 10], list(LAST))]
    assert "DecodeImage" in parts["front"] and "Conv2D" in parts["network"] and list(parts["back"]) == ["TopKV2"]
    text = ok("inspect", path, "--old-outputs", "scores")
    assert "takes float32 [?,3,8,10]" in text and "gives float32 [?,2]" in text and "classes" not in text
    assert "keeps state" in ok("inspect", deployed_graphs / "keeps_state")
    assert "has no nothing:0" in refused("inspect", path, "--old-outputs", "nothing")
