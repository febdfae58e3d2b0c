"""Where a model's outputs meet the old graph's back."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.graph import reachable
from conversion.deployed.model import Deployed
from conversion.deployed.splicing.domains import ANY_NUMBERS, LOG_PROBABILITIES, PROBABILITIES, Domain
from conversion.deployed.splicing.joints import (
    ChannelsLast,
    Misfit,
    OtherShape,
    ambiguous,
    in_line_with,
    look_alike,
    named_after,
    only_order,
    port_name,
    tensors_of,
)
from conversion.deployed.splicing.probing import MOVES, Probe
from conversion.fitting.ports import Output, inverse, permuted
from tf_runtime.contract import TensorSpec, fits, node_name
from tf_runtime.errors import abridged

_SEARCHES = re.compile("Where|Unique.*|.*NonMaxSuppression.*|CTC.*")  # values decide the sizes of their results
_ENDINGS = {"Sigmoid", "Softmax", "LogSoftmax", "Tanh"}
_MOST_COMBINATIONS = 1000


@dataclass(frozen=True)
class OwnOutput:
    name: str
    values: np.ndarray  # for the feeds that `Back` was given
    domain: Domain
    is_raw: bool  # it is known to hold no step of the old back


@dataclass(frozen=True)
class Exit:
    """The old graph's tensor that one output of the model takes the place of."""

    tensor: str
    port: Output
    ending: str | None = None  # an activation that the old graph has on the way to `tensor`, and so follows the model


