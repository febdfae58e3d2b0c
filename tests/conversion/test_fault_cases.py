import pytest

from tests.conversion.fault_cases import CASES
from tests.conversion.parity import check


@pytest.mark.parametrize("name", CASES)
def test_matches_pytorch_at_another_batch_size(name, both):
    check(*CASES[name](), both)
