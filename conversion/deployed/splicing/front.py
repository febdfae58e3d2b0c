"""Where a model's inputs meet the old graph's front."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.inference.endpoints import carrying_values
from conversion.deployed.model import Deployed
from conversion.deployed.splicing.entries import Entry, OwnInput, entry_at
from conversion.deployed.splicing.joints import (
    ChannelsLast,
    Misfit,
    ambiguous,
    in_line_with,
    look_alike,
    named_after,
    tensors_of,
)
from conversion.deployed.splicing.own_steps import OwnSteps
from conversion.sources.source import Source
from tf_runtime.comparison import compare
from tf_runtime.contract import NUMERIC_DTYPES, TensorSpec, node_name
from tf_runtime.errors import InputError, abridged

Way = list[Entry]  # one for each of the model's inputs


class Front:
    def __init__(self, old: Deployed, layout: ChannelsLast, chosen: Sequence[str]) -> None:
        """`chosen` are the tensors that the user has the model join at, if any."""
        self._old, self._graph, self._layout, self._chosen = old, old.graph, layout, list(chosen)
        self._network_inputs = [cut.name for cut in old.parts.inputs]
        needed = old.graph.ancestors(self._network_inputs or old.contract.output_names)
        self._fed = [spec.name for spec in old.contract.required_inputs if node_name(spec.name) in needed]

    def free_axes(self, inputs: Sequence[OwnInput]) -> list[list[int]]:
        """Of each input: those that the old graph leaves free where the example first fits."""
        return [[axis for axis, size in enumerate(entry.own_shape) if size is None] for entry in self._ways(inputs)[0]]

    def as_fed(self, inputs: Sequence[OwnInput]) -> dict[str, np.ndarray]:
        """The model's example as clients would feed it. Empty unless the model takes just what they feed."""
        way = self._paired(inputs, self._fed) or []
        return {entry.tensor: entry.port.for_client(own.example) for entry, own in zip(way, inputs, strict=False)}

    def way_in(self, source: Source, specs: Sequence[TensorSpec], steps: OwnSteps, takes_pixels: bool) -> Way:
        """`specs` are the model's inputs, under the names that the user gives them."""
        inputs = list(map(OwnInput, (spec.name for spec in specs), source.reference.examples()))
        ways = self._accepted(self._ways(inputs), specs)
        nearest, farthest = ways[0], ways[-1]
        if takes_pixels:  # whose range is then made to fit
            return farthest
        is_as_fed = self._only_rearranged(self._fed, _tensors(farthest))
        if self._chosen or not any(steps.prepares):
            if self._chosen or self._only_rearranged(_tensors(nearest), self._network_inputs):
                return nearest
            if not is_as_fed:  # it would miss the rest of the front
                raise Misfit(f"its input has another size than {abridged(self._network_inputs)}")
            return farthest
        if repeating := [way for way in ways if self._repeats_front(source, way)]:
            return repeating[0]
        if is_as_fed or self._only_rearranged(_tensors(farthest), _tensors(nearest)):
            return farthest
        raise ambiguous("its input", list(dict.fromkeys(name for way in ways[::-1] for name in _tensors(way))))

    # Which ways in there are

    def _ways(self, inputs: Sequence[OwnInput]) -> list[Way]:
        """Those that the example fits, from the network's own inputs back to what clients feed."""
        if ways := [way for tensors in self._frontiers(len(inputs)) if (way := self._paired(inputs, tensors))]:
            return ways
        wanted = self._chosen or self._network_inputs or self._fed
        if len(inputs) != len(wanted):
            raise Misfit(
                f"the old network takes {abridged(wanted)}. If clients feed others, name them with --old-inputs; "
                "to do without some, name the rest with --join-at"
            )
        raise Misfit(f"its input has another size or type than {abridged(wanted)}")

    def _accepted(self, ways: Sequence[Way], specs: Sequence[TensorSpec]) -> list[Way]:
        accepted = []
        for way in ways:
            entries = [entry.accepted_by(list(spec.shape or ())) for entry, spec in zip(way, specs, strict=True)]
            if all(entries):
                accepted.append(list(filter(None, entries)))
        if not accepted:
            raise Misfit(f"it takes fewer sizes than {abridged(_tensors(ways[0]))} can have; see --dynamic-axes")
        return accepted

    def _frontiers(self, count: int) -> Iterator[list[str]]:
        if self._chosen:
            yield self._chosen
            return
        for tensors in dict.fromkeys(map(tuple, self._cuts_through_front())):
            # A model may do without a side input that the back reads too, such as the lengths for CTC decoding.
            yield [name for name in tensors if count == len(tensors) or not self._back_reads(name)]

    def _cuts_through_front(self) -> Iterator[list[str]]:
        inputs = self._network_inputs
        yield inputs
        carrying = carrying_values(self._graph, self._fed) | set(map(node_name, self._fed))
        for place, name in enumerate(inputs):
            for earlier in reversed(tensors_of(self._old, self._graph.ancestors([name]) & carrying)):
                if node_name(name) not in self._reached_around(earlier):
                    yield [*inputs[:place], earlier, *inputs[place + 1 :]]
        if all(self._old.types[name].dtype in NUMERIC_DTYPES for name in self._fed):
            yield self._fed

    def _reached_around(self, tensor: str) -> set[str]:
        """The nodes that the fed values reach without passing through `tensor`."""

        def passes(node: NodeDef) -> bool:
            return node.name != node_name(tensor) and node.op not in kinds.READS_ONLY_SHAPE

        return self._graph.descendants([name for name in self._fed if name != tensor], passes)

    def _back_reads(self, tensor: str) -> bool:
        readers = self._graph.readers(tensor)
        return any(node.name in self._old.parts.back and node.op not in kinds.READS_ONLY_SHAPE for node in readers)

    def _paired(self, inputs: Sequence[OwnInput], tensors: Sequence[str]) -> Way | None:
        """By name where the names say, and otherwise by shape and type, unless those leave a choice."""
        if len(inputs) != len(tensors):
            return None
        options = [
            list(filter(None, (entry_at(name, own, self._old, self._layout) for name in allowed)))
            for own, allowed in zip(inputs, self._allowed(inputs, tensors), strict=True)
        ]
        way: dict[int, Entry] = {}
        for place in sorted(range(len(inputs)), key=lambda place: len(options[place])):
            free = [entry for entry in options[place] if entry.tensor not in _tensors(list(way.values()))]
            kind = inputs[place].example.dtype.kind
            best = [entry for entry in free if entry.port.spec.numpy_dtype.kind == kind] or free
            if len(best) > 1:
                raise look_alike(_tensors(best), "--input-names")
            if not best:
                return None
            way[place] = best[0]
        return [way[place] for place in range(len(inputs))]

    def _allowed(self, inputs: Sequence[OwnInput], tensors: Sequence[str]) -> list[Sequence[str]]:
        if self._chosen:
            return [[name] for name in tensors]
        named = named_after([own.name for own in inputs], self._old, {*self._fed, *self._network_inputs})
        if not named:
            return [tensors] * len(inputs)
        return [[name] if name in tensors else in_line_with(name, self._old, tensors) for name in named]

    # Which of them is meant

    def _repeats_front(self, source: Source, way: Way) -> bool:
        """Whether the model's own first steps make of these tensors just what the old network is given."""
        with contextlib.suppress(InputError):
            values = self._old.run(self._old.feeds(), _tensors(way) + self._network_inputs)
            arguments = [entry.port.for_model(array) for entry, array in zip(way, values, strict=False)]
            seen = [np.sort(array, None) for array in source.reference.layer_inputs(arguments).values()]
            wanted = [np.sort(array, None) for array in values[len(way) :] if array.dtype.kind == "f"]
            return bool(wanted) and all(any(not compare(own, old).problem for own in seen) for old in wanted)
        return False

    def _only_rearranged(self, earlier: Sequence[str], later: Sequence[str]) -> bool:
        steps = self._graph.ancestors(later, fed=earlier) & carrying_values(self._graph, self._fed)
        steps -= set(map(node_name, self._fed))
        return all(self._graph.node(name).op in kinds.REARRANGES for name in steps)


def _tensors(way: Way) -> list[str]:
    return [entry.tensor for entry in way]
