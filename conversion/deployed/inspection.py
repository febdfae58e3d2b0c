"""Describe a model file: what clients feed and fetch, and what a model must take and give to replace its network."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.consumers import Consumer, consumer_lines, consumers_of_graph, consumers_of_onnx
from conversion.deployed.examples.feeds import NeedsExample
from conversion.deployed.files.lite_file import describe_lite
from conversion.deployed.files.reading import read_saved
from conversion.deployed.files.saved import BUNDLE, KERAS, Saved
from conversion.deployed.graph import Graph, TensorType, output_index
from conversion.deployed.inference.declared import declared_type
from conversion.deployed.inference.endpoints import carrying_values, find_endpoints
from conversion.deployed.model import Deployed
from conversion.deployed.opening import open_saved
from conversion.deployed.parts.cutting import Cut
from conversion.graph.targets import LITE, TENSORFLOW_1_15
from conversion.lowering.onnx_values import declared_shape as onnx_shape
from conversion.lowering.onnx_values import fed_inputs
from conversion.sources.onnx_file import read_onnx
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Signature, shape_text
from tf_runtime.errors import InputError, abridged
from tf_runtime.manifest import Manifest, read_manifest
from tf_runtime.safety import all_nodes

_PLUMBING = {"Identity", "IdentityN", "NextIteration", *kinds.SWITCHES, *kinds.MERGES, *kinds.ENTERS, *kinds.EXITS}


@dataclass(frozen=True)
class End:
    name: str
    dtype: str
    shape: list[int | None] | None
    auxiliary: bool = False  # a keep-probability, an is-training flag, or something that the outputs do not need

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {shape_text(self.shape)}" + " (auxiliary)" * self.auxiliary


@dataclass(frozen=True)
class Port:
    """A tensor that the network takes or gives."""

    name: str
    dtype: str
    shape: list[int | None] | None  # in PyTorch's layout
    permutation: list[int] | None  # from the old graph's layout to that

    def __str__(self) -> str:
        is_permuted = self.permutation and self.permutation != sorted(self.permutation)
        place = f"{self.name}, with the channels moved first" if is_permuted else self.name
        return f"{self.dtype} {shape_text(self.shape)} ({place})"


@dataclass(frozen=True)
class ThreeParts:
    """With each part's operators, in the order in which they first act on what clients feed."""

    front: dict[str, int]
    takes: list[Port]
    network: dict[str, int]
    gives: list[Port]
    back: dict[str, int]

    def lines(self) -> list[str]:
        return [
            f"front: {_summary(self.front)}",
            f"network: {_summary(self.network)}",
            *(f"  takes {port}" for port in self.takes),
            *(f"  gives {port}" for port in self.gives),
            f"back: {_summary(self.back)}",
        ]


def _summary(operators: dict[str, int]) -> str:
    return abridged((f"{name} {count}" if count > 1 else name for name, count in operators.items()), 12) or "nothing"


@dataclass(frozen=True)
class Inspection:
    kind: str
    bytes: int
    weights: int
    inputs: list[End]
    outputs: list[End]
    operators: dict[str, int]
    consumers: list[Consumer]
    notes: list[str] = field(default_factory=list)
    signatures: dict[str, Signature] = field(default_factory=dict)
    parts: ThreeParts | None = None
    tensorflow_1_15_obstacles: list[str] = field(init=False)  # a key of `--json`

    def __post_init__(self) -> None:
        causes = {consumer.name: consumer.obstacles for consumer in self.consumers}
        object.__setattr__(self, "tensorflow_1_15_obstacles", causes.get(TENSORFLOW_1_15.title, ["it is not a graph"]))

    def __str__(self) -> str:
        nodes = sum(self.operators.values())
        lines = [f"{self.kind}, {self.bytes / 1e6:.2f} MB, {self.weights:,} weights, {nodes:,} nodes"]
        lines += ["inputs:", *(f"  {end}" for end in self.inputs)]
        lines += ["outputs:" if self.signatures else "likely outputs:", *(f"  {end}" for end in self.outputs)]
        for name, signature in self.signatures.items():
            lines.append(f"signature {name}:")
            lines += [f"  feed   {key} = {tensor}" for key, tensor in signature.inputs.items()]
            lines += [f"  fetch  {key} = {tensor}" for key, tensor in signature.outputs.items()]
        if self.parts:
            lines += self.parts.lines()
        else:
            lines += ["operators:", "  " + ", ".join(f"{name} {count}" for name, count in self.operators.items())]
        lines += consumer_lines(self.consumers)
        return "\n".join(lines + [f"note: {note}" for note in self.notes])


