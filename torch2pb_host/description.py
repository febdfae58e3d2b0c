"""A network as data: its layers, and the calls that its `forward` makes.

`conversion` writes a description from an old graph, and `torch_models` turns it into a module or into source. It is
checked whenever it is made or read, so that every name in it is safe to print and every function safe to call.

An argument is None, a number, a word such as "reflect", a list of arguments, or an object with one key:

    {"value": "relu_3"}      an input, or the result of an earlier call
    {"own": "position"}      a tensor or a cell of the module
    {"slice": [1, None, 2]}
    {"dtype": "float32"}
    {"float": "-inf"}        JSON has no such number
"""

from __future__ import annotations

import builtins
import keyword
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tf_runtime.errors import InputError
from torch2pb_host.vocabulary import DTYPES, FUNCTIONS, HELPERS, LAYERS

Weights = dict[str, np.ndarray]  # by the keys of the module's state_dict
OWN = "self."  # a call of one of the module's layers is written "self.conv1"
NUMBERED = "__"  # a result is called "conv1__7"; source leaves the number out

_IDENTIFIER = re.compile("[a-z][a-z0-9_]*")
_WORD = re.compile("[A-Za-z,.>-]{1,120}")  # a mode, or the equation of an einsum
_SAYS_NOTHING = re.compile(r"^serving_default_|(Stateful)?PartitionedCall(_\d+)?/|(/BiasAdd)?:0$")
_MOST_NESTING = 4
_OF_SOURCE = {"self", "torch", "nn", "build", "load_file", *(name.removeprefix("helpers.") for name in HELPERS)}
_OF_TUPLES = {"count", "index"}
_OF_MODULES = """add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval
    extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules
    mtia named_buffers named_children named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule share_memory
    state_dict to to_empty train training type xpu zero_grad"""
_RESERVED = frozenset([*keyword.kwlist, *_OF_SOURCE, *_OF_TUPLES, *_OF_MODULES.split()])
_SHADOWING = frozenset(dir(builtins)) - {"input"}  # allowed, but poor style; PyTorch itself says `input`


@dataclass(frozen=True)
class Port:
    """An input or output of `forward`, in PyTorch's layout."""

    name: str
    dtype: str = "float32"
    shape: list[int | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        _require(self.dtype in DTYPES, f"the type {self.dtype!r}")


@dataclass(frozen=True)
class Example:
    """How to make up a value for an input."""

    shape: list[int]
    lowest: float = 0.0
    highest: float = 1.0

    def __post_init__(self) -> None:
        _require(math.isfinite(self.lowest) and math.isfinite(self.highest), "an example without bounds")


@dataclass(frozen=True)
class Layer:
    kind: str
    arguments: list[object] = field(default_factory=list)
    options: dict[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require(self.kind in LAYERS, f"the layer {self.kind!r}")
        _check_arguments(self.arguments, self.options, values=(), owned=())


@dataclass(frozen=True)
class OwnTensor:
    """A parameter, or else a buffer, that belongs to no layer."""

    shape: list[int]
    dtype: str = "float32"
    learnt: bool = True

    def __post_init__(self) -> None:
        _require(self.dtype in DTYPES, f"the type {self.dtype!r}")


@dataclass(frozen=True)
class Call:
    result: str
    function: str
    arguments: list[object] = field(default_factory=list)
    options: dict[str, object] = field(default_factory=dict)

    @property
    def reads(self) -> list[str]:
        return list(values_in([*self.arguments, *self.options.values()]))


@dataclass(frozen=True)
class Description:
    inputs: list[Port]
    outputs: list[Port]
    results: list[str]  # the value that each output is
    calls: list[Call]
    layers: dict[str, Layer] = field(default_factory=dict)
    tensors: dict[str, OwnTensor] = field(default_factory=dict)
    cells: dict[str, Description] = field(default_factory=dict)  # each is one step of a loop
    tied: dict[str, str] = field(default_factory=dict)  # a layer, and the one whose `weight` it shares
    examples: list[Example] = field(default_factory=list)  # one for each input

    def __post_init__(self) -> None:
        _check_names([*self.layers, *self.tensors, *self.cells])
        _check_names([port.name for port in self.outputs])
        _check_names([*(port.name for port in self.inputs), *(call.result for call in self.calls)])
        _require({*self.tied, *self.tied.values()} <= set(self.layers), "a tie between unknown layers")
        _require(len(self.examples) in (0, len(self.inputs)), "another number of examples than of inputs")
        _require(len(self.results) == len(self.outputs) > 0, "another number of results than of outputs")
        values, owned = {port.name for port in self.inputs}, {*self.tensors, *self.cells}
        for call in self.calls:
            is_layer = call.function.startswith(OWN) and call.function.removeprefix(OWN) in self.layers
            _require(is_layer or call.function in FUNCTIONS, f"the function {call.function!r}")
            _check_arguments(call.arguments, call.options, values, owned)
            values.add(call.result)
        _require(set(self.results) <= values, "a result that nothing computes")


class Names:
    """Turns any text into an identifier that it has not given before."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(taken, 0)

    def new(self, text: str) -> str:
        words = re.sub("(?<=[a-z])(?=[A-Z])", "_", text).lower()
        stem = "_".join(re.findall("[a-z0-9]+", words))[-60:].lstrip("_")
        if not stem[:1].isalpha():
            stem = f"x{stem}"
        if stem in _RESERVED or stem in _SHADOWING:
            stem += "_"
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem.rstrip('_')}_{self._counts[stem]}"
        self._counts[name] = 0
        return name


def port_names(tensors: Sequence[str]) -> list[str]:
    """What `forward` calls these tensors of an old graph: its parameters, or the fields of what it returns."""
    names = Names()
    return [names.new(_SAYS_NOTHING.sub("", tensor)) for tensor in tensors]


def values_in(argument: object) -> Iterator[str]:
    if isinstance(argument, list):
        for item in argument:
            yield from values_in(item)
    elif isinstance(argument, dict):
        yield from [argument["value"]] if "value" in argument else values_in(argument.get("slice"))


def _require(is_allowed: bool, what: str) -> None:
    if not is_allowed:
        raise InputError(f"a network may not have {what:.200}")


def _check_names(names: Sequence[str]) -> None:
    for name in names:
        _require(bool(_IDENTIFIER.fullmatch(name)) and name not in _RESERVED, f"the name {name!r}")
    _require(len(set(names)) == len(names), "one name for two things")


def _check_arguments(
    arguments: list[object], options: dict[str, object], values: Collection[str], owned: Collection[str]
) -> None:
    def is_allowed(argument: object, depth: int) -> bool:
        match argument:
            case None | int():
                return True
            case float():
                return math.isfinite(argument)
            case str():
                return bool(_WORD.fullmatch(argument))
            case list():
                return depth < _MOST_NESTING and all(is_allowed(item, depth + 1) for item in argument)
            case dict() if len(argument) != 1:
                return False
            case {"slice": [_, _, _] as bounds}:
                return is_allowed(bounds, depth)
        choices = {"value": values, "own": owned, "dtype": DTYPES, "float": ("inf", "-inf", "nan")}
        [(key, name)] = argument.items() if isinstance(argument, dict) else [("", None)]
        return isinstance(name, str) and name in choices.get(key, ())

    for name in options:
        _require(bool(_IDENTIFIER.fullmatch(name)) and not keyword.iskeyword(name), f"the option {name!r}")
    _require(not isinstance(options.get("device"), str | int), "a device of its own")
    for argument in (*arguments, *options.values()):
        _require(is_allowed(argument, 0), f"the argument {argument!r}")
