"""Describe a model file without running it."""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass, field
from pathlib import Path

from conversion.deployed.endpoints import Endpoints, declared_shape, dtype_of
from conversion.deployed.old_graph import VARIABLES
from conversion.deployed.reading import read_graph
from conversion.errors import Unsupported
from conversion.graph.compatibility import obstacles
from conversion.lowering.onnx_values import declared_shape as onnx_shape
from conversion.lowering.onnx_values import fed_inputs
from conversion.lowering.walk import lower
from conversion.sources.onnx_file import read_onnx
from tf_runtime.child import TensorFlow
from tf_runtime.contract import shape_text
from tf_runtime.errors import InputError, as_input_error
from tf_runtime.safety import all_nodes, unsafe_nodes


@dataclass(frozen=True)
class End:
    name: str
    dtype: str
    shape: list[int | None] | None
    auxiliary: bool = False  # a keep-probability, an is-training flag, or something that the outputs do not need

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {shape_text(self.shape)}" + " (auxiliary)" * self.auxiliary


@dataclass(frozen=True)
class Inspection:
    kind: str
    bytes: int
    weights: int
    inputs: list[End]
    outputs: list[End]
    operators: dict[str, int]
    tensorflow_1_15_obstacles: list[str]
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        nodes = sum(self.operators.values())
        lines = [f"{self.kind}, {self.bytes / 1e6:.2f} MB, {self.weights:,} weights, {nodes:,} nodes"]
        lines += ["inputs:", *(f"  {end}" for end in self.inputs)]
        lines += ["likely outputs:", *(f"  {end}" for end in self.outputs)]
        lines += ["operators:", "  " + ", ".join(f"{name} {count}" for name, count in self.operators.items())]
        if self.tensorflow_1_15_obstacles:
            lines += ["TensorFlow 1.15 cannot run it:", *(f"  {cause}" for cause in self.tensorflow_1_15_obstacles)]
        else:
            lines += ["Nothing in it stops TensorFlow 1.15."]
        return "\n".join(lines + [f"note: {note}" for note in self.notes])


def inspect(path: Path) -> Inspection:
    return _inspect_onnx(path) if path.suffix.lower() == ".onnx" else _inspect_graph(path)


def _inspect_onnx(path: Path) -> Inspection:
    model = read_onnx(path)
    try:
        problems = obstacles(lower(model))
    except Unsupported as refusal:
        problems = [line.strip() for line in str(refusal).splitlines()]
    inputs, outputs = (
        [End(v.name or "", v.dtype.numpy().name if v.dtype else "unknown", onnx_shape(v)) for v in values]
        for values in (fed_inputs(model), model.graph.outputs)
    )
    weights = sum(v.const_value.size for v in model.graph.initializers.values() if v.const_value is not None)
    operators = collections.Counter(node.op_type for node in model.graph.all_nodes())
    kind = f"ONNX model, opset {model.opset_imports.get('')}"
    return Inspection(kind, path.stat().st_size, weights, inputs, outputs, dict(operators.most_common()), problems)


@as_input_error("the graph is malformed")
def _inspect_graph(path: Path) -> Inspection:
    graph = read_graph(path)
    ends, notes = Endpoints(graph), []
    needed = graph.ancestors(ends.outputs)
    shapes = {f"{node.name}:0": (dtype_of(node), declared_shape(node)) for node in ends.placeholders}
    if unsafe := unsafe_nodes(graph.pruned(ends.outputs)):
        notes.append(
            f"torch2pb will not run it, since it can reach files, Python or the network: {', '.join(unsafe[:5])}"
        )
    else:
        try:
            with TensorFlow() as tensorflow:
                shapes = ends.shapes(tensorflow)
        except InputError as error:
            notes.append(f"the outputs' shapes are unknown: {error}")
    inputs, outputs = (
        [End(n, *shapes.get(n, ("unknown", None)), n in ends.ignored) for n in names]
        for names in (ends.inputs + ends.ignored, ends.outputs)
    )
    held = [
        n.attr["value"].tensor.tensor_shape if n.op == "Const" else n.attr["shape"].shape
        for n in needed
        if n.op in ("Const", *VARIABLES) and dtype_of(n)[:5] == "float"
    ]
    weights = sum(math.prod(dim.size for dim in shape.dim) for shape in held if shape.dim)
    files = [graph.path, *(graph.variables.parent.glob(graph.variables.name + ".data-*") if graph.variables else ())]
    operators = collections.Counter(node.op for node in all_nodes(graph.graph_def))
    size = sum(file.stat().st_size for file in files)
    return Inspection(
        graph.kind, size, weights, inputs, outputs, dict(operators.most_common()), obstacles(graph.graph_def), notes
    )
