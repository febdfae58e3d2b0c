"""The few ONNX operators of our own."""

from __future__ import annotations

import onnx.parser
import onnx_ir as ir

from conversion.lowering.names import OWN_DOMAIN

# Lowering has a rule for each. These definitions keep model.onnx standard, for any other runtime.
_FUNCTIONS = {
    "FedShape": "FedShape (x) => (shape) { shape = Shape(x) }",
    "NormalNoise": "NormalNoise <number> (like) => (y) { y = RandomNormalLike<dtype = 1>(like) }",
    "UniformNoise": "UniformNoise <number> (like) => (y) { y = RandomUniformLike<dtype = 1>(like) }",
    "Require": """Require <message> (x, holds) => (y) {
        fails = Not(holds)
        index = Cast<to = 7>(fails)
        zeros = Constant<value = int64[1] {0}>()
        zero = Gather(zeros, index)
        shape = Shape(x)
        same = Add(shape, zero)
        y = Reshape<allowzero = 1>(x, same)
    }""",
}


def domain_of(operator: str) -> str:
    return OWN_DOMAIN if operator in _FUNCTIONS else ""


def define_own_operators(model: ir.Model) -> None:
    used = {node.op_type for node in model.graph.all_nodes() if node.domain == OWN_DOMAIN}
    for name in sorted(used & _FUNCTIONS.keys()):
        header = f'<domain: "{OWN_DOMAIN}", opset_import: ["": {model.opset_imports[""]}]>\n'
        function = ir.serde.deserialize_function(onnx.parser.parse_function(header + _FUNCTIONS[name]))
        model.functions[function.identifier()] = function
        model.opset_imports[OWN_DOMAIN] = 1
