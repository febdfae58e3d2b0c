"""Each pass: the operators that it takes away and adds, and that the numbers stay. A new pass is a row of `ROWS`."""

import collections
import os
import subprocess
import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import parser
from onnx.reference import ReferenceEvaluator

import conversion
from conversion.graph import targets
from conversion.graph.compatibility import obstacles
from conversion.graph.passes.bfloat16 import in_bfloat16
from conversion.graph.passes.driver import Graph, Rewrite, Sweep, rewrites, run_passes
from conversion.graph.serialise import serialise
from conversion.graph.targets import FORMAT_TARGETS, TARGETS, target_named
from conversion.graph.tensor import in_order
from conversion.lowering.walk import apply_rules
from tests.conversion.parity import assert_close, operators
from tests.support import CLIENTS
from tf_runtime import InputError


class Row(NamedTuple):
    """`nodes` compute y from x. Random weights are given as `name: shape`."""

    removed: str  # operators other than Const
    added: str
    x: str
    nodes: str
    weights: dict = {}
    given: tuple = ()  # rewrites of the same sweep that have to run first
    target: str = "1.15"


IMAGE, VOLUME = "float[N,4,6,8]", "float[N,4,5,6,7]"
DENSE, BIASED = {"w": [3, 5]}, {"w": [3, 5], "c": [5]}
DEPTHWISE = {"w": [4, 1, 3, 3]}
PADDING = "widths = Constant<value_ints = [0,0,1,0,0, 0,0,0,2,0]>()  p = Pad(x, widths)"

TOKENS = "float[N,4,3]"
GRU, LSTM = {"w": [1, 12, 3], "r": [1, 12, 4], "b": [1, 24]}, {"w": [1, 16, 3], "r": [1, 16, 4], "b": [1, 32]}
SHUFFLE = "s = Constant<value_ints = [0, 2, 2, 6, 8]>()  g = Reshape(v, s)  t = Transpose<perm = [0, 2, 1, 3, 4]>(g)  z = Constant<value_ints = [0, 4, 6, 8]>()  p = Reshape(t, z)"

