"""A graph is right at every size that it accepts."""

import re
import warnings

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torchvision.models import swin_transformer as swin

import tf_runtime
import torch2pb
from conversion import lower
from conversion.fitting.stops import stop_unless
from conversion.sources.size_conditions import Axis, Condition
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import assert_close, bundle, check
from tests.conversion.test_lowering import model
from tests.support import ok, quick_and_swept, refused
from tf_runtime import InputError

IMAGE = {"inputs_0": [0, 2, 3]}


def rescaled(x):
    places = torch.arange(x.shape[3]).float()
    if x.shape[3] > 2048:
        places = places * 2048 / x.shape[3]
    return x * (places / 100).cos()


def nested(x):
    tall, large = x.shape[2] > x.shape[3], x.shape[2] > 500
    if tall:
        warnings.warn("portrait", stacklevel=1)
        if large:
            return -x
    return x + 0


def after_attention(x):  # the product has already asked whether the batch is 1, so the tracer adds no guard for the if
    y = x.transpose(1, 2) @ torch.ones(x.shape[3], 2)
    return y * 2 if x.shape[0] == 1 else y


def graded(x):
    if x.shape[3] > 40:
        return x * 3 if x.shape[3] > 20 else None
    if x.shape[3] > 20:
        return x * 2
    return x


# The model, and shapes on each side of its branches besides the example's, which is 2x2x6x10.
BRANCHES = {
    "h > w": (
        lambda x: (x.transpose(2, 3) if x.shape[2] > x.shape[3] else x)[:, :, 0].mean(-1),
        [(1, 9, 4), (3, 5, 5)],
    ),
    "w % 8": (lambda x: F.pad(x, (0, 1)).mean(3) if x.shape[3] % 8 else x.mean(3), [(1, 3, 64), (3, 3, 65)]),
    "w == 1": (lambda x: x + 1 if x.shape[3] == 1 else x, [(3, 4, 1), (1, 1, 1), (1, 1, 2)]),
    "n == 1": (after_attention, [(1, 4, 3), (7, 4, 3)]),
    "n == 2, as in the example": (lambda x: x.view(2, -1) + 1 if x.shape[0] == 2 else x.flatten(1), [(5, 4, 3)]),
    "n == 8": (lambda x: x + 1 if x.shape[0] == 8 else x, [(8, 3, 3), (9, 3, 3)]),
    "a constant": (lambda x: x * torch.tensor([2.0 if x.shape[3] > 99 else 3.0]), [(1, 1, 99), (1, 1, 100)]),
    "a ratio": (lambda x: x.flip(3) if x.shape[3] / x.shape[2] > 2.5 else x, [(1, 4, 10), (1, 4, 11)]),
    "nested": (nested, [(1, 501, 3), (1, 500, 3), (1, 501, 600)]),
    "three ways": (graded, [(1, 2, 20), (1, 2, 21), (1, 2, 40), (1, 2, 41)]),
    "large values at 1": (lambda x: x.clamp(-30, 30) if x.shape[0] == 1 else x * 1, [(1, 5, 5), (4, 5, 5)]),
}


@pytest.mark.parametrize(
    "name", quick_and_swept(BRANCHES, "h > w", "n == 1", "n == 2, as in the example", "three ways")
)
def test_a_branch_on_a_free_size_converts_both_ways(name, both):
    forward, shapes = BRANCHES[name]
    others = [(50 * torch.randn(n, 2, h, w),) for n, h, w in [(2, 6, 10), *shapes]]
    with warnings.catch_warnings(action="ignore"):
        assert check(Fn(forward), (torch.randn(2, 2, 6, 10),), both, others, dynamic_axes=IMAGE)["StatelessIf"]


def each_bit(x):
    for bit in range(4):
        if x.shape[3] // 2**bit % 2:
            x = x + bit + 1
    return x


# The model, and what its refusal has to say before the line of the branch.
OBSTACLES = {
    "too many": (each_bit, r"at most 8 variants.*needs .*\[3\]"),
    "too large": (lambda x: x * 2 if x.shape[3] > 10_000_000 else x, "too large to verify.*<= 10000000"),
    "another rank": (lambda x: x[0] if x.shape[3] > 99 else x, r"another type or rank.*\[3\] <= 99"),
    "a value": (lambda x: x if x.shape[3] < 99 or x.sum() > 0 else -x, r"cannot export that path.*\[3\] < 99"),
}


@pytest.mark.parametrize("name", OBSTACLES)
def test_a_branch_that_cannot_be_converted_is_refused_with_its_condition_and_line(name, current, tmp_path):
    forward, message = OBSTACLES[name]
    with pytest.raises(InputError, match=rf"(?s){message}.*test_sizes\.py:\d+: .*if "):
        bundle(Fn(forward), torch.randn(2, 2, 6, 10), tmp_path / "b", [current], IMAGE)
    assert not list(tmp_path.iterdir())


