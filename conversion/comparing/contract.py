"""Whether a new model can stand in for the old one, whatever either has learnt."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from conversion.comparing import meanings
from conversion.comparing.old_client import OldClient, Trial, is_saved_model
from conversion.comparing.served import BY_NAME, Served, described
from conversion.deployed.examples.observing import sized_by_values
from conversion.deployed.model import Deployed
from tf_runtime.arrays import array_text, dtype_name
from tf_runtime.contract import fits, node_name, shape_text
from tf_runtime.errors import InputError, VerificationError, abridged, first_line

_IF_MISREAD = "if clients use other tensors than these, name them with --old-inputs and --old-outputs"


@dataclass(frozen=True)
class ContractCheck:
    """How a new model's contract differs from the old one's.

    Attributes:
        problems: The differences that break a client.
        notes: Those that would break only a client that is unusual.
    """

    problems: list[str]
    notes: list[str] = field(default_factory=list)


def check_contract(client: OldClient, new: Served) -> ContractCheck:
    trials = client.trials  # first, since an error here is the old model's
    if problems := list(_missing(client, new)):
        is_inferred = not (client.uses_signatures or client.hints.outputs or client.old.manifest)
        return ContractCheck(problems, [_IF_MISREAD] if is_inferred else [])
    try:
        _ = new.handle
    except InputError as error:
        return ContractCheck([first_line(error)])
    problems = _failures(client.old, new, trials)
    with contextlib.suppress(*[InputError] if problems else []):  # a model that fails may not open either
        if declared := [*_other_inputs(client, new), *_other_layouts(client.old, new)]:
            problems = [*declared, *problems[:1]]
        elif not problems:
            problems = meanings.differences(client.old, new, trials[: len(new.calls)])
    return ContractCheck(list(dict.fromkeys(problems)), list(_notes(client, new)))


def require_like(client: OldClient, path: Path) -> list[str]:
    """Gives the notes."""
    check = check_contract(client, client.on(path))
    if check.problems:
        lines = [f"{path} cannot stand in for {client.old.path}:", *(f"  {problem}" for problem in check.problems)]
        raise VerificationError(
            "\n".join([*lines, "The old clients:", str(client.old.deployed.contract), *check.notes])
        )
    return check.notes


# Names


def _missing(client: OldClient, new: Served) -> Iterator[str]:
    old = client.old
    if client.uses_signatures and not is_saved_model(new.saved):
        yield f"clients load a SavedModel and call {abridged(old.calls)}, and {new.path} has no SavedModel"
        return
    if client.uses_signatures and set(old.saved.tags) != set(new.saved.tags):
        yield f"its tags are {abridged(new.saved.tags)}, not {abridged(old.saved.tags)}"
    if client.initialiser and client.initialiser in old.saved.graph and client.initialiser not in new.saved.graph:
        yield f"{client.initialiser} is missing, which clients run first"
    for call, theirs in old.calls.items():
        if call not in new.calls:
            yield f"the signature {call} is missing; there is {abridged(new.saved.signatures) or 'none'}"
            continue
        ours = new.calls[call]
        lacking = [key for key in theirs.inputs if key not in ours.inputs and not _may_go(old, call, key)]
        lacking += [key for key in theirs.outputs if key not in ours.outputs]
        instead = "" if call == BY_NAME else f"; it has {new.saved.signatures[call]}"
        yield from (f"{described(call, key)} is missing{instead}" for key in lacking)
        added = [key for key in ours.inputs if key not in theirs.inputs and not lacking]
        yield from (f"{described(call, key)} must be fed, and old clients do not feed it" for key in added)
        if ours.method != theirs.method:
            yield f"the method of {call} is {ours.method}, not {theirs.method}"


def _may_go(old: Served, call: str, key: str) -> bool:
    """An input that the old model runs without, as it does without its labels, or a flag that has a default."""
    if call != BY_NAME or key not in old.deployed.contract.ignored_names:
        return False
    return key not in old.deployed.switches or old.saved.graph.node(key).op == "PlaceholderWithDefault"


def _notes(client: OldClient, new: Served) -> Iterator[str]:
    old = client.old
    for call, theirs in old.calls.items():
        ours = new.calls[call]
        if gone := [key for key in theirs.inputs if key not in ours.inputs]:
            yield f"{abridged(gone)} is gone; only a client that fed it without need would notice"
        if (ours.inputs, ours.outputs) != (theirs.inputs, theirs.outputs) and call != BY_NAME:
            yield f"the tensors behind the keys of {call} have other names, which matters to clients that use those"
    if is_saved_model(old.saved) != is_saved_model(new.saved):
        yield f"clients must load it otherwise: it is a {new.saved.kind}, and the old model a {old.saved.kind}"
    if new.manifest:
        yield from (f"it stops with an error unless {condition}" for condition in new.manifest.conditions)


# What it does with a client's feeds


def _failures(old: Served, new: Served, trials: list[Trial]) -> list[str]:
    """Only the first of each call or output, since every later trial would show the same."""
    found: dict[tuple[str, str | None], str] = {}
    by_chance = sized_by_values(old.deployed.graph)
    for trial in trials:
        fed = ", ".join(f"{key} {shape_text(array.shape)}" for key, array in trial.feeds.items() if array.ndim)
        fed = fed or "what clients feed"
        try:
            results = new.run(trial.call, trial.feeds)
        except InputError as error:
            found.setdefault((trial.call, None), f"it fails on {fed}, which the old model takes: {first_line(error)}")
            continue
        for key, expected in trial.expected.items():
            name = old.calls[trial.call].outputs[key]
            shape = expected.shape
            if node_name(name) in by_chance:  # such as the number of boxes that were found
                shape = old.deployed.types[name].shape or (None,) * expected.ndim
            if dtype_name(results[key].dtype) != dtype_name(expected.dtype) or not fits(shape, results[key].shape):
                sizes = f"{array_text(results[key])}, not {array_text(expected)}"
                found.setdefault((trial.call, key), f"on {fed}, {described(trial.call, key)} is {sizes}")
    return list(found.values())


# What it declares


def _other_inputs(client: OldClient, new: Served) -> Iterator[str]:
    old = client.old
    specs = {spec.name: spec for spec in new.deployed.contract.inputs}
    old_specs = {spec.name: spec for spec in old.deployed.contract.inputs}
    fed = set()
    for call in old.calls:
        for key, old_name in old.tensors(call).inputs.items():
            name = new.tensors(call).inputs.get(key)
            if name not in specs or old_name not in old_specs:
                continue
            fed.add(name)
            ours, theirs = specs[name], old_specs[old_name]
            taken = [trial.feeds[key].shape for trial in client.trials if trial.call == call and key in trial.feeds]
            if ours.dtype != theirs.dtype or not all(fits(ours.shape, shape) for shape in taken):
                types = [f"{spec.dtype} {shape_text(spec.shape)}" for spec in (ours, theirs)]
                yield f"{described(call, key)} takes {types[0]}, not {types[1]}"
            value, old_value = new.deployed.switches.get(name), old.deployed.switches.get(old_name)
            if value is not None and old_value is not None and not np.array_equal(value, old_value):
                yield f"{described(call, key)} must be {value} for inference, and clients feed {old_value}"
    for name in specs.keys() - fed:
        is_needed = specs[name].role != "ignored" or name in new.deployed.switches
        if is_needed and name in new.saved.graph and new.saved.graph.node(name).op != "PlaceholderWithDefault":
            yield f"{name} must be fed, and old clients do not feed it"


def _other_layouts(old: Served, new: Served) -> Iterator[str]:
    """Shapes can miss this: where every size is free, or where two happen to be equal."""
    for call in old.calls:
        theirs, ours = old.tensors(call), new.tensors(call)
        for old_names, new_names in ((theirs.inputs, ours.inputs), (theirs.outputs, ours.outputs)):
            for key in old_names.keys() & new_names.keys():
                before, after = _channel_axis(old.deployed, old_names[key]), _channel_axis(new.deployed, new_names[key])
                if {before, after} == {1, -1}:
                    words = ("first", "last") if after == 1 else ("last", "first")
                    yield f"{described(call, key)} has its channels {words[0]}, not {words[1]}"


def _channel_axis(model: Deployed, tensor: str) -> int | None:
    """1 or -1, for a batch of images or volumes whose layout the operators show."""
    order = model.cut_at(tensor).to_pytorch if tensor in model.types else None
    if order is None or len(order) < 4:
        return None
    channels_last = (0, len(order) - 1, *range(1, len(order) - 1))
    return {tuple(range(len(order))): 1, channels_last: -1}.get(order)
