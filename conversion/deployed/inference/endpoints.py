"""Work out what an old graph's clients feed and fetch."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.graph import Graph, number_in, output_index
from conversion.deployed.inference.declared import declared_type
from tf_runtime.contract import node_name

_HOUSEKEEPING = re.compile("NoOp|Assert|Save.*|Restore.*|.*Summary.*|.*Dataset.*|MakeIterator|QueueEnqueue.*|Print.+")
_LOSSES = re.compile(".*CrossEntropy.*|CTCLoss.*|InTopK.*|EditDistance|Equal|Mean|Sum|L2Loss")
_PREPARES_FOR_LOSS = {*kinds.COPIES, "Cast", "Log", "Maximum", "Minimum", "ClipByValue", "Reshape", "Neg", "Transpose"}
# What Python's operators and helpers call their nodes, where that is not the operator's own name.
_DEFAULT_NAMES = {"add", "sub", "mul", "div", "truediv", "convolution", "concat", "tensordot", "xwplusb", "clipbyvalue"}
_RESULT_COUNTS = {
    "TopK": 2,
    "TopKV2": 2,
    "CTCGreedyDecoder": 4,
    "CTCBeamSearchDecoder": 4,
    "CombinedNonMaxSuppression": 4,
}
_MOST_RESULTS = 1000


@dataclass(frozen=True)
class Endpoints:
    inputs: list[str]
    outputs: list[str]
    ignored: list[str]  # every other placeholder, since a client may feed it all the same
    shortcuts: list[str]  # what other clients feed further on, such as the image that a tf.Example would have held


def find_endpoints(
    graph: Graph, switches: Collection[str], inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> Endpoints:
    """`inputs` and `outputs` are named by the user or the file. Whatever else the outputs need is an input too."""
    named = [name for name in inputs if name not in switches]
    after_named = graph.descendants(node.name for name in named for node in graph.readers(name))
    shortcuts = [name for name in named if node_name(name) in after_named]
    named = [name for name in named if name not in shortcuts]
    sources = [name for name in _sources(graph) if name not in switches and name not in named]
    if not outputs:
        after_layers = graph.descendants(node.name for node in graph if _is_layer(node))
        labels = [name for name in sources if _holds_labels(graph, name, after_layers)]
        data = named or [name for name in sources if name not in labels]
        outputs = _likely_outputs(graph, data, labels)

    fed = {*named, *sources}
    needed = {name for node in graph.ancestors(outputs, fed) for name in graph.operands(graph.nodes[node])}
    needed.update(outputs)
    inputs = [*named, *(name for name in sources if name in needed)]
    kept = graph.ancestors(outputs, inputs)
    placeholders = [node for node in graph if node.op in kinds.PLACEHOLDERS and _is_for_clients(graph, node)]
    ignored = [f"{node.name}:0" for node in placeholders if node.name not in kept and f"{node.name}:0" not in inputs]
    return Endpoints(inputs, list(outputs), ignored, [name for name in shortcuts if node_name(name) in kept])


def carrying_values(graph: Graph, tensors: Iterable[str]) -> set[str]:
    """The nodes that depend on the values of `tensors`, and not only on their shapes."""
    readers = [node.name for name in tensors for node in graph.readers(name) if _reads_values(node)]
    return graph.descendants(readers, _reads_values)


def _reads_values(node: NodeDef) -> bool:
    return node.op not in kinds.READS_ONLY_SHAPE


def _sources(graph: Graph) -> list[str]:
    """Where values can enter the graph."""
    plain = [
        node.name for node in graph if node.op in ("Placeholder", "PlaceholderV2") or _is_encoded_file(graph, node)
    ]
    from_clients = graph.descendants(plain, lambda node: not kinds.INPUT_PIPELINE.fullmatch(node.op))
    sources = []
    for node in graph:
        if kinds.INPUT_PIPELINE.fullmatch(node.op):
            read = {name for reader in graph.consumers(node.name) for name in graph.operands(reader)}
            results = sorted((name for name in read if node_name(name) == node.name), key=output_index)
            sources += [_last_name_of(graph, name) for name in results]
        elif node.op == "PlaceholderWithDefault":
            # One whose default comes from another input is a tap for training, as retrain.py's bottleneck is.
            if node.name not in from_clients and not _is_the_savers(node):
                sources.append(f"{node.name}:0")
        elif node.op in kinds.PLACEHOLDERS and not _is_the_savers(node) or _is_encoded_file(graph, node):
            sources.append(f"{node.name}:0")
    return sources


def _last_name_of(graph: Graph, tensor: str) -> str:
    """Authors put an Identity after an input pipeline, to give clients a name to feed."""
    readers = graph.readers(tensor)
    while len(readers) == 1 and readers[0].op == "Identity" and _is_named_by_its_author(readers[0]):
        tensor = f"{readers[0].name}:0"
        readers = graph.readers(tensor)
    return tensor


def _is_encoded_file(graph: Graph, node: NodeDef) -> bool:
    """Inception's graph holds a picture, and its clients feed theirs in its place."""
    decoders = {*kinds.IMAGE_DECODERS, "DecodeWav"}
    is_string = node.op == "Const" and declared_type(node).dtype == "string"
    return is_string and any(reader.op in decoders for reader in graph.consumers(node.name))


