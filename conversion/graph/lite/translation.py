"""From tensors, after the passes of Lite's target, to a Lite model."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from conversion.graph.checks import is_check
from conversion.graph.control import Function
from conversion.graph.lite.builtins import TO_BUILTINS
from conversion.graph.lite.model import Node, Option, Subgraph, Value
from conversion.graph.operators import TENSORFLOW
from conversion.graph.passes.driver import Context, Graph, Sweep, rewrites
from conversion.graph.tensor import Tensor, in_order

# What this file writes itself, besides the operators of builtins.py.
STRUCTURAL = {"Placeholder", "Argument", "Const", "Identity", "Output", "StatelessIf", "StatelessWhile"}
STRUCTURAL |= {"EmptyTensorList", "TensorListPushBack", "TensorListStack"}
_AFTER = "After"  # its first operand, once its second has run
_INT32 = np.dtype(np.int32)


@rewrites("Sub")
def _check_aside(tensor: Tensor, _: Context) -> Tensor | None:
    """Lite runs a node that nothing reads, so a check need not copy the floats that it guards.

    Indices and sizes stay behind theirs, since the kernels that take them must not run first.
    """
    if not (tensor.is_float and is_check(tensor)):
        return None
    x, zero = tensor.inputs
    return Tensor(_AFTER, [x, zero.inputs[0]], x.dtype, x.shape)


def translate(inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> Subgraph:
    results = Sweep(_check_aside)(Graph(list(outputs.values()), TENSORFLOW))
    results = Sweep(*TO_BUILTINS)(Graph(results, TENSORFLOW))
    fed = {tensor: Value(tensor.dtype, tensor.static_shape, name=name) for name, tensor in inputs.items()}
    model = _Translation(fed).subgraph(results, since=0)
    model.separate_outputs(list(outputs))
    return model


class _Translation:
    """Of the main graph, or of one body. A list that a loop collects is a flat vector, which grows."""

    def __init__(self, arguments: Mapping[Tensor, Value]) -> None:
        self._inputs = list(arguments.values())
        self._results: dict[Tensor, list[Value]] = {tensor: [value] for tensor, value in arguments.items()}
        self._nodes: list[Node] = []
        self._known: dict[Hashable, list[Value]] = {}

    def subgraph(self, results: Sequence[Tensor], since: int) -> Subgraph:
        for tensor in in_order(results, since):
            if tensor not in self._results:
                self._results[tensor] = self._translated(tensor)
        return Subgraph(self._inputs, [self._results[tensor][0] for tensor in results], self._nodes)

    def _translated(self, tensor: Tensor) -> list[Value]:
        if tensor.is_constant:
            return [self._constant(tensor.value)]
        if tensor.op == "Output":
            return [self._results[tensor.inputs[0]][tensor.attributes["index"]]]
        operands = [self._results[x][0] for x in tensor.inputs]
        result = Value(tensor.dtype, tensor.static_shape)
        match tensor.op:
            case "Identity" | "After":
                return operands[:1]
            case "StatelessIf":
                return self._branch(tensor, operands)
            case "StatelessWhile":
                return self._loop(tensor, operands)
            case "EmptyTensorList":
                return [self._constant(np.zeros([0], tensor.attributes["element_dtype"]))]
            case "TensorListPushBack":
                items, item = operands
                flat = self._reshaped(item, self._constant(np.array([-1], _INT32)), [None])
                return self._add("CONCATENATION", [items, flat], [Value(item.dtype, [None])], {"axis": 0})
            case "TensorListStack":
                items, item_shape, count = operands
                return [self._stacked(items, item_shape, count, tensor.static_shape)]
            case "TOPK_V2":
                return self._add(tensor.op, operands, [result, Value(_INT32, result.shape)], {})
            case "NON_MAX_SUPPRESSION_V4":
                return self._add(tensor.op, operands, [result, Value(_INT32, [])], {})
        return self._add(tensor.op, operands, [result], tensor.attributes)

    def _constant(self, data: np.ndarray) -> Value:
        data = np.asarray(data, order="C")
        alike = self._known.setdefault((data.dtype, data.shape, zlib.crc32(data.reshape(-1).view(np.uint8).data)), [])
        for value in alike:
            if value.data is not None and value.data.tobytes() == data.tobytes():
                return value
        alike.append(Value.constant(data))
        return alike[-1]

    def _add(
        self, operator: str, operands: list[Value], results: list[Value], options: Mapping[str, Option]
    ) -> list[Value]:
        """A node that repeats an earlier one is left out."""
        key = operator, results[0].dtype, *operands, *options.items()
        if key not in self._known:
            self._known[key] = results
            self._nodes.append(Node(operator, operands, results, dict(options)))
        return self._known[key]

    def _reshaped(self, x: Value, sizes: Value, shape: list[int | None]) -> Value:
        return self._add("RESHAPE", [x, sizes], [Value(x.dtype, shape)], {})[0]

    def _stacked(self, items: Value, item_shape: Value, count: Value, shape: list[int | None]) -> Value:
        [sizes] = self._add("CONCATENATION", [count, item_shape], [Value(_INT32, [len(shape)])], {"axis": 0})
        return self._reshaped(items, sizes, shape)

    def _branch(self, tensor: Tensor, operands: list[Value]) -> list[Value]:
        condition, *captured = operands
        first, second = tensor.attributes["then_branch"], tensor.attributes["else_branch"]
        passed = [value for x, value in zip(first.arguments, captured, strict=True) if not x.is_constant]
        bodies = {"thenSubgraphIndex": _body(first, passed), "elseSubgraphIndex": _body(second, passed)}
        for body in bodies.values():
            body.separate_outputs()
        results = list(map(_either, first.results, second.results))
        self._nodes.append(Node("IF", [condition, *passed], results, bodies=bodies))
        return results

    def _loop(self, tensor: Tensor, operands: list[Value]) -> list[Value]:
        function = tensor.attributes["body"]
        places = [place for place, x in enumerate(function.arguments) if not x.is_constant]
        passed = [operands[place] for place in places]
        kept = Function(function.arguments, [function.results[place] for place in places], function.since)
        body, condition = _body(kept, passed), _body(tensor.attributes["cond"], passed)
        body.separate_outputs(in_loop=True)
        condition.separate_outputs()
        results = [Value(value.dtype, value.shape) for value in body.inputs]
        bodies = {"condSubgraphIndex": condition, "bodySubgraphIndex": body}
        self._nodes.append(Node("WHILE", passed, results, bodies=bodies))
        return results  # the constants that were left out came last, and nothing reads them from the loop


def _either(a: Tensor, b: Tensor) -> Value:
    return Value(a.dtype, [m if m == n else None for m, n in zip(a.static_shape, b.static_shape, strict=True)])


def _body(function: Function, passed: Sequence[Value]) -> Subgraph:
    """The constants that it captures are not passed to it, but written inside, where its kernels can prepare them."""
    arguments = {}
    for x, value in zip((x for x in function.arguments if not x.is_constant), passed, strict=True):
        arguments[x] = Value(value.dtype, x.static_shape if x.dtype == value.dtype else [None])
    return _Translation(arguments).subgraph(function.results, function.since)
