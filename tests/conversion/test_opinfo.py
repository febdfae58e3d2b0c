"""PyTorch's own operator samples. Each is converted and verified, and then compared with PyTorch by a plain client.

OPINFO_SEED chooses other samples.
"""

import os
import re

import pytest

from conversion.errors import Unsupported
from tests.conversion.edges import difference
from tests.conversion.opinfo import RECORDED, cases
from tests.conversion.parity import bundle
from tf_runtime import VerificationError

SEED = int(os.environ.get("OPINFO_SEED", 0))
INTERNALS = r"OpOverload|aten\.|prims\.|\bu\d+\b|SymbolicTensor"


def faults(case, runtimes, folder):
    try:
        report = bundle(case.module, case.inputs, folder, runtimes, dynamic_axes={})
    except VerificationError as error:
        return [str(error)]
    contract, found = report.manifest.contract, []
    feeds = {spec.name: x.numpy() for spec, x in zip(contract.inputs, case.inputs, strict=True)}
    expected = [y.numpy() for y in case.module(*(x.clone() for x in case.inputs))]
    for runtime in runtimes:
        runtime.open(folder / "frozen_model.pb")
        found += filter(None, map(difference, runtime.run(feeds, contract.output_names), expected))
    return found


@pytest.mark.sweep
def test_nine_in_ten_are_right_and_none_is_wrong(both, tmp_path):
    right, refused, wrong = [], {}, {}
    for case in cases(SEED):
        try:
            if found := faults(case, both, tmp_path / case.name):
                wrong[case.name] = found
            else:
                right.append(case.name)
        except Unsupported as error:
            refused[case.name] = str(error)
    print(f"{len(right)} right", *(f"{name}: {why}" for name, why in (refused | wrong).items()), sep="\n")
    assert not wrong
    assert not [message for message in refused.values() if re.search(INTERNALS, message)]
    assert len(right) >= 0.9 * (len(right) + len(refused)) > 450
    if SEED == 0:
        counts = {"right": len(right), "refused": sorted(refused)}
        assert counts == RECORDED["pytorch"], "update operator_counts.json, and run `make docs`"
