"""After a mismatch: which step went wrong, and at which layer."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from conversion.fitting.network import Network
from conversion.lowering.names import module_path, module_paths, node_names
from conversion.lowering.walk import lower
from conversion.sources.noise import feed_tables
from conversion.sources.onnx_sessions import Session
from conversion.sources.source import Source
from conversion.writers.loading import load_graph
from tf_runtime.child import TensorFlow
from tf_runtime.comparison import MAX_NOISE, compare
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError, as_input_error, first_line
from tf_runtime.vectors import Case

_SEQUENCE_MAKERS = {"SequenceConstruct", "SequenceEmpty", "SequenceInsert", "SequenceErase", "SplitToSequence"}
Values = dict[ir.Value, np.ndarray]


def diagnose(network: Network, cases: Sequence[Case], tensorflow: TensorFlow) -> str:
    """Makes every value of the network's ONNX graph an output."""
    try:
        steps = _Steps(network)
        return steps.fault_in_export(cases) or steps.fault_in_lowering(cases, tensorflow)
    except InputError as error:  # the mismatch is still to be reported
        return f"The step at fault could not be found: {first_line(error)}"


class _Steps:
    """From the reference to ONNX, and from ONNX to TensorFlow. ONNX Runtime stands between the two."""

    def __init__(self, network: Network) -> None:
        self._network, self._graph = network, network.source.model.graph
        feed_tables(network.source.model)
        self._results = list(self._graph.outputs)
        self._nodes = [node for node in self._graph if node.op_type not in {"Constant", "Optional", *_SEQUENCE_MAKERS}]
        inner = [value for node in self._nodes for value in node.outputs if value.uses()]
        self._graph.outputs.extend(value for value in inner if value not in self._results)
        self._session = Session(network.source.model)

    def fault_in_export(self, cases: Sequence[Case]) -> str | None:
        source = self._network.source
        fault = f"The step from {source.reference.name} to ONNX is at fault"
        for case in cases:
            try:
                values = self._in_onnx(case)
            except InputError as error:
                return f"{fault}: {first_line(error):.300}"
            for value, name in zip(self._results, case.outputs, strict=True):
                if compare(values[value], case.outputs[name], noise=case.noise.get(name, 0)).problem:
                    inputs = [port.for_model(case.inputs[port.spec.name]) for port in self._network.fitting.inputs]
                    return f"{fault}{_exported_wrongly(source, inputs, values)}."
        return None

    def fault_in_lowering(self, cases: Sequence[Case], tensorflow: TensorFlow) -> str:
        fault = "The ONNX model is right, and the step from ONNX to TensorFlow is at fault"
        if self._network.outputs.backend != "native":
            return f"{fault}."
        names = node_names(self._graph)
        fetches = [names[value] for value in self._graph.outputs]
        graph_def = lower(self._network.source.model, target=self._network.outputs.target, refuse=False)
        graph = load_graph(graph_def, tensorflow)
        for case in cases:
            actual = dict(zip(self._graph.outputs, tensorflow.run(self._feeds(case), fetches, graph), strict=True))
            if layer := self._first_to_differ(actual, self._in_onnx(case), _least_noise(case)):
                return f"{fault}. The first layer to differ is {layer}."
        return f"{fault}. No layer differs on its own, which points to how layers were fused or saved."

    def _first_to_differ(self, actual: Values, expected: Values, noise: float) -> str | None:
        for node in self._nodes:
            for value in node.outputs:
                if value in actual and (problem := compare(actual[value], expected[value], noise=noise).problem):
                    return f"{module_path(node)} ({node.op_type}), which {problem}"
        return None

    def _feeds(self, case: Case) -> dict[str, np.ndarray]:
        return {node_name(port.spec.name): case.inputs[port.spec.name] for port in self._network.fitting.inputs}

    def _in_onnx(self, case: Case) -> Values:
        with as_input_error("ONNX Runtime cannot run it"):
            arrays = self._session.run(self._feeds(case))
        return dict(zip(self._graph.outputs, arrays, strict=True))


def _least_noise(case: Case) -> float:
    """What every value of some output was allowed."""
    return min(max((float(noise.min()) for noise in case.noise.values() if noise.size), default=0), MAX_NOISE)


def _exported_wrongly(source: Source, inputs: list[np.ndarray], values: Values) -> str:
    """Names the first module to finish whose result is found nowhere among the ONNX values that it made."""
    by_module = collections.defaultdict(list)
    for value, array in values.items():
        node = value.producer()
        for path in module_paths(node) if node else ():
            by_module[path].append(array)

    def found(arrays: list[np.ndarray], among: Iterable[np.ndarray]) -> bool:
        return not arrays or any(not compare(candidate, arrays[0], noise=1e-3).problem for candidate in among)

    for call in source.reference.module_calls(inputs):
        if call.path in by_module and not found(call.outputs, by_module[call.path]):
            path = call.path or "the top-level module"
            if found(call.inputs, [*inputs, *values.values()]):
                return f". The first layer to differ is {path}"
            return f". The first difference arises just before {path}"
    return ""
