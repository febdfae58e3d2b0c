"""Call a user's module on tensors alone, and leave it as it was."""

from __future__ import annotations

import contextlib
import copy
import enum
import itertools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence, Set

import torch
from torch import nn
from torch.utils import _pytree as pytree

from tf_runtime.errors import as_input_error

Keys = tuple[str, ...]  # those that lead to a value inside nested others


def leaves(value: object, keys: Keys = (), around: tuple[int, ...] = ()) -> Iterator[tuple[Keys, object]]:
    """What nested dicts, sequences and objects hold. An object is entered only if there are tensors in it."""
    members = None if id(value) in around else _members(value)
    if members is None:
        yield keys, value
        return
    found = [leaf for key, item in members.items() for leaf in leaves(item, (*keys, str(key)), (*around, id(value)))]
    if isinstance(value, (Mapping, tuple, list)) or hasattr(value, "__dataclass_fields__"):
        yield from found
    else:  # the rest of an object such as a key-value cache is its own bookkeeping
        yield from [leaf for leaf in found if isinstance(leaf[1], torch.Tensor)] or [(keys, value)]


def _members(value: object) -> Mapping[object, object] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, (Sequence, Set)) and not isinstance(value, (str, bytes, range)):
        return dict(enumerate(value))
    if isinstance(value, (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, enum.Enum)) or callable(value):
        return None
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()) if name[:2] != "__"]
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in slots}} or None


def named_tensors(value: object) -> list[tuple[Keys, torch.Tensor]]:
    return [(keys, leaf) for keys, leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


class Arguments:
    """A call's arguments, whose tensors can be exchanged for others."""

    def __init__(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        # One tensor that is passed twice is two inputs.
        self.args, self.kwargs = pytree.tree_map_only(torch.Tensor, torch.detach, (args, dict(kwargs)))
        self.tensors = list({id(tensor): tensor for _, tensor in named_tensors((self.args, self.kwargs))}.values())

    def holding(self, tensors: Sequence[torch.Tensor]) -> tuple[tuple[object, ...], dict[str, object]]:
        """A copy, since a model may change what it is passed, as it does a key-value cache."""
        shared = {id(leaf): leaf for _, leaf in leaves((self.args, self.kwargs)) if callable(leaf)}
        exchanged = {id(old): new for old, new in zip(self.tensors, tensors, strict=True)}
        return copy.deepcopy((self.args, self.kwargs), shared | exchanged)


class Method(nn.Module):
    """A module whose forward() is a method of another, such as its encode()."""

    def __init__(self, module: nn.Module, function: Callable[..., object]) -> None:
        super().__init__()
        self.module = module
        self.forward = types.MethodType(function, module)


class Flat(nn.Module):
    """The user's module, taking and giving tensors alone."""

    def __init__(self, model: nn.Module, arguments: Arguments) -> None:
        super().__init__()
        self.model, self.arguments = model, arguments
        self.computed_numbers: set[Keys] = set()  # plain numbers among the results that a trace has shown to vary

    def call(self, tensors: Sequence[torch.Tensor]) -> list[tuple[Keys, object]]:
        args, kwargs = self.arguments.holding(tensors)
        return [(keys, self._as_tensor(keys, leaf)) for keys, leaf in leaves(self.model(*args, **kwargs))]

    def _as_tensor(self, keys: Keys, leaf: object) -> object:
        if isinstance(leaf, (torch.SymInt, torch.SymFloat, torch.SymBool)):
            self.computed_numbers.add(keys)
        return torch.full([], leaf) if keys in self.computed_numbers else leaf  # type: ignore[call-overload]

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(leaf for _, leaf in self.call(tensors) if isinstance(leaf, torch.Tensor))


@contextlib.contextmanager
def plain_attention() -> Iterator[None]:
    """Without gradients, nn.TransformerEncoder takes a short cut that zeroes padded positions. Export never does."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


@contextlib.contextmanager
def borrowed(module: nn.Module) -> Iterator[nn.Module]:
    """The module in eval mode on the CPU. It gets back its modes and buffers, and the caller its random state."""
    if any(t.device.type != "cpu" for t in itertools.chain(module.parameters(), module.buffers())):
        with as_input_error("cannot copy the model to the CPU"):
            module = copy.deepcopy(module).cpu()
    layers = [(layer, getattr(layer, "training", False), dict(layer._buffers.items())) for layer in module.modules()]
    values = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        with torch.random.fork_rng(devices=[]):
            yield module.eval()
    finally:
        module.train(layers[0][1])
        for layer, training, buffers in layers:
            layer.training = training
            for name, buffer in buffers.items():  # a scripted module's have no update()
                layer._buffers[name] = buffer
        for buffer, value in values:
            if not torch.equal(buffer, value):
                buffer.data.copy_(value)
