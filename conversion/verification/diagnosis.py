"""After a mismatch: which step went wrong, and at which layer."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from conversion.fitting.ports import Fitting
from conversion.lowering.names import module_path, module_paths, node_names
from conversion.lowering.walk import lower
from conversion.sources.onnx_file import onnx_runtime
from conversion.sources.source import Source
from tf_runtime.child import TensorFlow
from tf_runtime.comparison import MAX_NOISE, compare
from tf_runtime.contract import node_name
from tf_runtime.errors import first_line
from tf_runtime.vectors import Case

_SEQUENCE_MAKERS = {"SequenceConstruct", "SequenceEmpty", "SequenceInsert", "SequenceErase", "SplitToSequence"}
Values = dict[ir.Value, np.ndarray]


def diagnose(source: Source, fitting: Fitting, cases: Sequence[Case], tensorflow: TensorFlow | None) -> str:
    """Makes every value of the source's graph an output. `tensorflow` is None if the lowering was not ours."""
    graph = source.model.graph
    outputs = list(graph.outputs)
    nodes = [node for node in graph if node.op_type not in {"Constant", "Optional", *_SEQUENCE_MAKERS}]
    graph.outputs.extend(value for node in nodes for value in node.outputs if value.uses() and value not in outputs)
    try:
        session = onnx_runtime(ir.to_proto(source.model).SerializeToString())

        def in_onnx(case: Case) -> Values:
            feeds = {node_name(port.spec.name): case.inputs[port.spec.name] for port in fitting.inputs}
            return dict(zip(graph.outputs, session.run(None, feeds), strict=True))

        for case in cases:
            try:
                values = in_onnx(case)
            except Exception as error:  # ONNX Runtime's have no common base
                return f"The step from {source.reference.name} to ONNX is at fault: {first_line(error):.300}"
            for value, name in zip(outputs, case.outputs, strict=True):
                if compare(values[value], case.outputs[name], noise=case.noise.get(name, 0)).problem:
                    inputs = [port.for_model(case.inputs[port.spec.name]) for port in fitting.inputs]
                    place = _exported_wrongly(source, inputs, values)
                    return f"The step from {source.reference.name} to ONNX is at fault{place}."
        fault = "The ONNX model is right, and the step from ONNX to TensorFlow is at fault"
        if tensorflow is None:
            return fault + "."
        names = node_names(graph)
        fetches = [names[value] for value in graph.outputs]
        tensorflow.open(lower(source.model).SerializeToString())
        for case in cases:
            feeds = {port.spec.name: case.inputs[port.spec.name] for port in fitting.inputs}
            actual = dict(zip(graph.outputs, tensorflow.run(feeds, fetches), strict=True))
            expected = in_onnx(case)
            noise = min(max((float(each.min()) for each in case.noise.values() if each.size), default=0), MAX_NOISE)
            for node, value in [(each, value) for each in nodes for value in each.outputs if value in actual]:
                if problem := compare(actual[value], expected[value], noise=noise).problem:
                    layer = f"{module_path(node)} ({node.op_type})"
                    return f"{fault}. The first layer to differ is {layer}, which {problem}."
        return f"{fault}. No layer differs on its own, which points to how layers were fused or saved."
    except Exception as error:  # the mismatch is still to be reported
        return f"The step at fault could not be found: {first_line(error)}"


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
