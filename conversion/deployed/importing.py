"""Turn an old graph's network into a description of a PyTorch module, and prove that the two agree."""

from __future__ import annotations

from dataclasses import dataclass

from conversion.deployed.agreement import RunModule, largest_difference
from conversion.deployed.files.saved import CHECKPOINT, SAVED_MODEL
from conversion.deployed.model import Deployed
from conversion.deployed.rules.translating import fixed_batch, translate
from conversion.errors import Unsupported
from tf_runtime.errors import VerificationError
from torch2pb_host.description import Description, Weights

_OWN_FORMAT = {CHECKPOINT: ["checkpoint"], SAVED_MODEL: ["saved-model"]}


@dataclass(frozen=True)
class Imported:
    description: Description
    weights: Weights
    largest_difference: float
    formats: list[str]  # that the old graph's clients load
    notes: list[str]


def import_network(old: Deployed, run_module: RunModule) -> Imported:
    """A batch that the old graph fixed is made free, unless the network mixes its samples or counts them."""
    if not old.parts.network:
        raise Unsupported(f"{old.file} has no learnt weights between what clients feed and what they fetch")
    batch = fixed_batch(old)
    if batch:
        try:
            return _verified(old, run_module, batch, [])
        except (Unsupported, VerificationError):
            pass
    notes = [f"The batch stays fixed at {batch}: with another, the network would not compute the same"]
    return _verified(old, run_module, None, notes if batch else [])


def _verified(old: Deployed, run_module: RunModule, freed_batch: int | None, notes: list[str]) -> Imported:
    translation = translate(old, freed_batch)
    difference = largest_difference(old, translation, run_module)
    formats = ["pb", *_OWN_FORMAT.get(old.kind, [])]
    return Imported(translation.description, translation.weights, difference, formats, notes)
