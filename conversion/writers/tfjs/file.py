"""The steps from a graph for the target of TensorFlow.js to its files."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import TensorInfo

from conversion.errors import Unsupported
from conversion.graph.compatibility import obstacles
from conversion.graph.serialise import set_shape
from conversion.graph.targets import TFJS
from conversion.writers.converted import Converted
from conversion.writers.nodes import add_node, free_name
from conversion.writers.tfjs.topology import code_of, fit_to_loader, keep_what_runs
from conversion.writers.tfjs.weights import move_to_shards
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract, TensorSpec
from tf_runtime.manifest import FILE_OF_FORMAT
from tf_runtime.safety import all_nodes
from tf_runtime.tfjs import key_of

# A model that has one of these runs by `executeAsync` alone.
_ASYNCHRONOUS = ("If", "StatelessIf", "While", "StatelessWhile", "Switch", "Merge", "Enter", "Where", "ListDiff")
_ASYNCHRONOUS_FAMILIES = ("NonMaxSuppression", "TensorArray", "TensorList")


def write_tfjs(converted: Converted, folder: Path, tensorflow: TensorFlow) -> None:
    """It takes the graph apart, since a copy would hold all the weights again."""
    graph_def, contract = converted.graph_def, converted.contract
    if contract.initialiser:
        raise Unsupported(f"this graph needs {contract.initialiser} to run first, and TensorFlow.js would not run it")
    keep_what_runs(graph_def, contract)
    _require_runnable(graph_def)
    signature = _signature(contract, _own_nodes(graph_def, contract.outputs))
    fit_to_loader(graph_def)
    path = folder / FILE_OF_FORMAT["tfjs"]
    path.parent.mkdir()
    weights = move_to_shards(graph_def, path.parent)
    operators = {node.op for node in all_nodes(graph_def)}
    is_asynchronous = any(name in _ASYNCHRONOUS or name.startswith(_ASYNCHRONOUS_FAMILIES) for name in operators)
    model = {
        "format": "graph-model",
        "convertedBy": "torch2pb",
        "signature": signature,
        "userDefinedMetadata": {"asynchronous": is_asynchronous},
        "modelTopology": {"versions": {}, **MessageToDict(graph_def)},
        "weightsManifest": [weights],
    }
    path.write_text(json.dumps(model, separators=(",", ":")), "utf-8")


def _require_runnable(graph_def: GraphDef) -> None:
    """The network has passed already. What is left is an old graph's front and back, or a graph from onnx-tf."""
    causes = obstacles(graph_def, TFJS.name)
    functions = {function.signature.name for function in graph_def.library.function}
    causes += [f"it cannot call a function (in {node.name})" for node in all_nodes(graph_def) if node.op in functions]
    if causes:
        advice = "Leave out the format tfjs, or convert the network alone, with the native back end."
        raise Unsupported("\n".join([f"{TFJS.title} cannot run this graph:", *(f"  {x}" for x in causes), advice]))


def _own_nodes(graph_def: GraphDef, outputs: Sequence[TensorSpec]) -> dict[str, str]:
    """The loader keeps one key for a node. So each later result of a node gets a node of its own, by tensor name."""
    taken = {node.name for node in graph_def.node}
    tensors = {}
    for spec in outputs:
        if not spec.name.endswith(":0"):
            name = free_name(spec.name.replace(":", "/result_"), taken)
            add_node(graph_def, name, "Identity", spec.name, T=code_of(spec))
            tensors[spec.name] = f"{name}:0"
    return tensors


def _signature(contract: Contract, renamed: Mapping[str, str]) -> dict[str, object]:
    """Its keys are in the contract's order, which is that of the arguments and results of `predict`."""

    def described(spec: TensorSpec) -> dict[str, object]:
        info = TensorInfo(name=renamed.get(spec.name, spec.name), dtype=code_of(spec))
        set_shape(info.tensor_shape, spec.shape)
        return MessageToDict(info)

    inputs = {key_of(spec.name): described(spec) for spec in contract.required_inputs}
    return {"inputs": inputs, "outputs": {key_of(spec.name): described(spec) for spec in contract.outputs}}
