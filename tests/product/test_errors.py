"""Whose fault an error is: the input's, the user's code's, or ours."""

import sys

import pytest
import torch

from conversion.sources.pytorch import translations
from tests.conversion.parity import bundle
from tests.support import call, ok, refused

pytestmark = pytest.mark.usefixtures("warm")

MODEL = """
import torch

class Net(torch.nn.Module):
    def forward(self, x):
        import helpful_neighbour
        return helpful_neighbour.twice(x)

def build():
    return Net(), torch.randn(2, 3)
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "helpful_neighbour", raising=False)
    (tmp_path / "net.py").write_text(MODEL)
    (tmp_path / "helpful_neighbour.py").write_text("def twice(x):\n    return x.sin() * 2\n")
    return f"{tmp_path / 'net.py'}:build"


def test_a_users_file_finds_its_neighbours_and_leaves_the_path_alone(model, tmp_path):
    before = list(sys.path)
    assert "verified" in ok("convert", model, "--out", tmp_path / "b")
    assert sys.path == before


def test_a_bug_in_the_users_code_shows_their_line(model, tmp_path):
    (tmp_path / "helpful_neighbour.py").write_text("def twice(x):\n    return x * tow\n")
    message = refused("convert", model, "--out", tmp_path / "b")
    assert "helpful_neighbour.py:2: return x * tow" in message and "Traceback" not in message
    assert "has no function make" in refused("convert", model.replace(":build", ":make"), "--out", tmp_path / "b")


@pytest.mark.parametrize(
    ("file", "advice"),
    [("net.py", "net.py:build"), ("old.pb", "torch2pb import"), ("old.h5", "torch2pb import"), ("w.pth", "--weights")],
)
def test_a_file_that_is_no_source_gets_the_advice_for_its_kind(file, advice, tmp_path):
    (tmp_path / file).write_text("something")
    assert advice in refused("convert", tmp_path / file, "--out", tmp_path / "b")


@pytest.mark.parametrize(
    "name",
    [
        "conversion.fitting.by_options.own_contract",
        "conversion.lowering.rules.arithmetic.g",
        "conversion.sources.pytorch.calling.copy",  # this one runs inside the call of the user's model
    ],
)
def test_a_bug_of_ours_gives_status_3_and_a_traceback(name, model, tmp_path, monkeypatch):
    monkeypatch.delattr(name)
    result = call("convert", model, "--out", tmp_path / "b")
    assert result.status == 3 and "Traceback" in result.err and "NameError" in result.err, result.err
    assert not (tmp_path / "b").exists()


def test_a_bug_of_ours_inside_the_exporter_is_not_blamed_on_the_model(current, tmp_path, monkeypatch):
    def sine(x):
        return missing(x)  # noqa: F821

    monkeypatch.setitem(sine.__globals__, "__name__", translations.__name__)
    monkeypatch.setitem(translations.TRANSLATIONS, torch.ops.aten.tanh.default, sine)
    with pytest.raises(NameError):
        bundle(torch.nn.Tanh(), torch.randn(2, 3), tmp_path / "b", [current])
