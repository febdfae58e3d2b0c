"""The table of lowering rules, and how a node's inputs and attributes reach one."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from conversion.errors import Unsupported
from conversion.graph import Tensor, cast, entries

F = TypeVar("F", bound=Callable[..., Any])

# What a tensor becomes when the parameter that takes it is annotated as something else.
_FROM_TENSOR: dict[str, Callable[[Tensor], Any]] = {
    "int": int,
    "bool": bool,
    "float": lambda x: float(x.value.item()),
    "Sequence[int]": lambda x: x.value.ravel().tolist(),
    "Sequence[float]": lambda x: x.value.ravel().tolist(),
    "Sequence[Dim]": entries,
    "Dim": lambda x: entries(x)[0],
}


def _annotation(parameter: inspect.Parameter) -> str:
    """Without module names or `| None`, and the same whether or not annotations are postponed."""
    return re.sub(r"[\w.]+\.|'| \|.*", "", inspect.formatannotation(parameter.annotation))


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    since: int
    signature: inspect.Signature
    widen: bool

    def __call__(self, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int) -> list[Any]:
        def apply(inputs: Sequence[Any]) -> list[Any]:
            result = self._apply(inputs, attributes, outputs)
            return list(result) if isinstance(result, tuple) else [result]

        return widened(apply, inputs) if self.widen else apply(inputs)

    def _apply(self, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int) -> Any:
        parameters = self.signature.parameters
        try:
            call = self.signature.bind(*inputs, **attributes, **{"outputs": outputs} if "outputs" in parameters else {})
        except TypeError as error:
            raise Unsupported(f"its rule does not take these inputs and attributes: {error}") from None
        for name, value in list(call.arguments.items()):
            unwrap = _FROM_TENSOR.get(_annotation(parameters[name]))
            if value is None and parameters[name].default is not inspect.Parameter.empty:
                call.arguments[name] = parameters[name].default
            elif unwrap and isinstance(value, Tensor):
                call.arguments[name] = unwrap(value)
        return self.function(*call.args, **call.kwargs)


def widened(compute: Callable[[Sequence[Any]], list[Any]], inputs: Sequence[Any]) -> list[Any]:
    """Computes in float32 if the floating-point inputs are all float16."""

    def recast(values: Sequence[Any], old: type, new: type) -> list[Any]:
        return [cast(x, new) if isinstance(x, Tensor) and x.dtype == old else x for x in values]

    if {x.dtype.name for x in inputs if isinstance(x, Tensor) and x.is_float} != {"float16"}:
        return compute(inputs)
    return recast(compute(recast(inputs, np.float16, np.float32)), np.float32, np.float16)


RULES: dict[tuple[str, str], list[Rule]] = {}


def lowers(*operators: str, since: int = 1, domain: str = "", widen: bool = False) -> Callable[[F], F]:
    """Registers a rule for ONNX operators, from opset `since` on. Its signature is the operator's schema.

    Inputs bind by position, and attributes by name. A parameter that is not keyword-only takes either, which serves
    the attributes that later opsets made inputs. One annotated `int`, `float`, `bool`, `Sequence[int]` or
    `Sequence[float]` needs a constant; `Dim` and `Sequence[Dim]` take free sizes too. A parameter `outputs` gets the
    number of outputs. Several results are returned as a tuple; a list is an ONNX sequence. With `widen`, float16
    is computed in float32, for the operators whose sums would otherwise overflow or lose digits.
    """

    def register(function: F) -> F:
        for name in operators:
            rules = RULES.setdefault((domain, name), [])
            if any(rule.since == since for rule in rules):
                raise ValueError(f"{name} already has a rule from opset {since}")
            rules.append(Rule(function, since, inspect.signature(function), widen))
        return function

    return register


def rule_for(domain: str, operator: str, opset: int) -> Rule | None:
    rules = [rule for rule in RULES.get((domain, operator), []) if rule.since <= opset]
    return max(rules, key=lambda rule: rule.since, default=None)
