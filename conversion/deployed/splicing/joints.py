"""The tensors of an old graph at which a model can be joined, and how a model's own tensor meets one."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.model import Deployed
from conversion.deployed.parts.cutting import Cut
from conversion.fitting.ports import to_first
from conversion.graph.serialise import valid_name
from tf_runtime.contract import NUMERIC_DTYPES, node_name, tensor_name
from tf_runtime.errors import InputError, abridged
from torch2pb_host.description import port_names

Order = list[int] | None  # takes the old graph's tensor to the model's; None leaves it as it is


class Misfit(InputError):
    """The model cannot stand in for the old graph's network."""


class OtherShape(Misfit):
    """Its output does not have the old one's shape, for the feeds that were tried."""


def tensors_of(old: Deployed, nodes: Collection[str]) -> list[str]:
    """The numeric results of these nodes that can be fed and fetched, earliest first."""
    wanted = set(nodes) - enclosed_nodes(old.graph)
    places = {node.name: place for place, node in enumerate(old.graph.in_order) if node.name in wanted}
    names = [name for name, kind in old.types.items() if node_name(name) in places and kind.dtype in NUMERIC_DTYPES]
    return sorted(names, key=lambda name: places[node_name(name)])


def in_line_with(tensor: str, old: Deployed, among: Sequence[str]) -> list[str]:
    """Those that `tensor` comes from or leads to."""
    related = old.graph.ancestors([tensor]) | old.graph.descendants([tensor])
    return [name for name in among if node_name(name) in related]


def port_name(tensor: str) -> str:
    """What the network calls the tensor at which it is joined."""
    return valid_name(tensor.removesuffix(":0"))


def named_after(names: Sequence[str], old: Deployed, among: Collection[str]) -> list[str] | None:
    """The tensors that a model's inputs or outputs are named after, by their names or a signature's keys.

    None unless all of them are, since one name may agree by chance.
    """
    spellings = {_letters(port_name(tensor)): tensor for tensor in among}
    for cuts in ([cut.name for cut in old.parts.inputs], [cut.name for cut in old.parts.outputs]):
        imported = zip(port_names(cuts), cuts, strict=True)
        spellings |= {_letters(name): tensor for name, tensor in imported if tensor in among}
    for signature in old.contract.signatures.values():
        keys = [*signature.inputs.items(), *signature.outputs.items()]
        spellings |= {_letters(key): tensor for key, tensor in keys if tensor in among}
    spellings |= {tensor: tensor for tensor in among}
    found = [spellings.get(tensor_name(name)) or spellings.get(_letters(port_name(name))) for name in names]
    tensors = list(dict.fromkeys(filter(None, found)))
    return tensors if len(tensors) == len(names) else None


def _letters(name: str) -> str:
    """So that scope/x and scope_x are one name."""
    return re.sub(r"[\W_]", "", name.lower())


@dataclass(frozen=True)
class ChannelsLast:
    """What the user says of layout. It is needed only where no operator of the old graph shows that."""

    tensors: Collection[str] = ()  # by the old graph's names, or the model's
    all_images: bool = False

    def holds_for(self, cut: Cut, own_name: str) -> bool:
        return self.all_images or cut.name in self.tensors or tensor_name(own_name) in self.tensors

    def orders_to_try(self, cut: Cut, own_name: str, rank: int) -> list[Order]:
        """PyTorch's layout first. A model may also keep the old graph's, as a recurrent one after Conv1D does."""
        is_said = self.holds_for(cut, own_name)
        if cut.to_pytorch == tuple(range(rank)):
            if is_said and not self.all_images:
                raise InputError(f"channels_last names {cut.name}, but the old graph has its channels first")
            return [None]
        if cut.to_pytorch:
            return [list(cut.to_pytorch), None]
        if is_said and rank > (3 if self.all_images else 2):
            return [to_first(rank)]
        return [None, to_first(rank)] if rank > 2 else [None]


def only_order(cut: Cut, fitting: Sequence[Order]) -> Order:
    """Of those that fit. Where no operator shows the layout of an image, its shape must leave no choice."""
    if len(fitting) > 1 and cut.to_pytorch is None and len(fitting[-1] or ()) > 3:
        raise Misfit(
            f"nothing in the old graph shows where the channels of {cut.name} are. "
            f"If they are last, say --channels-last {cut.name}"
        )
    return fitting[0]


def ambiguous(what: str, tensors: Sequence[str]) -> Misfit:
    return Misfit(
        f"{what} could be joined at any of {abridged(tensors)}, since it has steps of its own that may be the old "
        "graph's too. Choose with --join-at"
    )


def look_alike(tensors: Sequence[str], option: str) -> Misfit:
    return Misfit(f"{abridged(tensors)} look alike; give the old names in the model's order, with {option}")
