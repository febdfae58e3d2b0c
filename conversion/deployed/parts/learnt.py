"""Which operators have learnt weights."""

from __future__ import annotations

import math
import re
from collections.abc import Collection

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import stored_shape, stored_value
from conversion.deployed.graph import Graph, Types
from tf_runtime.contract import node_name

_SPECTRA = re.compile("I?R?FFT.*|AudioSpectrogram")
_LARGEST_COLOUR_MATRIX = 9
_AFTER_A_PRODUCT = {*kinds.REARRANGES, "BatchToSpaceND", "Requantize", "Dequantize"}


def learnt_nodes(graph: Graph, types: Types, data: Collection[str], variables: Collection[str]) -> set[str]:
    """`data` are the nodes that carry the values that clients feed. `variables` are those that we froze ourselves."""
    return _Search(graph, types, data, variables).learnt


def was_variable(graph: Graph, node: NodeDef) -> bool:
    """Freezing leaves a constant behind the node that read the variable."""
    readers = graph.consumers(node.name)
    return node.op == "Const" and any(
        reader.op == "Identity" and (reader.name == f"{node.name}/read" or "ReadVariableOp" in reader.name)
        for reader in readers
    )


class _Search:
    def __init__(self, graph: Graph, types: Types, data: Collection[str], variables: Collection[str]) -> None:
        self._graph, self._types, self._data = graph, types, data
        stored = [node for node in graph if node.op == "Const" and self._holds_reals(f"{node.name}:0")]
        trained = [node.name for node in stored if node.name in variables or was_variable(graph, node)]
        self._from_variables = self._made_from(trained)
        self._from_arrays = self._made_from([node.name for node in stored if stored_shape(node)])
        self._after_spectra = graph.descendants(node.name for node in graph if _SPECTRA.fullmatch(node.op))

        self.learnt: set[str] = set()
        self._after_learnt: set[str] = set()
        self._unbiased: set[str] = set()  # a layer's product, which may be rearranged before it gets its bias
        self._just_after: set[str] = set()
        for node in graph.in_order:
            if node.name in data:
                self._visit(node)

    def _holds_reals(self, tensor: str) -> bool:
        """Weights may be stored in 8 bits."""
        return self._types[tensor].is_float or self._types[tensor].dtype in ("quint8", "qint8", "int8", "uint8")

    def _made_from(self, constants: Collection[str]) -> set[str]:
        def enters(node: NodeDef) -> bool:
            return node.name not in self._data and node.op not in kinds.READS_ONLY_SHAPE

        return self._graph.descendants(constants, enters)

    def _visit(self, node: NodeDef) -> None:
        operands = self._graph.operands(node)
        sources = {node_name(name) for name in operands}
        if self._is_learnt(node, sources):
            self.learnt.add(node.name)
            self._just_after.add(node.name)
            if node.op in kinds.LAYERS:
                self._unbiased.add(node.name)
        elif node.op in _AFTER_A_PRODUCT and sources & self._unbiased:
            self._unbiased.add(node.name)
            self._just_after.add(node.name)
        elif node.op in kinds.COPIES and sources & self._just_after:
            self._just_after.add(node.name)
        if node.name in self.learnt or sources & self._after_learnt:
            self._after_learnt.add(node.name)

    def _is_learnt(self, node: NodeDef, sources: set[str]) -> bool:
        if sources & self._from_variables:
            return True
        arrays = [name for name in self._graph.operands(node) if node_name(name) in self._from_arrays]
        follows_learnt = bool(sources & self._after_learnt)
        if not arrays:
            return False
        if node.op in kinds.LAYERS:
            return follows_learnt or not self._is_fixed_transform(node, arrays[0])
        if node.op in kinds.GATHERS:  # after a layer, it picks anchors or colours
            return not follows_learnt and (self._types[arrays[0]].rank or 0) > 1
        if node.op in kinds.BATCH_NORMS or node.op in ("BiasAdd", "QuantizedBiasAdd"):
            return follows_learnt or node.op in kinds.BATCH_NORMS
        is_per_channel = sum(size != 1 for size in self._types[arrays[0]].shape or ()) <= 1
        return node.op in ("Add", "AddV2", "Sub", "Mul") and is_per_channel and bool(sources & self._just_after)

    def _is_fixed_transform(self, node: NodeDef, matrix: str) -> bool:
        """A conversion between colour spaces, or a bank of mel filters."""
        if node.op not in kinds.MATRIX_PRODUCTS:
            return False
        constants = [self._graph.nodes[name] for name in self._graph.ancestors([matrix]) & self._from_arrays]
        stored = [each for each in constants if each.op == "Const"]
        if node.name in self._after_spectra:
            values = [stored_value(each) for each in stored]
            return all(value is not None and (value >= 0).all() for value in values)
        is_small = sum(math.prod(stored_shape(each)) for each in stored) <= _LARGEST_COLOUR_MATRIX
        return is_small and "Tensordot" in node.name
