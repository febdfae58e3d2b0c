"""The steps from the graph as it was saved to the one that clients run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.files.saved import Saved
from conversion.deployed.files.validation import is_tensor
from conversion.deployed.graph import Graph, output_index
from conversion.deployed.inference import freezing
from conversion.deployed.inference.declared import declared_type
from conversion.deployed.inference.dropout import Dropout
from conversion.deployed.inference.endpoints import Endpoints, find_endpoints
from conversion.deployed.inference.fed_types import fed_types
from conversion.deployed.inference.inlining import inlined
from conversion.deployed.inference.pruning import simplified, with_placeholders
from conversion.deployed.inference.signatures import with_shared_network
from conversion.deployed.inference.switches import without_training
from conversion.deployed.inference.tables import tables_of
from tf_runtime.child import TensorFlow
from tf_runtime.contract import DTYPES, Signature, node_name, tensor_name
from tf_runtime.errors import InputError, abridged
from tf_runtime.safety import known_operators, refuse_unknown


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
    """`inputs` and `outputs` are the tensors or signature keys that the user names, if any."""
    saved = replace(saved, graph=inlined(_only_what_is_named(saved, [*inputs, *outputs]), tensorflow))
    saved = with_shared_network(saved)
    entries = freezing.restored_entries(saved.graph, saved.restorer)
    run_on_loading = saved.graph.ancestors([saved.initialiser]) if saved.initialiser else None

    untrained = without_training(saved.graph, set(map(node_name, [*inputs, *outputs, *saved.inputs, *saved.outputs])))
    ends = _endpoints(saved, untrained.graph, untrained.switches, inputs, outputs)
    graph = with_placeholders(untrained.graph, fed_types(untrained.graph, ends, tensorflow))
    graph = _without_side_effects(graph, ends)

    tables = tables_of(saved, graph, graph.ancestors(ends.outputs), run_on_loading, entries, tensorflow)
    used = [*ends.inputs, *ends.ignored, *ends.outputs, *filter(None, [tables.initialiser])]
    graph = tables.graph.only(tables.graph.ancestors(used))
    return Inference(
        graph=freezing.frozen(graph, saved, entries, tensorflow),
        endpoints=ends,
        signatures=_served(saved.signatures, ends),
        switches={name: value for name, value in untrained.switches.items() if name in ends.ignored},
        dropouts={name: _with_rate(name, each, saved) for name, each in untrained.dropouts.items() if name in graph},
        variables={node.name for node in graph if node.op in kinds.VARIABLES},
        initialiser=tables.initialiser,
        assets=tables.assets,
    )


def _without_side_effects(graph: Graph, ends: Endpoints) -> Graph:
    """Assertions and updates of statistics go. What a client would miss, such as state, is refused."""
    running = graph.only(graph.ancestors(ends.outputs))
    graph = simplified(graph, ends.inputs)
    needed = graph.ancestors(ends.outputs)
    freezing.require_stateless(running, needed)
    waited_for = [node for node in running if node.name not in needed]
    refuse_unknown([f"{node.name} ({node.op})" for node in waited_for if node.op not in known_operators()])
    return graph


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
    if unknown := [name for name in [*fed, *fetched, *saved.outputs] if not is_tensor(graph, name)]:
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
    unneeded = [name for name in saved.inputs if name not in [*ends.inputs, *ends.shortcuts] and not inputs]
    ignored = [name for name in dict.fromkeys([*ends.ignored, *unneeded]) if name not in saved.assets]
    feedable = [name for name in ignored if declared_type(graph.node(name), output_index(name)).dtype in DTYPES]
    return replace(ends, ignored=feedable)


def _served(signatures: Mapping[str, Signature], ends: Endpoints) -> dict[str, Signature]:
    """The user may have chosen only some of their tensors."""
    served = {}
    for name, signature in signatures.items():
        outputs = {key: tensor for key, tensor in signature.outputs.items() if tensor in ends.outputs}
        if outputs and set(signature.inputs.values()) <= {*ends.inputs, *ends.ignored, *ends.shortcuts}:
            served[name] = replace(signature, outputs=outputs)
    return served


def _with_rate(name: str, dropout: Dropout, saved: Saved) -> Dropout:
    scopes = name.split("/")
    rates = [saved.dropout_rates[scope] for scope in scopes if scope in saved.dropout_rates]
    return Dropout(rates[-1], "spatial" in name.lower()) if rates and dropout.rate is None else dropout
