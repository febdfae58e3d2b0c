"""ShuffleNet's changes of the order of the channels."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.convolution import Layer
from conversion.graph.passes.layer_folding import AFFINE, channel_step
from conversion.graph.passes.work_saving.wiring import Builder, Wiring, is_dense, planned

_ACTIVATIONS = {"Relu", "Relu6", "LeakyRelu", "Elu", "Gelu", "HardSwish"}


class Channel(NamedTuple):
    source: Tensor
    place: int  # along its last axis


@planned
def fold_channel_shuffles(wiring: Wiring) -> dict[Tensor, Builder]:
    """A layer can read its channels in any order, if its weights follow. So it takes them straight from their makers.

    before:  Convolution(Slice(Reshape(Transpose(Reshape(Concat(a, b))))), W)
    after:   Convolution(Concat(Slice(a), Slice(b)), W with its rows reordered)
    """
    if not any(map(_is_shuffle, wiring.order)):
        return {}
    absorbed = _absorbed(wiring)
    tracker, tracked = _Tracker(), set()
    builders: dict[Tensor, Builder] = {}
    for tensor in wiring.order:
        is_behind_shuffle = any(x in tracked for x in tensor.inputs)
        if tensor in absorbed and (is_behind_shuffle or _is_shuffle(tensor)):
            tracked.add(tensor)
            builders[tensor] = tracker.follow
        elif is_behind_shuffle and _mixes_channels(tensor):
            builders[tensor] = tracker.take_in
    return builders


def _is_shuffle(tensor: Tensor) -> bool:
    """Whether `tensor` is Reshape(Transpose(Reshape(x))), and only reorders the last axis of x."""
    if tensor.op != "Reshape" or tensor.inputs[0].op != "Transpose" or not tensor.rank:
        return False
    groups, order = g.stored(tensor.inputs[0])
    if groups.op != "Reshape" or groups.inputs[0].shape != tensor.shape or not isinstance(tensor.shape[-1], int):
        return False
    kept = tensor.rank - 1
    return groups.shape[:kept] == tensor.shape[:-1] and order[:kept] == list(range(kept))


def _joins_channels(tensor: Tensor) -> bool:
    return tensor.op == "ConcatV2" and int(tensor.inputs[-1]) == tensor.rank - 1 and isinstance(tensor.shape[-1], int)


def _slice_of_channels(tensor: Tensor) -> slice | None:
    if tensor.op != "StridedSlice" or not all(bound.is_constant for bound in tensor.inputs[1:]):
        return None
    x, starts, stops, steps = tensor.inputs
    if x.rank != tensor.rank or x.shape[:-1] != tensor.shape[:-1] or (steps.value != 1).any():
        return None
    is_open = tensor.attributes["end_mask"] >> (x.rank - 1) & 1
    return slice(starts.value[-1], None if is_open else stops.value[-1])


def _treats_channels_apart(tensor: Tensor) -> bool:
    if tensor.op == "Convolution":
        _, kernel, _, groups = Layer.of(tensor)
        return kernel.is_constant and kernel.shape[-2:] == (1, groups) and groups > 1
    return tensor.op in _ACTIVATIONS or (channel_step(tensor, AFFINE) is not None and tensor.inputs[1].is_constant)


def _mixes_channels(tensor: Tensor) -> bool:
    if tensor.op == "Convolution":
        return tensor.attributes["groups"] == 1 and tensor.inputs[1].is_constant
    return is_dense(tensor)


def _absorbed(wiring: Wiring) -> set[Tensor]:
    """The tensors that need never be computed, since all their channels end in layers that can take any order."""
    absorbed: set[Tensor] = set()  # with the inner two steps of each such shuffle
    for tensor in reversed(wiring.order):
        if not all(user in absorbed or _mixes_channels(user) for user in wiring.users[tensor]):
            continue
        if _is_shuffle(tensor):
            inner = [tensor.inputs[0], tensor.inputs[0].inputs[0]]
            if all(len(wiring.users[x]) == 1 for x in inner):
                absorbed |= {tensor, *inner}
        elif _joins_channels(tensor) or _slice_of_channels(tensor) or _treats_channels_apart(tensor):
            absorbed.add(tensor)
    return absorbed


class _Tracker:
    """Knows where each channel of the tensors behind a shuffle comes from."""

    def __init__(self) -> None:
        self._channels: dict[Tensor, list[Channel]] = {}
        self._collected: dict[Tensor, tuple[Tensor, list[int]]] = {}

    def follow(self, tensor: Tensor) -> Tensor:
        """`tensor` itself stays, until no layer uses it."""
        if _is_shuffle(tensor):
            groups, order = g.stored(tensor.inputs[0])
            x = groups.inputs[0]
            places = np.arange(int(x.shape[-1])).reshape([1] * (x.rank - 1) + list(groups.shape[x.rank - 1 :]))
            channels = self._channels_of(x)
            self._channels[tensor] = [channels[place] for place in places.transpose(order).flat]
        elif cut := _slice_of_channels(tensor):
            self._channels[tensor] = self._channels_of(tensor.inputs[0])[cut]
        elif _treats_channels_apart(tensor):
            self._channels[tensor] = self._in_collected_order(tensor)
        return tensor

    def take_in(self, layer: Tensor) -> Tensor:
        x, weights = layer.inputs
        collected, order = self._collect(x)
        return layer.with_inputs(collected, g.constant(weights.value[..., order, :]))

    def _channels_of(self, x: Tensor) -> list[Channel]:
        if x not in self._channels and _joins_channels(x):
            self._channels[x] = [channel for part in x.inputs[:-1] for channel in self._channels_of(part)]
        return self._channels.get(x) or [Channel(x, place) for place in range(x.shape[-1])]

    def _in_collected_order(self, tensor: Tensor) -> list[Channel]:
        x, *constants = tensor.inputs
        collected, order = self._collect(x)
        values = [g.constant(each.value[..., order]) if each.value.size > 1 else each for each in constants]
        result = tensor.with_inputs(collected, *values)
        result.name = tensor.name
        return [Channel(result, int(place)) for place in np.argsort(order)]

    def _collect(self, x: Tensor) -> tuple[Tensor, list[int]]:
        """The channels of `x` in the order that takes the fewest slices, and which of them each is."""
        if x not in self._collected:
            channels = self._channels_of(x)
            ranks = {source: rank for rank, source in enumerate(dict.fromkeys(each.source for each in channels))}
            order = sorted(range(len(channels)), key=lambda at: (ranks[channels[at].source], channels[at].place))
            self._collected[x] = g.concat(_as_slices([channels[at] for at in order]), -1), order
        return self._collected[x]


def _as_slices(channels: list[Channel]) -> list[Tensor]:
    """One for each run of neighbours. Along a run, the place less the position in the list stays the same."""
    runs = itertools.groupby(enumerate(channels), key=lambda pair: (pair[1].source, pair[1].place - pair[0]))
    slices = []
    for _, pairs in runs:
        first, *others = (channel for _, channel in pairs)
        slices.append(g.narrow(first.source, -1, first.place, 1 + len(others)))
    return slices
