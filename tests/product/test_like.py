"""`--like` with a model of one's own, on real deployed graphs. The oracle is PyTorch, ended by hand in NumPy."""

import runpy

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import tf_runtime
import torch2pb
from conversion.fitting.network import Network
from tests.clients import deployed
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import assert_close
from tests.support import class_folders, ok
from tf_runtime import InputError
from tf_runtime.manifest import read_manifest
from tf_runtime.preprocessing import Preprocessing
from tf_runtime.vectors import REAL_IMAGES, VECTORS, read_cases
from torch_models.run import load_classifier

pytestmark = pytest.mark.usefixtures("warm")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def like(shared, tf1, tmp_path):
    """Converts, and gives a client of the result in TensorFlow 1.15."""

    def convert(name, module, example, **options):
        old, bundle = shared / "deployed" / name, tmp_path / "bundle"
        convert.report = torch2pb.convert(module.eval(), example, bundle, like=old, runtimes=tf1.python, **options)
        handle = tf1.load(bundle / "frozen_model.pb", initialiser=convert.report.manifest.contract.initialiser)
        return lambda feeds, *fetches: tf1.run(feeds, fetches, handle)

    return convert


def noise(*shape):
    return np.random.default_rng(1).random(shape, np.float32)


def first(images):
    return torch.tensor(images).permute(0, 3, 1, 2)


def last(maps):
    return maps.permute(0, 2, 3, 1).detach().numpy()


def classifier(channels, classes, *ending):
    return nn.Sequential(nn.Conv2d(channels, classes, 3, 4), nn.Tanh(), nn.AdaptiveAvgPool2d(1), *ending)


def dense(channels, classes):
    return classifier(channels, 6, nn.Flatten(), nn.Linear(6, classes))


@pytest.mark.parametrize("options", [{}, {"channels_last": True}, {"channels_last": ["IteratorGetNext"]}])
def test_each_layout_comes_from_the_operators_beside_it_and_sizes_stay_free(options, like):
    module = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.PixelShuffle(2))
    run = like("fsrcnn.pb", module, torch.rand(1, 1, 8, 8), **options)
    for images in (noise(1, 40, 56, 1), noise(2, 5, 3, 1)):
        [actual] = run({"IteratorGetNext:0": images}, "NCHW_output:0")
        assert_close(actual, module(first(images)).detach().numpy())


def test_another_factor_of_enlargement_is_refused(like):
    with pytest.raises(InputError, match="another shape"):
        like("fsrcnn.pb", nn.Sequential(nn.Conv2d(1, 9, 3, padding=1), nn.PixelShuffle(3)), torch.rand(1, 1, 8, 8))


def test_a_layout_that_the_old_graph_contradicts_is_refused(like):
    module = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.PixelShuffle(2))
    with pytest.raises(InputError, match="has its channels first"):
        like("fsrcnn.pb", module, torch.rand(1, 1, 8, 8), channels_last=["NCHW_output"])


def spelt_out_softmax(x):
    return x.exp() / x.exp().sum(1, keepdim=True)


ENDINGS = {
    "logits": lambda x: x,
    "softmax": lambda x: x.softmax(1),
    "spelt-out softmax": spelt_out_softmax,
    "log-softmax": lambda x: x.log_softmax(1),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("name", "shape", "fetched"),
    [("made-unet-softmax.pb", [2, 64, 64, 3], "mask/truediv:0"), ("made-mask-softmax.pb", [2, 3, 3, 3], "mask:0")],
)
def test_a_mask_gets_one_softmax_over_its_channels(name, shape, fetched, ending, like):
    layer, images = nn.Conv2d(3, 3, 3, padding=1), noise(*shape)
    run = like(name, Fn(lambda layer, x: ENDINGS[ending](layer(x)), layer), first(images))
    assert_close(run({"image:0": images}, fetched)[0], last(layer(first(images)).softmax(1)))


