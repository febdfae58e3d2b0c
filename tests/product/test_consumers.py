"""The manual's table of sources against consumers."""

import pytest
import torch
from torch import nn

import torch2pb
from conversion.errors import Unsupported
from tests import consumers
from tests.conversion import everyday_networks
from tests.support import borrowing

QUICK = {("run", "1.13"), ("run", "opencv"), ("gru", "1.13"), ("gru", "opencv"), ("onnx", "opencv")}
CELLS = [
    pytest.param(source, conversion, marks=() if (source, conversion) in QUICK else pytest.mark.sweep)
    for source in consumers.SOURCES
    for conversion in consumers.CONVERSIONS
]


def test_the_page_is_up_to_date():
    assert consumers.PAGE.read_text() == consumers.page(), "run `make docs`"


def onnx_file(folder):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(24, 4))
    torch.onnx.export(module.eval(), (torch.randn(2, 3, 12, 16),), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize(("source", "conversion"), CELLS)
def test_a_cell(source, conversion, current, request, tmp_path):
    if source in everyday_networks.NETWORKS:
        model, args = everyday_networks.make(source)
    else:
        model, args = request.getfixturevalue("trained") if source == "run" else onnx_file(tmp_path), None
    older = {"1.13": ["tf1_13"], "default": ["tf1"]}.get(conversion, [])
    children = [request.getfixturevalue(name) for name in older]
    options = {"runtimes": [child.python for child in children], **consumers.CONVERSIONS[conversion]}

    with borrowing([current, *children]):
        if conversion in consumers.SOURCES[source].refused:
            with pytest.raises(Unsupported, match="cannot run this model"):
                torch2pb.convert(model, args, tmp_path / "bundle", **options)
            assert not (tmp_path / "bundle").exists()
            return
        verdicts = torch2pb.convert(model, args, tmp_path / "bundle", **options).manifest.verdicts

    for name, consumer in consumers.CONSUMERS.items():
        runtimes = [v.runtime or f"TensorFlow {v.tensorflow}" for v in verdicts if v.format == consumer.format]
        assert consumer.conversion != conversion or any(each.startswith(consumer.runtime) for each in runtimes), name
    assert not any(verdict.not_run for verdict in verdicts)
