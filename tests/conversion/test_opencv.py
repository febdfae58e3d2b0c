"""The target opencv, in `cv2.dnn` as its clients call it."""

import json
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn

import conversion
from conversion.errors import Unsupported
from conversion.graph.targets import OPENCV, TENSORFLOW_1_13
from tests.conversion.parity import assert_close, bundle
from tests.conversion.test_passes import IMAGE, function_of, model_of, steps_of
from tests.conversion.test_zoo import PLAIN, images, settled
from tests.support import SHAPES, ok, script
from tf_runtime import VerificationError


def in_opencv(graph, blob, name):
    network = cv2.dnn.readNetFromTensorflow(np.frombuffer(graph, np.uint8))
    network.setInput(np.ascontiguousarray(blob))
    return network.forward(name)


def assert_agrees(nodes, weights, current):
    """`nodes` compute y from v, which a convolution makes of x."""
    model, feeds = model_of(IMAGE, f"v = Conv(x, first)  {nodes}", {"first": [4, 4, 1, 1], **weights})
    graph = conversion.lower(model, target="opencv").SerializeToString()
    [wanted] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_close(in_opencv(graph, feeds["x"], "y"), wanted, 1e-3)
    current.open(graph)
    assert_close(current.run(feeds, ["y"])[0], wanted, 1e-3)


def ints(**lists):
    return "".join(f"{name} = Constant<value_ints = {values}>()  " for name, values in lists.items())


def number(name, value):
    return f"{name} = Constant<value_float = {value}>()  "


CHANNELS, SQUARE = {"c": [4, 1, 1]}, {"w": [4, 4, 3, 3]}
LAYERS = {
    "a normalised input": ("s = Sub(x, c)  d = Div(s, c)  y = Conv(d, w)", CHANNELS | SQUARE),
    "a last bias": ("y = Conv(v, w, b)", SQUARE | {"b": [4]}),
    "a shift after an activation": ("r = Relu(v)  y = Sub(r, c)", CHANNELS),
    "a shift of rows": ("f = Flatten(v)  r = Tanh(f)  y = Add(r, b)", {"b": [192]}),
    "constants first": ("t = Tanh(v)  s = Exp(t)  d = Div(c, s)  y = Sub(c, d)", CHANNELS),
    "bounds": (number("low", -0.5) + number("high", 2.0) + "y = Clip(v, low, high)", {}),
    "slopes": ("p = PRelu(v, c)  y = Selu(p)", CHANNELS),
    "gelu and swish": ("p = Gelu(v)  y = HardSwish(p)", {}),
    "a gate for each pixel": (ints(a=[1]) + "m = ReduceMean(v, a)  p = ReduceMax(v, a)  s = Add(m, p)  y = Mul(s, v)", {}),
    "a gate from rows": (ints(s=[0, 4, 1, 1]) + "m = GlobalAveragePool(v)  f = Flatten(m)  d = MatMul(f, w)  r = Reshape(d, s)  g = Mul(r, v)  y = Concat<axis = 1>(g, v)", {"w": [4, 4]}),
    "layer norm": ("t = Transpose<perm = [0, 2, 3, 1]>(v)  n = LayerNormalization(t, a, a)  d = MatMul(n, w)  y = Transpose<perm = [0, 3, 1, 2]>(d)", {"a": [4], "w": [4, 5]}),
    "layer norm of rows": ("f = Flatten(v)  y = LayerNormalization(f, a, a)", {"a": [192]}),
    "instance norm": ("y = InstanceNormalization(v, a, a)", {"a": [4]}),
    "a shuffle": (ints(s=[0, 2, 2, 6, 8], back=[0, 4, 6, 8]) + "r = Reshape(v, s)  t = Transpose<perm = [0, 2, 1, 3, 4]>(r)  y = Reshape(t, back)", {}),
    "slices": (ints(s=[1, -5, 2], e=[3, -1, 99], a=[1, 2, 3]) + "y = Slice(v, s, e, a)", {}),
    "mirrors": (ints(p=[0, 0, 1, 2, 0, 0, 2, 1]) + 'y = Pad<mode = "reflect">(v, p)', {}),
    "two paddings": (ints(p=[0, 0, 1, 1, 0, 0, 1, 1]) + "r = Pad(v, p)  y = Conv<pads = [1, 1, 1, 1]>(r, w)", SQUARE),
    "one padding for two": (ints(p=[0, 0, 1, 1, 0, 0, 1, 1]) + "r = Pad(v, p)  a = Conv(r, w)  b = Conv(r, u)  y = Add(a, b)", SQUARE | {"u": [4, 4, 3, 3]}),
    "padded pooling": ("y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(v)", {}),
    "rectified pooling": ("r = Relu(v)  y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)", {}),
    "softmax over channels": ("y = Softmax<axis = 1>(v)", {}),
    "softmax of rows": ("f = Flatten(v)  y = Softmax(f)", {}),
    "nearest": ('s = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()  y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(v, , s)', {}),
    "corners": ('s = Constant<value_floats = [1.0, 1.0, 2.0, 1.5]>()  y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(v, , s)', {}),
    "cubic": ('s = Constant<value_floats = [1.0, 1.0, 2.0, 1.5]>()  y = Resize<mode = "cubic">(v, , s)', {}),
}  # fmt: skip


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(name, current):
    assert_agrees(*LAYERS[name], current)


def pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


