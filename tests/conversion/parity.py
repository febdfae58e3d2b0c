"""Convert a module, and compare the frozen graph with PyTorch, independently of the product's own verification."""

import collections
import tempfile
from pathlib import Path

import numpy as np
import torch
from tensorboard.compat.proto.graph_pb2 import GraphDef
from torch.utils import _pytree as pytree

from conversion.pipeline import write_bundle
from conversion.request import Client, Evidence, Model, Outputs, Request


def bundle(module, args, out, runtimes, dynamic_axes=None, **options):
    """`torch2pb.convert`, with TensorFlows that are already running."""

    def given(kind):
        return {name: options.pop(name) for name in list(options) if name in kind.__dataclass_fields__}

    model = Model(module, args, dynamic_axes, **given(Model))
    request = Request(model, *(kind(**given(kind)) for kind in (Client, Outputs, Evidence)))
    assert not options
    return write_bundle(request, Path(out), runtimes)


def another_batch(x):
    """Five rows, none of which the conversion has seen."""
    rows = x[torch.arange(5) % len(x)]
    return rows * torch.empty_like(rows).uniform_(0.8, 1.2) if x.is_floating_point() else rows


def check(module, args, runtimes, others=None, tolerance=1e-4, **options):
    """Gives the graph's operators, counted. `others` are argument tuples to try, by default a larger batch."""
    with tempfile.TemporaryDirectory() as folder:
        report = bundle(module, args, Path(folder, "bundle"), runtimes, **options)
        graph = (report.bundle / "frozen_model.pb").read_bytes()
    contract = report.manifest.contract
    assert len(report.manifest.verdicts) == len(runtimes) and not report.manifest.needs_current_tensorflow
    for inputs in others or [tuple(map(another_batch, args))]:
        expected = [
            y.detach().numpy() for y in pytree.tree_leaves(module.eval()(*pytree.tree_map(torch.clone, inputs)))
        ]
        feeds = {spec.name: x.numpy() for spec, x in zip(contract.inputs, pytree.tree_leaves(inputs), strict=True)}
        for runtime in runtimes:
            runtime.open(graph)
            for actual, wanted in zip(runtime.run(feeds, contract.output_names), expected, strict=True):
                assert_close(actual, wanted, tolerance)
    return operators(graph)


def assert_close(actual, wanted, tolerance=1e-4):
    if wanted.dtype.kind != "f":
        return np.testing.assert_array_equal(actual, wanted, strict=True)
    usual = np.abs(wanted[np.abs(wanted) < 1e6])
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    return np.testing.assert_allclose(actual, wanted, tolerance, tolerance * usual.mean() if usual.size else 0)


def operators(serialised):
    """Without the few that prepare for an empty batch."""
    nodes = GraphDef.FromString(serialised).node
    return collections.Counter(node.op for node in nodes if not node.name.startswith("empty_batch/"))
