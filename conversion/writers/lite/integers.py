"""Weights and activations in int8, by Lite's specification: a scale and a zero point for each tensor."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from conversion.errors import Unsupported
from conversion.graph.lite.model import Node, Quantisation, Subgraph, Value
from conversion.writers.lite.calibration import Range
from conversion.writers.lite.weights import OUTPUT_AXES, by_channel
from tf_runtime.errors import abridged
from tf_runtime.lite import quantised

_INT8, _FLOAT32 = np.dtype(np.int8), np.dtype(np.float32)
# The operands and the result of one of these have the same scale and zero point.
_SAME_SCALE = {"RESHAPE", "TRANSPOSE", "STRIDED_SLICE", "SLICE", "PAD", "PADV2", "MIRROR_PAD", "GATHER", "TILE"}
_SAME_SCALE |= {"CONCATENATION", "PACK", "UNPACK", "SPLIT", "SQUEEZE", "EXPAND_DIMS", "DEPTH_TO_SPACE"}
_SAME_SCALE |= {"MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}
_SAME_SCALE |= {"REDUCE_MAX", "REDUCE_MIN", "MAXIMUM", "MINIMUM"}
_REARRANGING = {"PAD", "TRANSPOSE", "RESHAPE", "CONCATENATION", "DEPTH_TO_SPACE"}
_REARRANGING |= {"RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}
_FIXED_SCALE = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}
_FAST = _SAME_SCALE | {"ADD", "SUB", "MUL", "MEAN", "LOGISTIC", "TANH", "RELU", "RELU6", "LEAKY_RELU", "ELU", "SHAPE"}
# These have int8 kernels too, which are slow or lose much. They are used only where no float may be left.
_LAST_RESORT = {"SOFTMAX", "SUM", "BATCH_MATMUL", "SQUARE", "RSQRT", "SQRT", "DIV", "EXP", "LOG", "ABS", "SELECT_V2"}
_LAST_RESORT |= {"ARG_MAX", "ARG_MIN", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL", "FILL"}
_LAST_RESORT |= {"HARD_SWISH", "GELU"}
_MOST_USES = 4  # of one layer's weights; each use in an unrolled recurrence would store scales and a bias of its own
_LARGEST_BIAS = 2.0**30


def in_integers(model: Subgraph, ranges: Mapping[Value, Range], throughout: bool) -> Subgraph:
    """If `throughout`, no float is left, even in the inputs and outputs.

    Otherwise the layers compute in int8, and so does what follows them for as long as that is fast and loses little.
    """
    needed = model.leading_to(model.outputs)  # the others check that floats are finite
    chosen = _all_of(needed, ranges) if throughout else _layers_and_what_follows(model, needed, ranges)
    builder = _Builder(_shared_ranges(chosen, ranges))
    inputs = [builder.fed_as_int8(x) if throughout and x.dtype == _FLOAT32 else x for x in model.inputs]
    for node in needed if throughout else model.nodes:
        if node in chosen:
            builder.add_in_int8(node)
        else:
            builder.add_as_it_is(node)
    outputs = [builder.int8(x) if throughout and x.dtype == _FLOAT32 else builder.real(x) for x in model.outputs]
    result = Subgraph(inputs, outputs, builder.nodes)
    result.separate_outputs([value.name for value in model.outputs])
    return result


def _reals(values: list[Value]) -> list[Value]:
    return [value for value in values if value.dtype == _FLOAT32 and value.shape is not None]


def _operands(node: Node) -> list[Value]:
    """Those that take a scale from their range: not a layer's weights and bias, nor the -inf around a pooled image."""
    if node.operator in OUTPUT_AXES:
        return [node.inputs[2 if node.operator == "TRANSPOSE_CONV" else 0]]
    return _reals(node.inputs[:1] if node.operator == "PADV2" else node.inputs)


def _is_layer(node: Node) -> bool:
    return node.operator in OUTPUT_AXES and all(
        x.data is not None for x in _reals(node.inputs) if x not in _operands(node)
    )


def _is_measured(node: Node, ranges: Mapping[Value, Range]) -> bool:
    return all(value in ranges for value in [*_operands(node), *_reals(node.outputs)])


def _layers_and_what_follows(model: Subgraph, nodes: list[Node], ranges: Mapping[Value, Range]) -> dict[Node, None]:
    """A last layer is left out. With int8 weights alone it is as fast, and its scores are not rounded into ties.

    What only rearranges a layer's input is taken too. It then copies less, and a Pad stays fused with the layer.
    """
    inner = set(model.leading_to(x for node in nodes if _is_layer(node) for x in _operands(node)))
    chosen: dict[Node, None] = {}
    made: set[Value] = set()
    uses = collections.Counter(node.inputs[1] for node in nodes if _is_layer(node))
    for node in nodes:
        computed = [x for x in _operands(node) if x.data is None]
        follows = node.operator in _FAST and computed and made.issuperset(computed)
        begins = _is_layer(node) and node in inner and uses[node.inputs[1]] <= _MOST_USES
        if (begins or follows) and _is_measured(node, ranges):
            chosen[node] = None
            made.update(node.outputs)
    users = model.users()
    for node in reversed(nodes):
        [result, *_] = node.outputs
        only_feeds_int8 = result not in model.outputs and all(user in chosen for user in users[result])
        if node.operator in _REARRANGING and only_feeds_int8 and _reals([result]) and _is_measured(node, ranges):
            chosen[node] = None
    return {node: None for node in nodes if node in chosen}


