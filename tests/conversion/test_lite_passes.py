"""Each rewrite of Lite's target: that it acts, and that the standalone interpreter then gives ONNX's own answer."""

import collections
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.numpy_helper import to_array
from onnx.reference import ReferenceEvaluator

import conversion
from conversion.errors import Unsupported
from conversion.graph.lite.flatbuffer import from_bytes
from conversion.graph.lite.segment import CONTENT, LITE_MODEL
from conversion.graph.passes.driver import Sweep
from conversion.graph.serialise import valid_name
from conversion.graph.targets import LITE
from tests.conversion.parity import assert_close
from tests.conversion.test_node_suite import plain_cases
from tests.conversion.test_passes import IMAGE, VOLUME, model_of, steps_of
from tf_runtime import InputError
from tf_runtime.lite import LiteGraph
from tools import lite_operator_table

SEVEN = "float[N,2,3,2,3,2,3]"


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()  "


POOL = "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)"
GROUP_NORM = ints("f", 0, 2, -1) + """c = Conv(x, w)  flat = Reshape(c, f)  shape = Shape(c)
    one = Constant<value_floats = [1.0, 1.0]>()  zero = Constant<value_floats = [0.0, 0.0]>()
    n = InstanceNormalization(flat, one, zero)  u = Reshape(n, shape)  m = Mul(u, s)  a = Add(m, b)
    g = Sigmoid(a)  h = Mul(a, g)  j = Concat<axis = 1>(h, a)  y = Conv(j, v)"""  # fmt: skip
NORMED = (IMAGE, GROUP_NORM, {"w": [6, 4, 1, 1], "s": [6, 1, 1], "b": [6, 1, 1], "v": [2, 12, 1, 1]})

