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
    arguments: Sequence[np.ndarray]  # what the old front makes of them, as the model takes it
    results: Sequence[np.ndarray]  # what the model then gives


def feeds_taken(old: Deployed, way: Sequence[Entry], model: Reference) -> list[Feeds]:
    taken, errors = [], []
    for arrays, is_private in _candidates(old, way, model):
        try:
            old.run(arrays, old.contract.output_names)
            values = old.run(arrays, [entry.tensor for entry in way])
            arguments = [entry.port.for_model(array) for entry, array in zip(way, values, strict=True)]
            taken.append(Feeds(arrays, is_private, arguments, model.run(arguments)))
        except InputError as error:
            errors.append(error)
    if not taken:
        raise Misfit(f"no input was found that both take; give one with --example ({first_line(errors[0])})")
    return taken


def _candidates(old: Deployed, way: Sequence[Entry], model: Reference) -> Iterator[tuple[Arrays, bool]]:
    """Each with whether it is private.

    A model may take fewer sizes or values than the old graph seems to, so its own example is tried as well.
    """
    fed = {spec.name for spec in old.contract.required_inputs}
    has_own_example = {entry.tensor for entry in way} == fed
    with contextlib.suppress(*[NeedsExample] if has_own_example else []):
        for arrays in [*old.examples.contrasting(), old.feeds(seed=2, batch=1), old.feeds(seed=3)]:
            yield arrays, old.examples.are_given
    if has_own_example:
        pairs = zip(way, model.examples(), strict=True)
        yield {entry.tensor: entry.port.for_client(example) for entry, example in pairs}, True
