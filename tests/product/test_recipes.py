"""Every recipe and network, against the originals' graphs and clients."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.compat.proto.graph_pb2 import GraphDef

from tests.conversion import parity
from tests.conversion.parity import operators
from tests.conversion.test_zoo import settled
from tests.support import RECIPES, drawing, ok, quick_and_swept, script
from torch_models.networks.classifier import build_classifier
from torch_models.recipes.recipe import built_in_names, load_recipe
from torch_models.run import load_classifier

# Written out from the originals' documentation, not read from the recipes: feed, its shape and type, keep, fetches.
CLIENTS = {
    "hanzi32": ("InputData/X:0", (32, 32, 1), "float64", None, {"FullyConnected_1/Softmax:0": "softmax"}),
    "fnt128": ("image:0", (128, 128, 3), "uint8", "drop_pro:0", {"logits:0": "logits"}),
    "fnt64": ("image:0", (64, 64, 3), "uint8", "drop_pro:0", {"logits:0": "logits"}),
    "hwdb64": ("Placeholder:0", (4096,), "float64", "Placeholder_2:0", {"Add_1:0": "logits"}),
    "mnist28": ("x:0", (784,), "float32", None, {"softmax_tensor:0": "softmax", "ArgMax:0": "int64"}),
    "hnd28": ("x:0", (28, 28, 1), "float32", None, {"softmax_tensor:0": "softmax", "ArgMax:0": "int64"}),
    "captcha28": ("inputs:0", (28, 28, 3), "uint8", None, {"classes:0": "int32", "Softmax:0": "softmax"}),
}
EVERY = [(recipe, net) for recipe in RECIPES for net in ("fast", "original")]


@pytest.fixture(scope="session")
def made(common, shapes, warm):
    def make(recipe, net):
        def build(folder):
            run, bundle = folder / "run", folder / f"{recipe}-{net}"
            ok("train", recipe, "--net", net, "--data", shapes, "--out", run, "--epochs", 1, "--batch", 8)
            ok("convert", run, "--out", bundle, "--formats", "pb,saved-model,checkpoint", *warm)
            write_expected(recipe, run, bundle)

        return common(f"{recipe}-{net}", build) / f"{recipe}-{net}"

    return make


def write_expected(recipe, run, bundle):
    feed, shape, dtype, keep, fetches = CLIENTS[recipe]
    images = np.random.default_rng(0).uniform(0, 255 if dtype == "uint8" else 1, (5, *shape)).astype(dtype)
    planes = torch.tensor(images).float().view(5, *load_recipe(recipe).preprocessing.shape).permute(0, 3, 1, 2)
    logits = load_classifier(run)(planes).detach()
    forms = {"logits": logits, "softmax": logits.softmax(1), "int64": logits.argmax(1), "int32": logits.argmax(1).int()}
    arrays = {f"feed {feed}": images, **{f"want {name}": forms[form].numpy() for name, form in fetches.items()}}
    np.savez(f"{bundle}.npz", **arrays, **{f"keep {keep}": 1.0} if keep else {})


def test_these_are_all_the_recipes():
    assert built_in_names() == sorted(RECIPES)


@pytest.mark.parametrize(("recipe", "net"), EVERY)
def test_graph_is_channels_last_with_batch_norm_folded(recipe, net, made):
    counts = operators((made(recipe, net) / "frozen_model.pb").read_bytes())
    layers = {
        "Conv2D",
        "MatMul",
        "BiasAdd",
        "Relu",
        "MaxPool",
        "AvgPool",
        "Pad",
        "LRN",
        "Reshape",
        "Softmax",
        "ArgMax",
        "Const",
    }
    assert set(counts) <= layers | {"Placeholder", "PlaceholderWithDefault", "Sub", "AddV2"}
    assert counts["Sub"] + counts["AddV2"] <= 1  # the input's shift, which cannot fold through padding


@pytest.mark.parametrize(("recipe", "net"), EVERY)
def test_opencv_computes_the_same(recipe, net, made):
    bundle, (feed, *_, fetches) = made(recipe, net), CLIENTS[recipe]
    stored, network = np.load(f"{bundle}.npz"), cv2.dnn.readNetFromTensorflow(str(bundle / "frozen_model.pb"))
    images = stored[f"feed {feed}"].reshape(5, *load_recipe(recipe).preprocessing.shape)
    network.setInput(images.transpose(0, 3, 1, 2).astype(np.float32))
    # OpenCV 4.14's ArgMax returns stale memory, whatever the graph.
    for name in (name for name in fetches if "int" not in fetches[name] or not cv2.__version__.startswith("4.")):
        wanted = stored[f"want {name}"]
        np.testing.assert_allclose(network.forward(name[:-2]).reshape(wanted.shape), wanted, 1e-3, 1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize(("recipe", "net"), EVERY)
def test_in_tensorflow_1_13_and_for_opencv(recipe, net, current, tf1_13, tmp_path):
    torch.manual_seed(0)
    recipe = load_recipe(recipe)
    preprocessing, (height, width, channels) = recipe.preprocessing, recipe.preprocessing.shape
    module = build_classifier(recipe.all_networks[net], preprocessing, recipe.normalise or [200, 50], 7)
    model = settled(module, (channels, height, width)), torch.rand(2, channels, height, width)
    options = {"preprocessing": preprocessing, "contract": recipe.contract(7), "formats": recipe.formats}
    old = parity.bundle(*model, tmp_path / "old", [current, tf1_13], **options)
    assert "verified frozen_model.pb in TensorFlow 1.13.2" in str(old)
    for_opencv = parity.bundle(*model, tmp_path / "opencv", [current], target="opencv", **options)
    assert "verified frozen_model.pb in OpenCV" in str(for_opencv)


def test_the_original_clients_load_every_format(python, made):
    assert len(script(python, "act_as_original.py", *(made(*each) for each in EVERY)).splitlines()) == 3 * len(EVERY)


def layers_of(path):
    """Each layer's operator, weights' shape and options. The last layer's width is the data's."""
    nodes = {node.name: node for node in GraphDef.FromString(path.read_bytes()).node}

    def weights(name):
        node = nodes[name]
        return (
            weights(node.input[0]) if node.input else [dim.size for dim in node.attr["value"].tensor.tensor_shape.dim]
        )

    def options(node):
        numbers = {
            key: round(node.attr[key].f or node.attr[key].i, 7) for key in ("alpha", "beta", "bias", "depth_radius")
        }
        padding = node.op == "Conv2D" and node.attr["padding"].s  # every pooling here divides its input evenly
        return list(node.attr["strides"].list.i), list(node.attr["ksize"].list.i), padding, numbers

    kept = [node for node in nodes.values() if node.op in ("Conv2D", "MatMul", "Relu", "MaxPool", "LRN")]
    layers = [(node.op, weights(node.input[1]) if node.input[1:] else [], options(node)) for node in kept]
    layers[-1][1].pop()
    return layers


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_original_network_is_layer_for_layer_the_same(recipe, made, originals):
    old = originals / recipe.replace("hnd28", "mnist28") / "frozen_model.pb"
    assert layers_of(made(recipe, "original") / "frozen_model.pb") == layers_of(old)


@pytest.mark.parametrize("recipe", [recipe for recipe in RECIPES if recipe != "hnd28"])
def test_the_contract_is_the_originals(recipe, made, originals):
    def ends(path):
        found = ok("inspect", path, "--json")
        outputs = [{**end, "shape": len(end["shape"])} for end in found["outputs"]]  # the classes are the data's
        return [sorted(side, key=lambda end: end["name"]) for side in (found["inputs"], outputs)]

    assert ends(made(recipe, "fast")) == ends(originals / recipe / "frozen_model.pb")


@pytest.mark.parametrize("recipe", quick_and_swept(RECIPES, "mnist28", "captcha28"))
def test_onnx_tf_converts_it_for_both_tensorflows(recipe, made, warm, onnx_tf, tmp_path):
    run = made(recipe, "original" if recipe in ("hanzi32", "fnt64") else "fast").with_name("run")
    result = ok("convert", run, "--out", tmp_path / "bundle", "--backend", "onnx-tf", "--json", *warm)
    assert result["verified"] and result["backend"] == "onnx-tf" and not result["needs_current_tensorflow"]
    assert result["contract"]["inputs"][0]["name"] == CLIENTS[recipe][0]


def test_preprocessing_equals_the_original_clients(tf1_python, tmp_path):
    random, paths = np.random.default_rng(0), [tmp_path / f"{index}.png" for index in range(5)]
    for path, size in zip(paths, [(53, 70, 3), (28, 28, 3), (150, 131, 3), (900, 1200)], strict=False):
        Image.fromarray(random.integers(256, size=size, dtype=np.uint8)).save(path)
    drawing("ring", 0).save(paths[-1])
    script(tf1_python, "preprocess.py", tmp_path / "wanted.npz", *paths)
    for name, wanted in np.load(tmp_path / "wanted.npz").items():
        recipe = load_recipe(name)
        pixels = np.stack([recipe.preprocessing.pixels(path) for path in paths])
        actual = recipe.preprocessing.tensor(pixels, recipe.contract(2).image)
        # OpenCV's cubic kernel rounds differently from one release and processor to the next.
        np.testing.assert_allclose(actual, wanted, atol=1 if name.startswith("fnt") else 1e-7, err_msg=name)