ROWS = {
    "split_packed_layers": Row("StridedSlice StridedSlice", "MatMul Reshape", TOKENS, "v = MatMul(x, w)  a, b = Split<axis = 2, num_outputs = 2>(v)  y = Mul(a, b)", {"w": [3, 8]}),
    "fold_norms_into_layers": Row("", "AddV2", TOKENS, "n = LayerNormalization(x, s, b)  y = MatMul(n, w)", {**DENSE, "s": [3], "b": [3]}),
    "compute_picked_rows_only": Row("", "", TOKENS, "v = MatMul(x, w)  i = Constant<value_int = 2>()  y = Gather<axis = 1>(v, i)", DENSE),
    "fold_channel_shuffles": Row("Reshape Transpose Reshape", "", IMAGE, f"v = Conv(x, u)  {SHUFFLE}  y = Conv(p, w)", {"u": [4, 4, 1, 1], "w": [5, 4, 3, 3]}),
    "recognise_gelu": Row("RealDiv Erf AddV2 Mul Mul", "Gelu", IMAGE, "r = Constant<value_float = 1.4142135>()  o = Constant<value_float = 1.0>()  h = Constant<value_float = 0.5>()  d = Div(x, r)  e = Erf(d)  a = Add(e, o)  m = Mul(x, a)  y = Mul(m, h)"),
    "dequantise_before_layer": Row("Mul", "", TOKENS, "q, s, z = DynamicQuantizeLinear(x)  i = Cast<to = 3>(w)  p = MatMulInteger(q, i, z)  f = Cast<to = 1>(p)  t = Mul(s, c)  y = Mul(f, t)", BIASED),
    "lstm_as_one_kernel": Row("LSTM", "BlockLSTM", "float[5,N,3]", "y = LSTM<hidden_size = 4>(x, w, r, b)", LSTM),
    "unroll_over_time": Row("GRU", "Unpack Unpack ...", "float[5,N,3]", "y = GRU<hidden_size = 4, linear_before_reset = 1>(x, w, r, b)", GRU),
    "loop_over_blocks": Row("GRU", "Pad Pad StatelessWhile ...", "float[T,N,3]", "y = GRU<hidden_size = 4, linear_before_reset = 1>(x, w, r, b)", GRU),
    "split_gates_at_once": Row("StridedSlice StridedSlice", "Split", "float[N,6]", "a, b = Split<axis = 1, num_outputs = 2>(x)  y = Mul(a, b)"),
    "fuse_tanh_gelu": Row("Gelu", "Mul Square Mul AddV2 Mul Tanh AddV2 Mul Mul", "float[N,3]", 'v = Gemm(x, w, c)  y = Gelu<approximate = "tanh">(v)', BIASED, ("fold_bias_after_layer",), "current"),
    "fuse_hard_swish": Row("HardSwish", "Mul AddV2 Relu6 Mul", IMAGE, "v = Conv(x, w, b)  y = HardSwish(v)", {"w": [5, 4, 3, 3], "b": [5]}, ("fold_bias_after_layer",), "current"),
    "fold_scalar_into_earlier_layer": Row("Mul", "", TOKENS, "v = MatMul(x, w)  t = Transpose<perm = [0, 2, 1]>(x)  p = MatMul(v, t)  s = Constant<value_float = 0.3>()  y = Mul(p, s)", {"w": [3, 3]}),
    "merge_transposes_around_reshape": Row("Transpose", "", "float[2,5,6]", "t = Transpose<perm = [1, 0, 2]>(x)  a = Constant<value_ints = [5, 6, 2]>()  r = Reshape(t, a)  b = Constant<value_ints = [5, 2, 3, 2]>()  s = Reshape(r, b)  y = Transpose<perm = [1, 2, 0, 3]>(s)"),
    "fold_constants": Row("Mul", "", "float[N,3,5]", "n = LayerNormalization(w, c)  m = Mul(n, w)  y = Add(x, m)", BIASED, ("spell_out_layer_norm",)),
    "convolve_rows_as_images": Row("", "Reshape Reshape", "float[N,4,9]", "y = Conv<strides = [2]>(x, w)", {"w": [5, 4, 3]}),
    "split_groups": Row("", "StridedSlice StridedSlice Transpose Convolution ConcatV2", "float[N,40,5,6]", "y = Conv<group = 5>(x, w)", {"w": [10, 8, 3, 3]}),
    "split_3d_groups": Row("", "StridedSlice StridedSlice Transpose Convolution ConcatV2", "float[N,40,3,4,5]", "y = Conv<group = 2>(x, w)", {"w": [6, 20, 2, 2, 2]}, target="current"),
    "dilate_by_space_to_batch": Row("", "SpaceToBatchND BatchToSpaceND", IMAGE, "y = Conv<group = 4, dilations = [2, 2]>(x, w)", DEPTHWISE),
    "stride_depthwise_by_slicing": Row("", "StridedSlice", IMAGE, "y = Conv<group = 4, strides = [1, 2]>(x, w)", DEPTHWISE),
    "grow_depthwise_kernel": Row("", "", IMAGE, "y = Conv<group = 4, strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)", DEPTHWISE),
    "pad_once_before_conv3d": Row("Convolution", "Pad Conv3D", VOLUME, f"v = Conv(x, u)  {PADDING.replace('(x', '(v')}  y = Conv<pads = [1, 1, 1, 1, 1, 1]>(p, w)", {"u": [4, 4, 1, 1, 1], "w": [2, 4, 3, 3, 3]}),
    "choose_convolution_kernel": Row("Convolution", "Conv2D", IMAGE, "y = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)", {"w": [5, 4, 3, 3]}),
    "add_grouped_bias_apart": Row("BiasAdd", "AddV2", IMAGE, "v = Conv<group = 2>(x, w, b)  y = Relu(v)", {"w": [6, 2, 3, 3], "b": [6]}, target="current"),
    "dilate_transposed_kernel": Row("", "", IMAGE, "y = ConvTranspose<dilations = [2, 3]>(x, w)", {"w": [4, 3, 2, 3]}),
    "split_transposed_groups": Row("", "StridedSlice StridedSlice Transpose TransposedConvolution ConcatV2", "float[N,2,4,5]", "y = ConvTranspose<group = 2>(x, w)", {"w": [2, 1, 2, 2]}),
    "transpose_rows_as_images": Row("", "Reshape Reshape", "float[N,4,9]", "y = ConvTranspose<strides = [2]>(x, w)", {"w": [4, 5, 3]}),
    "choose_transposed_kernel": Row("TransposedConvolution", "Conv2DBackpropInput", "float[2,4,6,8]", "y = ConvTranspose<strides = [2, 3]>(x, w)", {"w": [4, 3, 2, 3]}),
    "spell_out_gelu": Row("Gelu", "Mul Erf AddV2 Mul Mul", IMAGE, "y = Gelu(x)"),
    "spell_out_hard_sigmoid": Row("HardSigmoid", "Mul AddV2 Relu6 Mul", IMAGE, "y = HardSigmoid<alpha = 0.3>(x)"),
    "spell_out_hard_swish": Row("HardSwish", "AddV2 Relu6 Mul Mul", IMAGE, "y = HardSwish(x)"),
    "spell_out_layer_norm": Row("LayerNorm", "Mean Sub Square Mean AddV2 Rsqrt Mul Mul AddV2", IMAGE, "t = Transpose<perm = [0, 2, 3, 1]>(x)  y = LayerNormalization(t, s, b)", {"s": [4], "b": [4]}),
    "loop_over_time": Row("GRU", "StatelessWhile TensorListStack ...", "float[T,2,3]", "y = GRU<hidden_size = 4, linear_before_reset = 1>(x, w, r, b)", GRU),
    "suppress_without_ties": Row("SuppressOverlaps", "NonMaxSuppressionV4 NonMaxSuppressionV4 ...", "float[1,1,9]", "k = Constant<value_ints = [5]>()  t = Constant<value_floats = [0.1]>()  y = NonMaxSuppression(b, x, k, t)", {"b": [1, 9, 4]}),
    "select_steep_leaky_relu": Row("LeakyRelu", "Less Mul SelectV2", IMAGE, "y = LeakyRelu<alpha = 3.0>(x)"),
    "flatten_high_rank_softmax": Row("", "Reshape Reshape", "float[N,2,3,2,3,4]", "y = Softmax(x)"),
    "tile_high_rank_broadcasts": Row("", "Tile", "float[2,1,2,1,2,1]", "y = Add(x, w)", {"w": [1, 3, 1, 3, 1, 3]}),
    "negate_by_multiplying": Row("Neg", "Mul", IMAGE, "y = Neg(x)"),
    "negate_comparisons_by_equality": Row("LogicalNot", "Equal", "float[N,3,5]", "b = Less(x, w)  y = Not(b)", DENSE),
    "floor_mod_by_truncation": Row("FloorMod", "Mod Less Greater LogicalAnd LogicalAnd LogicalOr AddV2 SelectV2", "float[N,3,5]", "y = Mod(x, w)", DENSE),
    "half_powers_as_roots": Row("Pow", "Sqrt Reciprocal", IMAGE, "e = Exp(x)  p = Constant<value_float = -0.5>()  y = Pow(e, p)"),
    "hide_padding_of_channels": Row("Pad", "PadV2", IMAGE, "v = Conv(x, u)  widths = Constant<value_ints = [0,1,0,0, 0,2,0,0]>()  p = Pad(v, widths)  y = Conv(p, w)", {"u": [4, 4, 1, 1], "w": [5, 7, 3, 3]}),
    "times_zero_as_difference": Row("Mul", "Sub", IMAGE, "z = Constant<value_float = 0.0>()  y = Mul(x, z)"),
    "flatten_high_rank_arg_extremes": Row("", "Reshape Reshape", "float[2,2,3,2,3,2]", "y = ArgMax<axis = 2, keepdims = 0>(x)"),
    "share_equal_weights": Row("", "", "float[N,40]", "v = MatMul(x, w)  t = Transpose(w)  y = MatMul(v, t)", {"w": [40, 50]}),
    "sum_large_maps_axis_by_axis": Row("", "Mean", "float[N,70,70,2]", "a = Constant<value_ints = [1, 2]>()  y = ReduceMean(x, a)"),
    "transpose_as_reshape": Row("Transpose", "Reshape", "float[N,1,5]", "y = Transpose<perm = [0, 2, 1]>(x)"),
    "merge_reshapes": Row("Reshape Reshape", "", "float[N,4,9]", "v = Conv(x, w)  y = MaxPool<kernel_shape = [2]>(v)", {"w": [5, 4, 3]}),
    "merge_pads": Row("Pad", "", VOLUME, f"{PADDING}  y = Pad(p, widths)"),
    "merge_transposes": Row("Transpose Transpose", "", "float[4,4]", "t = Transpose(x)  y = Mod(x, t)"),
    "transpose_before_scaling": Row("", "", IMAGE, "s = Mul(x, c)  y = Conv(s, w)", {"c": [4, 1, 1], "w": [5, 4, 3, 3]}),
    "fold_scale_after_layer": Row("RealDiv", "", "float[N,3]", "v = MatMul(x, w)  y = Div(v, c)", BIASED),
    "fold_bias_after_layer": Row("AddV2 Sub", "BiasAdd", "float[N,3]", "v = Gemm(x, w, c)  y = Sub(v, d)", {**BIASED, "d": [5]}),
    "fold_scale_before_layer": Row("Mul", "", "float[N,3]", "s = Mul(x, c)  y = MatMul(s, w)", {**DENSE, "c": [3]}),
    "fold_shift_before_layer": Row("Sub", "AddV2", IMAGE, "s = Sub(x, c)  y = Conv(s, w)", {"c": [4, 1, 1], "w": [5, 4, 3, 3]}, ("transpose_before_scaling",)),
    "move_step_through_reshape": Row("", "", "float[N,2,3]", "v = MatMul(x, w)  y = Relu(v)", DENSE),
    "move_step_into_parts": Row("", "Mul", "float[N,3]", "a = MatMul(x, w)  b = MatMul(x, u)  v = Concat<axis = 1>(a, b)  y = Mul(v, c)", {**DENSE, "u": [3, 2], "c": [7]}),
    "keep_non_finite": Row("", "IsNan SelectV2", IMAGE, "y = Relu(x)"),
    "refine_small_sigmoids": Row("", "Minimum Exp Abs Minimum Mul", IMAGE, "y = Sigmoid(x)"),
    "widen_types": Row("", "Cast Cast Cast", "uint16[N,3]", "y = Max(x, x)"),
    "state_data_format": Row("", "", IMAGE, "y = Conv(x, w)", {"w": [5, 4, 3, 3]}),
    "shield_last_bias": Row("", "Reshape", "float[N,3]", "y = Gemm(x, w, c)", BIASED),
}  # fmt: skip