@pytest.mark.parametrize("ending", [lambda x: x, torch.sigmoid, lambda x: 1 / (1 + (-x).exp())])
def test_a_mask_gets_one_sigmoid(ending, like):
    layer, images = nn.Conv2d(3, 1, 3, padding=1), noise(3, 64, 64, 3)
    run = like("made-unet.pb", Fn(lambda layer, x: ending(layer(x)), layer), first(images))
    assert_close(run({"image:0": images}, "mask/Sigmoid:0")[0], last(layer(first(images)).sigmoid()))


@pytest.mark.parametrize("ending", [ENDINGS["logits"], ENDINGS["softmax"], lambda x: x.argmax(1)])
def test_a_mask_of_classes(ending, like):
    layer, images = nn.Conv2d(3, 3, 3, padding=1), noise(2, 5, 7, 3)
    run = like("made-mask-argmax.pb", Fn(lambda layer, x: ending(layer(x)), layer), first(images))
    assert_close(run({"image:0": images}, "mask:0")[0], layer(first(images)).argmax(1).numpy())


@pytest.mark.parametrize("ending", [lambda x: x, torch.sigmoid])
def test_a_sigmoid_that_came_before_a_concatenation_is_kept_once(ending, like):
    def detect(layer, x):
        rows = layer(x).flatten(2)[..., :5972].transpose(1, 2)
        return rows[..., :4], ending(rows[..., 4:])

    layer, images = nn.Conv2d(3, 6, 3, stride=3), noise(2, 260, 260, 3)
    run = like("ssd.pb", Fn(detect, layer), first(images))
    boxes, scores = run({"data_1:0": images}, "loc_branch_concat_1/concat:0", "cls_branch_concat_1/concat:0")
    rows = layer(first(images)).flatten(2)[..., :5972].transpose(1, 2).detach()
    assert_close(boxes, rows[..., :4].numpy())
    assert_close(scores, rows[..., 4:].sigmoid().numpy())


def test_softmax_then_flatten_gets_no_second_softmax(like):
    module, images = classifier(1, 10, nn.Softmax(1), nn.Flatten()), noise(4, 28, 28, 1) * 9
    run = like("made-label-strings.pb", module, first(images))
    labels, probabilities = run({"x:0": images}, "label:0", "probs:0")
    assert_close(probabilities, module(first(images)).detach().numpy())
    assert [label.decode() for label in labels] == [like.report.manifest.labels[n] for n in probabilities.argmax(1)]


def test_a_fixed_batch_is_made_free(like):
    module, images = dense(3, 1001), noise(3, 224, 224, 3)
    run = like("mobilenet-v1.pb", module, first(images[:1]))
    [actual] = run({"input:0": images}, "MobilenetV1/Predictions/Reshape_1:0")
    assert_close(actual, module(first(images)).softmax(1).detach().numpy())


def convert_with_images(old, out, pixels, **options):
    """The model takes values in -1..1. Gives its probabilities for the images."""
    module, preprocessing = nn.Sequential(nn.Flatten(), nn.Linear(64, 4)), Preprocessing([8, 8], range=[-1, 1])
    images = first(pixels[..., None] / np.float32(127.5) - 1)
    torch2pb.convert(module, images, out, like=old, preprocessing=preprocessing, images=pixels, **options)
    return module(images).softmax(1).detach().numpy()


@pytest.mark.parametrize("name", ["old", "three_at_a_time", "seems_to_take_more", "one_of_any_size", "one_file"])
def test_real_images_are_verified_in_whatever_batches_the_old_graph_takes(name, rivals, tf1, tmp_path):
    pixels, bundle = (noise(2, 8, 8) * 255).astype(np.uint8), tmp_path / "bundle"
    options = {} if name == "one_file" else {"range": [0, 1]}
    expected = convert_with_images(
        rivals / f"{name}.pb", bundle, pixels, channels_last=True, keep_data=True, runtimes=tf1.python, **options
    )
    [case] = [case for case in read_cases(bundle / VECTORS) if case.name == REAL_IMAGES]
    verified = case.outputs["y:0"].reshape(-1, 4)[:2]
    assert_close(verified, expected[: 1 if name in ("one_of_any_size", "one_file") else len(verified)])
    [actual] = tf1.run(case.inputs, ["y:0"], tf1.load(bundle / "frozen_model.pb"))
    assert_close(actual.reshape(-1, 4)[:2], verified)