def _holds_labels(graph: Graph, source: str, after_layers: set[str]) -> bool:
    """Labels reach no layer, and meet what the layers give only to be scored."""
    forward = _forward_from(graph, [source])
    if any(_is_layer(graph.nodes[name]) for name in forward):
        return False
    unscored = _forward_from(graph, [source], stop_at_losses=True)
    results = {name for name in unscored if not graph.consumers(name)}
    is_passed_through = results and unscored == forward and graph.node(source).op in kinds.PLACEHOLDERS  # as a key is
    return not results & after_layers and not is_passed_through


def _likely_outputs(graph: Graph, data: Sequence[str], labels: Sequence[str]) -> list[str]:
    scoring = graph.descendants(node.name for name in labels for node in graph.readers(name))
    scoring |= _scoring_of_reconstruction(graph, data)
    forward = _forward_from(graph, data) - scoring - enclosed_nodes(graph)
    if scoring or any(node.op in kinds.VARIABLES for node in graph):
        outputs = _outputs_beside_training(graph, data, forward, scoring)
    else:
        ends = [node for node in graph.ends if f"{node.name}:0" not in labels]
        outputs = [node for node in ends if node.name in forward or _was_kept_on_purpose(node)]
    outputs += _ranked_scores(graph, outputs)
    return list(dict.fromkeys(name for node in outputs for name in _results(graph, node)))


def _was_kept_on_purpose(node: NodeDef) -> bool:
    """An output may come from shapes or constants alone, as num_detections can."""
    return node.op == "Identity" and "/" not in node.name and _is_named_by_its_author(node)


def _scoring_of_reconstruction(graph: Graph, data: Sequence[str]) -> set[str]:
    """An autoencoder has no labels, and is scored against its input."""
    if not any(map(_is_backward, graph)):
        return set()
    copies = graph.descendants(data, lambda node: node.op in kinds.REARRANGES)
    before_layers = graph.ancestors(node.name for node in graph if _is_layer(node))
    readers = [node for name in copies for node in graph.consumers(name) if node.name not in before_layers]
    after_layers = graph.descendants(node.name for node in graph if _is_layer(node))
    differences = [node for node in readers if node.op in ("Sub", "SquaredDifference") or "CrossEntropy" in node.op]
    return graph.descendants(node.name for node in differences if node.name in after_layers)


def _outputs_beside_training(graph: Graph, data: Sequence[str], forward: set[str], scoring: set[str]) -> list[NodeDef]:
    """The ends of the forward pass, and what it hands to a loss."""
    scopes = _scoring_scopes(graph, scoring)
    ends = [node for node in graph.ends if node.name in forward and not _is_loop_plumbing(node)]
    outputs = [node for node in ends if _top_scope(node.name) not in scopes or _is_named_by_its_author(node)]
    for node in graph:
        consumers = graph.consumers(node.name)
        if node.name in forward and any(each.name in scoring and not _is_backward(each) for each in consumers):
            scores = _before_loss(graph, node, forward, scopes)
            is_last = not any(each.name in forward for each in consumers)
            if is_last or _is_named_by_its_author(scores):
                outputs.append(scores)
    return _after_last_layers(graph, _forward_from(graph, data) - scoring, outputs)


def _forward_from(graph: Graph, tensors: Sequence[str], stop_at_losses: bool = False) -> set[str]:
    def enters(node: NodeDef) -> bool:
        gives_nothing = _HOUSEKEEPING.fullmatch(node.op) or kinds.WRITES_VARIABLE.fullmatch(node.op)
        is_stop = stop_at_losses and _LOSSES.fullmatch(node.op)
        return _reads_values(node) and not (gives_nothing or is_stop or _is_backward(node))

    return graph.descendants([node.name for name in tensors for node in graph.readers(name) if enters(node)], enters)