def model_of(x, nodes, weights):
    """The model, and something to feed it."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 22]> g ({x} x) => (y) {{ {nodes} }}')
    random = np.random.default_rng(0)
    for name, shape in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(size=shape).astype("f"), name))
    described = model.graph.input[0].type.tensor_type
    values = 3 * random.normal(size=[size.dim_value or 3 for size in described.shape.dim])
    dtype = onnx.helper.tensor_dtype_to_np_dtype(described.elem_type)
    return model, {"x": (abs(values) if dtype.kind == "u" else values).astype(dtype)}


def function_of(step):
    return step.function if isinstance(step, Rewrite) else step


def steps_of(each):
    """The rewrites of a sweep, or a whole-graph pass itself, by name."""
    return {function_of(step).__name__: step for step in (each.rewrites if isinstance(each, Sweep) else [each])}


def operators_in(tensors):
    return collections.Counter(x.op for x in tensors if x.op not in ("Const", "Output"))


def assert_computes(graph_def, model, feeds, runtimes, tolerance=1e-4):
    with np.errstate(all="ignore"):
        [wanted] = ReferenceEvaluator(model).run(None, feeds)
    for runtime in runtimes:
        runtime.open(graph_def.SerializeToString())
        assert_close(runtime.run(feeds, ["y"])[0], wanted, tolerance)


@pytest.mark.parametrize("name", ROWS)
def test_a_pass_changes_the_operators_and_not_the_numbers(name, both):
    row = ROWS[name]
    target, (model, feeds) = target_named(row.target), model_of(row.x, row.nodes, row.weights)
    place = next(place for place, each in enumerate(target.passes) if name in steps_of(each))
    stage, steps = target.passes[place], steps_of(target.passes[place])
    inputs, outputs = apply_rules(model)

    def run(results, passes):
        return run_passes(Graph(results, target.operators, [inputs["x"]]), passes)

    results = run([outputs["y"]], [*target.passes[:place], Sweep(*(steps[other] for other in row.given))])
    before = in_order(results)
    results = run(results, [Sweep(steps[name]) if isinstance(stage, Sweep) else stage])
    after = in_order(results)
    assert set(after) - set(before) or set(before) - set(after), "the pass did nothing"
    removed, added = operators_in(before) - operators_in(after), operators_in(after) - operators_in(before)
    if row.added.endswith("..."):  # among others
        added = collections.Counter({operator: added[operator] for operator in row.added.split()[:-1]})
    assert (sorted(removed.elements()), sorted(added.elements())) == (
        sorted(row.removed.split()),
        sorted(row.added.removesuffix("...").split()),
    )

    [y] = run(results, target.passes[place + (not isinstance(stage, Sweep)) :])
    graph_def = serialise(inputs, {"y": y}, target.operators)
    assert not obstacles(graph_def, row.target)
    assert_computes(graph_def, model, feeds, both if row.target == "1.15" else both[:1])


def test_every_pass_has_a_row_and_shows_a_graph_before_and_after():
    targets = [t for t in (TARGETS | FORMAT_TARGETS).values() if t.name in ("1.15", "current")]  # others have own files
    steps = {name: step for t in targets for each in t.passes for name, step in steps_of(each).items()}
    assert steps.keys() == ROWS.keys()
    for step in [*steps.values(), in_bfloat16]:
        assert "before:" in function_of(step).__doc__ and "after:" in function_of(step).__doc__


def test_bfloat16_spares_the_last_layer(current):
    model, feeds = model_of("float[N,3]", "v = MatMul(x, w)  y = MatMul(v, u)", {**DENSE, "u": [5, 4]})
    inputs, outputs = apply_rules(model)
    results = run_passes(Graph([outputs["y"]], targets.CURRENT.operators), [in_bfloat16])
    assert [(x.op, x.dtype.name) for x in in_order(results) if x.inputs] == [
        ("Cast", "bfloat16"),
        ("MatMul", "bfloat16"),
        ("Cast", "float32"),
        ("MatMul", "float32"),
    ]
    assert_computes(serialise(inputs, {"y": results[0]}, targets.CURRENT.operators), model, feeds, [current], 0.03)


GROUPED = "s = Mul(x, c)  v = Conv<group = 2, pads = [1, 1, 1, 1], strides = [2, 1]>(s, w, b)  y = Relu(v)"


def test_current_tensorflow_convolves_groups_itself_with_or_without_onednn(current, tmp_path):
    model, feeds = model_of("float[N,80,6,8]", GROUPED, {"c": [80, 1, 1], "w": [6, 40, 3, 3], "b": [6]})
    old, new = (conversion.lower(model, target=target) for target in ("1.15", "current"))
    assert [operators(each.SerializeToString())["Conv2D"] for each in (old, new)] == [2, 1]
    assert obstacles(old) == obstacles(new, "current") == []
    assert [cause.partition(" (")[0] for cause in obstacles(new)] == ["Conv2D has no groups"]
    assert_computes(new, model, feeds, [current])

    (tmp_path / "graph.pb").write_bytes(new.SerializeToString())
    np.save(tmp_path / "x.npy", feeds["x"])
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "0"}  # as on most processors other than Intel's
    subprocess.run([sys.executable, CLIENTS / "run_x_to_y.py"], cwd=tmp_path, env=environment, check=True)
    assert_close(np.load(tmp_path / "y.npy"), ReferenceEvaluator(model).run(None, feeds)[0])


@pytest.mark.parametrize("target", ["1.13", "1.15", "current"])
def test_passes_enter_bodies_and_leave_outside_what_was_outside(target, both):
    """The body's dilated convolution is the first to need the free sizes, and the Gelu is outside the loop."""
    nodes = """n = Constant<value_int = 2>()  go = Constant<value = bool {1}>()
        g = Gelu(x)  t = Conv(g, u)
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[N,4,H,W] v) => (bool d, float[N,4,H,W] z) {
            d = Identity(c)  e = Conv<group = 4, dilations = [2, 2], pads = [2, 2, 2, 2]>(t, w)
            h = HardSwish(v)  z = Add(h, e) }>"""
    model, feeds = model_of("float[N,4,H,W]", nodes, {**DEPTHWISE, "u": [4, 4, 1, 1]})
    graph_def = conversion.lower(model, target=target)
    inside = {node.op for function in graph_def.library.function for node in function.node_def}
    assert {"SpaceToBatchND", "Relu6"} <= inside and not inside & {"Erf", "Conv2D"}
    assert_computes(graph_def, model, feeds, both if target == "1.15" else both[:1])


