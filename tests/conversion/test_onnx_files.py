"""ONNX files that cannot be exported again: their sizes fixed, cut at tensors, and with Ifs that differ in rank."""

import numpy as np
import onnx
import pytest

import tf_runtime
from tests.conversion.parity import assert_close
from tests.conversion.test_lowering import model
from tests.support import ok, refused
from tf_runtime import InputError

CHAIN = """g (float[N,T] x, int64[N,T] mask) => (float[N] y) {
    bounded = Tanh(x)
    weights = Cast<to = 1>(mask)
    masked = Mul(bounded, weights)
    custom = mine.Unknown(masked)
    axes = Constant<value = int64[1] {1}>()
    y = ReduceSum<keepdims = 0>(custom, axes)
}"""
# As in Silero VAD: a sample rate chooses a path, and a squeeze of a free axis was exported as an If.
SQUEEZING = """g (float[N,T] x, int64 rate) => (y) {
    usual = Constant<value = int64 {16000}>()
    is_usual = Equal(rate, usual)
    y = If(is_usual) <
        then_branch = fast () => (z) {
            shape = Constant<value = int64[3] {0, -1, 32}>()
            frames = Reshape(x, shape)
            count = Shape<start = 1, end = 2>(frames)
            one = Constant<value = int64[1] {1}>()
            is_single = Equal(count, one)
            frame = If(is_single) <
                then_branch = squeeze () => (squeezed) { squeezed = Squeeze(frames, one) },
                else_branch = keep () => (kept) { kept = Identity(frames) }
            >
            z = Gemm<transB = 1>(frame, frame)
        },
        else_branch = slow () => (w) { w = Gemm<transB = 1, alpha = 3.0>(x, x) }
    >
}"""


@pytest.fixture
def convert(warm, tmp_path):
    def words(text, *options):
        onnx.save(model(text), tmp_path / "m.onnx")
        return ["convert", tmp_path / "m.onnx", "--out", tmp_path / "b", *warm, *options]

    return words


def shapes(result):
    return {spec["name"]: spec["shape"] for spec in result["contract"]["inputs"]}


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_sizes_are_fixed_at_the_examples(convert):
    text, given = CHAIN.replace("mine.Unknown", "Neg"), ["--input-shape", "3,7", "--json"]
    assert shapes(ok(*convert(text, *given, "--fixed-shape"))) == {"x:0": [3, 7], "mask:0": [3, 7]}
    result = ok(*convert(text, *given, "--input-shape", "3,7", "--dynamic-axes", "x=0:..9", "--dynamic-axes", "mask=0"))
    assert shapes(result) == {"x:0": [None, 7], "mask:0": [None, 7]}
    assert result["conditions"] == ["x.shape[0] <= 9"]
    assert "give them with --input-shape" in refused(*convert(text, "--fixed-shape"))
    assert "has shape [3]" in refused(*convert(text, "--input-shape", "3"))
    assert "fixes axis 1 of x" in refused(*convert(text.replace("N,T", "N,7"), "--dynamic-axes", "x=0,1"))


def test_a_graph_is_cut_before_or_after_an_unknown_operator(convert, current, tmp_path):
    x = noise(5, 4)
    assert list(shapes(ok(*convert(CHAIN, "--onnx-outputs", "bounded", "--json")))) == ["x:0"]
    assert_close(tf_runtime.load(tmp_path / "b", None, current).run({"x": x})["bounded:0"], np.tanh(x))

    ok(*convert(CHAIN, "--onnx-inputs", "bounded", "--onnx-outputs", "masked"))
    answers = tf_runtime.load(tmp_path / "b", None, current).run({"bounded": x, "mask": (x > 0).astype(np.int64)})
    assert_close(answers["masked:0"], x * (x > 0))

    assert "give an --example" in refused(*convert(CHAIN, "--onnx-inputs", "custom"))
    ok(*convert(CHAIN, "--onnx-inputs", "custom", "--input-shape", "2,3"))
    assert_close(tf_runtime.load(tmp_path / "b", None, current).run({"custom": x})["y:0"], x.sum(1))


def test_a_cut_that_makes_no_sense_is_refused(convert):
    assert "the nearest are masked" in refused(*convert(CHAIN, "--onnx-outputs", "masket"))
    assert "no output depends on masked" in refused(*convert(CHAIN, "--onnx-inputs=masked", "--onnx-outputs=bounded"))
    assert "does not show the type of custom" in refused(*convert(CHAIN, "--onnx-outputs", "custom"))


def test_an_if_whose_branches_differ_in_rank_keeps_the_one_that_works(convert, both, tmp_path):
    np.savez(tmp_path / "example.npz", noise(2, 32), np.array(16000))
    result = ok(
        *convert(SQUEEZING.replace("=> (y)", "=> (float[N,N] y)"), "--example", tmp_path / "example.npz", "--json")
    )
    assert "another rank" in result["notes"][0]
    assert any("path" in case for case in result["verdicts"][0]["shares"])  # the other sample rate was verified too
    for runtime in both:
        served, x, long = tf_runtime.load(tmp_path / "b", None, runtime), noise(3, 32), noise(3, 64)
        assert_close(served.run({"x": x, "rate": 16000})["y:0"], x @ x.T)
        assert_close(served.run({"x": long, "rate": 8000})["y:0"], 3 * long @ long.T)
        with pytest.raises(InputError, match="TensorFlow cannot run"):
            served.run({"x": long, "rate": 16000})
