"""Values at the edges, and a way to run a converted graph on them with no verification between."""

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from conversion.lowering.walk import lower_with_contract
from conversion.sources.pytorch.export import to_onnx, trace
from conversion.writers import converted
from conversion.writers.formats import write_formats
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import operators

NOT_FINITE = ("nan", "infinite", "mostly -inf")


def edge_values(*shape):
    generator = torch.Generator().manual_seed(0)
    x = 2 * torch.randn(shape, generator=generator)

    def sprinkled(value, share):
        return torch.where(torch.rand(shape, generator=generator) < share, value, x)

    return {
        "plain": x,
        "zeros": torch.zeros(shape),
        "signed zeros": x * 0,
        "ties": x.round(),
        "100": x.sign() * 100,
        "1e4": x * 1e4,
        "1e30": x * 1e30,
        "nan": sprinkled(torch.nan, 0.06),
        "infinite": sprinkled(x * torch.inf, 0.1),
        "mostly -inf": sprinkled(-torch.inf, 0.7),
    }


class Converted:
    """A module's graph. `each_runtime` opens it in one runtime after another, for `run` and `differences`."""

    def __init__(self, module, example, folder, free_axes=None, **options):
        self.module, self.folder = module.eval(), folder
        program = trace(Fn(lambda inner, *inputs: inner(*inputs), module), example, free_axes or [[0] for _ in example])
        self.onnx, self.options = to_onnx(program), options
        graph_def, self.contract = lower_with_contract(self.onnx, **options)
        self.operators = operators(graph_def.SerializeToString())
        self.converted = converted.Converted(graph_def, self.contract)
        write_formats(self.converted, ["pb"], folder, None)

    def each_runtime(self, runtimes, lite=False):
        files = [(runtime, "frozen_model.pb") for runtime in runtimes]
        if lite:
            graph_def, _ = lower_with_contract(self.onnx, **self.options | {"target": "lite"})
            write_formats(converted.Converted(graph_def, self.contract), ["tflite"], self.folder, runtimes[0])
            files.append((runtimes[0], "model.tflite"))
        for self.runtime, file in files:
            self.runtime.open(self.folder / file)
            yield f"{file} in {self.runtime.version}"

    def run(self, *inputs, outputs=None):
        feeds = {spec.name: x.numpy() for spec, x in zip(self.contract.inputs, inputs, strict=True)}
        return self.runtime.run(feeds, outputs or self.contract.output_names)

    def expected(self, *inputs):
        # The fused attention kernel gives zeros for some NaN, unlike PyTorch's own definition.
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
            return [y.numpy() for y in pytree.tree_leaves(self.module(*inputs))]

    def differences(self, *inputs):
        """By the number of each output that is not PyTorch's, how it differs."""
        pairs = zip(self.run(*inputs), self.expected(*inputs), strict=True)
        return {number: text for number, pair in enumerate(pairs) if (text := difference(*pair))}


def difference(actual, wanted):
    """Empty if they agree, in where NaN and infinity are too."""
    if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
        return f"{actual.dtype} {actual.shape} for {wanted.dtype} {wanted.shape}"
    agree = actual == wanted
    if wanted.dtype.kind == "f":
        sizes = np.abs(wanted[np.isfinite(wanted)].astype(np.float64))
        usual = np.median(sizes) if sizes.size else 0
        agree = np.isclose(actual, wanted, rtol=1e-4, atol=1e-4 * usual + 1e-6, equal_nan=True)
    return "" if agree.all() else f"{actual[~agree][0]} for {wanted[~agree][0]}, in {(~agree).sum()} places"