# The type of x, the nodes that compute y from it, and the shapes of their weights.
ROWS = {
    "split_large_depthwise": ("float[N,4,H,W]", "y = Conv<group = 4, strides = [2, 1], dilations = [2, 1], pads = [7, 3, 6, 2]>(x, w)", {"w": [4, 1, 7, 6]}),
    "convolve_as_is": (IMAGE, "y = Conv<group = 4, strides = [1, 2], dilations = [2, 1], pads = [1, 0, 2, 1]>(x, w)", {"w": [8, 1, 2, 3]}),
    "pool_volumes_in_two_steps": (VOLUME, "y = MaxPool<kernel_shape = [2, 3, 2], strides = [2, 1, 3]>(x)", {}),
    "pad_rectified_with_zeros": (IMAGE, "c = Conv(x, w)  d = Add(c, x)  r = Relu(d)  " + POOL, {"w": [4, 4, 1, 1]}),
    "pool_one_step_further": (IMAGE, "r = Conv(x, w, b)  " + POOL, {"w": [2, 4, 1, 1], "b": [2]}),
    "pad_after_transposing": (IMAGE, "y = Conv<pads = [1, 0, 2, 3]>(x, w)", {"w": [2, 4, 3, 3]}),
    "normalise_groups_channels_last": NORMED,
    "transpose_after_elementwise": NORMED,
    "scale_the_factor": NORMED,
    "broadcast_whole_rows": NORMED,
    "convolve_each_phase": ("float[N,4,H,W]", "y = ConvTranspose<strides = [2, 2]>(x, w)", {"w": [4, 3, 3, 4]}),
    "move_step_before_interleaving": (IMAGE, "t = ConvTranspose<strides = [2, 2], pads = [1, 0, 1, 1]>(x, w, b)  m = Mul(t, s)  y = Relu(m)", {"w": [4, 3, 3, 3], "b": [3], "s": [3, 1, 1]}),
    "add_the_two_sides_of_prelu": (IMAGE, "y = PRelu(x, s)", {"s": [4, 1, 1]}),
    "mirror_by_joining": (IMAGE, ints("p", 0, 0, 1, 3, 0, 0, 2, 0) + 'y = Pad<mode = "reflect">(x, p)', {}),
    "join_few_at_a_time": (IMAGE, "a = Abs(x)  r = Relu(x)  s = Sin(x)  y = Concat<axis = 1>(x, a, r, s, r, x, a)", {}),
    "unroll_or_loop": ("float[130,N,3]", "y = GRU<hidden_size = 1>(x, w, r)", {"w": [1, 3, 3], "r": [1, 3, 1]}),
    "expect_finite_images": (IMAGE, "y = AveragePool<kernel_shape = [2, 2]>(x)", {}),
    "spell_out_functions": (IMAGE, "y = Erf(x)", {}),
    "transform_by_products": ("float[N,7,2]", "y = DFT(x)", {}),
    "accumulate_by_doubling": (IMAGE, "a = Constant<value_int = 2>()  y = CumProd<reverse = 1, exclusive = 1>(x, a)", {}),
    "scatter_by_segments": ("float[4,3]", 'i = Constant<value = int64[3,1] {1, 3, 1}>()  y = ScatterND<reduction = "add">(x, i, u)', {"u": [3, 3]}),
    "spell_out_on_integers": ("int64[N,9]", "a = Abs(x)  s = Sign(x)  r = Relu(x)  t = Mul(a, s)  y = Add(t, r)", {}),
    "divide_int64_by_steps": ("int64[N,9]", ints("f", 10**17 + 3) + ints("d", -7) + "m = Mul(x, f)  y = Div(m, d)", {}),
    "narrow_types": ("int64[N,9]", ints("p", 5) + "y = Pow(x, p)", {}),
    "broadcast_fewer_axes": (SEVEN, "y = Less(x, w)", {"w": [2, 1, 2, 1, 2, 1]}),
    "transpose_fewer_axes": (SEVEN, "y = Transpose<perm = [6, 4, 2, 0, 5, 3, 1]>(x)", {}),
    "slice_many_axes_by_gathering": (SEVEN, ints("b", 1, -1) + ints("e", 3, -9) + ints("a", 2, 6) + ints("s", 1, -2) + "y = Slice(x, b, e, a, s)", {}),
    "gather_run_as_slice": (IMAGE, ints("i", 1, 2) + "y = Gather<axis = 1>(x, i)", {}),
    "multiply_fewer_axes": (SEVEN, "y = MatMul(x, w)", {"w": [3, 3, 4]}),
    "map_fewer_axes": (SEVEN, "y = Softmax(x)", {}),
    "reduce_fewer_axes": (SEVEN, ints("a", 1, 4) + "y = ReduceMean<keepdims = 0>(x, a)", {}),
    "count_collected": ("float[N,3]", """n = Constant<value_int = 3>()  go = Constant<value = bool {1}>()
        z, y = Loop(n, go, x) <body = b (int64 i, bool c, float[N,3] v) => (bool d, float[N,3] u, float[N,3] s) {
            d = Identity(c)  u = Add(v, x)  t = Tanh(u)  s = Identity(t) }>""", {}),
}  # fmt: skip
OWN = {name: step for each in LITE.passes for name, step in steps_of(each).items() if ".lite." in getattr(step, "function", step).__module__}  # fmt: skip


def content_of(model, target="lite"):
    graph_def = conversion.lower(model, target=target)
    return next(node for node in graph_def.node if node.op == LITE_MODEL).attr[CONTENT].s


def run(model, feeds, fetches=("y",)):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.tflite").write_bytes(content_of(model))
        return LiteGraph(Path(folder, "m.tflite"), []).run(feeds, fetches)


@pytest.mark.parametrize("name", ROWS)
def test_a_rewrite_acts_and_keeps_the_numbers(name, monkeypatch):
    model, feeds = model_of(*ROWS[name])
    model.opset_import[0].version = 26
    acted, replacement = [], Sweep.replacement

    def watched(sweep, tensor, context):
        if OWN[name] in sweep.rewrites and tensor.op in (OWN[name].operators or [tensor.op]):
            acted.append(OWN[name].function(tensor, context) is not None)
        return replacement(sweep, tensor, context)

    monkeypatch.setattr(Sweep, "replacement", watched)
    [actual] = run(model, feeds)
    assert any(acted)
    assert_close(actual, ReferenceEvaluator(model).run(None, feeds)[0].reshape(actual.shape))


def test_every_rewrite_has_a_row_and_shows_a_graph_before_and_after():
    assert OWN.keys() == ROWS.keys()
    assert all("before:" in step.function.__doc__ and "after:" in step.function.__doc__ for step in OWN.values())


