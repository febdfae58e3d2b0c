"""The target 1.13, in real TensorFlow 1.13.2."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import conversion
from conversion.errors import Unsupported
from conversion.graph.compatibility import obstacles
from conversion.graph.targets import target_for_runtimes
from conversion.request import Like
from tests.conversion.parity import bundle, check, operators
from tests.conversion.test_passes import IMAGE, assert_computes, model_of
from tests.support import ROOT, script
from tf_runtime import InputError

RESIZE = 's = Constant<value_floats = [1.0, 1.0, {}]>()  y = Resize<mode = "linear", coordinate_transformation_mode = "{}">(x, , s)'  # noqa: E501
# The operator that the default target would write, the input, the nodes and the weights.
NEWER = {
    "padding": ("", IMAGE, "y = Conv<pads = [2, 0, 1, 3], strides = [2, 1]>(x, w)", {"w": [5, 4, 3, 3]}),
    "select": ("SelectV2", IMAGE, "c = Less(k, u)  y = Where(c, x, u)", {"k": [6, 1], "u": [8]}),
    "select among rows": ("SelectV2", "float[N,3]", "a = ReduceSum(x)  c = Less(a, k)  y = Where(c, x, k)", {"k": [3]}),
    "batches": ("BatchMatMulV2", IMAGE, "y = MatMul(x, w)", {"w": [4, 8, 2]}),
    "growing": ("ResizeBilinear", "float[N,4,H,W]", RESIZE.format("2.0, 3.0", "half_pixel"), {}),
    "shrinking": ("ResizeBilinear", IMAGE, RESIZE.format("0.5, 1.25", "half_pixel"), {}),
    "corners": ("", IMAGE, RESIZE.format("2.0, 1.5", "align_corners"), {}),
    "loop": ("", "float[T,N,2]", "y = GRU<hidden_size = 3>(x, w, r)", {"w": [1, 9, 2], "r": [1, 9, 3]}),
}


@pytest.mark.parametrize("name", NEWER)
def test_an_older_spelling_computes_the_same(name, current, tf1, tf1_13):
    newer, *definition = NEWER[name]
    model, feeds = model_of(*definition)
    assert obstacles(conversion.lower(model), "1.13")
    graph_def = conversion.lower(model, target="1.13")
    assert newer not in operators(graph_def.SerializeToString())
    assert_computes(graph_def, model, feeds, [current, tf1, tf1_13])


@pytest.mark.parametrize(
    ("asked", "versions", "chosen"),
    [
        ("1.15", [], "1.15"),
        ("1.15", ["2.21.0"], "1.15"),
        ("current", ["2.0.4", "2.21.0-rc1"], "current"),
        ("current", ["1.15.5"], "1.15"),
        ("current", ["1.15.5", "1.13.2"], "1.13"),
        ("1.15", ["1.14.0"], "1.13"),
        ("1.15", ["1.9.0"], "1.13"),
        ("1.13", ["1.15.5"], "1.13"),
        ("opencv", ["1.13.2"], "opencv"),
    ],
)
def test_an_older_runtime_lowers_the_target(asked, versions, chosen):
    assert target_for_runtimes(asked, versions) == chosen


def test_the_runtime_chooses_it_skips_lite_and_runs_the_clients(current, tf1_13, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.PReLU(4), nn.Upsample(scale_factor=2, mode="bilinear"))
    formats = ["saved-model", "checkpoint", "tflite"]
    report = bundle(module, (torch.randn(2, 3, 8, 6),), tmp_path / "b", [current, tf1_13], formats=formats)
    assert report.manifest.target == "1.13" and report.manifest.obstacles == {"1.13": [], "1.15": []}
    assert [v.format for v in report.manifest.verdicts if v.tensorflow == "1.13.2"] == ["pb", *formats[:2]]
    assert "skipped model.tflite in TensorFlow 1.13.2" in str(report)

    page = tmp_path / "b/report.html"
    page.write_text(page.read_text().replace("client-tflite", "client-unused"))
    [printed] = json.loads(script(tf1_13.python, "run_samples.py", tmp_path / "b"))
    assert printed.keys() >= {"pb", "saved-model", "checkpoint"}
    wanted = module(torch.zeros(2, 3, 8, 6)).detach().numpy()
    for [outputs] in printed.values():
        np.testing.assert_allclose(np.array(*outputs.values())[0], wanted[0], atol=1e-5)


class Nudged(nn.Module):
    def forward(self, x):
        return x.nextafter(x + 1)


def dense(*more):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 3), *more), (torch.randn(2, 4),)


def test_what_it_lacks_is_refused_by_module_and_a_newer_bundle_says_why(current, tf1_13, tmp_path):
    with pytest.raises(Unsupported, match=r"(?s)TensorFlow 1.13 cannot run this model.*NextAfter, in 1\n"):
        bundle(*dense(Nudged()), tmp_path / "b", [current, tf1_13])
    assert not (tmp_path / "b").exists()
    bundle(*dense(Nudged()), tmp_path / "b", [current])
    with pytest.raises(InputError, match=r"(?s)TensorFlow 1.13.2 cannot run this graph.*NextAfter"):
        tf1_13.replay(tmp_path / "b")


def test_a_bundle_that_recorded_nothing_of_it_is_tried(tf1_13, tmp_path):
    [manifest, *_] = sorted((ROOT / "tests/fixtures/format-1").rglob("manifest.json"))
    verdicts = tf1_13.replay(shutil.copytree(manifest.parent, tmp_path / "b"))
    assert verdicts and {verdict.tensorflow for verdict in verdicts} == {"1.13.2"}


def test_an_old_graph_chooses_it_where_the_model_allows(current, tf1, tf1_13, tmp_path):
    def converted(old, *more, **like):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Conv2d(1, 2, 3, 2, 1), nn.Flatten(), *more, nn.Linear(32, 3))
        return bundle(module, (torch.randn(2, 1, 8, 8),), tmp_path / "b", [current], like=Like(tmp_path / old, **like))

    for name, child in [("13.pb", tf1_13), ("15.pb", tf1)]:
        script(child.python, "freeze_small_cnn.py", tmp_path / name)
    assert converted("13.pb").manifest.target == "1.13"
    assert [verdict.problems for verdict in tf1_13.replay(tmp_path / "b")] == [[]]
    assert converted("15.pb").manifest.target == converted("13.pb", sets_target=False).manifest.target == "1.15"
    report = converted("13.pb", Nudged())
    assert report.manifest.target == "1.15" and "the target stays 1.15: there is no operator NextAfter" in str(report)


@pytest.mark.sweep
def test_free_lengths_and_masks(current, tf1, tf1_13):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(6, 4, bidirectional=True, batch_first=True)
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

        def forward(self, x):
            steps = torch.arange(x.shape[1])
            return self.layer(self.lstm(x)[0], steps[:, None] < steps)

    torch.manual_seed(0)
    others = [(torch.randn(1, 9, 6),), (torch.randn(4, 2, 6),)]
    check(Encoder(), (torch.randn(2, 5, 6),), [current, tf1, tf1_13], others, dynamic_axes={"x": [0, 1]})


def test_a_loop_takes_one_batch_size_after_another_in_1_15_too(current, tf1, tf1_13):
    """An old graph chooses this target, though its clients may have 1.15."""
    others = [(torch.randn(7, batch, 2),) for batch in (1, 4)]
    options = {"dynamic_axes": {"input": [0, 1]}, "target": "1.13"}
    check(nn.GRU(2, 3), (torch.randn(5, 2, 2),), [current, tf1, tf1_13], others, **options)
