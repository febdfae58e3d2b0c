"""The network while it is being found: a set of nodes that may only grow, and only to where a cut can be made."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.graph import Graph, Shape, Types, reachable
from conversion.deployed.inference.endpoints import Endpoints, carrying_values
from tf_runtime.contract import STRING, node_name

_NO_LAYER_DOES = re.compile(
    "Decode.*|Parse.*|.*Lookup.*|.*String.*|Sparse.*|Ragged.*|.*NonMaxSuppression.*|CTC.*|Where|Unique.*|TopK.*"
    "|Arg(Max|Min)|CropAndResize|AudioSpectrogram|Mfcc|I?R?FFT.*|Bucketize"
)


class Region:
    def __init__(self, graph: Graph, types: Types, endpoints: Endpoints) -> None:
        self.graph, self.types = graph, types
        self.fed, self.fetched = endpoints.inputs, endpoints.outputs
        self.constants = Constants(graph, types=types)
        self.data = carrying_values(graph, self.fed)
        self.sources = set(map(node_name, [*self.fed, *endpoints.shortcuts]))  # which must stay in the front
        self.nodes: set[str] = set()
        self.after_learnt: set[str] = set()
        self._enclosed = enclosed_nodes(graph)
        self._bound = self._inseparable_neighbours()

    def start_from(self, learnt: Iterable[str]) -> None:
        seeds = set(learnt)
        self.after_learnt = reachable(seeds, lambda name: [*self._users(name), *self._bound_data(name)])
        self.add(seeds)

    def add(self, names: Iterable[str]) -> None:
        """With the rest of any loop that they are in, and with what lies between them and the network."""

        def brought_along(name: str) -> list[str]:
            earlier = [node_name(each) for each in self.graph.nodes[name].input]
            wanted = [*self._bound.get(name, ()), *(each for each in earlier if each in self.after_learnt)]
            return [each for each in wanted if each not in self.nodes]

        self.nodes |= reachable(names, brought_along)

    def is_data(self, tensor: str) -> bool:
        return node_name(tensor) in self.data or tensor in self.fed

    def data_operands(self, node: NodeDef) -> list[str]:
        return [name for name in dict.fromkeys(self.graph.operands(node)) if self.is_data(name)]

    def value_readers(self, tensor: str) -> list[NodeDef]:
        return [node for node in self.graph.readers(tensor) if node.op not in kinds.READS_ONLY_SHAPE]

    def is_plain(self, node: NodeDef) -> bool:
        """Whether a module would do it: not decoding, searching or signal processing, and not part of a loop."""
        is_in_a_loop = node.name in self._enclosed or node.op in kinds.EXITS
        reads_strings = any(self.types[name].dtype == STRING for name in self.graph.operands(node))
        return not (is_in_a_loop or reads_strings or node.name in self.sources or _NO_LAYER_DOES.fullmatch(node.op))

    def shape(self, tensor: str) -> Shape | None:
        return self.types[tensor].shape

    def entries(self) -> set[str]:
        """The tensors whose values it reads from the front."""
        readers = [self.graph.nodes[name] for name in self.nodes]
        read = {name for node in readers if node.op not in kinds.READS_ONLY_SHAPE for name in self.data_operands(node)}
        return {name for name in read if node_name(name) not in self.nodes}

    def exits(self) -> set[str]:
        """The tensors that clients or the back read. Where only a shape is read, that shape is the exit."""
        outside = [self.graph.nodes[name] for name in self._back()]
        values = {
            name for node in outside if node.op not in kinds.READS_ONLY_SHAPE for name in self.graph.operands(node)
        }
        exits = {name for name in [*values, *self.fetched] if self.gives(name)}
        for node in outside:
            hidden = [name for name in self.graph.operands(node) if self.gives(name) and name not in exits]
            if hidden:
                exits.update(self.results_read(node))
        return exits

    def gives(self, tensor: str) -> bool:
        name = node_name(tensor)
        return name in self.nodes and name in self.after_learnt and name in self.data

    def results_read(self, node: NodeDef) -> set[str]:
        read = [name for reader in self.graph.consumers(node.name) for name in self.graph.operands(reader)]
        return {name for name in [*read, *self.fetched] if node_name(name) == node.name}

    def _back(self) -> set[str]:
        def needed_by(name: str) -> list[str]:
            return [node_name(each) for each in self.graph.operands(self.graph.nodes[name]) if not self.gives(each)]

        return reachable((node_name(name) for name in self.fetched if not self.gives(name)), needed_by)

    def _users(self, name: str) -> list[str]:
        return [node.name for node in self.graph.consumers(name)]

    def _bound_data(self, name: str) -> list[str]:
        """A loop's results all count as coming after the weights in it. What fills its arrays does not."""
        return [each for each in self._bound.get(name, ()) if each in self._enclosed and name in self._enclosed]

    def _inseparable_neighbours(self) -> dict[str, list[str]]:
        """No cut can pass through a loop, a branch, the handle of an array, or arithmetic in 8 bits."""
        bound = collections.defaultdict(list)
        for node in self.graph:
            for name in node.input:
                if self._cannot_be_cut(name if ":" in name or name.startswith("^") else f"{name}:0"):
                    bound[node.name].append(node_name(name))
                    bound[node_name(name)].append(node.name)
        return bound

    def _cannot_be_cut(self, tensor: str) -> bool:
        source = self.graph.node(tensor)
        if source.name in self._enclosed:
            return True
        if tensor.startswith("^") or source.op == "Const" or "Table" in source.op:
            return False
        is_handle_or_quantised = re.fullmatch(r"resource|variant|qu?int\d+", self.types[tensor].dtype)
        return source.op.startswith("TensorArrayV") or bool(is_handle_or_quantised)