@pytest.mark.parametrize("name", "Acos Acosh Asin Asinh Atan Atanh Cosh Erf Sinh Softplus Softsign Tan".split())  # noqa: SIM905
def test_a_function_keeps_its_digits_from_tiny_to_huge(name):
    sizes = np.concatenate([[0, 1, np.inf], np.geomspace(1e-20, 1e20, 400), np.linspace(0, 3, 200)])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)
    x = x[np.abs(x) < 1.5] if name == "Tan" else x  # at a pole, the rounding of x itself decides the digits
    function = getattr(torch, name.lower(), None) or getattr(torch.nn.functional, name.lower())
    wanted = function(torch.tensor(x).double()).float().numpy()
    np.testing.assert_allclose(run(model_of("float[N]", f"y = {name}(x)", {})[0], {"x": x})[0], wanted, 1e-5, 1e-37)


@pytest.mark.parametrize(("name", "function"), [("BitwiseAnd", np.bitwise_and), ("BitwiseOr", np.bitwise_or)])
def test_bits_are_combined_over_the_whole_range(name, function):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, [99, 2], np.int32)
    x[:3] = [[-(2**31), 2**31 - 1], [-1, -1], [2**31 - 1] * 2]
    model, _ = model_of("int32[N,2]", f"a, b = Split<axis = 1, num_outputs = 2>(x)  y = {name}(a, b)", {})
    assert_close(run(model, {"x": x})[0], function(x[:, :1], x[:, 1:]))


def conv_case(random):
    """A convolution and a pool, in any geometry."""
    kernel, stride, pool, step = random.integers(1, [5, 3, 5, 4]).tolist()
    pads, pool_pads = random.integers(3, size=4).tolist(), random.integers(pool, size=4).tolist()
    if random.random() < 0.5:
        pool, step, pool_pads = 3, 2, [1] * 4
    nodes = f"""r = Conv<strides = [{stride}, {stride}], pads = {pads}>(x, w, b)
        y = MaxPool<kernel_shape = [{pool}, {pool}], strides = [{step}, {step}], pads = {pool_pads}>(r)"""
    return random.integers(11, 17, 2), nodes, {"w": [3, 4, kernel, kernel], "b": [3]}


