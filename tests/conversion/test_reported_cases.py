"""Every construct in reported_cases.py, with default options, on all its trials, in both TensorFlows."""

import dataclasses

import pytest
import torch

from tests.conversion.parity import assert_close, bundle
from tests.conversion.reported_cases import CASES, DYNAMIC_AXES, trials

pytestmark = [pytest.mark.sweep, pytest.mark.filterwarnings("ignore")]


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value.detach()]
    if dataclasses.is_dataclass(value):
        value = vars(value)
    members = value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, list)) else []
    return [tensor for member in members for tensor in tensors_in(member)]


@pytest.mark.parametrize("name", CASES)
def test_matches_pytorch_on_all_its_trials(name, both, tmp_path):
    module, example = CASES[name]()
    contract = bundle(module, example, tmp_path / "b", both, DYNAMIC_AXES.get(name)).manifest.contract
    for runtime in both:
        runtime.open(tmp_path / "b/frozen_model.pb")
        for inputs in trials(name):
            expected = tensors_in(module(*(x.clone() for x in inputs)))
            feeds = {spec.name: x.numpy() for spec, x in zip(contract.inputs, inputs, strict=True)}
            for actual, wanted in zip(runtime.run(feeds, contract.output_names), expected, strict=True):
                assert_close(actual, wanted.numpy())
