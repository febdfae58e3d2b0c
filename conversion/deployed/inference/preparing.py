"""The steps from the graph as it was saved to the one that clients run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.files.saved import Saved
from conversion.deployed.files.validation import has_result
from conversion.deployed.graph import Graph, TensorType, output_index, placeholder_node
from conversion.deployed.inference import freezing
from conversion.deployed.inference.declared import declared_code, declared_type
from conversion.deployed.inference.dropout import Dropout
from conversion.deployed.inference.endpoints import Endpoints, find_endpoints
from conversion.deployed.inference.inlining import inlined
from conversion.deployed.inference.pruning import simplified, with_placeholders
from conversion.deployed.inference.signatures import with_shared_network
from conversion.deployed.inference.switches import without_training
from conversion.deployed.inference.tables import Tables, tables_of
from tf_runtime.child import TensorFlow
from tf_runtime.contract import DTYPES, Signature, node_name, tensor_name
from tf_runtime.errors import InputError, abridged
from tf_runtime.safety import known_operators, refuse_unknown

_LAST_VERSION_WITHOUT_SCALAR_SHAPES = 21  # until then, a placeholder's empty shape meant any shape


@dataclass(frozen=True)
class Inference:
    """Frozen, flat, free of training, and cut off at what clients feed."""

    graph: Graph
    endpoints: Endpoints
    signatures: dict[str, Signature]  # those that the endpoints serve
    switches: dict[str, np.ndarray]  # for each ignored input that once turned training on, the value that did not
    dropouts: dict[str, Dropout]  # by the name of the Identity that stands for each
    variables: set[str]  # the constants that were variables until now
    initialiser: str | None  # the node that fills the tables
    assets: dict[str, Path]  # by the tensor that is fed each file's path when the initialiser runs


def prepare(saved: Saved, inputs: Sequence[str], outputs: Sequence[str], tensorflow: TensorFlow) -> Inference:
    saved = replace(saved, graph=inlined(_only_what_is_named(saved, [*inputs, *outputs]), tensorflow))
    saved = with_shared_network(saved)
    whole = saved.graph
    entries = freezing.restored_entries(whole, saved.restorer)
    untrained = without_training(whole, set(map(node_name, [*inputs, *outputs, *saved.inputs, *saved.outputs])))
    ends = _endpoints(saved, untrained.graph, untrained.switches, inputs, outputs)

    graph = untrained.graph
    graph = with_placeholders(graph, _fed_types(graph, ends, saved, tensorflow))
    running = graph.ancestors(ends.outputs)
    fillers = graph.ancestors([saved.initialiser]) if saved.initialiser in graph.nodes else None
    before = graph.only(running)
    graph = simplified(graph, ends.inputs)
    needed = graph.ancestors(ends.outputs)
    freezing.require_stateless(before, running, needed)
    waited_for = [before.nodes[name] for name in sorted(running - needed)]
    refuse_unknown([f"{node.name} ({node.op})" for node in waited_for if node.op not in known_operators()])

    tables = tables_of(saved, graph, needed, fillers, entries, tensorflow)
    graph = _only_what_runs(tables, ends)
    variables = {node.name for node in graph if node.op in kinds.VARIABLES}
    graph = freezing.frozen(graph, saved, entries, tensorflow)
    dropouts = {name: _with_rate(name, each, saved) for name, each in untrained.dropouts.items() if name in graph}
    switches = {name: value for name, value in untrained.switches.items() if name in ends.ignored}
    return Inference(
        graph, ends, _served(saved.signatures, ends), switches, dropouts, variables, tables.initialiser, tables.assets
    )


def _only_what_is_named(saved: Saved, named: Sequence[str]) -> Graph:
    """A SavedModel of TensorFlow 2 has a function for each of its parts, and only those that run are worth inlining."""
    graph = saved.graph
    if not saved.outputs:
        return graph
    placeholders = [node.name for node in graph if node.op in kinds.PLACEHOLDERS]
    roots = [*saved.inputs, *saved.outputs, *named, *placeholders, saved.initialiser or "", saved.restorer or ""]
    return graph.only(graph.ancestors(name for name in roots if name in graph))


def _endpoints(
    saved: Saved, graph: Graph, switches: Mapping[str, np.ndarray], inputs: Sequence[str], outputs: Sequence[str]
) -> Endpoints:
    input_keys = {key: name for each in reversed(saved.signatures.values()) for key, name in each.inputs.items()}
    output_keys = {key: name for each in reversed(saved.signatures.values()) for key, name in each.outputs.items()}
    fed = list(dict.fromkeys(input_keys.get(name) or tensor_name(name) for name in inputs))
    fetched = list(dict.fromkeys(output_keys.get(name) or tensor_name(name) for name in outputs))
    if unknown := [name for name in [*fed, *fetched, *saved.outputs] if not _is_tensor(graph, name)]:
        guess = find_endpoints(graph, switches, saved.inputs, [name for name in saved.outputs if name not in unknown])
        raise InputError(
            f"{saved.file} has no {abridged(unknown)}; "
            f"it seems to take {abridged(guess.inputs)}, and give {abridged(guess.outputs)}"
        )
    fetched = fetched or saved.outputs
    if not fed:
        needed = graph.ancestors(fetched)
        fed = [name for name in saved.inputs if node_name(name) in needed]
    ends = find_endpoints(graph, switches, fed, fetched)
    if not (ends.inputs and ends.outputs):
        raise InputError(
            f"cannot find the inputs and outputs of {saved.file}; name them with --old-inputs and --old-outputs"
        )
    unneeded = [name for name in saved.inputs if name not in ends.inputs and not inputs]
    ignored = [name for name in dict.fromkeys([*ends.ignored, *unneeded]) if name not in saved.assets]
    feedable = [name for name in ignored if declared_type(graph.node(name), output_index(name)).dtype in DTYPES]
    return Endpoints(ends.inputs, ends.outputs, feedable)


def _served(signatures: Mapping[str, Signature], ends: Endpoints) -> dict[str, Signature]:
    """The user may have chosen only some of their tensors."""
    served = {}
    for name, signature in signatures.items():
        outputs = {key: tensor for key, tensor in signature.outputs.items() if tensor in ends.outputs}
        if outputs and set(signature.inputs.values()) <= {*ends.inputs, *ends.ignored}:
            served[name] = replace(signature, outputs=outputs)
    return served


def _is_tensor(graph: Graph, name: str) -> bool:
    index = name.partition(":")[2]
    return name in graph and index.isdecimal() and index.isascii() and has_result(graph.node(name), int(index))


def _fed_types(graph: Graph, ends: Endpoints, saved: Saved, tensorflow: TensorFlow) -> dict[str, TensorType]:
    """Of the tensors that are to become plain placeholders. An input that has a default keeps it."""
    types, inner = {}, []
    for name in [*ends.inputs, *ends.ignored]:
        node = graph.node(name)
        if name in ends.inputs and node.op == "PlaceholderWithDefault" and _has_constant_default(graph, node):
            continue
        if node.op in kinds.PLACEHOLDERS or node.op == "Const" or _is_iterator(node):
            types[name] = _type_at_source(graph, name)
        else:
            inner.append(name)
    if inner:
        before = _without_outside_world(graph.only(graph.ancestors(inner)))
        described = tensorflow.describe(before.graph_def().SerializeToString())
        if unknown := [name for name in inner if name not in described]:
            raise InputError(f"{saved.file} has no {abridged(unknown)}")
        types.update({name: TensorType.of(*described[name]) for name in inner})
    if strange := [f"{name} ({each.dtype})" for name, each in types.items() if each.dtype not in DTYPES]:
        raise InputError(f"clients cannot feed {abridged(strange)}; name what they do feed with --old-inputs")
    return types


def _is_iterator(node: NodeDef) -> bool:
    return node.op.startswith("IteratorGetNext")


def _has_constant_default(graph: Graph, node: NodeDef) -> bool:
    return not any(kinds.INPUT_PIPELINE.fullmatch(graph.nodes[name].op) for name in graph.ancestors([node.name]))


def _type_at_source(graph: Graph, name: str) -> TensorType:
    node = graph.node(name)
    declared = declared_type(node, output_index(name))
    is_old = graph.header.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_SHAPES
    if node.op == "Placeholder" and is_old and declared.shape == ():
        return TensorType(declared.dtype, None)
    return declared


def _without_outside_world(graph: Graph) -> Graph:
    """A reader or a Python function is never loaded, even if only to learn the type of a tensor after it."""
    unknown = [node for node in graph if node.op not in known_operators()]
    stand_ins = [placeholder_node(node.name, declared_code(node) or types_pb2.DT_STRING, None) for node in unknown]
    pipelines = {
        name: declared_type(graph.node(name), output_index(name))
        for node in graph
        for name in graph.operands(node)
        if _is_iterator(graph.node(name))
    }
    sinks = [node.name for node in graph if not graph.consumers(node.name)]
    graph = with_placeholders(graph.with_nodes([*graph, *stand_ins]), pipelines)
    return graph.only(graph.ancestors(sinks))


def _only_what_runs(tables: Tables, ends: Endpoints) -> Graph:
    roots = [*ends.inputs, *ends.ignored, *ends.outputs, *filter(None, [tables.initialiser])]
    return tables.graph.only(tables.graph.ancestors(roots))


def _with_rate(name: str, dropout: Dropout, saved: Saved) -> Dropout:
    scopes = name.split("/")
    rates = [saved.dropout_rates[scope] for scope in scopes if scope in saved.dropout_rates]
    return Dropout(rates[-1], "spatial" in name.lower()) if rates and dropout.rate is None else dropout
