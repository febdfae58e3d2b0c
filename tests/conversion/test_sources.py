"""`torch2pb.convert` on modules and files as users bring them."""

import dataclasses
import json
import pickle
import zipfile

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tf_runtime
import torch2pb
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import assert_close
from tests.conversion.test_lowering import model
from tests.support import ok, refused
from torch_models.run import read_samples

pytestmark = pytest.mark.usefixtures("warm")


def network():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU6(),
        nn.Upsample(scale_factor=2),
        nn.ZeroPad2d(1),
    ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(4, 5), nn.Softmax(1))


def assert_serves(bundle, module, current):
    served, x = tf_runtime.load(bundle, child=current), torch.randn(7, 3, 6, 8)
    [actual] = served.run({served.contract.inputs[0].name: x.numpy()}).values()
    assert_close(actual, module.eval()(x).detach().numpy())


def test_names_and_layout_are_the_users(tmp_path, current):
    module, names = nn.Conv2d(3, 4, 1), {"input_names": ["in/image:0"], "output_names": ["maps"]}
    report = torch2pb.convert(
        module, (torch.randn(1, 3, 5, 7),), tmp_path / "b", channels_last=["in/image", "maps:0"], **names
    )
    assert str(report.manifest.contract) == "  feed   in/image:0 float32 [?,5,7,3]\n  fetch  maps:0 float32 [?,5,7,4]"
    x = torch.randn(4, 3, 5, 7)
    actual = tf_runtime.load(tmp_path / "b", child=current).run({"in/image:0": x.permute(0, 2, 3, 1).numpy()})["maps:0"]
    assert_close(actual, module(x).permute(0, 2, 3, 1).detach().numpy())


def test_nested_and_named_arguments_and_results(tmp_path):
    @dataclasses.dataclass
    class Extra:
        positive: torch.Tensor
        nothing: None = None

    class Nested(nn.Module):
        def forward(self, pair, table, scale=1, mask=None):
            return {"sum": (pair[0] + pair[1] * scale) * mask, "more": [table["ids"] + 1, Extra(pair[0] > 0)]}

    pair, ids = (torch.randn(2, 3), torch.randn(2, 3)), torch.tensor([4, 5])
    args = {"pair": pair, "table": {"ids": ids}, "scale": 3, "mask": torch.tensor([True, False, True])}
    contract = torch2pb.convert(Nested(), args, tmp_path / "b").manifest.contract
    assert [str(spec) for spec in contract.inputs] == [
        "pair_0:0 float32 [?,3]", "pair_1:0 float32 [?,3]", "table_ids:0 int64 [?]", "mask:0 bool [3]",
    ]  # fmt: skip
    assert contract.output_names == ["sum:0", "more_0:0", "more_1_positive:0"]


class Cache:
    """Like Hugging Face's: a plain object, which the model updates in place."""

    def __init__(self, keys=None):
        self.keys, self.updates = keys, 0


def attend(x, cache=None):
    cache = cache or Cache()
    cache.keys = x * 2 if cache.keys is None else torch.cat([cache.keys, x * 2], 1)
    cache.updates += 1
    return {"total": cache.keys.sum(1), "past": cache}


@pytest.mark.parametrize("past", [None, 0, 4], ids=["none", "empty", "filled"])
def test_a_cache_is_fed_and_fetched_and_the_callers_is_left_alone(past, tmp_path, current):
    cache, x = Cache(torch.randn(2, past) if past else None), torch.randn(2, 3)
    before = cache.keys
    torch2pb.convert(Fn(attend), (x,) if past is None else (x, cache), tmp_path / "b")
    assert cache.keys is before and cache.updates == 0
    old = torch.randn(2, past or 0)
    feeds = {"inputs_0": x.numpy()} | ({"inputs_1_keys": old.numpy()} if past else {})
    results = tf_runtime.load(tmp_path / "b", child=current).run(feeds)
    assert list(results) == ["total:0", "past_keys:0"]
    assert_close(results["past_keys:0"], torch.cat([old, x * 2], 1).numpy())


def test_no_result_vanishes_without_a_word(tmp_path, current):
    module = Fn(lambda x: {"y": -x, "rows": x.shape[0], "version": 3, "nothing": None})
    assert "not tensors: version" in str(torch2pb.convert(module, torch.randn(2, 3), tmp_path / "b"))
    assert tf_runtime.load(tmp_path / "b", child=current).run({"inputs_0": np.ones([7, 3])})["rows:0"] == 7
    with pytest.raises(torch2pb.InputError, match="output_1 is a generator"):
        torch2pb.convert(Fn(lambda x: (x, (-y for y in [x]))), torch.randn(2, 3), tmp_path / "c")


