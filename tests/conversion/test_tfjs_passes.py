"""Each rewrite that only TensorFlow.js's target has: that it acts, and that Node then gives ONNX's own answer."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from conversion.graph.passes.driver import Sweep
from conversion.graph.targets import TFJS
from conversion.lowering.walk import lower_with_contract
from conversion.writers.converted import Converted
from conversion.writers.tfjs.file import write_tfjs
from tests.conversion import test_lite_passes, test_passes
from tests.conversion.parity import assert_close
from tests.conversion.test_lite_passes import ints
from tests.conversion.test_passes import IMAGE, function_of, model_of, steps_of
from tf_runtime import InputError
from tools import tfjs_operator_table
from torch2pb_host.tfjs.node import in_node

SUPPRESSION = test_passes.ROWS["suppress_without_ties"]
ROWS = {
    "stride_dilated_by_slicing": (IMAGE, "y = Conv<strides = [1, 2], dilations = [2, 1], pads = [1, 0, 2, 1]>(x, w)", {"w": [3, 4, 2, 3]}),
    "stop_by_reshaping": (IMAGE, 's = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()  y = Resize<mode = "linear">(x, , s)', {}),
    "spell_out_division": ("int64[N,9]", ints("d", -2) + "y = Div(x, d)", {}),
    "round_to_even": ("int64[N,9]", "f = Cast<to = 1>(x)  h = Constant<value_float = 0.5>()  m = Mul(f, h)  y = Round(m)", {}),
    "next_float_by_adding": (SUPPRESSION.x, SUPPRESSION.nodes, SUPPRESSION.weights),
    "wrap_short_integers": ("int8[N,9]", "f = Constant<value = int8 {77}>()  m = Mul(x, f)  u = Cast<to = 2>(m)  a = Add(u, u)  y = Cast<to = 1>(a)", {}),
    "deny_any_exception": ("float[N,3]", "t = Constant<value_float = 99.0>()  m = Greater(x, t)  i = NonZero(m)  b = Cast<to = 9>(i)  y = ReduceMin(b)", {}),
    "scatter_into_zeros": ("float[4,3]", 'i = Constant<value = int64[3,1] {1, 3, 1}>()  y = ScatterND<reduction = "add">(x, i, u)', {"u": [3, 3]}),
    "find_last_by_sorting": ("float[N,3]", "i = ArgMax<axis = 1>(x)  u = Exp(x)  y = ScatterND(x, i, u)", {}),
    "sort_floats_by_value": (IMAGE, ints("k", 3) + "y, i = TopK<axis = 1, largest = 0>(x, k)", {}),
}  # fmt: skip
BORROWED = [
    ("float[N,1,2,4]", "y = MatMul(x, w)", {"w": [1, 2, 4, 3]}),
    (IMAGE, "d = Constant<value_float = -0.7>()  y = Mod<fmod = 1>(x, d)", {}),
    (IMAGE, "y = Softsign(x)", {}),
    ("int64[N,9]", "a = Abs(x)  n = BitwiseNot(x)  y = Mul(a, n)", {}),
    ("float[N,7,2]", "y = DFT(x)", {}),
]
OWN = {name: step for each in TFJS.passes for name, step in steps_of(each).items() if ".tfjs." in function_of(step).__module__}  # fmt: skip


def run(library, model, x):
    graph_def, contract = lower_with_contract(model, target="tfjs")
    with tempfile.TemporaryDirectory() as folder:
        write_tfjs(Converted(graph_def, contract), Path(folder), None)
        with in_node("node", library, Path(folder, "tfjs/model.json"), ["weights-1.bin"], contract) as running:
            return running.run({"x:0": x}, ["y:0"])[0]


def assert_computes(library, row):
    model, feeds = model_of(*row)
    assert_close(run(library, model, feeds["x"]), ReferenceEvaluator(model).run(None, feeds)[0])


@pytest.mark.parametrize("name", OWN)
def test_a_rewrite_acts_and_keeps_the_numbers(name, tfjs, monkeypatch):
    acted, replacement = [], Sweep.replacement

    def watched(sweep, tensor, context):
        if OWN[name] in sweep.rewrites and tensor.op in OWN[name].operators:
            acted.append(OWN[name].function(tensor, context) is not None)
        return replacement(sweep, tensor, context)

    monkeypatch.setattr(Sweep, "replacement", watched)
    assert_computes(tfjs, ROWS[name])
    assert any(acted)


@pytest.mark.parametrize("row", BORROWED)
def test_the_rewrites_of_other_targets_serve(row, tfjs):
    assert_computes(tfjs, row)


def test_a_loop_collects_a_value_that_is_not_its_state(tfjs):
    model, feeds = model_of(*test_lite_passes.ROWS["count_collected"])
    assert_close(run(tfjs, model, feeds["x"]), np.tanh([feeds["x"] * turn for turn in (2, 3, 4)]))


def test_nan_and_infinity_are_sorted_as_in_numpy(tfjs):
    model, _ = model_of("float[N,7]", ints("k", 7) + "y, i = TopK<largest = 0>(x, k)", {})
    x = np.float32([[np.nan, np.inf, np.finfo("f").min, -np.inf, 1, np.inf, np.nan]])
    np.testing.assert_array_equal(run(tfjs, model, x), np.sort(x))


def test_a_graph_stops_where_it_would_lose_a_nan(tfjs):
    model, feeds = model_of(*ROWS["stop_by_reshaping"])
    feeds["x"][0, 0, 0, 0] = np.nan
    with pytest.raises(InputError, match="cannot run the model"):
        run(tfjs, model, feeds["x"])


def test_the_table_is_the_packages(tfjs):
    assert tfjs_operator_table.table_text() == (tfjs_operator_table.TABLES / "tfjs.json").read_text()