def _all_of(nodes: list[Node], ranges: Mapping[Value, Range]) -> dict[Node, None]:
    chosen = dict.fromkeys(node for node in nodes if _reals(node.inputs + node.outputs))
    causes = {f"{node.operator} has no int8 kernel" for node in chosen if not _has_kernel(node)}
    causes |= {f"{node.operator} meets values that are not finite" for node in chosen if not _is_measured(node, ranges)}
    if causes:
        raise Unsupported(
            f"this model cannot be all integers in TensorFlow Lite: {abridged(sorted(causes))}. "
            "The precision int8 leaves such operators in float32."
        )
    return chosen


def _has_kernel(node: Node) -> bool:
    return _is_layer(node) or node.operator in _FAST | _LAST_RESORT


def _shares_scale(node: Node) -> bool:
    return node.operator in _SAME_SCALE or node.operator in ("SELECT_V2", "FILL")


def _shared_ranges(nodes: Mapping[Node, None], ranges: Mapping[Value, Range]) -> dict[Value, Range]:
    """What goes into a concatenation or the like is made in the scale that it will need there."""
    shared = dict(ranges)
    for node in reversed(list(nodes)):
        if _shares_scale(node):
            for x in _operands(node):
                ends = [*shared[x], *shared[node.outputs[0]]]
                shared[x] = Range(min(ends), max(ends))
    return shared


def _spanning(extremes: Range) -> Quantisation:
    """Zero must be exact, since it pads."""
    low, high = min(extremes.low, 0), max(extremes.high, 0)
    scale = max((high - low) / 255, 1e-9)
    return Quantisation(np.array([scale], np.float32), round(-128 - low / scale))


def _is_same(a: Quantisation, b: Quantisation) -> bool:
    return (a.scales[0], a.zero_point) == (b.scales[0], b.zero_point)


class _Builder:
    """Makes the new list of nodes. A tensor is converted, either way, where a node first needs that."""

    def __init__(self, ranges: Mapping[Value, Range]) -> None:
        self.nodes: list[Node] = []
        self._ranges = ranges
        self._int8: dict[Value, Value] = {}
        self._only_int8: set[Value] = set()
        self._weights: dict[tuple[Value, bytes], Value] = {}

    def real(self, value: Value) -> Value:
        if value in self._only_int8:
            self._only_int8.remove(value)
            self.nodes.append(Node("DEQUANTIZE", [self._int8[value]], [value]))
        return value

    def int8(self, value: Value, wanted: Quantisation | None = None) -> Value:
        if value.data is not None:
            wanted = wanted or _spanning(self._ranges[value])
            return Value.constant(quantised(value.data, wanted.scales[0], wanted.zero_point), wanted)
        if value not in self._int8:
            self._int8[value] = self._converted(value, wanted or _spanning(self._ranges[value]))
        known = self._int8[value]
        return known if wanted is None or _is_same(wanted, _scale_of(known)) else self._converted(known, wanted)

    def fed_as_int8(self, value: Value) -> Value:
        if value not in self._ranges:
            raise Unsupported(f"the examples of {value.name} are not finite, so it cannot be int8")
        fed = self._made(value, _spanning(self._ranges[value]))
        fed.name = value.name
        return fed

    def add_as_it_is(self, node: Node) -> None:
        for value in node.inputs:
            self.real(value)
        self.nodes.append(node)

    def add_in_int8(self, node: Node) -> None:
        operands, results = _operands(node), _reals(node.outputs)
        scale = None
        if _shares_scale(node):
            scale = _scale_of(self.int8(operands[0])) if len(operands) == 1 else _spanning(self._ranges[results[0]])
        if _is_layer(node):
            inputs = self._operands_of_layer(node)
        else:
            inputs = [self.int8(x, scale) if x.dtype == _FLOAT32 else x for x in node.inputs]
        if node.operator in _FIXED_SCALE:
            step, zero_point = _FIXED_SCALE[node.operator]
            scale = Quantisation(np.array([step], np.float32), zero_point)
        outputs = [self._made(y, scale or _spanning(self._ranges[y])) if y in results else y for y in node.outputs]
        if node.operator == "SQUARE":
            self.nodes.append(Node("MUL", inputs * 2, outputs))
        else:
            self.nodes.append(replace(node, inputs=inputs, outputs=outputs))

    def _operands_of_layer(self, node: Node) -> list[Value]:
        """The bias is int32, in the scale of the products. The weights' scale grows if it would not fit otherwise."""
        [x], weights, bias = _operands(node), node.inputs[1], node.inputs[-1]
        assert weights.data is not None
        step = _scale_of(self.int8(x)).scales[0]
        shifts = None if bias is weights else bias.data
        least_scales = 0 if shifts is None else np.abs(shifts) / (step * _LARGEST_BIAS)
        stored = by_channel(weights.data, OUTPUT_AXES[node.operator], least_scales)
        stored = self._weights.setdefault((weights, _scale_of(stored).scales.tobytes()), stored)
        replacements = {x: self.int8(x), weights: stored}
        if shifts is not None:
            scales = _scale_of(stored).scales * step
            replacements[bias] = Value.constant(np.rint(shifts / scales).astype(np.int32), Quantisation(scales))
        return [replacements.get(value, value) for value in node.inputs]

    def _made(self, value: Value, quantisation: Quantisation) -> Value:
        self._int8[value] = Value(_INT8, value.shape, quantisation=quantisation)
        self._only_int8.add(value)
        return self._int8[value]

    def _converted(self, value: Value, quantisation: Quantisation) -> Value:
        result = Value(_INT8, value.shape, quantisation=quantisation)
        self.nodes.append(Node("QUANTIZE", [value], [result]))
        return result


def _scale_of(value: Value) -> Quantisation:
    assert value.quantisation is not None
    return value.quantisation