def depthwise_case(random):
    kernel, strides, dilations = random.integers([[4], [1], [1]], [[12], [3], [3]], [3, 2]).tolist()
    extents = (np.array(kernel) - 1) * dilations + 1
    pads = np.tile(extents // 2, 2) + random.integers(2, size=4) * random.integers(2)
    nodes = f"y = Conv<group = 4, strides = {strides}, dilations = {dilations}, pads = {pads.tolist()}>(x, w)"
    return random.integers(1, 9, 2), nodes, {"w": [4, 1, *kernel]}


def transposed_case(random):
    kernel, strides = random.integers(1, [[6], [4]], [2, 2]).tolist()
    nodes = f"y = ConvTranspose<strides = {strides}, pads = {random.integers(2, size=4).tolist()}>(x, w, b)"
    return random.integers(3, 7, 2), nodes, {"w": [4, 3, *kernel], "b": [3]}


def group_norm_case(random):
    return random.integers(1, 9, 2), *NORMED[1:]


def by_onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


@pytest.mark.parametrize("case", [conv_case, depthwise_case, transposed_case, group_norm_case])
def test_a_rearranged_layer_keeps_the_numbers_in_any_geometry(case):
    random = np.random.default_rng(0)
    for trial in range(40):
        (height, width), nodes, weights = case(random)
        model, _ = model_of("float[N,4,H,W]" if trial % 4 == 0 else f"float[N,4,{height},{width}]", nodes, weights)
        feeds = {"x": random.normal(size=[2, 4, height, width]).astype("f")}
        assert_close(run(model, feeds)[0], by_onnx_runtime(model, feeds)[0])


def test_group_norm_is_not_transposed():
    operators = [node.operator for node in from_bytes(content_of(model_of(*NORMED)[0])).nodes]
    assert operators.count("TRANSPOSE") == 2  # the input and the output


@pytest.mark.parametrize("cell", ["GRU", "LSTM"])
@pytest.mark.parametrize(
    ("sizes", "hidden", "lengths"),
    [
        ("T,N", 3, [1, 7, 8, 128, 139, 300]),
        ("131,N", 3, [131]),
        ("281,2", 3, [281]),
        ("70,N", 128, [70]),
        ("T,2", 600, [1, 17]),
    ],
)
def test_a_loop_takes_every_step_in_both_directions(cell, sizes, hidden, lengths, tmp_path):
    """The second sample ends early."""
    gates = hidden * {"GRU": 3, "LSTM": 4}[cell]
    nodes = ints("d", 1, 2) + f"""t = Shape<end = 1>(x)  e = Div(t, d)  n = Cast<to = 6>(e)
        o, h = {cell}<hidden_size = {hidden}, direction = "bidirectional">(x, w, q, b, n)  y = Add(o, h)"""  # fmt: skip
    nodes = f"k = Constant<value_float = {0.5 / hidden}>()  q = Mul(r, k)  {nodes}"  # or rounding would grow
    model, _ = model_of(f"float[{sizes},2]", nodes, {"w": [2, gates, 2], "r": [2, gates, hidden], "b": [2, 2 * gates]})  # fmt: skip
    content = content_of(model)
    assert "WHILE" in {node.operator for node in from_bytes(content).nodes}
    (tmp_path / "m.tflite").write_bytes(content)
    graph = LiteGraph(tmp_path / "m.tflite", [])
    for length in [*lengths, lengths[0]]:
        feeds = {"x": np.random.default_rng(length).normal(size=[length, 2, 2]).astype("f")}
        assert_close(graph.run(feeds, ["y"])[0], by_onnx_runtime(model, feeds)[0])


def test_a_short_layer_is_unrolled_for_a_fixed_batch_and_for_integers():
    def has_loop(batch, target):
        model, _ = model_of(f"float[30,{batch},2]", "y = LSTM<hidden_size = 128>(x, w, r)", {"w": [1, 512, 2], "r": [1, 512, 128]})  # fmt: skip
        return any(node.operator == "WHILE" for node in from_bytes(content_of(model, target)).nodes)

    assert [has_loop("N", target) for target in ("lite", "lite-compact", "lite-integer")] == [False, True, False]
    assert not has_loop(1, "lite-compact")


def test_a_slice_that_stops_at_0_is_empty():
    model, feeds = model_of(IMAGE, ints("z", 0) + ints("a", 2) + "y = Slice(x, z, z, a)", {})
    assert run(model, feeds)[0].shape == (3, 4, 0, 8)


def test_an_integer_past_32_bits_stops_a_kernel_that_has_only_those():
    model, _ = model_of(*ROWS["narrow_types"])
    for value in (100, 2**32 + 1):
        with pytest.raises(InputError, match="Division by 0"):
            run(model, {"x": np.full([1, 9], value)})


def test_weights_are_aligned_and_stored_once():
    model, _ = model_of("int64[N]", "e = Gather(w, x)  t = Transpose(w)  m = MatMul(e, t)  y = Add(m, c)", {"w": [99, 301], "c": [99]})  # fmt: skip
    content = content_of(model)
    assert len(content) < 1.1 * 99 * 301 * 4
    start = np.frombuffer(content, np.uint8).ctypes.data
    offsets = [value.data.ctypes.data - start for value in from_bytes(content).values() if value.data is not None]
    assert len(offsets) > 2 and not any(offset % 16 for offset in offsets)


def test_the_table_is_that_of_the_installed_interpreter():
    recorded = (lite_operator_table.TABLES / "lite.json").read_text().splitlines()[1:]
    assert lite_operator_table.table_text().splitlines()[1:] == recorded


def outcome(case):
    [(inputs, outputs), *_] = case.data_sets
    inputs, outputs = ([to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in each] for each in (inputs, outputs))  # fmt: skip
    graph = case.model.graph
    try:
        feeds = {valid_name(value.name): x for value, x in zip(graph.input, inputs, strict=False)}
        results = run(case.model, feeds, [valid_name(value.name) for value in graph.output])
    except InputError as error:
        return "refused" if isinstance(error, Unsupported) else "stops"
    alike = all(
        (a.dtype, a.shape) == (b.dtype, b.shape)
        and (np.allclose(a, b, case.rtol, 1e-5, equal_nan=True) if b.dtype.kind == "f" else np.array_equal(a, b))
        for a, b in zip(results, outputs, strict=True)
    )
    return "right" if alike else "wrong"


@pytest.mark.sweep
def test_of_onnxs_own_tests_none_is_wrong_but_for_float64():
    outcomes = {case.name: outcome(case) for case in plain_cases()}
    print(collections.Counter(outcomes.values()), [name for name, kind in outcomes.items() if kind == "stops"])
    assert not [name for name, kind in outcomes.items() if kind == "wrong" and "float64" not in name]
    assert list(outcomes.values()).count("right") > 0.8 * len(outcomes)
