"""TensorFlow 1.15's Sigmoid is right to about 1e-7 absolutely: 3e-5 has three good digits, and 1e-8 comes out as 0."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from conversion.graph.control import bodies_of
from conversion.graph.emit import op
from conversion.graph.operators import MOVES_VALUES
from conversion.graph.passes.driver import Graph
from conversion.graph.tensor import Tensor, constant, in_order, rewritten

# These tell one small number from another.
_MAGNIFIERS = {"Log", "Pow", "Sqrt", "Rsqrt", "Reciprocal", "RealDiv", "Bitcast", "ArgMax", "ArgMin"}
_MAGNIFIERS |= {"Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"}
# Through these, a small number stays small.
_KEEPS_SMALL = MOVES_VALUES | {"ConcatV2", "Pack", "Pad", "PadV2", "SelectV2", "Cast", "Abs", "Neg"}
_KEEPS_SMALL |= {"Maximum", "Minimum", "Max", "Min", "MaxPool", "MaxPool3D", "Sum", "Mean", "Prod"}
_SATURATED = 100  # the sigmoid is 1 from here on; TensorFlow Lite's gives NaN far beyond


def refine_small_sigmoids(graph: Graph) -> list[Tensor]:
    """Rewrites each sigmoid whose small values are seen: in an output, or by a logarithm or the like.

        before:  Sigmoid(x)
        after:   Exp(Minimum(x, 0)) * Sigmoid(Abs(x))

    A gate, as in SiLU, squeeze-and-excite or an LSTM, needs absolute accuracy only, and keeps the single kernel.
    """
    return _refine(graph.results, graph.results, 0, _refined)


def saturate_seen_sigmoids(graph: Graph) -> list[Tensor]:
    """For TensorFlow Lite, whose sigmoid keeps its digits, but gives NaN for a huge operand.

    before:  Sigmoid(x)
    after:   Sigmoid(Minimum(Maximum(x, -100), 100))
    """

    def saturated(sigmoid: Tensor) -> Tensor:
        x = op("Maximum", *sigmoid.inputs, constant(-_SATURATED, sigmoid.dtype), shape=sigmoid.shape)
        return sigmoid.with_inputs(op("Minimum", x, constant(_SATURATED, x.dtype), shape=x.shape))

    return _refine(graph.results, graph.results, 0, saturated)


def _refine(
    results: list[Tensor], seen_results: Iterable[Tensor], since: int, form: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    order = [tensor for tensor in in_order(results, since) if tensor.serial >= since]
    seen = {*seen_results, *(x for tensor in order if tensor.op in _MAGNIFIERS for x in tensor.inputs)}
    for tensor in reversed(order):
        if tensor in seen and _keeps_small(tensor):
            seen.update(tensor.inputs)
    for branch in (tensor for tensor in order if tensor.op == "StatelessIf"):
        places = [x.attributes["index"] for x in seen if x.op == "Output" and x.inputs[0] is branch]
        for body in bodies_of(branch):
            body.results = _refine(body.results, [body.results[place] for place in places], body.since, form)
    chosen = {tensor for tensor in order if tensor.op == "Sigmoid" and tensor in seen}
    return rewritten(results, lambda tensor: form(tensor) if tensor in chosen else tensor, since)


def _keeps_small(tensor: Tensor) -> bool:
    if tensor.op == "Mul":  # a scale, or a product of scores; with any other factor, the sigmoid is a gate
        return all(map(_is_score, tensor.inputs)) or any(x.is_constant for x in tensor.inputs)
    if tensor.op in ("AddV2", "Sub"):  # the epsilon of log(p + epsilon), or the zero of a check
        return any(not x.rank for x in tensor.inputs)
    return tensor.op in _KEEPS_SMALL


def _is_score(tensor: Tensor) -> bool:
    while tensor.op in MOVES_VALUES:
        tensor = tensor.inputs[0]
    return tensor.op in ("Sigmoid", "Softmax")


def _refined(sigmoid: Tensor) -> Tensor:
    [x] = sigmoid.inputs

    def step(name: str, *operands: Tensor) -> Tensor:
        return op(name, *operands, shape=x.shape)

    falloff = step("Exp", step("Minimum", x, constant(0, x.dtype)))
    magnitude = step("Minimum", step("Abs", x), constant(_SATURATED, x.dtype))
    return step("Mul", falloff, step("Sigmoid", magnitude))