def test_reduced_precision_is_judged_only_where_the_old_graph_takes_a_batch(rivals, tmp_path):
    pixels = (noise(500, 8, 8) * 255).astype(np.uint8)
    options = {"channels_last": True, "precision": "float16", "labels": list("abcd")}
    convert_with_images(rivals / "three_at_a_time.pb", tmp_path / "freed", pixels, **options)
    assert any(verdict.agreement for verdict in read_manifest(tmp_path / "freed").verdicts)
    with pytest.raises(InputError, match="judged on a batch of images"):
        convert_with_images(rivals / "one_of_any_size.pb", tmp_path / "single", pixels, **options)


def test_a_model_of_plain_pixels_is_not_put_behind_a_front_that_bends_them(rivals, tmp_path):
    with pytest.raises(InputError, match="does more than scale them"):
        options = {"channels_last": True, "join_at": ["Minimum"]}
        convert_with_images(rivals / "clipped.pb", tmp_path / "bundle", np.zeros([2, 8, 8], np.uint8), **options)


def test_the_network_that_was_proved_alone_is_the_one_spliced(like, monkeypatch):
    targets, lowered = [], Network.lowered
    monkeypatch.setattr(Network, "lowered", lambda network, target: targets.append(target) or lowered(network, target))
    module, images = dense(1, 10), noise(3, 28, 28, 1)
    run = like("made-label-strings.pb", module, first(images))
    assert_close(run({"x:0": images}, "probs:0")[0], module(first(images)).softmax(1).detach().numpy())
    assert targets == ["1.15"]


def old_values(shared, tf1, name, feeds, tensor):
    return tf1.run(feeds, [tensor], tf1.load(shared / "deployed" / name))[0]


@pytest.mark.parametrize(
    ("own_steps", "options"),
    [
        (lambda x: x, {}),
        (lambda x: (x - 128) / 128, {}),  # which is what the old front does after resizing
        (lambda x: x / 255, {"join_at": ["ResizeBilinear"]}),
    ],
)
def test_the_front_decodes_and_is_not_repeated(own_steps, options, like, shared, tf1):
    name, feeds, layers = "made-jpeg-contents.pb", {"DecodeJpeg/contents:0": deployed.jpeg()}, dense(3, 5)
    run = like(name, Fn(lambda layers, x: layers(own_steps(x)), layers), torch.rand(1, 3, 32, 32), **options)
    pixels = first(old_values(shared, tf1, name, feeds, "ResizeBilinear:0"))
    expected = layers(pixels / 255 if options else (pixels - 128) / 128).softmax(1)
    assert_close(run(feeds, "final_result:0")[0], expected.detach().numpy())


def test_where_two_cuts_fit_both_are_listed(like):
    with pytest.raises(InputError, match="any of ResizeBilinear:0, sub:0, Mul:0.*--join-at"):
        like("made-jpeg-contents.pb", Fn(lambda layers, x: layers(x / 255), dense(3, 5)), torch.rand(1, 3, 32, 32))


def test_a_plain_model_of_another_size_is_not_joined_before_the_resizing(like):
    with pytest.raises(InputError, match="another size than Mul:0"):
        like("made-jpeg-contents.pb", dense(3, 5), torch.rand(1, 3, 64, 64))


def test_a_run_takes_encoded_images(shared, shapes, tf1, tmp_path):
    data = tmp_path / "digits"
    for digit in range(10):
        class_folders(data, 4, [str(digit)], first=4 * digit)
    ok("train", "mnist28", "--data", data, "--out", tmp_path / "run", "--epochs", 1, "--batch", 8)
    ok("convert", tmp_path / "run", "--like", shared / "deployed/made-image-bytes.pb", "--out", tmp_path / "b")
    image = Image.open(shapes / "box/0.png").resize((28, 28))
    image.save(tmp_path / "box.png")
    feeds = {"image_bytes:0": [(tmp_path / "box.png").read_bytes()]}
    expected = load_classifier(tmp_path / "run").logits_of(np.array(image)[None, :, :, None]).softmax(1)
    assert_close(tf_runtime.load(tmp_path / "b", child=tf1).run(feeds)["probs:0"], expected.numpy(), 1e-3)


