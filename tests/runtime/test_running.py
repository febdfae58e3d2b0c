"""A graph's shortcuts, for calls that repeat and for large weights, change no answer and no error."""

import subprocess
import sys

import numpy as np
import pytest
from tensorboard.compat.proto.graph_pb2 import GraphDef

from tests.runtime.graphs import FLOAT, INT64, STRING, constant, node
from tests.support import ROOT
from tf_runtime import InputError

WEIGHTS = np.random.default_rng(0).random([128, 8200], np.float32)  # past MAX_EXAMINED_BYTES


def placeholder(name, dtype, *shape):
    return node(name, "Placeholder", dtype=dtype, shape={"shape": {"dim": [{"size": size} for size in shape]}})


def one_value(name, *shape):
    tensor = {"dtype": FLOAT["type"], "tensor_shape": {"dim": [{"size": size} for size in shape]}, "float_val": [2]}
    return node(name, "Const", dtype=FLOAT, value={"tensor": tensor})


def graph_def():
    return GraphDef(
        node=[
            placeholder("x", FLOAT, -1, 128),
            placeholder("rows", INT64, -1),
            placeholder("words", STRING, -1),
            constant("weights", WEIGHTS),
            constant("small", WEIGHTS[:2]),
            {**constant("waiting", WEIGHTS), "input": ["^small"]},
            one_value("twos", 1, 1),
            node("product", "MatMul", "x", "weights", T=FLOAT),
            node("doubled", "Mul", "weights", "twos", T=FLOAT),
            node("picked", "Gather", "weights", "rows", Tparams=FLOAT, Tindices=INT64),
            node("echo", "Identity", "words", "^weights", T=STRING),
        ]
    )


@pytest.fixture(params=[True, False], ids=["served", "examined"])
def runs(request, both, tf1_13):
    """For each TensorFlow, a function of feeds and fetches."""

    def runner(child):
        handle = child.load(graph_def().SerializeToString(), optimised=request.param)
        return lambda feeds, *fetches: child.run(feeds, fetches, handle)

    return [runner(child) for child in [*both, tf1_13]]


def test_each_repeat_gives_its_own_answer(runs):
    for run in runs:
        for batch in (1, 3, 0, 2):
            x, rows = np.random.default_rng(batch).random([batch, 128]), list(range(batch + 1))
            for feeds in ({"x": x, "rows": rows}, {"rows": rows, "x": np.asfortranarray(x, np.float32)}):
                product, picked, doubled = run(feeds, "product", "picked", "doubled")
                np.testing.assert_allclose(product, x @ WEIGHTS, 1e-5)
                assert np.array_equal(picked, WEIGHTS[rows]) and np.array_equal(doubled, 2 * WEIGHTS)
            assert run({"words": ["é"] * batch + [b"\0"]}, "echo")[0].tolist() == ["é".encode()] * batch + [b"\0"]


def test_a_tensor_may_be_fed_and_fetched_or_named_twice(runs):
    for run in runs:
        for value in (1, 2):
            weights = np.full_like(WEIGHTS, value)
            fed, doubled, again = run({"weights": weights}, "weights", "doubled", "doubled:0")
            assert (fed == value).all() and (doubled == 2 * value).all() and (again == doubled).all()
            assert np.array_equal(run({}, "weights")[0], WEIGHTS)


def test_a_repeat_that_fails_says_where_and_what_the_graph_takes(runs):
    for run in runs:
        for _ in range(2):
            run({"rows": [0]}, "picked")
            with pytest.raises(InputError, match=r"\(in picked\)\n  its inputs: x:0 .*, words:0 string \[\?\]\n"):
                run({"rows": [128]}, "picked")
            with pytest.raises(InputError, match=r"takes int64 \[\?\], but was fed int64 \[1,1\]"):
                run({"rows": [[0]]}, "picked")


def test_an_examined_graph_holds_its_large_weights_as_variables_of_the_same_type(both):
    for child in both:
        types, _ = child.call("describe", graph=child.load(graph_def().SerializeToString(), optimised=False))
        assert types["weights:0"] == ["float32", list(WEIGHTS.shape)] and types["product:0"][1] == [None, 8200]
        assert [dtype for dtype, _ in types.values()].count("resource") == 1


@pytest.mark.parametrize(
    ("modules", "unneeded"),
    [
        ("conversion.deployed.importing, conversion.deployed.keeping, conversion.deployed.classifiers", {"onnx"}),
        ("conversion.comparing.pipeline, conversion.comparing.page, torch_models.evaluation.supply", {"onnx", "torch"}),
    ],
)
def test_old_graphs_are_read_without_the_converters_libraries(modules, unneeded):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], cwd=ROOT)
    assert not unneeded & set(loaded.decode().split())
