"""Prove a dynamically quantised model in pieces.

One value that rounds to the other side changes all that follows, and so more values do, until the outputs are only as
alike as 8 bits make them. So each quantiser is fed what it got in the reference, and must round the same.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from conversion.fitting.network import Network
from conversion.lowering.names import module_path, node_names
from conversion.sources.source import DYNAMIC_QUANTISER
from conversion.verification.cases import Cases
from conversion.verification.layers import giving
from conversion.writers.loading import load_graph
from tf_runtime.child import TensorFlow
from tf_runtime.comparison import compare
from tf_runtime.errors import VerificationError


def quantisers_in(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if node.op_type == DYNAMIC_QUANTISER]


def compare_pieces(network: Network, cases: Cases, runtimes: Sequence[TensorFlow]) -> int:
    """Gives how many results were compared: each quantiser's input, and the model's own outputs."""
    model, reference = network.source.model, network.source.reference
    arguments = cases.for_model(cases.noisy.inputs)
    layer_inputs = reference.layer_inputs(arguments)
    given = {node: layer_inputs[node] for node in quantisers_in(model)}
    rows = [(node.inputs[0], x, f"the input of {module_path(node)} ({node.op_type})") for node, x in given.items()]
    results = zip(network.own.outputs, reference.run(arguments), strict=True)
    rows += [(value, x, "the model's own result") for value, x in results]
    wanted = {value: (x, place) for value, x, place in rows if value is not None and value.producer()}

    with giving(model, list(wanted)), _fed_apart(model, given) as feeds:
        names = node_names(model.graph)
        graph = network.lower_plainly(model)
    inputs = {**cases.noisy.inputs, **{names[value]: x for value, x in feeds.items()}}
    for runtime in runtimes:
        answers = runtime.run(inputs, [names[value] for value in wanted], load_graph(graph, runtime))
        for actual, (expected, place) in zip(answers, wanted.values(), strict=True):
            if problem := compare(actual, expected).problem:
                raise VerificationError(
                    f"verification failed in TensorFlow {runtime.version}\n"
                    "  The model was compared from each quantiser to the next.\n"
                    f"  The first result to differ is {place}, which {problem}."
                )
    return len(wanted)


@contextlib.contextmanager
def _fed_apart(model: ir.Model, given: Mapping[ir.Node, np.ndarray]) -> Iterator[dict[ir.Value, np.ndarray]]:
    """Gives each node an input of the graph to read, and says what to feed those."""
    own_inputs, operands, feeds = list(model.graph.inputs), {node: node.inputs[0] for node in given}, {}
    for number, (node, x) in enumerate(given.items()):
        value = ir.val(f"torch2pb/quantiser_{number}", ir.DataType.from_numpy(x.dtype), ir.Shape(x.shape))
        model.graph.inputs.append(value)
        node.replace_input_with(0, value)
        feeds[value] = x
    try:
        yield feeds
    finally:
        for node, operand in operands.items():
            node.replace_input_with(0, operand)
        model.graph.inputs[:] = own_inputs