def test_a_variant_that_fixes_a_free_size_is_refused(current, tmp_path):
    module = Fn(lambda x: x * int(x.shape[2]) if x.shape[3] > 99 else x)
    with pytest.raises(InputError, match=r"variants|tied"):
        bundle(module, torch.randn(2, 2, 6, 10), tmp_path / "b", [current], IMAGE)


def test_a_branch_on_a_second_input_converts_even_without_verification(current, tmp_path):
    module = Fn(lambda x, y: x.sum(1) + (y.amax(1) if y.shape[1] <= 4 else y.mean(1)))
    axes = {"inputs_0": [0], "inputs_1": [0, 1]}
    bundle(module, (torch.randn(2, 3), torch.randn(2, 10)), tmp_path / "b", [current], axes, verify=False)
    assert_accepts(tmp_path / "b", module, [[(3, 3), (3, 4)], [(1, 3), (1, 5)]], [], [current])


def test_each_variant_stops_only_where_its_own_path_raises(both, tmp_path):
    def forward(x):
        if x.shape[1] <= 20:
            return x + 1
        if x.shape[1] % 2:
            raise ValueError("a long input has an even length")
        return x * 2

    report = bundle(Fn(forward), torch.randn(2, 9), tmp_path / "b", both, {"inputs_0": [0, 1]}, formats=["tflite"])
    assert report.manifest.conditions == ["inputs_0.shape[1] <= 20 or inputs_0.shape[1] % 2 == 0"]
    right = [[(1, 19)], [(3, 20)], [(1, 22)]]
    assert_accepts(tmp_path / "b", Fn(forward), right, [([(1, 21)], "requires")], both)
    assert_accepts(tmp_path / "b", Fn(forward), right, [([(1, 21)], ".")], both[:1], "tflite")
    session, x = onnxruntime.InferenceSession(tmp_path / "b/model.onnx"), np.full([1, 22], 3, np.float32)
    assert_close(session.run(None, {"inputs_0": x})[0], 2 * x)


def test_variants_share_their_weights(both, tmp_path):
    def forward(network, x):
        return network(F.pad(x, (0, 1)) if x.shape[3] % 2 else x).mean((2, 3)).sub(12).sigmoid()

    module = Fn(
        forward, nn.Sequential(nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3))
    ).eval()
    bundle(module, torch.randn(2, 64, 6, 7), tmp_path / "b", both, IMAGE)
    assert_accepts(tmp_path / "b", module, [[(1, 64, 5, 9)], [(3, 64, 7, 8)]], [], both)
    for name in ("frozen_model.pb", "model.onnx"):
        assert (tmp_path / "b" / name).stat().st_size < 1.2 * sum(weight.nbytes for weight in module.parameters())


def test_inner_layers_are_compared_in_a_model_with_variants(current, tmp_path):
    def forward(first, second, x):
        return 1 + 1e-9 * second(first(x if x.shape[0] < 5 else -x).relu())

    report = bundle(Fn(forward, nn.Linear(4, 8), nn.Linear(8, 3)), torch.randn(2, 4), tmp_path / "b", [current])
    assert report.manifest.verdicts[0].layers >= 2


def test_a_softmax_at_the_end_of_each_variant_is_known_as_one(current, tmp_path):
    module = Fn(lambda x: (x if x.shape[0] < 5 else -x).softmax(1))
    report = bundle(module, torch.randn(2, 3), tmp_path / "b", [current], labels=["a", "b", "c"])
    assert report.manifest.contract.scores.role == "probabilities"


def test_a_model_that_fixes_its_batch_converts_at_the_examples_size(current, tmp_path):
    module = Fn(lambda x: x.view(1, 3, 2))
    assert "the model itself fixes its batch size" in str(bundle(module, torch.randn(1, 6), tmp_path / "b", [current]))
    assert_accepts(tmp_path / "b", module, [[(1, 6)]], [([(2, 6)], "inputs_0")], [current])


def checked(x):
    if x.shape[3] % 2 or x.shape[2] > 100:
        raise ValueError("an even width, and no great height")
    return x.mean(2)


def logged(x):
    if x.shape[2] > x.shape[3] or x.shape[0] > 1000:
        warnings.warn("unusual", stacklevel=1)
    return x.tanh()


