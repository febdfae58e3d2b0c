"""The tables of rules and of patterns, and how a node's inputs and attributes reach a rule."""

from __future__ import annotations

import collections
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from conversion.deployed.rules.program.layout import as_tensor
from conversion.deployed.rules.program.values import Constant, Operation, Value, dims
from conversion.errors import Unsupported

Results = Value | tuple[Value, ...]
Pattern = Callable[[Operation], Value | None]
F = TypeVar("F", bound=Callable[..., Any])

# Attributes that say nothing of the result which the inputs do not: types, counts, and hints for kernels.
_HINTS = re.compile("[A-Z_].*|use_cudnn_on_gpu|grad_[abxy]|validate_indices|exponential_avg_factor|index_type|message")


def constant(value: Value) -> Constant:
    if not isinstance(value, Constant):
        raise Unsupported("it takes a computed tensor where only a constant can be imported")
    return value


def _number(value: Value) -> Any:
    if constant(value).array.size != 1:
        raise Unsupported("it takes several numbers where only one can be imported")
    return constant(value).array.item()


# What a value becomes for the parameter that takes it, by that parameter's annotation.
_FROM_VALUE: dict[str, Callable[[Value], object]] = {
    "Tensor": as_tensor,
    "Constant": constant,
    "np.ndarray": lambda x: constant(x).array,
    "int": _number,
    "float": _number,
    "Sequence[int]": lambda x: list(map(int, dims(x))),
    "Sequence[Dim]": dims,
    "Dim": lambda x: dims(x)[0],
}


class Rule:
    def __init__(self, function: Callable[..., Results]) -> None:
        self._function, self._signature = function, inspect.signature(function)

    def __call__(self, operation: Operation) -> Results:
        parameters = self._signature.parameters
        extras = {name: getattr(operation, name) for name in ("op", "read") if name in parameters}
        try:
            call = self._signature.bind(*operation.operands, **wanted(operation.attributes, parameters), **extras)
        except TypeError as error:
            raise Unsupported(f"its rule does not take these inputs and attributes: {error}") from None
        for name, value in list(call.arguments.items()):
            unwrap = _FROM_VALUE.get(str(parameters[name].annotation).removesuffix(" | None"))
            if unwrap and isinstance(value, Value):
                call.arguments[name] = unwrap(value)
            elif unwrap and parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                call.arguments[name] = tuple(map(unwrap, value))
        return self._function(*call.args, **call.kwargs)


def wanted(attributes: Mapping[str, object], parameters: Mapping[str, inspect.Parameter]) -> dict[str, object]:
    return {name: value for name, value in attributes.items() if name in parameters or not _HINTS.fullmatch(name)}


RULES: dict[str, Rule] = {}
PATTERNS: dict[str, list[Pattern]] = collections.defaultdict(list)


def imports(*operators: str) -> Callable[[F], F]:
    """Registers a rule for TensorFlow operators. Its signature is the operator's schema, with TensorFlow's defaults.

    Inputs bind by position, and attributes by name. An input annotated `Tensor` is a tensor in PyTorch, even if it was
    a constant; `Value` is whatever it is. `Constant`, `np.ndarray`, `int`, `float` and `Sequence[int]` need a constant;
    `Dim` and `Sequence[Dim]` take free sizes too. A parameter `op` gets the operator's name, and `read` the
    places of the results that are used. Several results are returned as a tuple.
    Where all inputs are constants, folding.py comes first.
    """

    def register(function: F) -> F:
        for name in operators:
            if name in RULES:
                raise ValueError(f"{name} already has a rule")
            RULES[name] = Rule(function)
        return function

    return register


def recognises(*operators: str) -> Callable[[F], F]:
    """Registers a pattern that ends in one of these operators. It gives None to leave the node to its rule.

    It sees how each operand was computed, through `Value.origin`. What it does without is dropped, as all is lazy.
    """

    def register(function: F) -> F:
        for name in operators:
            PATTERNS[name].append(function)
        return function

    return register
