"""What a client might feed, such that both the old graph and the new model take it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from conversion.deployed.examples.feeds import NeedsExample
from conversion.deployed.model import Deployed
from conversion.deployed.splicing.entries import Entry
from conversion.deployed.splicing.joints import Misfit
from conversion.sources.source import Reference
from tf_runtime.errors import InputError, first_line

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Feeds:
    arrays: Arrays
    is_private: bool  # they hold the user's own values


def feeds_taken(old: Deployed, way: Sequence[Entry], model: Reference) -> list[Feeds]:
    taken, errors = [], []
    for feeds in _candidates(old, way, model):
        try:
            old.run(feeds.arrays, old.contract.output_names)
            model.run(arguments_for(old, way, feeds.arrays))
            taken.append(feeds)
        except InputError as error:
            errors.append(error)
    if not taken:
        raise Misfit(f"no input was found that both take; give one with --example ({first_line(errors[0])})")
    return taken


def arguments_for(old: Deployed, way: Sequence[Entry], feeds: Arrays) -> list[np.ndarray]:
    values = old.run(feeds, [entry.tensor for entry in way])
    return [entry.port.for_model(array) for entry, array in zip(way, values, strict=True)]


def _candidates(old: Deployed, way: Sequence[Entry], model: Reference) -> Iterator[Feeds]:
    """A model may take fewer sizes or values than the old graph seems to, so its own example is tried as well."""
    fed = {spec.name for spec in old.contract.required_inputs}
    has_own_example = {entry.tensor for entry in way} == fed
    with contextlib.suppress(*[NeedsExample] if has_own_example else []):
        for arrays in [*old.examples.contrasting(), old.feeds(seed=2, batch=1), old.feeds(seed=3)]:
            yield Feeds(arrays, old.examples.are_given)
    if has_own_example:
        pairs = zip(way, model.examples(), strict=True)
        yield Feeds({entry.tensor: entry.port.for_client(example) for entry, example in pairs}, is_private=True)
