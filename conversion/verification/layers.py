"""Compare a model's inner layers, for when its outputs hardly depend on its inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from conversion.fitting.network import Network
from conversion.lowering.names import module_path, node_names
from conversion.sources.size_conditions import sizes_of
from conversion.sources.source import Rounding
from conversion.sources.variants import keep_variant
from conversion.verification.cases import Cases
from conversion.verification.noise import measure_noise
from conversion.writers.loading import load_graph
from tf_runtime.child import TensorFlow
from tf_runtime.comparison import compare
from tf_runtime.errors import VerificationError
from tf_runtime.vectors import Case


def compare_layers(network: Network, cases: Cases, runtimes: Sequence[TensorFlow], skipped: Container[ir.Value]) -> int:
    """Gives how many were compared. The model's own results count, before the client's softmax or argmax.

    Layers are fused in the saved graph, so the same model is lowered again with each layer's input as an output.
    """
    source = network.source
    keep_variant(source.model, sizes_of(cases.for_model(cases.noisy.inputs)))
    places: dict[ir.Value, str] = {}

    def expected(inputs: Mapping[str, np.ndarray], rounding: Rounding | None = None) -> dict[ir.Value, np.ndarray]:
        arguments, found = cases.for_model(inputs), {}
        layer_inputs = source.reference.layer_inputs(arguments, rounding)
        for node in source.model.graph:
            value = node.inputs[0] if node in layer_inputs else None
            if value is not None and value.producer() and value not in found:
                found[value] = layer_inputs[node]
                places[value] = f"the input of {module_path(node)} ({node.op_type})"
        for value, array in zip(network.own.outputs, source.reference.run(arguments, rounding), strict=True):
            if value.producer():
                found[value] = array
                places[value] = "the model's own result"
        return {value: array for value, array in found.items() if value not in skipped}

    wanted = expected(cases.noisy.inputs)
    if not wanted:
        return 0
    with giving(source.model, list(wanted)):
        names = node_names(source.model.graph)
        graph = network.lower_plainly(source.model)

    def answers(inputs: Mapping[str, np.ndarray], rounding: Rounding) -> dict[str, np.ndarray]:
        return {names[value]: array for value, array in expected(inputs, rounding).items()}

    case, compared = Case("layers", cases.noisy.inputs, {names[value]: x for value, x in wanted.items()}), 0
    for runtime in runtimes:
        results = runtime.run(case.inputs, list(case.outputs), load_graph(graph, runtime))
        actual = dict(zip(wanted, results, strict=True))
        # The exporter may pad or flatten a tensor before its layer.
        alike = [v for v, x in wanted.items() if (x.dtype, x.shape) == (actual[v].dtype, actual[v].shape)]
        if not case.noise and any(compare(actual[value], wanted[value]).problem for value in alike):
            measure_noise(case, answers)
        for value in alike:
            if problem := compare(actual[value], wanted[value], noise=case.noise.get(names[value], 0)).problem:
                raise VerificationError(
                    f"verification failed in TensorFlow {runtime.version}\n"
                    f"  {', '.join(cases.weak)} hardly depends on the inputs, so inner layers were compared too.\n"
                    f"  The first to differ is {places[value]}, which {problem}."
                )
        compared = len(alike)
    return compared


@contextlib.contextmanager
def giving(model: ir.Model, outputs: Sequence[ir.Value]) -> Iterator[None]:
    own = list(model.graph.outputs)
    model.graph.outputs[:] = outputs
    try:
        yield
    finally:
        model.graph.outputs[:] = own