def test_a_bundle_holds_none_of_the_examples_values(tmp_path):
    module = Fn(lambda table, ids, x: table(ids).sum(1) + x.log(), nn.Embedding(50_000, 4))
    ids, x = torch.tensor([[31_337, 40_404, 27_182]] * 2), torch.tensor([[20_000.25, 3.141, 2.718, 1.618]] * 2)

    def holds_any(bundle):
        stored = b"".join(path.read_bytes() for path in bundle.iterdir() if path.suffix in (".npz", ".html", ".json"))
        return any(value.tobytes() in stored for example in (ids, x) for value in example.numpy().ravel())

    assert not holds_any(torch2pb.convert(module, (ids, x), tmp_path / "b").bundle) and torch2pb.verify(tmp_path / "b")
    assert holds_any(torch2pb.convert(module, (ids, x), tmp_path / "c", keep_data=True).bundle)


def test_a_bundle_holds_no_real_image_unless_asked_to(trained, tmp_path):
    def images_in(bundle):
        real = {image.tobytes() for images in read_samples(trained).values() for image in images}
        fed = [x for key, x in np.load(bundle / "vectors.npz").items() if "|inputs|" in key]
        stored = sum(np.rint(image * 255).astype(np.uint8).tobytes() in real for batch in fed for image in batch)
        return stored, (bundle / "report.html").read_text().count("<img")

    assert images_in(torch2pb.convert(trained, out=tmp_path / "b").bundle) == (0, 0)
    ok("convert", trained, "--out", tmp_path / "c", "--keep-data")
    assert min(images_in(tmp_path / "c")) >= 3


def test_the_module_is_left_as_it_was(tmp_path):
    module = network().train()
    module[7].eval()
    x, modes = torch.randn(2, 3, 6, 8), [layer.training for layer in module.modules()]
    before, random = {name: value.clone() for name, value in module.state_dict().items()}, torch.get_rng_state()
    torch2pb.convert(module, x, tmp_path / "b")
    assert [layer.training for layer in module.modules()] == modes and torch.equal(torch.get_rng_state(), random)
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())


def test_the_bundle_gives_away_no_source_code_or_paths(tmp_path):
    torch2pb.convert(network(), torch.randn(2, 3, 6, 8), tmp_path / "b")
    assert not [path for path in (tmp_path / "b").iterdir() if b"site-packages" in path.read_bytes()]


def test_a_random_model_is_told_so(tmp_path):
    with pytest.raises(torch2pb.InputError, match="random.*F.dropout"):
        torch2pb.convert(Fn(F.dropout), torch.ones(2, 30), tmp_path / "b")


@pytest.mark.parametrize(
    "forward", [lambda x: x.view(2, 6), lambda x: x.view(2, -1), lambda x: torch.stack([*x]), lambda x: x / len(x)]
)
def test_a_model_tied_to_its_batch_size_is_told_so(forward, tmp_path):
    module = Fn(lambda dense, x: dense(forward(x)), nn.Linear(6, 2))
    with pytest.raises(torch2pb.InputError, match="tied to a batch size of 2"):
        torch2pb.convert(module, torch.randn(2, 6), tmp_path / "b", dynamic_axes={"inputs_0": [0]})
    assert "itself fixes its batch size" in str(torch2pb.convert(module, torch.randn(2, 6), tmp_path / "b"))


def test_squeeze_keeps_the_batch_axis(tmp_path):
    report = torch2pb.convert(Fn(lambda x: x.mean(2, keepdim=True).squeeze()), torch.randn(2, 3, 4), tmp_path / "b")
    assert report.manifest.contract.outputs[0].shape == [None, 3]


def test_weights_that_memory_cannot_hold_are_refused_before_any_work(tmp_path):
    module = nn.Identity()
    module.weight = nn.Parameter(torch.zeros(1).expand(10**12))  # takes no memory
    with pytest.raises(torch2pb.InputError, match="GB of memory"):
        torch2pb.convert(module, torch.ones(2), tmp_path / "b")