@settings(max_examples=25, phases=[Phase.generate])
@given(pairs(1, 3), pairs(1, 2), pairs(0, 2), st.integers(1, 2), st.sampled_from([1, 2, 4]), st.booleans())
def test_convolutions(current, kernel, strides, pads, dilation, groups, is_transposed):
    options = f"strides = {strides}, dilations = {[dilation] * 2}, pads = {pads * 2}, group = {groups}"
    nodes = f"y = {'ConvTranspose' if is_transposed else 'Conv'}<{options}>(v, w, b)"
    assert_agrees(nodes, {"w": [4, 4 // groups, *kernel], "b": [4]}, current)


def test_each_pass_shows_a_graph_before_and_after():
    for target in (OPENCV, TENSORFLOW_1_13):
        for step in (step for each in target.passes for step in steps_of(each).values()):
            assert "before:" in function_of(step).__doc__ and "after:" in function_of(step).__doc__


def check_opencv(module, shape, folder, runtimes, **options):
    """Converts it, and compares a plain client with PyTorch on other images."""
    module, other = settled(module, shape), images(3, shape)
    report = bundle(module, (images(2, shape),), folder / "b", runtimes, target="opencv", **options)
    assert f"verified frozen_model.pb in OpenCV {cv2.__version__}" in str(report)
    name = report.manifest.contract.output_names[0].removesuffix(":0")
    actual = in_opencv((folder / "b/frozen_model.pb").read_bytes(), other.numpy(), name)
    assert_close(actual, module(other).detach().numpy(), 2e-3)
    return report


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.GroupNorm(3, 6), nn.SiLU())
        self.low = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(6, 4, 3, padding=1), nn.GroupNorm(4, 4), nn.ReLU())
        self.up = nn.Sequential(nn.ConvTranspose2d(4, 4, 2, 2), nn.GroupNorm(1, 4))
        self.head = nn.Sequential(nn.Conv2d(10, 2, 1), nn.AdaptiveAvgPool2d((5, 7)))

    def forward(self, x):
        x = self.down(x)
        return self.head(torch.cat([x, self.up(self.low(x))], 1))


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_u_net_takes_and_gives_blobs(channels_last, current, tmp_path):
    torch.manual_seed(0)
    report = check_opencv(UNet(), (3, 8, 12), tmp_path, [current], channels_last=channels_last)
    assert list(report.manifest.blobs.values()) == ([[8, 12, 3], [5, 7, 2]] if channels_last else [])
    assert "no NaN or infinity" in str(report)
    assert [verdict.is_opencvs for verdict in current.replay(tmp_path / "b")] == [False, True]


def test_a_layer_that_opencv_misreads_fails_the_verification(current, tmp_path, monkeypatch):
    monkeypatch.setattr("conversion.graph.passes.opencv.layers.convolution.by_space_to_batch", lambda layer: None)
    monkeypatch.setitem(vars(OPENCV), "limits", [])
    with pytest.raises(VerificationError, match=r"(?s)FAILED frozen_model.pb in OpenCV.*OpenCV misreads"):
        module = nn.Conv2d(3, 2, 3, padding=2, dilation=2)
        bundle(module, (torch.randn(2, 3, 6, 8),), tmp_path / "b", [current], target="opencv")


def test_what_it_cannot_run_is_refused_by_module(current, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Sequential(nn.Flatten(2), nn.Linear(48, 2)))
    with pytest.raises(Unsupported, match=r"(?s)OpenCV cannot run this model.*only images, of 4 axes.* in 1\.0"):
        bundle(module, (torch.randn(2, 3, 6, 8),), tmp_path / "b", [current], target="opencv")
    assert not (tmp_path / "b").exists()


def test_the_reports_client_labels_images(trained, shapes, warm, tmp_path):
    printed = ok("convert", trained, "--out", tmp_path / "b", "--target", "opencv", *warm)
    assert printed.count("in OpenCV") == 1 + len(warm) // 2
    files = [shapes / name / "0.png" for name in SHAPES]
    [labels] = json.loads(script(sys.executable, "run_samples.py", tmp_path / "b", "--", *files))
    assert labels["opencv"] == SHAPES
    assert "OpenCV" in ok("inspect", tmp_path / "b").partition("Nothing in it stops")[2].splitlines()[0]


def test_inspect_says_which_consumers_run_an_onnx_file(tmp_path):
    model, _ = model_of("float[5,N,2]", "y = GRU<hidden_size = 3>(x, w, r)", {"w": [1, 9, 2], "r": [1, 9, 3]})
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [5, 1, "N", 3]))
    onnx.save(model, tmp_path / "gru.onnx")
    printed = ok("inspect", tmp_path / "gru.onnx")
    assert "Nothing in it stops TensorFlow 1.13, TensorFlow 1.15, current TensorFlow, TensorFlow Lite" in printed
    assert "OpenCV cannot run it:" in printed


@pytest.mark.sweep
@pytest.mark.parametrize("name", [*sorted(set(PLAIN) - {"vgg11", "wide_resnet50_2"}), "shufflenet_v2_x0_5"])
def test_torchvision_classifier(name, current, tmp_path):
    torch.manual_seed(0)
    options = {"init_weights": False, "aux_logits": False} if name in ("googlenet", "inception_v3") else {}
    model = torchvision.models.get_model(name, num_classes=10, **options)
    check_opencv(model, (3, 96, 128), tmp_path, [current])
