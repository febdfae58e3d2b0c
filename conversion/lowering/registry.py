"""The table of lowering rules, and how a node's inputs and attributes reach one."""

from __future__ import annotations

import inspect
import traceback
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import TypeVar

import numpy as np

from conversion.errors import Unsupported
from conversion.graph import Tensor, cast
from conversion.lowering.parameters import Reader, Value, reader_for
from tf_runtime.errors import InputError, Torch2pbError, first_line

RuleFunction = Callable[..., Value | tuple[Value, ...]]
F = TypeVar("F", bound=RuleFunction)


@dataclass(frozen=True)
class Rule:
    function: RuleFunction
    since: int
    signature: inspect.Signature
    readers: Mapping[str, Reader]  # by parameter
    widen: bool

    def __call__(self, inputs: Sequence[Value], attributes: Mapping[str, object], outputs: int) -> list[Value]:
        def apply(inputs: Sequence[Value]) -> list[Value]:
            call = self._bound(inputs, attributes, outputs)
            results = self._call(call) if self._is_ours else self._call_users(call)
            if len(results) < outputs:
                raise Unsupported(f"it has {outputs} outputs, and its rule gives {len(results)}")
            return results

        return widened(apply, inputs) if self.widen else apply(inputs)

    def _bound(self, inputs: Sequence[Value], attributes: Mapping[str, object], outputs: int) -> inspect.BoundArguments:
        parameters = self.signature.parameters
        keywords = {**attributes, "outputs": outputs} if "outputs" in parameters else attributes
        try:
            call = self.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise Unsupported(f"its rule does not take these inputs and attributes: {error}") from None
        for name, value in list(call.arguments.items()):
            parameter, read = parameters[name], self.readers[name]
            if parameter.kind == Parameter.VAR_POSITIONAL:
                call.arguments[name] = tuple(map(read, value))
            elif parameter.kind == Parameter.VAR_KEYWORD:
                call.arguments[name] = {key: read(item) for key, item in value.items()}
            elif value is None and parameter.default is not Parameter.empty:
                call.arguments[name] = parameter.default
            else:
                call.arguments[name] = read(value)
        return call

    @property
    def _is_ours(self) -> bool:
        return self.function.__module__.startswith("conversion.lowering.rules.")

    def _call(self, call: inspect.BoundArguments) -> list[Value]:
        result = self.function(*call.args, **call.kwargs)
        return list(result) if isinstance(result, tuple) else [result]

    def _call_users(self, call: inspect.BoundArguments) -> list[Value]:
        """A mistake in a user's rule is bad input, and is shown by its file and line."""
        code = inspect.unwrap(self.function).__code__
        subject = f"the rule {code.co_name}"
        try:
            results = self._call(call)
        except Torch2pbError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((each for each in reversed(frames) if each.filename == code.co_filename), frames[-1])
            cause = f"{type(error).__name__}: {first_line(error)}"
            message = f"{frame.filename}, line {frame.lineno}: {subject} failed with {cause}\n  {frame.line}"
            raise InputError(message.rstrip()) from error
        for result in results:
            if not all(isinstance(x, Tensor) for x in (result if isinstance(result, list) else [result])):
                place = f"{code.co_filename}, line {code.co_firstlineno}"
                raise InputError(f"{place}: {subject} must return tensors, and returned {type(result).__name__}")
        return results


def widened(compute: Callable[[Sequence[Value]], list[Value]], inputs: Sequence[Value]) -> list[Value]:
    """Computes in float32 if the floating-point inputs are all float16."""

    def recast(values: Sequence[Value], old: type, new: type) -> list[Value]:
        return [cast(x, new) if isinstance(x, Tensor) and x.dtype == old else x for x in values]

    if {x.dtype for x in inputs if isinstance(x, Tensor) and x.is_float} != {np.dtype(np.float16)}:
        return compute(inputs)
    return recast(compute(recast(inputs, np.float16, np.float32)), np.float32, np.float16)


RULES: dict[tuple[str, str], list[Rule]] = {}


def lowers(*operators: str, since: int = 1, domain: str = "", widen: bool = False) -> Callable[[F], F]:
    """Registers the decorated function as the rule for some ONNX operators. Its signature is their schema.

    Inputs bind by position, and attributes by name. A parameter that is not keyword-only takes either, which serves
    the attributes that later opsets made inputs. Its annotation says what it receives:

        Tensor                                 an input
        int, float, bool, str, np.ndarray      a constant
        Literal["a", "b"]                      one of these; any other is refused
        Dim                                    a size, which may be free
        Sequence[X], list[X], tuple[X, ...]    the entries of a tensor, or the items of a list
        Callable                               a graph attribute, as a function that lowers it
        X | Y                                  the first that fits
        **options: Unpack[a TypedDict]         the attributes that it names
        none, or object                        whatever the node has

    Any other annotation raises TypeError here. A parameter `outputs` gets the number of outputs. Several results are
    returned as a tuple; a list is an ONNX sequence. A rule refuses a node by raising `Unsupported`.

    Args:
        operators: The names of the operators, such as "Relu".
        since: The first opset that the rule is for. It holds until that of a later rule.
        domain: The operators' domain, if not ONNX's own.
        widen: Compute float16 in float32, for operators whose sums would otherwise overflow or lose digits.
    """

    def register(function: F) -> F:
        rule = Rule(function, since, *_schema(function), widen)
        for name in operators:
            rules = RULES.setdefault((domain, name), [])
            if any(other.since == since for other in rules):
                raise ValueError(f"{name} already has a rule from opset {since}")
            rules.append(rule)
        return function

    return register


def _schema(function: RuleFunction) -> tuple[inspect.Signature, dict[str, Reader]]:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    try:
        hints = typing.get_type_hints(function, include_extras=True)
        if parameters and typing.get_origin(last := hints.get(parameters[-1].name)) is typing.Unpack:
            attributes = typing.get_type_hints(typing.get_args(last)[0], include_extras=True)
            parameters[-1:] = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in attributes]
            hints |= attributes
        readers = {parameter.name: reader_for(hints.get(parameter.name, object)) for parameter in parameters}
    except (NameError, TypeError) as error:
        raise TypeError(f"the rule {function.__name__} has an annotation that is not understood: {error}") from None
    return signature.replace(parameters=parameters), readers


def rule_for(domain: str, operator: str, opset: int) -> Rule | None:
    rules = [rule for rule in RULES.get((domain, operator), []) if rule.since <= opset]
    return max(rules, key=lambda rule: rule.since, default=None)
