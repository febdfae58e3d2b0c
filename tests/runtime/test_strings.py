"""Strings reach TensorFlow, the stored vectors and the comparison byte for byte."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from tensorboard.compat.proto.graph_pb2 import GraphDef

from tests.runtime.graphs import FLOAT, STRING, node
from tf_runtime import InputError
from tf_runtime.comparison import compare
from tf_runtime.vectors import Case, read_cases, write_cases

ECHO = GraphDef(
    node=[
        node("x", "Placeholder", dtype=STRING),
        node("inner", "Identity", "x", T=STRING),
        node("y", "Identity", "inner", T=STRING),
        node("length", "StringLength", "inner"),
        node("number", "Placeholder", dtype=FLOAT),
    ]
).SerializeToString()
STRINGS = arrays(
    object, array_shapes(min_dims=0, min_side=0, max_side=3), elements=st.binary().map(lambda s: s + b"\0")
)


@settings(max_examples=25)
@given(strings=STRINGS)
def test_any_rank_survives_the_child_and_the_vectors(strings, both, tmp_path_factory):
    path = tmp_path_factory.mktemp("vectors") / "vectors.npz"
    write_cases(path, [Case("one", {"x:0": strings})])
    stored = read_cases(path)[0].inputs["x:0"]
    for child in both:
        child.open(ECHO)
        echo, lengths = child.run({"x": stored}, ["y", "length"])
        assert (echo.dtype, echo.shape, echo.tolist()) == (object, strings.shape, strings.tolist())
        assert lengths.ravel().tolist() == [len(string) for string in strings.flat]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"a\0\0", b"a\0\0"),
        ("汉\0", b"\xe6\xb1\x89\0"),
        ([[b"\xff\0", "é"]], [[b"\xff\0", b"\xc3\xa9"]]),
        (np.array(["a", "bc"]), [b"a", b"bc"]),
        ([], []),
    ],
)
def test_bytes_and_text_are_fed_to_a_tensor_that_is_no_placeholder(value, expected, both):
    for child in both:
        child.open(ECHO)
        assert child.run({"inner": value}, ["y"])[0].tolist() == expected


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": 1.5}, "takes string any shape, but was fed float64"),
        ({"number": b"1"}, "takes float32 any shape, but was fed string"),
        ({"x": ["a", 1]}, "numbers or strings, not both"),
    ],
)
def test_numbers_and_strings_do_not_mix(feeds, message, current):
    current.open(ECHO)
    with pytest.raises(InputError, match=message):
        current.run(feeds, list(feeds))


def test_strings_are_compared_exactly():
    expected = np.array([b"cat", b"dog\0"], object)
    assert compare(expected.copy(), expected) == (0, None, 0)
    assert "differs in 1 of 2 values: at [1]" in compare(np.array([b"cat", b"dog"], object), expected).problem
    assert compare(np.array(b"1", object), np.array(b"1.0", object)).problem
    assert compare(np.zeros(2), expected).problem == "is float64 [2], but should be string [2]"