@pytest.mark.parametrize("is_rewrite", [True, False])
def test_a_pass_that_fails_names_itself(is_rewrite, monkeypatch):
    def careless(*_):
        return [][0]

    failing = Sweep(rewrites("Tanh")(careless)) if is_rewrite else careless
    monkeypatch.setitem(TARGETS, "1.15", replace(TARGETS["1.15"], passes=[failing]))
    with pytest.raises(IndexError) as failure:
        conversion.lower(model_of(IMAGE, "y = Tanh(x)", {})[0])
    assert failure.value.__notes__[0].startswith("in the pass careless")


def test_an_unknown_target_is_refused():
    with pytest.raises(InputError, match="there is no target 0.9; choose from 1.13, 1.15, current, opencv"):
        conversion.lower(model_of(IMAGE, "y = Tanh(x)", {})[0], target="0.9")


@pytest.mark.parametrize("seed", range(24))
def test_the_current_target_convolves_any_groups(seed, current):
    random = np.random.default_rng(seed)
    rank, groups = random.choice([1, 2, 2, 3]), random.choice([2, 3, 6])
    strides, dilations, kernel = random.integers(1, 3, [3, rank]).tolist()
    geometry = f"strides = {strides}, dilations = {dilations}, pads = {random.integers(3, size=2 * rank).tolist()}"
    sizes = ",".join(["H", "W", "D"][:rank] if seed % 2 else ["5", "6", "7"][:rank])
    nodes = f"v = Conv<group = {groups}, {geometry}>(x, w, b)  y = Relu(v)"
    model, feeds = model_of(f"float[N,6,{sizes}]", nodes, {"w": [12, 6 // groups, *kernel], "b": [12]})
    assert_computes(conversion.lower(model, target="current"), model, feeds, [current])