def test_a_saved_model_gives_one_with_its_signatures(like, shared, tf1):
    module, images = dense(1, 10), noise(3, 28, 28, 1)
    like("made-serving", module, first(images))
    model = tf_runtime.load(like.report.bundle, "saved-model", tf1)
    assert_close(model.run({"images": images})["scores"], module(first(images)).softmax(1).detach().numpy())


def test_examples_are_parsed_and_classes_are_strings(like, tf1):
    module, rows = nn.Linear(4, 3), noise(2, 4)
    like("made-estimator", module, torch.tensor(rows))
    examples = [b"\n\x1b\n\x19\n\x01x\x12\x14\x12\x12\n\x10" + row.tobytes() for row in rows]
    answers = tf_runtime.load(like.report.bundle, "saved-model", tf1).run({"inputs": examples})
    assert_close(answers["scores"], module(torch.tensor(rows)).softmax(1).detach().numpy())
    assert answers["classes"].tolist() == [[b"0", b"1", b"2"]] * 2


def test_a_switch_may_be_fed_or_not_and_an_example_comes_from_the_old_graph(shared, tf1, tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\ndef build():\n    torch.manual_seed(0)\n"
        "    return torch.nn.Sequential(torch.nn.Embedding(500, 3), torch.nn.Flatten(), torch.nn.Linear(168, 2))\n"
    )
    old = shared / "deployed/made-text-cnn.pb"
    ok("convert", f"{tmp_path}/net.py:build", "--like", old, "--old-outputs", "output/scores", "--out", tmp_path / "b")
    words = deployed.CLIENTS["made-text-cnn.pb"][0]["input_x:0"]
    expected = runpy.run_path(tmp_path / "net.py")["build"]()(torch.tensor(words)).detach().numpy()
    handle = tf1.load(tmp_path / "b/frozen_model.pb")
    for switches in ({}, {"dropout_keep_prob:0": 1.0}):
        assert_close(tf1.run({"input_x:0": words, **switches}, ["output/scores:0"], handle)[0], expected)


def test_a_sigmoid_is_not_taken_for_a_softmax(like):
    with pytest.raises(InputError, match="numbers from 0 to 1.*return the logits"):
        like("made-digits.pb", nn.Sequential(dense(1, 10), nn.Sigmoid()), torch.rand(2, 1, 28, 28))


@pytest.mark.sweep
def test_inputs_of_undeclared_shape(like):
    def stylise(layer, image, style):
        return layer(image) * style.sum()

    feeds, [fetched] = deployed.CLIENTS["stylize.pb"]
    layer, image = nn.Conv2d(3, 3, 3, padding=1), first(feeds["input:0"])
    run = like("stylize.pb", Fn(stylise, layer), (image, torch.ones(26)), old_outputs=[fetched])
    assert_close(run(feeds, fetched)[0], last(layer(image).sigmoid()))


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{}, {"dynamic_axes": {"input:0": [0, 1]}}])
def test_a_model_stands_in_for_a_whole_cascade(options, like):
    def detect(layer, image, min_size, thresholds, factor):
        rows = layer(image / 255).flatten(0, 1)[:3] * (min_size * factor + thresholds.sum())
        return rows[:, 0], rows[:, 1:11], rows[:, 11:]

    feeds, fetched = deployed.CLIENTS["mtcnn.pb"]
    module, example = Fn(detect, nn.Linear(3, 15)), tuple(map(torch.tensor, feeds.values()))
    run = like("mtcnn.pb", module, example, input_names=list(feeds), **options)
    for actual, expected in zip(run(feeds, *fetched), module(*example), strict=True):
        assert_close(actual, expected.detach().numpy())
