"""The passes that save work, on random graphs of the kinds that they change, against ONNX's own evaluator."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from tensorboard.compat.proto.types_pb2 import DT_FLOAT

import conversion
from tests.conversion.parity import assert_close, operators
from tests.conversion.test_passes import assert_computes, model_of


class Writer:
    """Collects the text of a graph, and the shapes of its weights."""

    def __init__(self, seed):
        self.random, self.lines, self.shapes, self.numbers = np.random.default_rng(seed), [], {}, itertools.count()

    def node(self, operator, *operands):
        self.lines.append(f"{(name := f'v{next(self.numbers)}')} = {operator}({', '.join(operands)})")
        return name

    def weights(self, *shape):
        self.shapes[name := f"w{next(self.numbers)}"] = shape
        return name

    def ints(self, *values):
        return self.node(f"Constant<value_ints = {list(map(int, values))}>")

    def reshape(self, x, *shape):
        return self.node("Reshape", x, self.ints(*shape))

    def transpose(self, x, *order):
        return self.node(f"Transpose<perm = {list(order)}>", x)

    def cut(self, x, axis, start, stop):
        return self.node("Slice", x, self.ints(start), self.ints(stop), self.ints(axis))

    def pick(self, x, axis, index):
        return self.node(f"Gather<axis = {axis}>", x, self.node(f"Constant<value_int = {index}>"))

    def dense(self, x, inputs, outputs):
        return self.node("Add", self.node("MatMul", x, self.weights(inputs, outputs)), self.weights(outputs))

    def toss(self):
        return self.random.random() < 0.5

    def check(self, x, y, runtimes):
        """Gives the operators of the graph."""
        model, feeds = model_of(x, "  ".join([*self.lines, f"y = Identity({y})"]), self.shapes)
        graph_def = conversion.lower(model)
        assert_computes(graph_def, model, feeds, runtimes, tolerance=1e-3)
        return operators(graph_def.SerializeToString())


def attention(w, x):
    """Two heads of four. The three projections are packed in one of the ways that libraries pack them."""
    packed = w.dense(x, 8, 24)
    match w.random.integers(3):
        case 0:
            parts = [w.reshape(w.cut(packed, 2, 8 * at, 8 * at + 8), 0, 0, 2, 4) for at in range(3)]
        case 1:
            parts = [w.pick(w.reshape(packed, 0, 0, 3, 2, 4), 2, at) for at in range(3)]
        case _:
            parts = [w.cut(w.reshape(packed, 0, 0, 2, 12), 3, 4 * at, 4 * at + 4) for at in range(3)]
    query, key, value = (w.transpose(part, 0, 2, 1, 3) for part in parts)
    scores = w.node("MatMul", query, w.transpose(key, 0, 1, 3, 2))
    shares = w.node("Softmax", w.node("Mul", scores, w.node("Constant<value_float = 0.02>")))
    return w.dense(w.reshape(w.transpose(w.node("MatMul", shares, value), 0, 2, 1, 3), 0, 0, 8), 8, 8)


def norm(w, x):
    return w.node("LayerNormalization", x, w.weights(8), w.weights(8))


def feed_forward(w, x):
    return w.dense(w.node("Gelu", w.dense(x, 8, 12)), 12, 8)


@pytest.mark.parametrize("seed", range(24))
def test_a_transformer_block_of_any_make(seed, both):
    w, x = Writer(seed), "x"
    for branch in (attention, feed_forward):
        x = w.node("Add", x, branch(w, norm(w, x))) if w.toss() else norm(w, w.node("Add", x, branch(w, x)))
    y = w.pick(x, int(w.random.choice([0, 1, 1, 1, 2])), int(w.random.choice([0, 1, -1])))
    if seed % 4 == 0:  # another user needs every token
        y = w.node("Add", y, w.node("ReduceMean<keepdims = 0>", x))
    counts = w.check("float[N,T,8]" if w.toss() else "float[N,5,8]", y, both)
    assert counts["MatMul"] == 6


def test_the_last_block_computes_the_picked_token_alone(current):
    w = Writer(0)
    x = w.node("Add", "x", attention(w, norm(w, "x")))
    y = w.pick(w.node("Add", x, feed_forward(w, norm(w, x))), 1, 0)
    model, feeds = model_of("float[1,5,8]", "  ".join([*w.lines, f"y = Identity({y})"]), w.shapes)
    graph_def = conversion.lower(model)
    current.open(graph_def.SerializeToString())
    products = current.run(feeds, [node.name for node in graph_def.node if node.op == "MatMul"])
    assert sorted(map(len, products)) == [1, 1, 1, 1, 5, 5]


@pytest.mark.parametrize("bounds", [[(0, 5), (3, 8)], [(0, 4), (0, 8)]])
def test_parts_that_overlap_leave_their_layer_whole(bounds, current):
    w = Writer(0)
    packed = w.dense("x", 3, 8)
    y = w.node("Concat<axis = 2>", *(w.node("Tanh", w.cut(packed, 2, *pair)) for pair in bounds))
    assert w.check("float[N,4,3]", y, [current])["MatMul"] == 1


def test_a_norm_leaves_tied_weights_tied():
    nodes = "h = MatMul(x, w)  n = LayerNormalization(h, s, b)  t = Transpose(w)  y = MatMul(n, t)"
    model, _ = model_of("float[N,3,400]", nodes, {"w": [400, 50], "s": [50], "b": [50]})
    assert conversion.lower(model).ByteSize() < 1.1 * 400 * 50 * 4


@pytest.mark.parametrize("seed", range(16))
def test_shuffles_fold_unless_something_needs_their_order(seed, both):
    w = Writer(seed)

    def convolution(x, inputs, outputs, groups=1):
        return w.node(f"Conv<group = {groups}>", x, w.weights(outputs, inputs // groups, 1, 1), w.weights(outputs))

    x = convolution("x", 3, 12)
    for _ in range(w.random.integers(1, 5)):
        groups, kept = int(w.random.choice([2, 3, 4])), int(w.random.integers(1, 11))
        x = w.reshape(w.transpose(w.reshape(x, 0, groups, 12 // groups, 4, 5), 0, 2, 1, 3, 4), 0, 12, 4, 5)
        if w.toss():
            x = w.node("Relu", w.node("Mul", convolution(x, 12, 12, groups=12), w.weights(12, 1, 1)))
        branch = w.node("Tanh", convolution(w.cut(x, 1, kept, 12), 12 - kept, 12 - kept))
        x = w.node("Concat<axis = 1>", w.cut(x, 1, 0, kept), branch)
    ends_in_a_layer = seed % 4 > 0
    counts = w.check("float[N,3,4,5]", convolution(x, 12, 2) if ends_in_a_layer else x, both)
    assert (counts["Transpose"] == 2) == ends_in_a_layer  # the input's and the output's


@pytest.mark.parametrize("seed", range(18))
def test_recurrent_layers_of_any_size_and_length(seed, both):
    """Sizes and lengths decide between the kernel, unrolling and the loop."""
    random = np.random.default_rng(seed)
    cell, gates = [("LSTM", 4), ("LSTM", 4), ("GRU", 3)][seed % 3]
    features, length = random.choice([2, 6, 13]), random.choice(["T", "T", "1", "4", "131"])
    direction, count = [("forward", 1), ("reverse", 1), ("bidirectional", 2)][random.integers(3)]
    options = f'hidden_size = 3, direction = "{direction}"' + f", linear_before_reset = {seed % 2}" * (cell == "GRU")
    nodes = f"all, last = {cell}<{options}>(x, w, r, b)  y = Add(all, last)"
    weights = {"w": [count, 3 * gates, features], "r": [count, 3 * gates, 3], "b": [count, 6 * gates]}
    model, feeds = model_of(f"float[{length},N,{features}]", nodes, weights)
    [wanted] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)  # older evaluators run forwards
    for runtime in both:
        runtime.open(conversion.lower(model).SerializeToString())
        assert_close(runtime.run(feeds, ["y"])[0], wanted)


@pytest.mark.parametrize("width", [40, 3000])
def test_integer_products_in_floats_are_exact_however_long(width, both):
    """With the longer rows, the sums pass 2 ** 24."""
    random = np.random.default_rng(0)
    weights, x = (
        random.integers(100, 128, [width, 5], np.int8),
        random.integers(200, 256, [3, width], np.uint8),
    )
    model, _ = model_of(f"uint8[N,{width}]", "y = MatMulInteger(x, w)", {})
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    graph_def = conversion.lower(model)
    assert all(node.attr["T"].type == DT_FLOAT for node in graph_def.node if node.op == "MatMul")
    for runtime in both:
        runtime.open(graph_def.SerializeToString())
        np.testing.assert_array_equal(runtime.run({"x": x}, ["y"])[0], x.astype(np.int32) @ weights, strict=True)


@pytest.mark.parametrize("values", [[-1, 1, 0.3], [0, 0, 0], [2, 3, 7], [-5, -1e-3, -2], [-0.7, 91, 45.2]])
def test_dynamic_quantisation_is_onnx_runtimes(values, both):
    """The first range puts both the zero point and the top on a tie."""
    nodes = "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)"
    model, feeds = model_of("float[3]", nodes, {})[0], {"x": np.array(values, np.float32)}
    [wanted] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for runtime in both:
        runtime.open(conversion.lower(model).SerializeToString())
        np.testing.assert_allclose(runtime.run(feeds, ["y"])[0], wanted, rtol=1e-6)


@pytest.mark.parametrize("cell, gates, length", [("LSTM", 4, "T"), ("GRU", 3, "T"), ("GRU", 3, "5")])
def test_recurrent_layers_take_an_empty_batch(cell, gates, length, both):
    weights = {"w": [1, 3 * gates, 2], "r": [1, 3 * gates, 3]}
    model, _ = model_of(f"float[{length},N,2]", f"y = {cell}<hidden_size = 3>(x, w, r)", weights)
    for runtime in both:
        runtime.open(conversion.lower(model).SerializeToString())
        assert runtime.run({"x": np.zeros([5, 0, 2], np.float32)}, ["y"])[0].shape == (5, 1, 0, 3)