HARMLESS = {
    "a warning": logged,
    "a short cut at batch 1": lambda x: x[0].relu()[None] if x.shape[0] == 1 else x.relu(),
    "products": lambda x: x.flatten(2).transpose(1, 2) @ torch.ones(2, 3),
    "slices": lambda x: x[..., :8].sum(3) + x[:, :, :, -1],
    "pooling in one dimension": lambda x: F.max_pool1d(x[:, 0], 2, 2, 1),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_guards_cost_no_size(name, both):
    others = [(torch.randn(*shape),) for shape in [(1, 2, 6, 10), (1, 2, 1, 1), (3, 2, 40, 5), (1001, 2, 2, 3)]]
    with warnings.catch_warnings(action="ignore"):
        operators = check(Fn(HARMLESS[name]), (torch.randn(2, 2, 6, 10),), both, others, dynamic_axes=IMAGE)
    assert not operators["StatelessIf"]


def assert_accepts(folder, module, right, stopped, runtimes, format=None):
    for runtime in runtimes:
        served = tf_runtime.load(folder, format, runtime)
        names = [spec.name for spec in served.contract.inputs]
        for shapes in right:
            inputs = [torch.randn(shape) for shape in shapes]
            [actual] = served.run(dict(zip(names, [x.numpy() for x in inputs], strict=True))).values()
            assert_close(actual, module(*inputs).detach().numpy())
        for shapes, message in stopped:
            with pytest.raises(InputError, match=message):
                served.run({name: np.ones(shape, np.float32) for name, shape in zip(names, shapes, strict=True)})


def test_a_range_settles_a_branch_and_the_graph_stops_outside_it(both, tmp_path):
    axes, folder = {"inputs_0": {0: "batch", 3: (4, 2048)}}, tmp_path / "b"
    report = bundle(Fn(rescaled), torch.randn(2, 1, 1, 16), folder, both, axes, formats=["tflite"])
    assert "stops with an error unless inputs_0.shape[3] <= 2048" in str(report)
    right = [[(1, 1, 1, 4)], [(3, 1, 1, 2048)]]
    stopped = [([(1, 1, 1, 2049)], "shape_3_at_most_2048"), ([(1, 1, 1, 3)], "shape_3_at_least_4")]
    assert_accepts(folder, Fn(rescaled), right, stopped, both)
    assert_accepts(folder, Fn(rescaled), right, [(shapes, ".") for shapes, _ in stopped], both[:1], "tflite")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert session.run(None, {"inputs_0": np.ones([1, 1, 1, 9], np.float32)})[0].shape == (1, 1, 1, 9)
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"inputs_0": np.ones([1, 1, 1, 2049], np.float32)})


def test_ranges_on_the_command_line(warm, tmp_path):
    (tmp_path / "m.py").write_text("from tests.conversion.test_sizes import *\nbuild = lambda: Fn(rescaled)")
    words = [
        "convert",
        f"{tmp_path}/m.py:build",
        "--input-shape",
        "1,3,2,16",
        "--out",
        tmp_path / "b",
        "--dynamic-axes",
    ]
    result = ok(*words, "inputs_0=0,3:..2048", "--channels-last", "--input-names", "image", "--json")
    assert result["conditions"] == ["image.shape[2] <= 2048"]
    assert "size 16 in the example, outside its range" in refused(*words, "inputs_0=3:20..")


def test_where_pytorch_raises_the_graph_stops(both, tmp_path):
    bundle(Fn(checked), torch.randn(2, 1, 6, 10), tmp_path / "b", both, IMAGE)
    stopped = [([(1, 1, 6, 11)], "mod_2_equals_0"), ([(1, 1, 101, 10)], "at_most_100")]
    assert_accepts(tmp_path / "b", Fn(checked), [[(1, 1, 100, 2)]], stopped, both)


def test_a_branch_on_an_empty_batch_makes_the_graph_stop_there(current, tmp_path):
    module = Fn(lambda x: x.sum(0) if x.numel() else torch.ones(3))
    bundle(module, torch.randn(2, 3), tmp_path / "b", [current])
    assert_accepts(tmp_path / "b", module, [[(1, 3)]], [([(0, 3)], "requires")], [current])


EMPTY = {
    "convolutions": (nn.Sequential(nn.Conv2d(4, 5, 3), nn.ReLU(), nn.Conv2d(5, 6, 2, 2), nn.ReflectionPad2d(1)), 1),
    "another axis": (Fn(lambda a, b, x: b(a(x[:, :, 0])).permute(2, 0, 1), nn.Conv1d(4, 5, 3), nn.Conv1d(5, 2, 3)), 1),
    "two inputs": (Fn(lambda a, b, x, y: b(a(x + y)).flatten(0, 1), nn.Conv2d(4, 5, 3), nn.Conv2d(5, 2, 3)), 2),
    "no convolution": (nn.Sequential(nn.Flatten(1, 2), nn.TransformerEncoderLayer(10, 2, 8, batch_first=True)), 1),
}


@pytest.mark.parametrize("name", EMPTY)
def test_an_empty_batch_gives_empty_results(name, both):
    module, count = EMPTY[name]
    batches = [tuple(torch.randn(size, 4, 8, 10) for _ in range(count)) for size in (2, 0, 1)]
    check(module, batches[0], both, batches)


