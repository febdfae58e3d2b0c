"""Feeds that the graph accepts: the user's own, or made up from what the graph does with its inputs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.examples.given import sizes_of, varied
from conversion.deployed.examples.lengths import count_steps, holds_lengths, random_lengths
from conversion.deployed.examples.shapes import Template, Templates
from conversion.deployed.examples.sizes import FIRST_BATCH, SECOND_BATCH, UNEQUAL_SIDES, USUAL_SIDES, Sizes
from conversion.deployed.examples.trial import Trial
from conversion.deployed.examples.values import Values
from conversion.deployed.graph import Types
from conversion.deployed.inference.endpoints import carrying_values
from conversion.deployed.inference.preparing import Inference
from conversion.deployed.session import Session
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError, abridged, first_line

_ASK = "give what a client feeds with --example FILE.npz"
_LARGEST_SETTING = 4  # values in an input whose default is worth keeping, such as a threshold


class NeedsExample(InputError):
    """No feeds can be made up."""


@dataclass(frozen=True)
class _Accepted:
    first: Sizes
    second: Sizes  # with another batch and other sides, as far as the graph takes those


class Examples:
    def __init__(
        self,
        inference: Inference,
        types: Types,
        session: Session,
        given: Mapping[str, np.ndarray],
        sides: Sequence[int] | None,
    ) -> None:
        """`given` are the user's values for some inputs, and `sides` are the first sizes to try for the others."""
        self._graph, self._types, self._session = inference.graph, types, session
        self._inputs, self._given, self._preferred_sides = inference.endpoints.inputs, given, tuple(sides or ())
        self._made_up = [name for name in self._inputs if name not in given]
        self._constants = Constants(self._graph, types=types)
        self._trial = Trial(self._graph, types, inference.endpoints.outputs, session)
        templates = Templates(self._graph, types)
        self._values = Values(self._graph, types, templates, inference.assets)
        self._lengths = [name for name in self._made_up if holds_lengths(types[name], self._values.uses(name))]
        self._templates = {name: self._completed(name, templates.of(name)) for name in self._inputs}
        self._batch_given, self._sides_given = sizes_of(given, self._templates)

    def feeds(self, seed: int = 0, batch: int | None = None, larger: bool = False) -> dict[str, np.ndarray]:
        accepted = self._accepted
        sizes = accepted.second if larger else accepted.first
        return self._made(replace(sizes, batch=batch if batch and self.has_free_batch else accepted.first.batch), seed)

    def contrasting(self) -> list[dict[str, np.ndarray]]:
        """Two sets of feeds that differ in every size that the graph leaves free."""
        return [self._made(self._accepted.first, seed=0), self._made(self._accepted.second, seed=1)]

    @property
    def are_given(self) -> bool:
        """Whether the feeds hold the user's own values."""
        return bool(self._given)

    @property
    def has_free_batch(self) -> bool:
        return self._accepted.first.batch != self._accepted.second.batch

    @property
    def contrast_is_slight(self) -> bool:
        """The sides differ, but by so little that a layer with a stride may give the same size for both."""
        first, second = self._accepted.first.sides, self._accepted.second.sides
        return first != second and sorted(first) == sorted(second)

    def holds_pixels(self, tensor: str) -> bool:
        """Whether the graph shows that clients feed values in 0..255."""
        return self._types[tensor].dtype == "uint8" or self._values.holds_pixels(tensor)

    def _completed(self, name: str, template: Template | None) -> Template | None:
        if name in self._given and (template is None or len(template.shape) != self._given[name].ndim):
            return Template((None,) * self._given[name].ndim)
        return Template((None,)) if template is None and name in self._lengths else template

    def _made(self, sizes: Sizes, seed: int) -> dict[str, np.ndarray]:
        random, feeds = np.random.default_rng(seed), {}
        for name, template in self._templates.items():
            if name in self._given and template:
                feeds[name] = varied(self._given[name], template, self._batch_given, sizes, seed)
            elif (default := self._default(name)) is not None:
                feeds[name] = default
            elif name in self._lengths:
                feeds[name] = np.ones(sizes.shape_for(template), self._types[name].dtype)
            else:
                feeds[name] = self._values.make(name, sizes.shape_for(template), sizes, random)
        if self._lengths:
            steps = count_steps(self._graph, self._trial.fetchable, feeds, self._session)
            feeds.update({name: random_lengths(feeds[name], steps, random) for name in self._lengths})
        return feeds

    def _default(self, name: str) -> np.ndarray | None:
        node = self._graph.node(name)
        value = self._constants.value(self._graph.operands(node)[0]) if node.op == "PlaceholderWithDefault" else None
        return value if value is not None and value.size <= _LARGEST_SETTING else None

    @property
    def _accepted(self) -> _Accepted:
        if isinstance(self._search, str):
            raise NeedsExample(self._search) if self._made_up else InputError(self._search)
        return self._search

    @functools.cached_property
    def _search(self) -> _Accepted | str:
        """The sizes that the graph takes, or why there are none."""
        if steering := [name for name in self._made_up if self._steers(name)]:
            return f"cannot make up values for {abridged(steering)}, which decide how much the graph computes; {_ASK}"
        refusals = []
        for first in self._first_candidates():
            if refusal := self._refusal(first):
                refusals.append(refusal)
                continue
            others = (sizes for sizes in self._second_candidates(first) if sizes != first and not self._refusal(sizes))
            return _Accepted(first, next(others, first))
        if not self._made_up:
            return f"the graph does not run on the example: {refusals[0]}"
        return f"cannot make up values for {abridged(self._made_up)} that the graph runs on; {_ASK} ({refusals[0]})"

    def _refusal(self, sizes: Sizes) -> str | None:
        try:
            self._trial.require_taken(self._made(sizes, seed=0))
        except InputError as error:
            return first_line(error)
        return None

    def _first_candidates(self) -> Iterator[Sizes]:
        has_unknown_rank = None in self._templates.values()
        all_sides = [*filter(None, [self._preferred_sides]), *UNEQUAL_SIDES, *((side, side) for side in USUAL_SIDES)]
        if self._sides_given or not self._has_free_sides:
            all_sides = [self._sides_given or all_sides[0]]
        ranks = [0, 2, 1, 4, 3] if has_unknown_rank else [0]
        orders = [False, True] if self._lengths and not self._given else [False]
        batches = [self._batch_given] if self._batch_given else [FIRST_BATCH, 1]
        for sides, rank, time_first, each in itertools.product(all_sides, ranks, orders, batches):
            if rank < 3 or sides == all_sides[0]:  # large sides on every axis would take too much memory
                yield Sizes(each, sides, rank, time_first)

    def _second_candidates(self, first: Sizes) -> Iterator[Sizes]:
        templates = [template or Template((None,) * first.rank) for template in self._templates.values()]
        has_batch = any(first.batch_axis(template) is not None for template in templates)
        other_batch = FIRST_BATCH if first.batch == SECOND_BATCH else SECOND_BATCH
        if not (self._has_free_sides or first.rank > 1):
            resized = []
        elif self._sides_given:
            resized = [first.scaled(2), first.scaled(0.5)]
        else:
            larger = [sides for sides in UNEQUAL_SIDES if min(sides) > 1.25 * max(first.sides)]
            resized = [replace(first, sides=sides) for sides in [*larger[:2], first.sides[::-1]]]
        for sizes in [*resized, first]:
            yield from (replace(sizes, batch=batch) for batch in [other_batch] * has_batch + [first.batch])

    @functools.cached_property
    def _has_free_sides(self) -> bool:
        sides = [each.shape[1:] if each.has_batch else each.shape for each in self._templates.values() if each]
        return any(None in each for each in sides) or any(node.op in kinds.IMAGE_DECODERS for node in self._graph)

    def _steers(self, name: str) -> bool:
        """A made-up scale, say, could have a loop run for ever or an image grow without bound."""
        template = self._templates[name]
        is_setting = self._types[name].is_float and (template is None or len(template.shape) <= 1)
        if not is_setting or self._default(name) is not None:
            return False
        conditions = [node.name for node in self._graph if node.op == "LoopCond"]
        sizes = [node_name(self._graph.operands(node)[1]) for node in self._graph if node.op in kinds.RESIZES]
        return not carrying_values(self._graph, [name]).isdisjoint([*conditions, *sizes])
