"""Run a description as a module. No text of it is evaluated: each function is looked up in the closed vocabulary."""

from __future__ import annotations

import collections
import inspect
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from tf_runtime.errors import InputError, as_input_error
from torch2pb_host.description import OWN, Description, Weights
from torch2pb_host.vocabulary import ATTRIBUTES, METHODS
from torch_models.networks.imported import helpers
from torch_models.networks.layers import MAX_PARAMETERS

_NAMESPACES = {"operator": operator, "torch": torch, "F": nn.functional, "nn": nn, "helpers": helpers}
_MOST_RECURRENT_LAYERS = 256


class DescribedNetwork(nn.Module):
    """Has the same layers, weights and `forward` as the class in the run's model.py."""

    def __init__(self, description: Description, is_cell: bool = False) -> None:
        super().__init__()
        self._description, self._is_cell = description, is_cell
        for name, layer in description.layers.items():
            options = {key: self._decoded(value, {}) for key, value in layer.options.items()}
            self.add_module(name, _function(layer.kind)(*self._decoded(layer.arguments, {}), **options))
        for name, cell in description.cells.items():
            self.add_module(name, DescribedNetwork(cell, is_cell=True))
        for name, tensor in description.tensors.items():
            zeros = torch.zeros(tensor.shape, dtype=getattr(torch, tensor.dtype))
            setattr(self, name, nn.Parameter(zeros) if tensor.learnt else nn.Buffer(zeros))
        self.tie_weights()
        self._finished_after = _last_uses(description)
        self._name_forwards_parameters()

    def tie_weights(self) -> None:
        for name, source in self._description.tied.items():
            getattr(self, name).weight = getattr(self, source).weight

    def _name_forwards_parameters(self) -> None:
        """So that inputs may be given by name, and tools that read the signature see what model.py has."""

        def forward(module: DescribedNetwork, *arguments: torch.Tensor, **named: torch.Tensor) -> object:
            values = dict(signature.bind(module, *arguments, **named).arguments)
            return module._run(values, outputs)

        names = ["self", *(port.name for port in self._description.inputs)]
        signature = inspect.Signature([inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names])
        outputs = collections.namedtuple("Outputs", [port.name for port in self._description.outputs])  # type: ignore[misc]
        forward.__signature__ = signature  # type: ignore[attr-defined]
        if not self._is_cell:
            self.forward = types.MethodType(forward, self)  # type: ignore[method-assign]

    def forward(self, *arguments: torch.Tensor) -> object:
        names = [port.name for port in self._description.inputs]
        return self._run(dict(zip(names, arguments, strict=True)), None)

    def _run(self, values: dict[str, object], outputs: Callable[..., object] | None) -> object:
        for call, finished in zip(self._description.calls, self._finished_after, strict=True):
            is_layer = call.function.startswith(OWN)
            function = getattr(self, call.function[len(OWN) :]) if is_layer else _function(call.function)
            options = {key: self._decoded(value, values) for key, value in call.options.items()}
            values[call.result] = function(*self._decoded(call.arguments, values), **options)
            for name in finished:
                del values[name]
        results = tuple(values[name] for name in self._description.results)
        if outputs is None:
            return results
        return results[0] if len(results) == 1 else outputs(*results)

    def _decoded(self, argument: object, values: Mapping[str, object]) -> Any:
        if isinstance(argument, list):
            return tuple(self._decoded(item, values) for item in argument)
        if not isinstance(argument, dict):
            return argument
        if "value" in argument:
            return values[argument["value"]]
        if "own" in argument:
            return getattr(self, argument["own"])
        if "slice" in argument:
            return slice(*self._decoded(argument["slice"], values))
        return getattr(torch, argument["dtype"]) if "dtype" in argument else float(argument["float"])

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "forward"}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self._name_forwards_parameters()


def build(description: Description) -> DescribedNetwork:
    """With weights that are yet to be loaded."""
    size = sum(tensor.numel() for tensor in _without_weights(description).state_dict().values())
    if size > MAX_PARAMETERS:
        raise InputError(f"the network has {size:,} weights, past the limit of {MAX_PARAMETERS:,}")
    return DescribedNetwork(description)


def with_weights(description: Description, weights: Mapping[str, torch.Tensor]) -> DescribedNetwork:
    """In eval mode. It takes the tensors over, and copies none."""
    network = _without_weights(description)
    network.load_state_dict(weights, assign=True)
    for module in network.modules():
        if isinstance(module, DescribedNetwork):
            module.tie_weights()
    return network.eval()


def run_module(description: Description, weights: Weights, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    network = with_weights(description, {name: torch.from_numpy(array) for name, array in weights.items()})
    with torch.no_grad():
        results = network(*(torch.from_numpy(np.array(array, order="C")) for array in inputs))
    return [result.detach().numpy() for result in (results if isinstance(results, tuple) else [results])]


def _without_weights(description: Description) -> DescribedNetwork:
    """Allocates nothing, so that an absurd network is refused before it can."""
    _require_few_recurrent_layers(description)
    with as_input_error("cannot build the imported network"), torch.device("meta"):
        return DescribedNetwork(description)


def _require_few_recurrent_layers(description: Description) -> None:
    """Each takes time to make, even where it takes no memory."""
    for name, layer in description.layers.items():
        counts = [*layer.arguments[2:3], layer.options.get("num_layers")]
        is_recurrent = layer.kind in ("nn.LSTM", "nn.GRU", "nn.RNN")
        if is_recurrent and any(isinstance(count, int) and count > _MOST_RECURRENT_LAYERS for count in counts):
            raise InputError(f"{name} has more than {_MOST_RECURRENT_LAYERS} layers")
    for cell in description.cells.values():
        _require_few_recurrent_layers(cell)


def _function(name: str) -> Callable[..., Any]:
    namespace, member = name.split(".")
    if name in METHODS:
        return lambda x, *arguments, **options: getattr(x, member)(*arguments, **options)
    if name in ATTRIBUTES:
        return lambda x: getattr(x, member)
    return getattr(_NAMESPACES[namespace], member)


def _last_uses(description: Description) -> list[list[str]]:
    """For each call, the values that nothing after it needs."""
    needed, finished = set(description.results), []
    for call in reversed(description.calls):
        finished.append(list(set(call.reads) - needed))
        needed.update(call.reads)
    return finished[::-1]