def test_an_empty_batch_still_meets_the_graphs_checks(current, tmp_path):
    module, shape = EMPTY["two inputs"][0], (4, 8, 10)
    bundle(module, (torch.randn(2, *shape), torch.randn(2, *shape)), tmp_path / "b", [current])
    assert_accepts(tmp_path / "b", module, [], [([(0, *shape), (1, *shape)], "cannot run")], [current])


@pytest.mark.parametrize(
    ("version", "depths"), [(1, [2, 2]), pytest.param(2, [2, 2, 2, 2], marks=pytest.mark.sweep)], ids=["v1", "v2"]
)
def test_swin_takes_any_height_and_width(version, depths, both):
    parts = {"block": swin.SwinTransformerBlockV2, "downsample_layer": swin.PatchMergingV2} if version == 2 else {}
    module = swin.SwinTransformer([2, 2], 8, depths, [2] * len(depths), [4, 4], num_classes=5, **parts)
    for weight in module.parameters():  # as initialised, attention hardly tells positions apart
        nn.init.normal_(weight, std=0.4)
    others = [(torch.randn(n, 3, h, w),) for n, h, w in [(1, 2, 3), (3, 8, 41), (1, 19, 7), (2, 64, 64), (1, 75, 90)]]
    operators = check(module, (torch.randn(2, 3, 40, 36),), both, others, dynamic_axes={"x": [0, 2, 3]})
    assert not operators["StatelessIf"]


def test_axes_that_the_trace_merged_must_be_equal(both, tmp_path):
    module = Fn(lambda x, y: (x + y).reshape(-1) * y.shape[0])
    bundle(module, (torch.randn(2, 3), torch.randn(2, 3)), tmp_path / "b", both)
    assert_accepts(tmp_path / "b", module, [[(1, 3), (1, 3)], [(5, 3), (5, 3)]], [([(4, 3), (1, 3)], "equals")], both)


def test_the_graph_stops_where_an_operator_would_raise(current, tmp_path):
    module = Fn(lambda x: x.view(-1, x.shape[1] // 4, 4).sum(2))
    bundle(module, torch.randn(2, 8), tmp_path / "b", [current], {"inputs_0": [0, 1]})
    assert_accepts(tmp_path / "b", module, [[(1, 4)], [(3, 12)]], [([(2, 5)], "requires|Reshape")], [current])


@pytest.mark.parametrize("saved", [False, True])
def test_an_exported_program_stops_where_pytorch_would_refuse_it(saved, warm, current, tmp_path):
    class Model(nn.Module):
        def forward(self, image):
            return (image if image.shape[1] > image.shape[2] else -image) @ torch.ones(image.shape[2], 2)

    auto = torch.export.Dim.AUTO
    shapes = [{0: torch.export.Dim("n", max=6), 1: auto, 2: auto}]
    program = torch.export.export(Model(), (torch.randn(2, 5, 3),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "m.pt2")
    torch2pb.convert(tmp_path / "m.pt2" if saved else program, out=tmp_path / "b")
    stopped = [([(7, 5, 3)], "at_most_6"), ([(2, 3, 5)], "requires")]
    assert_accepts(tmp_path / "b", Model(), [[(1, 9, 4)], [(6, 3, 2)]], stopped, [current])


CONDITIONS = [
    "size_0_0 // 3 * 2 != size_0_1 % 5 and -size_0_0 < -2",
    "(size_0_0 - 9) // 4 >= min(size_0_1, 2) - 3 or not size_0_1 > 7",
    "math.trunc(torch._sym_sqrt(size_0_0)) ** 2 <= math.floor(size_0_1 * 0.7)",
    "math.ceil(size_0_0 / size_0_1) % 2 == abs(round(size_0_1 / 4) - 1)",
]


@settings(max_examples=60)
@given(code=st.sampled_from(CONDITIONS), height=st.integers(1, 30), width=st.integers(1, 12))
def test_the_graph_computes_a_condition_as_python_does(code, height, width, current):
    import math

    import onnx_ir as ir

    holds = eval(code, {"math": math, "torch": torch, "size_0_0": height, "size_0_1": width})
    assert Condition(code).holds({Axis(0, 0): height, Axis(0, 1): width}) == holds
    graph = ir.from_proto(model("g (float[H,W] x) => (float[H,W] y) { y = Neg(x) }"))
    stop_unless(graph, graph.graph.inputs, [Condition(code)], str)
    current.open(lower(graph).SerializeToString())
    try:
        answered = bool(current.run({"x": np.ones([height, width])}, ["y"]))
    except InputError as error:
        answered = not re.search("requires", str(error))
    assert answered == holds