def _scoring_scopes(graph: Graph, scoring: Collection[str]) -> set[str]:
    """Such as `loss` and `accuracy`."""
    with_layers = {_top_scope(node.name) for node in graph if _is_layer(node)}
    return set(map(_top_scope, scoring)) - with_layers - {""}


def _top_scope(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def _before_loss(graph: Graph, node: NodeDef, forward: Collection[str], scopes: Collection[str]) -> NodeDef:
    """Steps back over what only prepares the scores for a loss."""
    while not _is_named_by_its_author(node):
        guards_a_logarithm = node.op in kinds.SUMS and any(each.op == "Log" for each in graph.consumers(node.name))
        prepares = node.op in _PREPARES_FOR_LOSS or guards_a_logarithm or _top_scope(node.name) in scopes
        earlier = [graph.node(name) for name in graph.operands(node) if node_name(name) in forward]
        if not (prepares and earlier) or earlier[0].op in kinds.EXITS | kinds.MERGES:
            break
        node = earlier[0]
    return node


def _after_last_layers(graph: Graph, forward: set[str], outputs: list[NodeDef]) -> list[NodeDef]:
    """A training graph also ends in statistics of its inner layers."""
    layers = [name for name in forward if _is_layer(graph.nodes[name])]
    if not layers:
        return outputs
    enclosed = enclosed_nodes(graph)  # a layer in a loop is its own ancestor
    inner = graph.ancestors(name for layer in set(layers) - enclosed for name in graph.operands(graph.nodes[layer]))
    after_last = graph.descendants(set(layers) - inner)
    return [node for node in outputs if node.name in after_last]


def _ranked_scores(graph: Graph, outputs: Sequence[NodeDef]) -> list[NodeDef]:
    """Clients that get a class also fetch the scores that it was picked by, unless another output has those."""
    needed = graph.ancestors(node.name for node in outputs)
    picks = [node for node in graph if node.op == "ArgMax" and node.name in needed]
    after_picks = graph.descendants(node.name for node in picks)
    given = graph.ancestors(node.name for node in outputs if node.name not in after_picks)
    before_layers = graph.ancestors(name for name in needed if _is_layer(graph.nodes[name]))
    ranked = [graph.node(graph.operands(node)[0]) for node in picks if node.name not in before_layers]
    given |= enclosed_nodes(graph)
    return [n for n in ranked if n.name not in given and (n.op == "Softmax" or _is_named_by_its_author(n))]


def _results(graph: Graph, node: NodeDef) -> list[str]:
    count = _RESULT_COUNTS.get(node.op) or number_in(node, "num_split") or number_in(node, "num", 1)
    count = len(graph.operands(node)) if node.op == "IdentityN" else min(count, _MOST_RESULTS)
    return [f"{node.name}:{index}" for index in range(count)]


def _is_named_by_its_author(node: NodeDef) -> bool:
    word = re.sub(r"_|\d+$", "", node.name.rpartition("/")[2]).lower()
    return word not in _DEFAULT_NAMES and not node.op.lower().startswith(word)


def _is_layer(node: NodeDef) -> bool:
    return (node.op in kinds.LAYERS or node.op == "BiasAdd") and not _is_backward(node)


def _is_loop_plumbing(node: NodeDef) -> bool:
    """A loop gives its counter and its last state, whether or not anybody wants them."""
    return node.op in kinds.EXITS or node.op in kinds.MERGES and not _is_named_by_its_author(node)


def _is_backward(node: NodeDef) -> bool:
    return bool(re.search(r"(^|/)(gradients|gradient_tape)(_\d+)?/", node.name))


def _is_for_clients(graph: Graph, placeholder: NodeDef) -> bool:
    """Keras sets each weight through a placeholder, and TensorFlow 2's freezing leaves some behind."""
    readers = graph.consumers(placeholder.name)
    sets_a_weight = bool(readers) and all(node.op.startswith("Assign") for node in readers)
    return not (sets_a_weight or _is_the_savers(placeholder) or placeholder.name.startswith("unused_control_flow"))


def _is_the_savers(node: NodeDef) -> bool:
    return declared_type(node).dtype == "string" and bool(re.match(r"(.*/)?(save(_\d+)?/|saver_filename)", node.name))
