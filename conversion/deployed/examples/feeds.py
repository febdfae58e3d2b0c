"""Feeds that the graph accepts: the user's own, or made up from what the graph does with its inputs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.examples.shapes import Template, Templates
from conversion.deployed.examples.sizes import FIRST_BATCH, SECOND_BATCH, UNEQUAL_SIDES, USUAL_SIDES, Sizes
from conversion.deployed.examples.values import Values
from conversion.deployed.graph import Types
from conversion.deployed.inference.endpoints import carrying_values
from conversion.deployed.inference.preparing import Inference
from conversion.deployed.session import Session
from tf_runtime.errors import InputError, abridged, first_line

_CTC_DECODERS = {"CTCGreedyDecoder", "CTCBeamSearchDecoder"}


class NeedsExample(InputError):
    """No feeds can be made up."""


@dataclass(frozen=True)
class _Accepted:
    first: Sizes
    larger: Sizes  # with another batch and larger sides, as far as the graph takes those


class Examples:
    def __init__(
        self,
        inference: Inference,
        types: Types,
        session: Session,
        given: Mapping[str, np.ndarray],
        sides: Sequence[int] | None,
    ) -> None:
        self._graph, self._types, self._session = inference.graph, types, session
        self._inputs, self._outputs = inference.endpoints.inputs, inference.endpoints.outputs
        self._given, self._preferred_sides = dict(given), tuple(sides or ())
        self._constants = Constants(self._graph, types=types)
        self._templates = Templates(self._graph, types)
        self._values = Values(self._graph, types, self._templates, inference.assets)
        self._lengths = {name for name in self._inputs if name not in given and self._holds_lengths(name)}
        self._failure: NeedsExample | None = None

    def feeds(self, seed: int = 0, batch: int | None = None, larger: bool = False) -> dict[str, np.ndarray]:
        accepted = self._accepted
        sizes = accepted.larger if larger else accepted.first
        batch = batch if batch and self.has_free_batch else accepted.first.batch
        return self._made(replace(sizes, batch=batch), seed, stretched=sizes.sides != accepted.first.sides)

    def contrasting(self) -> list[dict[str, np.ndarray]]:
        """Two sets of feeds that differ in every size that the graph leaves free."""
        return [self.feeds(), self.feeds(1, self._accepted.larger.batch, larger=True)]

    @property
    def are_given(self) -> bool:
        """Whether the feeds hold the user's own values."""
        return bool(self._given)

    @property
    def has_free_batch(self) -> bool:
        return self._accepted.first.batch != self._accepted.larger.batch

    @property
    def contrast_is_slight(self) -> bool:
        """The sides differ, but by so little that a layer with a stride may give the same size for both."""
        first, second = self._accepted.first.sides, self._accepted.larger.sides
        return first != second and sorted(first) == sorted(second)

    def holds_pixels(self, tensor: str) -> bool:
        """Whether the graph shows that clients feed values in 0..255."""
        return self._types[tensor].dtype == "uint8" or self._values.holds_pixels(tensor)

    @functools.cached_property
    def _accepted(self) -> _Accepted:
        if self._failure:
            raise self._failure
        try:
            first = self._first_accepted()
        except NeedsExample as failure:
            self._failure = failure
            raise
        others = (each for each in self._larger_candidates(first) if not self._refusal(each, each.sides != first.sides))
        return _Accepted(first, next(others, first))

    def _first_accepted(self) -> Sizes:
        missing = [name for name in self._inputs if name not in self._given]
        if steering := [name for name in missing if self._steers(name)]:
            raise NeedsExample(
                f"cannot make up values for {abridged(steering)}, which decide how much the graph computes; "
                "give what a client feeds with --example FILE.npz"
            )
        refusals = []
        for sizes in self._candidates():
            if not (refusal := self._refusal(sizes, stretched=False)):
                return sizes
            refusals.append(refusal)
        if not missing:
            raise InputError(f"the graph does not run on the example: {refusals[0]}")
        raise NeedsExample(
            f"cannot make up values for {abridged(missing)} that the graph runs on; "
            f"give what a client feeds with --example FILE.npz ({refusals[0]})"
        )

    def _candidates(self) -> Iterator[Sizes]:
        made_up = [self._template(name) for name in self._inputs if name not in self._given]
        if self._given:
            yield from (replace(self._sizes_given(), rank=rank) for rank in (range(3) if None in made_up else [0]))
            if not made_up or self._sizes_given().sides:
                return
        all_sides = [*filter(None, [self._preferred_sides]), *UNEQUAL_SIDES, *((side, side) for side in USUAL_SIDES)]
        batches = [self._sizes_given().batch] if self._given else [FIRST_BATCH, 1]
        if not (self._has_free_sides or None in made_up):
            all_sides = all_sides[:1]
        ranks = [0, 2, 1, 4, 3] if None in made_up else [0]
        orders = [False, True] if self._lengths else [False]
        for sides, rank, time_first, batch in itertools.product(all_sides, ranks, orders, batches):
            if rank < 4 or sides == all_sides[0]:
                yield Sizes(batch, sides, rank, time_first)

    def _larger_candidates(self, first: Sizes) -> Iterator[Sizes]:
        batches = [SECOND_BATCH if first.batch != SECOND_BATCH else FIRST_BATCH, first.batch]
        if not any(
            first.batch_axis(self._template(name) or Template((None,) * first.rank)) is not None
            for name in self._inputs
        ):
            batches = [first.batch]
        larger = [sides for sides in UNEQUAL_SIDES if min(sides) > 1.25 * max(first.sides, default=0)][:2]
        if self._given or not larger:
            larger = [tuple(2 * side for side in first.sides)]
        all_sides = [*larger, first.sides[::-1], first.sides] if self._has_free_sides else [first.sides]
        candidates = (replace(first, batch=batch, sides=sides) for sides in all_sides for batch in batches)
        return (sizes for sizes in candidates if sizes != first)

    @functools.cached_property
    def _has_free_sides(self) -> bool:
        templates = [self._template(name) for name in self._inputs]
        has_images = any(node.op in kinds.IMAGE_DECODERS for node in self._graph)
        return has_images or any(each and None in each.shape[each.has_batch :] for each in templates)

    def _template(self, name: str) -> Template | None:
        template = self._templates.of(name)
        if name in self._given and (template is None or len(template.shape) != self._given[name].ndim):
            return Template((None,) * self._given[name].ndim)
        return Template((None,)) if template is None and name in self._lengths else template

    def _sizes_given(self) -> Sizes:
        batches, sides = [], []
        for name, array in self._given.items():
            template = self._template(name)
            assert template  # a given array has a rank
            free = [axis for axis, size in enumerate(template.shape) if size is None]
            batches += [array.shape[0]] if template.has_batch and 0 in free else []
            sides.append(tuple(array.shape[axis] for axis in free if axis or not template.has_batch))
        return Sizes(batches[0] if batches else FIRST_BATCH, max(sides, key=len) or UNEQUAL_SIDES[0])

    def _refusal(self, sizes: Sizes, stretched: bool) -> str | None:
        """Why the graph does not take these sizes. It may run, and yet mix up the batch or lose the image."""
        watched = [*self._outputs, *self._layer_results, *itertools.chain(*self._flattenings)]
        try:
            shapes = self._session.shapes(self._made(sizes, 0, stretched), watched)
        except InputError as error:
            return first_line(error)
        if any(0 in shapes[name] for name in self._layer_results):
            return "the input is too small"
        if any(shapes[maps][:1] != shapes[rows][:1] and len(shapes[maps]) == 4 for maps, rows in self._flattenings):
            return "the input does not have the size that the dense layers take"
        return None

    @functools.cached_property
    def _fetchable(self) -> set[str]:
        return self._graph.ancestors(self._outputs) - enclosed_nodes(self._graph)

    @functools.cached_property
    def _layer_results(self) -> list[str]:
        """Of layers that always get data: after a search, as in a cascade of detectors, there may be none."""
        found = self._graph.descendants(node.name for node in self._graph if node.op in ("Where", "CropAndResize"))
        layers = [node for node in self._graph if node.op in kinds.CONVOLUTIONS | kinds.POOLS]
        return [f"{node.name}:0" for node in layers if node.name in self._fetchable and node.name not in found]

    @functools.cached_property
    def _flattenings(self) -> list[tuple[str, str]]:
        """Each Reshape of whole maps to [-1, n], which takes maps of the wrong size without a word."""
        pairs = []
        for node in self._graph:
            if node.op == "Reshape" and node.name in self._fetchable:
                maps, target = self._graph.operands(node)
                sizes, shape = self._constants.sizes(target) or [], self._types[maps].shape
                is_for_dense = any(reader.op in ("MatMul", "Identity") for reader in self._graph.consumers(node.name))
                if is_for_dense and len(sizes) == 2 and sizes[0] == -1 and shape and len(shape) == 4:
                    pairs += [(maps, f"{node.name}:0")] if None in shape[1:3] and sizes[1] != shape[-1] else []
        return pairs

    def _made(self, sizes: Sizes, seed: int, stretched: bool) -> dict[str, np.ndarray]:
        random, feeds = np.random.default_rng(seed), {}
        for name in self._inputs:
            template = self._template(name)
            default = self._default(name)
            if name in self._given and template:
                feeds[name] = _varied(self._given[name], template, sizes, stretched, seed)
            elif default is not None:
                feeds[name] = default
            elif name in self._lengths:
                feeds[name] = np.ones(sizes.shape_for(template), self._types[name].dtype)
            else:
                feeds[name] = self._values.make(name, sizes.shape_for(template), sizes, random)
        for name in sorted(self._lengths):
            steps = self._steps(name, feeds)
            feeds[name][...] = random.integers(1, steps + 1, feeds[name].shape)
            feeds[name].flat[0] = steps  # a mask may be as long as the longest
        return feeds

    def _default(self, name: str) -> np.ndarray | None:
        node = self._graph.node(name)
        value = self._constants.value(self._graph.operands(node)[0]) if node.op == "PlaceholderWithDefault" else None
        return value if value is not None and value.size <= 4 else None

    def _holds_lengths(self, name: str) -> bool:
        if self._types[name].dtype not in ("int32", "int64") or self._types[name].rank not in (1, None):
            return False
        uses = list(self._values.uses(name))
        if any(use.node.op in kinds.GATHERS and use.place == 1 for use in uses) and self._types[name].rank != 1:
            return False
        counts_steps = {"ReverseSequence", "Less", "GreaterEqual", *_CTC_DECODERS}
        return any(use.place == 1 and use.node.op in counts_steps or use.node.op == "Max" for use in uses)

    def _steps(self, name: str, feeds: Mapping[str, np.ndarray]) -> int:
        """How long the sequences are that these lengths go with."""
        time_axes = {}
        for node in self._graph:
            if node.name in self._fetchable and node.op in {"ReverseSequence", *_CTC_DECODERS}:
                axis = node.attr["seq_dim"].i if node.op == "ReverseSequence" else 0
                time_axes[self._graph.operands(node)[0]] = axis
        if not time_axes:
            unstacked = [
                node for node in self._graph if node.op == "TensorArrayScatterV3" and node.name in self._fetchable
            ]
            time_axes = {self._graph.operands(node)[2]: 0 for node in unstacked[-1:]}
        if time_axes:
            shapes = self._session.shapes(feeds, list(time_axes))
            return max(1, min(shapes[tensor][axis] for tensor, axis in time_axes.items()))
        return next((array.shape[1] for array in feeds.values() if array.ndim > 1), 1)

    def _steers(self, name: str) -> bool:
        """A made-up scale, say, could have a loop run for ever or an image grow without bound."""
        template = self._template(name)
        if not self._types[name].is_float or (template and len(template.shape) > 1) or self._default(name) is not None:
            return False
        reached = carrying_values(self._graph, [name])
        sizes = [self._graph.operands(node)[1] for node in self._graph if node.op in kinds.RESIZES]
        deciding = [
            *(node.name for node in self._graph if node.op == "LoopCond"),
            *(self._graph.node(s).name for s in sizes),
        ]
        return not reached.isdisjoint(deciding)


def _varied(given: np.ndarray, template: Template, sizes: Sizes, stretched: bool, seed: int) -> np.ndarray:
    """The user's values, repeated to other sizes. Another seed shifts an image or a sequence round."""
    for axis, size in enumerate(given.shape):
        wanted = 2 * size if stretched and template.shape[axis] is None else size
        wanted = sizes.batch if axis == sizes.batch_axis(template) else wanted
        given = given.take(range(wanted), axis, mode="wrap")
    return np.roll(given, seed, axis=1) if given.ndim > 2 else given
