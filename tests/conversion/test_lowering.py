"""The shape of the graphs that lowering makes, and what it refuses."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import parser
from torch import nn
from torch.nn import functional as F

import conversion
from conversion import graph as g
from conversion.lowering.registry import RULES
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import assert_close, bundle, check, operators
from tf_runtime import InputError


def model(text, opset=18):
    return parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "mine": 1]>\n{text}')


def settled(module):
    for layer in module.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                tensor.data.uniform_(0.5, 1.5)
    return module


def test_a_plain_network_is_its_layers_and_one_check(both, tmp_path):
    convolutions = [nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 8, 3, padding=1, groups=4)]
    rest = [nn.BatchNorm2d(8), nn.LocalResponseNorm(3), nn.Flatten(), nn.Linear(160, 5), nn.BatchNorm1d(5), nn.ReLU()]
    network = Fn(lambda layers, x: layers(x / 255), settled(nn.Sequential(*convolutions, *rest)))
    report = bundle(network, torch.rand(2, 3, 8, 10) * 255, tmp_path / "b", both, channels_last=True)
    counts = operators((report.bundle / "frozen_model.pb").read_bytes())
    del counts["Const"]
    layers = {"Conv2D": 1, "DepthwiseConv2dNative": 1, "MatMul": 1, "BiasAdd": 3, "Relu": 2, "LRN": 1}
    input_check = {"Sum": 1, "IsFinite": 1, "Cast": 2, "FloorMod": 1, "Sub": 1}
    assert counts == {"Placeholder": 1, "Reshape": 1, "EnsureShape": 1, **layers, **input_check}


def test_nothing_is_folded_into_a_layer_that_has_another_user(both):
    def forward(conv, norm, x):
        y = conv(x)
        return norm(y), y

    assert (
        check(Fn(forward, nn.Conv2d(3, 4, 1), settled(nn.BatchNorm2d(4))), (torch.randn(2, 3, 4, 5),), both)["Conv2D"]
        == 1
    )


def test_a_text_line_recogniser_has_free_batch_and_width(both):
    def forward(convolutions, lstm, dense, x):
        return dense(lstm(convolutions(x).flatten(1, 2).permute(2, 0, 1))[0]).log_softmax(2)

    layers = [
        nn.Conv2d(1, 4, 3, 1, 1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 3, 1, 1),
        nn.MaxPool2d(2, (2, 1), (0, 1)),
    ]
    network = Fn(forward, nn.Sequential(*layers), nn.LSTM(24, 8, 2, bidirectional=True), nn.Linear(16, 11))
    others = [(torch.randn(batch, 1, 16, width),) for batch, width in [(1, 9), (3, 50), (5, 201)]]
    counts = check(network, (torch.randn(1, 1, 16, 32),), both, others, dynamic_axes={"inputs_0": [0, 3]})
    assert counts["StatelessWhile"] == 4


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.GRU(4, 5, 2, batch_first=True, bidirectional=True),
        lambda: nn.RNN(4, 5, nonlinearity="relu", bias=False, batch_first=True),
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1),
    ],
    ids=["gru", "rnn", "transformer"],
)
def test_sequence_layers_take_any_length(layer, both):
    others = [(torch.randn(3, 1, 4),), (torch.randn(1, 17, 4),)]
    check(
        Fn(lambda inner, x: inner(x), layer()), (torch.randn(2, 6, 4),), both, others, dynamic_axes={"inputs_0": [0, 1]}
    )


def test_torch_cond_takes_both_branches(both):
    network = Fn(lambda dense, x: torch.cond(x.sum() > 0, lambda v: dense(v), lambda v: v.cos(), (x,)), nn.Linear(3, 3))
    assert check(network, (torch.randn(2, 3),), both, [(torch.rand(4, 3),), (-torch.rand(1, 3),)])["StatelessIf"] == 1


CONTROL_FLOW = {
    "nested": """g (float[N,3] x, int64 n) => (float[N,3] y, float[T,N,3] all) {
        go = Constant<value = bool {1}>()
        y, all = Loop(n, go, x) <body = b (int64 i, bool c, float[N,3] v) => (bool d, float[N,3] w, float[N,3] s) {
            two = Constant<value = int64 {2}>()  odd = Mod(i, two)  which = Cast<to = 9>(odd)
            w = If(which) <then_branch = t () => (float[N,3] a) { a = Add(v, x) },
                           else_branch = e () => (float[N,3] m) { m = Mul(v, x) }>
            d = Identity(c)  s = Neg(w) }> }""",
    "growing": """g (float[N,3] x, int64 n) => (float[M,3] y) {
        go = Constant<value = bool {1}>()
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[K,3] v) => (bool d, float[L,3] w) {
            w = Concat<axis = 0>(v, x)  size = Size(w)
            most = Constant<value = int64 {20}>()  d = Less(size, most) }> }""",
    "backwards scan": """g (float[N,3] x, int64 n) => (float[N] total, float[N,3] y) {
        zero = ReduceMax<keepdims = 0, axes = [1]>(x)
        total, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1],
            body = b (float[N] s, float[N] v) => (float[N] t, float[N] u) {
                t = Add(s, v)  u = Mul(t, v) }>(zero, x) }""",
}


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_control_flow_matches_onnx_runtime(name, both):
    proto = model(CONTROL_FLOW[name], opset=16)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    for runtime in both:
        runtime.open(conversion.lower(proto).SerializeToString())
        for batch, steps in [(2, 5), (1, 1), (4, 2)]:
            feeds = {"x": np.random.default_rng(0).normal(size=[batch, 3]).astype(np.float32), "n": np.array(steps)}
            for actual, wanted in zip(
                runtime.run(feeds, [v.name for v in proto.graph.output]), session.run(None, feeds), strict=True
            ):
                assert_close(actual, wanted)


def test_tensors_keep_their_onnx_names():
    graph_def = conversion.lower(
        model('g (float[N] "in:0") => (float[N] "/out") { hidden = Tanh("in:0")  "/out" = Sin(hidden) }')
    )
    assert [node.name for node in graph_def.node] == ["in", "hidden", "t/out"]


def test_all_operators_without_a_rule_are_refused_at_once_by_module_path(both, tmp_path, monkeypatch):
    monkeypatch.delitem(RULES, ("", "Tanh"))
    monkeypatch.delitem(RULES, ("", "GridSample"))
    network = nn.Sequential(nn.Tanh(), nn.Sequential(nn.Tanh(), Fn(lambda x: F.grid_sample(x, x, align_corners=True))))
    with pytest.raises(conversion.Unsupported) as refusal:
        bundle(network, torch.randn(2, 2, 2, 2), tmp_path / "b", both)
    assert "ai.onnx::GridSample in 1.1\n  ai.onnx::Tanh in 0, 1.0\n" in str(refusal.value)
    assert f"torch.grid_sampler at {__file__}:" in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_a_user_can_add_a_rule(current, monkeypatch):
    monkeypatch.setitem(RULES, ("mine", "Ramp"), [])
    proto = model("g (float[N] x) => (float[N] y) { y = mine.Ramp<slope = 3.0>(x) }")

    @conversion.lowers("Ramp", domain="mine")
    def ramp(x, /, *, slope=1.0):
        return g.maximum(x, 0) * slope

    current.open(conversion.lower(proto).SerializeToString())
    assert current.run({"x": [-1.0, 2.0]}, ["y"])[0].tolist() == [0, 6]
    with pytest.raises(ValueError, match="already has a rule"):
        conversion.lowers("Ramp", domain="mine")(ramp)


@pytest.mark.parametrize(
    ("text", "opset", "cause"),
    [
        ("g (float[2] x) => (float[2] y) { y = Elu<gamma = 2.0>(x) }", 18, "gamma"),
        ("g (float[2] x) => (float[2] y) { y = Relu(x) }", 99, "opset 99"),
        ("g (string[2] x) => (string[2] y) { y = Identity(x) }", 18, "type string"),
        ("g (float[2] x, int64[1] a) => (float y) { y = ReduceSum(x, a) }", 18, "computes when it runs"),
        ("g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }", 18, "random"),
        (
            'g (float[2] x) => (float[2] y) { y = mine.F(x) }\n<domain: "mine">F (a) => (b) { b = mine.F(a) }',
            18,
            "nested past",
        ),
    ],
)
def test_what_cannot_be_right_is_refused(text, opset, cause):
    with pytest.raises(InputError, match=cause):
        conversion.lower(model(text, opset))


def test_a_deep_model_needs_no_deep_recursion():
    nodes = [onnx.helper.make_node("Tanh", [f"v{index}"], [f"v{index + 1}"]) for index in range(5000)]
    ends = [[onnx.helper.make_tensor_value_info(name, 1, ["N"])] for name in ("v0", "v5000")]
    assert len(conversion.lower(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", *ends))).node) == 5001


def test_free_axes_with_one_name_need_not_be_equal(current):
    text = "g (float[1,1,S,S] x) => (float[1,N] y) { p = MaxPool<kernel_shape = [2, 2]>(x)  y = Flatten(p) }"
    current.open(conversion.lower(model(text)).SerializeToString())
    assert current.run({"x": np.zeros([1, 1, 3, 6])}, ["y"])[0].shape == (1, 10)


@pytest.mark.parametrize(("padding", "shifts"), [(0, 0), (1, 1)])
def test_an_input_shift_folds_only_where_there_is_no_padding(padding, shifts, both):
    network = Fn(
        lambda conv, x: conv((x - torch.tensor([1.0, 2, 3])[:, None, None]) / 4), nn.Conv2d(3, 4, 3, padding=padding)
    )
    counts = check(network, (torch.randn(2, 3, 5, 6),), both)
    assert (counts["Sub"], counts["RealDiv"], counts["BiasAdd"]) == (shifts, 0, 1)


@pytest.mark.parametrize("rank", [2, 3])
def test_two_paddings_before_a_convolution_both_count(rank, both):
    def forward(first, lopsided, centred, strided, x):
        y = first(x)
        twice = F.pad(F.pad(y, (1, 0)), (0, 0, 0, 2))
        return lopsided(y), centred(F.pad(y, (0, 1, 2, 0))), centred(twice), strided(F.pad(y, (2, 1)))

    conv = getattr(nn, f"Conv{rank}d")
    lopsided = conv(6, 6, (2, 4, 1)[:rank], padding="same", groups=6, bias=False)
    network = Fn(forward, conv(3, 6, 1), lopsided, conv(6, 2, 3, 1, 1), conv(6, 2, 3, 2, 1))
    example, other = torch.randn(2, 3, *(7, 8, 9)[:rank]), torch.randn(1, 3, *(4, 9, 5)[:rank])
    check(network, (example,), both, [(other,)], dynamic_axes={"inputs_0": [0, *range(2, 2 + rank)]})


def test_narrow_groups_share_convolutions_and_their_batch_norm_folds(both):
    network = settled(nn.Sequential(nn.Conv2d(40, 20, 3, groups=5), nn.BatchNorm2d(20), nn.ReLU()))
    counts = check(network, (torch.randn(2, 40, 5, 6),), both)
    assert (counts["Conv2D"], counts["BiasAdd"], counts["Mul"], counts["AddV2"]) == (2, 2, 0, 0)


@pytest.mark.parametrize("target", ["1.15", "current"])
def test_channels_that_are_padded_before_a_convolution(target, current):
    def widened(first, second, x):
        return second(nn.functional.pad(first(x), [0, 0, 0, 0, 1, 2])).relu()

    check(Fn(widened, nn.Conv2d(3, 4, 1), nn.Conv2d(7, 5, 3)), (torch.randn(2, 3, 6, 7),), [current], target=target)