def test_a_function_in_a_file(tmp_path, current):
    (tmp_path / "my model.py").write_text("from tests.conversion.test_sources import network")
    ok("convert", f"{tmp_path / 'my model.py'}:network", "--input-shape", "1,3,6,8", "--out", tmp_path / "b")
    assert_serves(tmp_path / "b", network(), current)
    assert "--input-shape" in refused("convert", f"{tmp_path / 'my model.py'}:network", "--out", tmp_path / "c")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [9, 10, 11, 13, 17])
def test_onnx_files_of_old_opsets(opset, tmp_path, current, warm):
    options = {"opset_version": opset, "dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": [0]}}
    torch.onnx.export(network().eval(), (torch.randn(2, 3, 6, 8),), tmp_path / "m.onnx", **options)
    ok("convert", tmp_path / "m.onnx", "--out", tmp_path / "b", *warm)
    assert_serves(tmp_path / "b", network(), current)


def test_external_weights_are_read_but_only_from_the_models_folder(tmp_path):
    proto = model("g (float[N,2] x) => (float[N,2] y) { y = MatMul(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(2, dtype=np.float32), "w"))
    (tmp_path / "in").mkdir()
    onnx.save(proto, tmp_path / "in/m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert ok("convert", tmp_path / "in/m.onnx", "--out", tmp_path / "b", "--json")["verified"]
    (tmp_path / "in/w.bin").rename(tmp_path / "secret")
    (tmp_path / "in/link").symlink_to(tmp_path / "secret")
    for location in ("../secret", str(tmp_path / "secret"), "link"):
        next(entry for entry in proto.graph.initializer[0].external_data if entry.key == "location").value = location
        (tmp_path / "in/m.onnx").write_bytes(proto.SerializeToString())
        assert "cannot read" in refused("convert", tmp_path / "in/m.onnx", "--out", tmp_path / "c", "--no-verify")


def test_what_only_current_tensorflow_runs_says_so_and_is_refused_for_an_older_one(tmp_path, tf1_python):
    onnx.save(model("g (uint64[N] a, uint64[N] b) => (bool[N] y) { y = Less(a, b) }"), tmp_path / "m.onnx")
    assert "needs current TensorFlow" in ok("convert", tmp_path / "m.onnx", "--out", tmp_path / "b")
    assert "uint64" in json.loads((tmp_path / "b/manifest.json").read_text())["needs_current_tensorflow"][0]
    assert "uint64" in refused("convert", tmp_path / "m.onnx", "--out", tmp_path / "c", "--runtime", tf1_python)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("program") / "model.pt2"
    shapes = [{0: torch.export.Dim.AUTO}]
    torch.export.save(torch.export.export(network().eval(), (torch.randn(2, 3, 6, 8),), dynamic_shapes=shapes), path)
    return path


def test_an_exported_program(program, tmp_path, current):
    ok("convert", program, "--out", tmp_path / "b")
    assert_serves(tmp_path / "b", network(), current)


@pytest.mark.parametrize("hole", ["inputs", "weights", "size", "operator", "name", "guard", "library"])
def test_an_exported_program_runs_no_code(hole, program, tmp_path):
    marker = tmp_path / "ran"
    code = f"open('{marker}', 'w')"

    class Payload:
        def __reduce__(self):
            return open, (str(marker), "w")

    with zipfile.ZipFile(program) as archive:
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    graph, config = "models/model.json", "data/weights/model_weights_config.json"
    member, old, new = {
        "inputs": ("data/sample_inputs/model.pt", None, pickle.dumps(Payload())),
        "weights": (config, '"use_pickle": false', '"use_pickle": true'),
        "size": (graph, '"expr_str": "', f'"expr_str": "{code} and '),
        "operator": (graph, "torch.ops.aten.linear.default", "torch.os.system"),
        "name": (graph, '"forward_arg_names": ["input"]', f'"forward_arg_names": ["input={code}"]'),
        "guard": (graph, '"guards_code": [', f'"guards_code": ["{code}"], "unused": ['),
        "library": ("data/aotinductor/model/code.so", None, b""),
    }[hole]
    assert old is None or old.encode() in members[member]
    members[member] = new if old is None else members[member].replace(old.encode(), new.encode())
    with zipfile.ZipFile(tmp_path / "bad.pt2", "w") as archive:
        for name, data in members.items():
            archive.writestr(f"model/{name}", data)
    if hole == "guard":
        ok("convert", tmp_path / "bad.pt2", "--out", tmp_path / "b")
    else:
        assert "could run code" in refused("convert", tmp_path / "bad.pt2", "--out", tmp_path / "b")
    assert not marker.exists()
