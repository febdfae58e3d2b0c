"""ONNX's own operator tests, with plain tensor types. Whatever is not refused must be right."""

import collections
import sys
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from conversion import backend
from tests.conversion.opinfo import RECORDED
from tf_runtime import InputError

PLAIN = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}
# Where the true result is 0, these expect their float32 generator's rounding error, 1.9e-7, to within 1e-7.
EXPECTS_ROUNDING_ERROR = {"test_dft_inverse", "test_dft_inverse_opset19"}
# The inputs that the suite feeds, but that are options and not data.
OPTIONS = {"axis", "axes", "roi", "scales", "size", "block_shape", "r", "t"}


def plain_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    ends = {case.name: [*case.model.graph.input, *case.model.graph.output] for case in cases}
    return [
        c
        for c in cases
        if "expanded" not in c.name and all(v.type.tensor_type.elem_type in PLAIN for v in ends[c.name])
    ]


def outcome(case, python, target):
    def arrays(values):
        return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values]

    try:
        prepared = backend.prepare(case.model, runtime=python, target=target)
        results = [(prepared.run(arrays(inputs)), arrays(outputs)) for inputs, outputs in case.data_sets]
    except InputError as error:
        return "refused" if "no TensorFlow lowering" in str(error) or "cannot run this graph" in str(error) else "wrong"
    assert prepared._constant_inputs <= OPTIONS, case.name
    pairs = [pair for actual, wanted in results for pair in zip(actual, wanted, strict=True)]
    alike = all(
        (a.dtype, a.shape) == (b.dtype, b.shape)
        and (np.allclose(a, b, case.rtol, case.atol, equal_nan=True) if b.dtype.kind == "f" else np.array_equal(a, b))
        for a, b in pairs
    )
    if not alike:
        return "wrong"
    return "right with constant options" if prepared._constant_inputs else "right as given"


def test_nine_in_ten_are_right_and_none_is_wrong(python):
    counts = check_suite(python, "1.15")
    if python == sys.executable:
        assert counts == RECORDED["onnx"], "update operator_counts.json, and run `make docs`"


@pytest.mark.sweep
def test_so_it_is_for_the_current_target():
    check_suite(sys.executable, "current")


def check_suite(python, target):
    outcomes = {case.name: outcome(case, python, target) for case in plain_cases()}
    assert {name for name, kind in outcomes.items() if kind == "wrong"} == EXPECTS_ROUNDING_ERROR
    counts = collections.Counter(outcomes.values())
    assert counts["right as given"] + counts["right with constant options"] >= 0.95 * len(outcomes) > 1200
    return counts


@pytest.mark.parametrize("name", sorted(EXPECTS_ROUNDING_ERROR))
def test_the_inverse_transform_is_right_by_numpy_in_float64(name):
    [case] = [case for case in plain_cases() if case.name == name]
    inputs = case.data_sets[0][0]
    wanted = np.fft.ifft(inputs[0][..., 0].astype(np.float64) + 1j * inputs[0][..., 1], axis=1)
    [actual] = backend.run_model(case.model, inputs)
    np.testing.assert_allclose(actual, np.stack([wanted.real, wanted.imag], -1), 1e-6, 1e-12)