def inspect(
    path: Path, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None, example: Path | None = None
) -> Inspection:
    if path.suffix.lower() == ".onnx":
        return _inspect_onnx(path)
    if path.suffix.lower() == ".tflite":
        return _inspect_lite(path)
    with TensorFlow() as tensorflow:
        saved = read_saved(path, tensorflow)
        of_file = _inspect_file(saved, read_manifest(path) if saved.kind == BUNDLE else None)
        try:
            deployed = open_saved(saved, tensorflow, inputs, outputs, example)
        except InputError as error:
            if inputs or outputs or example:
                raise
            return replace(of_file, notes=[str(error)])
        return _with_parts(of_file, deployed)


def _inspect_lite(path: Path) -> Inspection:
    lite = describe_lite(path)
    inputs, outputs = ([End(*tensor) for tensor in tensors] for tensors in (lite.inputs, lite.outputs))
    facts = "TensorFlow Lite model", path.stat().st_size, lite.weights, inputs, outputs, lite.operators
    return Inspection(*facts, [Consumer(LITE.title, [])], lite.notes, lite.signatures)


def _inspect_onnx(path: Path) -> Inspection:
    model = read_onnx(path)
    inputs, outputs = (
        [End(v.name or "", v.dtype.numpy().name if v.dtype else "unknown", onnx_shape(v)) for v in values]
        for values in (fed_inputs(model), model.graph.outputs)
    )
    weights = sum(v.const_value.size for v in model.graph.initializers.values() if v.const_value is not None)
    operators = collections.Counter(node.op_type for node in model.graph.all_nodes())
    kind = f"ONNX model, opset {model.opset_imports.get('')}"
    counts, consumers = dict(operators.most_common()), consumers_of_onnx(model)
    return Inspection(kind, path.stat().st_size, weights, inputs, outputs, counts, consumers)


def _inspect_file(saved: Saved, manifest: Manifest | None) -> Inspection:
    """What the file alone shows, which is all there is to say of a graph that cannot be opened."""
    graph, graph_def = saved.graph, saved.graph.graph_def()
    ends = find_endpoints(graph, (), saved.inputs, saved.outputs)
    fed = [*ends.inputs, *ends.ignored]
    return Inspection(
        kind=saved.kind,
        bytes=saved.bytes,
        weights=_count_weights(graph.only(graph.ancestors(ends.outputs))),
        inputs=[_end(name, declared_type(graph.node(name), output_index(name)), name in ends.ignored) for name in fed],
        outputs=[_end(name, TensorType("unknown", None)) for name in ends.outputs],
        operators=dict(collections.Counter(node.op for node in all_nodes(graph_def)).most_common()),
        consumers=consumers_of_graph(graph_def, manifest),
        signatures=saved.signatures,
    )


def _with_parts(of_file: Inspection, deployed: Deployed) -> Inspection:
    contract, parts, graph = deployed.contract, deployed.parts, deployed.graph
    data = carrying_values(graph, [spec.name for spec in contract.required_inputs])
    front, network, back = (_operators(graph, part & data) for part in (parts.front, parts.network, parts.back))
    takes, gives = (list(map(_port, cuts)) for cuts in (parts.inputs, parts.outputs))
    notes = [] if parts.network else ["it has no learnt weights, so there is no network to import or replace"]
    try:
        deployed.feeds()
    except NeedsExample as error:
        notes.append(str(error))
    if deployed.kind == KERAS:  # the file holds no graph of its own
        of_file = replace(of_file, consumers=consumers_of_graph(graph.graph_def()))
    return replace(
        of_file,
        weights=_count_weights(graph),
        inputs=[End(spec.name, spec.dtype, spec.shape, spec.role == "ignored") for spec in contract.inputs],
        outputs=[_end(name, deployed.types[name]) for name in contract.output_names],
        notes=notes,
        signatures=contract.signatures,
        parts=ThreeParts(front, takes, network, gives, back) if parts.network else None,
    )


def _end(name: str, tensor_type: TensorType, auxiliary: bool = False) -> End:
    return End(name, tensor_type.dtype, _listed(tensor_type.shape), auxiliary)


def _port(cut: Cut) -> Port:
    return Port(cut.name, cut.dtype, _listed(cut.pytorch_shape), list(cut.to_pytorch) if cut.to_pytorch else None)


def _listed(shape: Sequence[int | None] | None) -> list[int | None] | None:
    return None if shape is None else list(shape)


def _operators(graph: Graph, names: Collection[str]) -> dict[str, int]:
    return dict(collections.Counter(n.op for n in graph.in_order if n.name in names and n.op not in _PLUMBING))


def _count_weights(nodes: Iterable[NodeDef]) -> int:
    types = [declared_type(node) for node in nodes if node.op in {"Const", *kinds.VARIABLES}]
    arrays = [each.shape for each in types if each.shape and (each.is_float or each.dtype.startswith("q"))]
    return sum(math.prod(size or 0 for size in shape) for shape in arrays)
