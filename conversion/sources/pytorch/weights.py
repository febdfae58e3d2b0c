"""Load a state dict, a safetensors file or a training checkpoint into a module, without running code from it."""

from __future__ import annotations

import collections
import contextlib
import copy
import os
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import nn

from tf_runtime.errors import InputError, abridged, as_input_error

State = Mapping[str, object]

_WRAPPERS = {"module", "_orig_mod"}  # DataParallel and torch.compile put these into the keys
_COUNTER = "num_batches_tracked"  # older files lack it, and no result depends on it
_MAX_NESTING = 4


class _Match(NamedTuple):
    """One way to read a file's keys as the module's."""

    place: str  # the keys that lead to the state dict, joined by dots
    state: dict[str, object]  # by the module's keys
    missing: list[str]
    unexpected: list[str]

    @property
    def faults(self) -> int:
        return len(self.missing) + len(self.unexpected)


@contextlib.contextmanager
def with_weights(module: nn.Module, reference: str) -> Iterator[None]:
    """`reference` is FILE, or FILE:key for one entry of a checkpoint. The module gets its own weights back."""
    file, _, place = (reference, "", "") if os.path.exists(reference) else reference.rpartition(":")
    path = Path(file or reference)
    state = _chosen(path, _read(path), place, module.state_dict(keep_vars=True))
    own = copy.deepcopy(module.state_dict())
    loaded = copy.copy(own)  # it keeps the layers' versions, by which they read their keys
    loaded.update(state)
    try:
        _load(module, loaded, path)
        yield
    finally:
        module.load_state_dict(own)


def _load(module: nn.Module, state: State, path: Path) -> None:
    try:
        module.load_state_dict(state)
    except RuntimeError as error:  # its first line says only that there were errors
        faults = [line.strip() for line in str(error).splitlines()[1:]]
        raise InputError("\n  ".join([f"{path} does not fit the model:", *faults[:8]])) from None


class _Inert:
    """Stands in for a class or function that a checkpoint names, such as that of Lightning's hyperparameters."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _PlainDict:
    """Stands in for a kind of dict. PyTorch's loader puts items into none but the plain ones."""

    def __new__(cls, *arguments: object) -> dict[object, object]:  # type: ignore[misc]
        return collections.OrderedDict()


def _read(path: Path) -> object:
    if not path.is_file():
        raise InputError(f"there is no file of weights {path}")
    with as_input_error(f"cannot read the weights in {path}"):
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # its header's length, then JSON
        if is_safetensors:
            return safetensors.torch.load_file(path)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        stand_ins = [(_PlainDict if name.lower().endswith("dict") else _Inert, name) for name in names]
        try:
            with torch.serialization.safe_globals([*stand_ins]), path.open("rb") as file:
                return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            if "not in the zipfile format" in str(error):
                raise InputError(
                    f"{path} is no file of PyTorch's, or is in its format from before 1.6, which PyTorch "
                    f"{torch.__version__} does not read safely. If you trust it, load it and save it anew."
                ) from None
            raise InputError(
                f"{path} is not loaded: it is no file of PyTorch's, or it holds pickled objects that could run code. "
                "Save model.state_dict() instead."
            ) from None


def _chosen(path: Path, contents: object, place: str, own: State) -> State:
    states = dict(_state_dicts(contents))
    if not states:
        raise InputError(f"{path} holds no state dict. A whole pickled model is not loaded: save model.state_dict().")
    if place and place not in states:
        raise InputError(f"{path} has no state dict under {place}, only under {abridged(filter(None, states))}")
    matches = [match for key in ([place] if place else states) for match in _matches(key, states[key], own)]
    best = min(matches, key=lambda match: (not match.state, match.faults))
    if best.faults:
        lines = [f"{path} does not fit the model" + (f", even under {best.place}:" if best.place else ":")]
        lines += [f"it lacks {abridged(best.missing)}"] if best.missing else []
        lines += [f"the model has no {abridged(best.unexpected)}"] if best.unexpected else []
        raise InputError("\n  ".join(lines))
    rivals = [match.place for match in matches if not match.faults and not _are_equal(match.state, best.state)]
    if rivals:
        places = abridged([best.place, *rivals])
        raise InputError(f"{path} holds several sets of weights, under {places}. Choose one, as in {path}:{rivals[0]}")
    return best.state


def _state_dicts(value: object, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, State]]:
    """Each dict with tensors in it, and the keys that lead there."""
    if not isinstance(value, Mapping) or len(keys) > _MAX_NESTING:
        return
    entries = {str(key): item for key, item in value.items()}
    if any(isinstance(item, torch.Tensor) for item in entries.values()):
        yield ".".join(keys), entries
    for key, item in entries.items():
        yield from _state_dicts(item, (*keys, key))


def _matches(place: str, saved: State, own: State) -> Iterator[_Match]:
    """The keys as they are, or else less their wrappers and a prefix that they all share, on either side."""
    exact = _match(place, saved, own, {key: key for key in saved}, {key: key for key in own})
    yield exact
    if exact.faults:
        for saved_names in _shortened(saved):
            for own_names in _shortened(own):
                yield _match(place, saved, own, saved_names, own_names)


def _shortened(state: State) -> Iterator[dict[str, str]]:
    """Ways to shorten the keys, each from the short key to the whole."""
    parts = {key: [part for part in key.split(".") if part not in _WRAPPERS] for key in state}
    prefixes = collections.Counter(tuple(each[:end]) for each in parts.values() for end in range(len(each)))
    # Most keys will do, so that a refusal names the few that do not fit.
    for prefix in (prefix for prefix, count in prefixes.items() if 2 * count > len(state)):
        names = {".".join(each).removeprefix(".".join([*prefix, ""])): key for key, each in parts.items()}
        if len(names) == len(state):
            yield names


def _match(place: str, saved: State, own: State, saved_names: dict[str, str], own_names: dict[str, str]) -> _Match:
    state = {key: saved[saved_names[name]] for name, key in own_names.items() if name in saved_names}
    by_identity = {id(own[key]): value for key, value in state.items()}  # safetensors holds tied weights once
    state |= {
        key: by_identity[id(value)] for key, value in own.items() if key not in state and id(value) in by_identity
    }
    missing = [key for key in own if key not in state and not key.endswith(_COUNTER)]
    unexpected = [key for name, key in saved_names.items() if name not in own_names]
    return _Match(place, state, missing, unexpected)


def _are_equal(first: State, second: State) -> bool:
    pairs = [(value, second.get(key)) for key, value in first.items() if isinstance(value, torch.Tensor)]
    return all(isinstance(other, torch.Tensor) and torch.equal(value, other) for value, other in pairs)
