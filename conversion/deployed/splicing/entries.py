"""How one input of a model can take one tensor of an old graph: as it is, transposed, or reshaped."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.model import Deployed
from conversion.deployed.parts.cutting import Cut
from conversion.deployed.splicing.joints import ChannelsLast, Order, only_order, port_name, tensors_of
from conversion.fitting.ports import Input, inverse, permuted, to_first
from tf_runtime.contract import NUMERIC_DTYPES, TensorSpec, fits

Shape = list[int | None]


@dataclass(frozen=True)
class OwnInput:
    name: str
    example: np.ndarray


@dataclass(frozen=True)
class Entry:
    """The old graph's tensor that one input of the model gets."""

    tensor: str
    port: Input

    @property
    def own_shape(self) -> Shape:
        """What the model must take."""
        old = self.port.spec.shape or []
        return permuted([old[0], *self.port.shape[1:]] if self.port.shape else old, self.port.order)

    def accepted_by(self, shape: Shape) -> Entry | None:
        """None unless a model of that input shape takes all that the old graph does. A free batch stays free."""
        if any(size not in (None, old) for size, old in zip(shape, self.own_shape, strict=True)):
            return None
        old_shape = list(self.port.spec.shape or ())
        if shape[:1] == [None] and inverse(self.port.order or [0])[0] == 0:
            old_shape[0] = None
        return replace(self, port=replace(self.port, spec=replace(self.port.spec, shape=old_shape)))


def entry_at(tensor: str, own: OwnInput, old: Deployed, layout: ChannelsLast) -> Entry | None:
    """None if the example does not fit the tensor."""
    cut, example = old.cut_at(tensor), own.example
    if cut.dtype not in NUMERIC_DTYPES or (np.dtype(cut.dtype).kind == "f" and example.dtype.kind != "f"):
        return None
    shape: Shape = [None] * example.ndim if cut.shape is None else list(cut.shape)
    port = Input(TensorSpec(port_name(tensor), cut.dtype, shape), example.dtype)
    if len(shape) == example.ndim:
        orders = layout.orders_to_try(cut, own.name, example.ndim)
        fitting = [order for order in orders if _takes(shape, order, example.shape)]
        return Entry(tensor, replace(port, order=only_order(cut, fitting))) if fitting else None
    is_network_input = any(each.name == tensor for each in old.parts.inputs)
    reshaping = _reshaping(port, own, cut, old, layout) if is_network_input else None
    return Entry(tensor, reshaping) if reshaping else None


def _takes(old: Shape, order: Order, example: tuple[int, ...]) -> bool:
    """A first axis that stays first may be a batch, and the example's can then be of any size."""
    may_be_batch = len(old) > 1 and (order or [0])[0] == 0
    return fits(permuted(old, order)[may_be_batch:], example[may_be_batch:])


def _reshaping(port: Input, own: OwnInput, cut: Cut, old: Deployed, layout: ChannelsLast) -> Input | None:
    """One side has an image flat, or without its one channel."""
    sizes, old_sizes = list(own.example.shape[1:]), _sample_sizes(cut)
    if not (sizes and old_sizes) or math.prod(sizes) != math.prod(old_sizes):
        return None
    if len(sizes) > len(old_sizes) and (image := _image_made_of(cut, old)):
        order = list(image.to_pytorch or ())
        stored = [-1, *_sample_sizes(image)]
        return replace(port, shape=stored, order=order) if permuted(stored, order)[1:] == sizes else None

    sides, old_sides = ([size for size in each if size != 1] for each in (sizes, old_sizes))
    is_one_plane = min(len(sides), len(old_sides)) == 1 and max(len(sides), len(old_sides)) == 2
    if sides == old_sides or is_one_plane:  # then there is only one way to flatten
        return replace(port, shape=[-1, *sizes])
    if len(old_sizes) == 1 and len(sizes) == 3 and layout.holds_for(cut, own.name):
        return replace(port, shape=[-1, *sizes[1:], sizes[0]], order=to_first(4))
    return None


def _image_made_of(flat: Cut, old: Deployed) -> Cut | None:
    """The image that the old network itself reshapes its input to, perhaps after scaling it."""
    early = old.graph.descendants([flat.name], lambda node: node.op in kinds.ELEMENTWISE | kinds.REARRANGES)
    cuts = map(old.cut_at, tensors_of(old, early))
    return next((cut for cut in cuts if cut.to_pytorch and all(_sample_sizes(cut))), None)


def _sample_sizes(cut: Cut) -> list[int]:
    """With 0 for a free one."""
    return [size or 0 for size in (cut.shape or ())[1:]]
