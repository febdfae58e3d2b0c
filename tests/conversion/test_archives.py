"""Ordinary .pt2 files convert, wherever they were exported, and their text still runs no code."""

import collections
import dataclasses
import io
import json
import subprocess
import zipfile
from unittest import mock

import pytest
import torch
import torchvision
from torch import nn
from torch.utils import _pytree as pytree

import tf_runtime
import torch2pb
from conversion.sources.pytorch.archive import load_program
from conversion.sources.pytorch.calling import named_tensors
from tests.conversion.parity import assert_close
from tests.support import command

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.filterwarnings("ignore")]

Pair = collections.namedtuple("Pair", "first second")
pytree._register_namedtuple(Pair, serialized_type_name="ours.Pair")


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    loss: None = None


class Output(dict):
    """Registered as Hugging Face registers its outputs."""


torch.export.register_dataclass(Result, serialized_type_name="ours.Result")
pytree.register_pytree_node(
    Output,
    lambda output: (list(output.values()), list(output)),
    lambda values, keys: Output(zip(keys, values, strict=True)),
    serialized_type_name="ours.Output",
)


class Net(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.function, self.layers = forward, nn.ModuleDict({"head:0 [é]": nn.Linear(4, 4)})
        self.constant = torch.arange(4.0)

    def forward(self, x):
        return self.function(self.layers["head:0 [é]"], x, self.constant)


def members_of(module, example, **options):
    file = io.BytesIO()
    torch.export.save(torch.export.export(module, (example,), **options), file)
    with zipfile.ZipFile(file) as archive:
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return {name: data.replace(b"ours.", b"gone.") for name, data in members.items()}  # as in another program


def written(members, path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(f"model/{name}", data)
    return path


def assert_converts(path, module, example, current):
    contract = torch2pb.convert(path, out=path.with_name("bundle")).manifest.contract
    feeds = {spec.name: x.numpy() for spec, x in zip(contract.inputs, pytree.tree_leaves(example), strict=True)}
    results = tf_runtime.load(path.with_name("bundle"), child=current).run(feeds)
    for actual, (_, expected) in zip(results.values(), named_tensors(module(example)), strict=True):
        assert_close(actual, expected.detach().numpy())
    return contract


def boxes_kept(_, x, __):
    return torchvision.ops.nms(torch.cat([x[:, :2], x[:, :2] + x[:, 2:].abs() + 1], 1), x[:, 0], 0.5)


X = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("forward", "example", "outputs"),
    [
        (lambda _, x, __: (x[x > 0], (x > 0).nonzero()), X, ["output_0:0", "output_1:0"]),
        (boxes_kept, X, ["output:0"]),
        (lambda dense, x, _: {"scores:0": dense(x["in [0] 图"]), "it's": -x["in [0] 图"]}, {"in [0] 图": X}, None),
        (lambda _, x, __: Pair(x.first + 1, x.second - x.first), Pair(X, X * 3), ["first:0", "second:0"]),
        (lambda _, x, __: Output(a=Result(x + 1), b=collections.defaultdict(list, c=-x)), X, ["a_logits:0", "b_c:0"]),
    ],
    ids=["masks", "nms", "keys", "named tuples", "classes"],
)
def test_an_ordinary_file_converts(forward, example, outputs, tmp_path, current):
    module = Net(forward)
    contract = assert_converts(written(members_of(module, example), tmp_path / "m.pt2"), module, example, current)
    assert outputs in (None, contract.output_names)


@pytest.mark.sweep
def test_a_new_process_knows_the_operators_of_torchvision(tmp_path):
    path = written(members_of(Net(boxes_kept), X), tmp_path / "m.pt2")
    subprocess.run(command("convert", path, "--out", tmp_path / "bundle", "--no-verify"), check=True)


def test_a_file_from_a_gpu_converts(tmp_path, current):
    def forward(dense, x, constant):
        with torch.autocast("cpu", enabled=False):
            return dense(x.to("cpu")) + torch.ones(4, device=x.device) * constant

    module = Net(forward)
    members = members_of(module, X, dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    for name in [name for name in members if name.endswith(".json")]:
        assert b'"cpu"' in members[name]
        members[name] = (
            members[name].replace(b'"cpu", "index": null', b'"cuda", "index": 1').replace(b'"cpu"', b'"cuda"')
        )
    examples = io.BytesIO()
    with mock.patch("torch.serialization.location_tag", return_value="cuda:1"):
        torch.save(((X,), {}), examples)
    members["data/sample_inputs/model.pt"] = examples.getvalue()
    assert b"cuda:1" in examples.getvalue()
    assert_converts(written(members, tmp_path / "m.pt2"), module, X, current)


def test_guards_on_sizes_are_kept_and_derived_sizes_are_read(tmp_path):
    module = Net(lambda _, x, __: x + 1 if x.shape[0] % 3 == 0 else x)
    members = members_of(module, X, dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    assert load_program(written(members, tmp_path / "m.pt2"))._guards_code == ["(L['x'].size()[0] % 3) == 0"]
    members = members_of(Net(lambda _, x, __: x + 1), X, dynamic_shapes=[{0: 2 * torch.export.Dim("half")}])
    assert len(load_program(written(members, tmp_path / "m.pt2")).range_constraints) == 2


@pytest.mark.parametrize("quote", ["'", '"'])
@pytest.mark.parametrize("place", ["the key", "head:0"])
def test_text_cannot_leave_its_quotes(place, quote, tmp_path):
    members = members_of(Net(lambda dense, x, _: dense(x["the key"])), {"the key": X})
    escaped = quote
    for _ in range(3 if place == "the key" else 1):  # keys are JSON in JSON in JSON
        escaped = json.dumps(escaped)[1:-1]
    members["models/model.json"] = members["models/model.json"].replace(place.encode(), f"{escaped}+print()+".encode())
    with pytest.raises(torch2pb.InputError, match="could run code"):
        load_program(written(members, tmp_path / "m.pt2"))


def test_a_class_among_the_examples_is_never_called(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    members, examples = members_of(Net(lambda _, x, __: x + 1), X), io.BytesIO()
    torch.save(((Payload(),), {}), examples)
    members["data/sample_inputs/model.pt"] = examples.getvalue()
    with pytest.raises(torch2pb.InputError, match="could run code"):
        load_program(written(members, tmp_path / "m.pt2"))
    assert not (tmp_path / "ran").exists()