class Back:
    def __init__(
        self, old: Deployed, feeds: Mapping[str, np.ndarray], layout: ChannelsLast, new_counts: Mapping[int, int]
    ) -> None:
        """`new_counts` has the new number of classes under the old, if that changes."""
        self._old, self._graph, self._layout, self._new_counts = old, old.graph, layout, new_counts
        self._feeds, self.probe = feeds, Probe(old, feeds)
        self._fetched = old.contract.output_names
        self._network_outputs = [cut.name for cut in old.parts.outputs] or self._fetched
        later = self._graph.descendants(self._network_outputs, lambda node: node.op not in kinds.READS_ONLY_SHAPE)
        self._tensors = [name for name in tensors_of(old, later) if name in self._fetched or self._graph.readers(name)]
        self._shapes = old.session.shapes(feeds, self._tensors)
        self._searched = self._graph.descendants(node.name for node in self._graph if _SEARCHES.fullmatch(node.op))

    def exits(self, outputs: Sequence[OwnOutput]) -> list[Exit]:
        named = named_after([own.name for own in outputs], self._old, {*self._fetched, *self._network_outputs})
        fitting = [self._of_same_shape(own, at, named[at] if named else None) for at, own in enumerate(outputs)]
        domains = self.probe.domains(list(dict.fromkeys(each.tensor for exits in fitting for each in exits)))
        options = [self._of_same_domain(own, exits, domains) for own, exits in zip(outputs, fitting, strict=True)]
        for exits in itertools.islice(itertools.product(*options), _MOST_COMBINATIONS):
            if len({each.tensor for each in exits}) == len(exits) and not self._left_over(exits):
                _require_no_swap(exits, options)
                return list(exits)
        raise self._incomplete([exits[0] for exits in options], outputs)

    def chosen_exits(self, outputs: Sequence[OwnOutput], chosen: Sequence[str]) -> list[Exit]:
        if len(chosen) != len(outputs):
            raise Misfit(f"it has {len(outputs)} outputs, and --join-at names {abridged(chosen)} for them")
        self._shapes |= self._old.session.shapes(self._feeds, chosen)
        exits = []
        for index, (own, tensor) in enumerate(zip(outputs, chosen, strict=True)):
            if not (port := self._port(own, index, tensor)):
                raise OtherShape(f"its output {own.name} has another shape or type than {tensor}")
            exits.append(Exit(tensor, port))
        if self._left_over(exits):
            raise self._incomplete(exits, outputs)
        return exits

    # Shapes

    def _of_same_shape(self, own: OwnOutput, index: int, namesake: str | None) -> list[Exit]:
        """Earliest first."""
        tensors = in_line_with(namesake, self._old, self._tensors) if namesake else self._tensors
        exits = [Exit(name, port) for name in tensors if (port := self._port(own, index, name))]
        if not exits:
            wanted = abridged([namesake] if namesake else self._network_outputs)
            raise OtherShape(f"its output {own.name} has another shape, or number of classes, than {wanted}")
        return exits

    def _port(self, own: OwnOutput, index: int, tensor: str) -> Output | None:
        cut, values = self._old.cut_at(tensor), own.values
        if self._old.types[tensor].is_float != (values.dtype.kind == "f"):
            return None
        port, shape = Output(TensorSpec(port_name(tensor), cut.dtype), index), self._shape_of(tensor)
        if len(shape) == values.ndim:
            orders = self._layout.orders_to_try(cut, own.name, values.ndim)
            fitting = [order for order in orders if fits(permuted(shape, order), values.shape)]
            if not fitting:
                return None
            order = only_order(cut, fitting)
            return replace(port, order=order and inverse(order))
        # A row of scores may have axes of size 1 on one side only.
        sizes, own_sizes = ([size for size in each[1:] if size != 1] for each in (shape, values.shape))
        is_row = len(sizes) < 2 and sizes == own_sizes and shape[:1] == values.shape[:1] != ()
        if is_row and cut.shape and None not in cut.shape[1:]:
            return replace(port, shape=[-1, *filter(None, shape[1:])])
        return None

    def _shape_of(self, tensor: str) -> tuple[int | None, ...]:
        shape = self._shapes[tensor]
        if node_name(tensor) in self._searched:
            return self._old.types[tensor].shape or (None,) * len(shape)
        return (*shape[:1], *(self._new_counts.get(size, size) for size in shape[1:]))

    # Values

    def _of_same_domain(self, own: OwnOutput, exits: Sequence[Exit], domains: Mapping[str, Domain]) -> list[Exit]:
        """Logits go where the old graph has logits, and probabilities where it has those."""
        if same := [each for each in exits if domains[each.tensor] == own.domain]:
            if not own.is_raw:
                self._require_one_meaning(own, [each.tensor for each in same])
            return same
        if own.domain.is_finished:
            if harmless := [each for each in exits if domains[each.tensor] == ANY_NUMBERS and self._as_good(own, each)]:
                return harmless
            theirs = f"{exits[-1].tensor} holds {domains[exits[-1].tensor]}"
            raise Misfit(f"its output {own.name} holds {own.domain}, and {theirs}; return the logits instead")
        ended = [replace(each, ending=self._only_ending(each.tensor)) for each in exits]
        if options := [each for each in ended if each.ending or not domains[each.tensor].is_finished]:
            return options
        raise Misfit(
            f"its output {own.name} holds {own.domain}, and fits only {exits[0].tensor}, "
            f"which holds {domains[exits[0].tensor]}; end the model as the old graph ends"
        )

    def _require_one_meaning(self, own: OwnOutput, tensors: Sequence[str]) -> None:
        after_first = self._graph.descendants(tensors[:1])
        meanings = self.probe.distinct([name for name in tensors if node_name(name) in after_first])
        if len(meanings) > 1:
            raise ambiguous(f"its output {own.name}", meanings)

    def _as_good(self, own: OwnOutput, exit_: Exit) -> bool:
        """As the logits are. An argmax, say, does not mind a softmax before it."""
        if self._new_counts or own.domain not in (PROBABILITIES, LOG_PROBABILITIES):
            return False
        values = replace(exit_.port, index=0).for_client([own.values])
        return self.probe.takes_for_logits(exit_.tensor, values, own.domain)

    def _only_ending(self, tensor: str) -> str | None:
        """The activation that every value passes on its way to `tensor`, if they are only moved after it."""

        def moved_from(name: str) -> list[str]:
            node = self._graph.node(name)
            is_moved = node.op in MOVES and name not in self._network_outputs
            return [each for each in self._graph.operands(node) if each in self._shapes] if is_moved else []

        origins = [name for name in reachable([tensor], moved_from) if not moved_from(name)]
        [ending, *others] = {self._graph.node(name).op for name in origins}
        keeps_last_axis = all(self._shapes[name][-1:] == self._shapes[tensor][-1:] for name in origins)
        is_movable = ending in _ENDINGS and (keeps_last_axis or "Softmax" not in ending)
        return ending if is_movable and not others else None

    # Completeness

    def _left_over(self, exits: Sequence[Exit]) -> list[str]:
        """The fetched tensors that would still need the old network."""
        joined, learnt = {each.tensor for each in exits}, self._old.parts.learnt
        if self._graph.ancestors(self._fetched, joined).isdisjoint(learnt):
            return []
        return [name for name in self._fetched if not self._graph.ancestors([name], joined).isdisjoint(learnt)]

    def _incomplete(self, exits: Sequence[Exit], outputs: Sequence[OwnOutput]) -> Misfit:
        left = self._left_over(exits)
        if not left:
            return Misfit(f"it gives {abridged(own.name for own in outputs)}, and the old graph has no place for each")
        cause = f"clients may fetch {abridged(self._fetched)}, and it gives nothing that {abridged(left)} follows from"
        advice = "return the logits instead, or name" if any(own.domain.is_finished for own in outputs) else "name"
        return Misfit(f"{cause}; {advice} those that they do fetch with --old-outputs")


def _require_no_swap(exits: Sequence[Exit], options: Sequence[Sequence[Exit]]) -> None:
    allowed = [{each.tensor for each in own} for own in options]
    for first, second in itertools.combinations(range(len(exits)), 2):
        if exits[first].tensor in allowed[second] and exits[second].tensor in allowed[first]:
            raise look_alike([exits[first].tensor, exits[second].tensor], "--output-names")
