"""What a client of the old model does: the calls that it makes, and what it feeds."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conversion.comparing.served import BY_NAME, Arrays, Served
from conversion.deployed.files.locating import SAVED_MODEL_FILES
from conversion.deployed.files.reading import read_saved
from conversion.deployed.files.saved import Saved
from conversion.deployed.opening import open_saved
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Signature
from tf_runtime.errors import InputError
from tf_runtime.manifest import FILE_OF_FORMAT, MANIFEST, read_manifest, require_intact

_SMALLER, _LARGER = 1 / 4, 4  # than the usual sides, to see whether the new model takes fewer sizes
_MOST_VALUES = 2**19  # of a feed that is made larger


@dataclass(frozen=True)
class Hints:
    """What the user says of the old clients."""

    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    example: Path | None = None
    size: Sequence[int] | None = None  # the only height and width that they feed


@dataclass(frozen=True)
class Trial:
    call: str
    feeds: Arrays
    expected: Arrays  # what the old model gives


class OldClient:
    def __init__(self, path: Path, hints: Hints, tensorflow: TensorFlow) -> None:
        self.hints, self._tensorflow = hints, tensorflow
        has_keys = (path / MANIFEST).is_file() and bool(read_manifest(path).contract.signatures)
        saved = self._read(path, as_saved_model=has_keys)
        deployed = open_saved(saved, tensorflow, hints.inputs, hints.outputs, hints.example, hints.size)
        contract = deployed.contract

        self.uses_signatures = is_saved_model(saved) and bool(contract.signatures)
        if self.uses_signatures:
            calls = {
                key: Signature(saved.signatures[key].inputs, signature.outputs, signature.method)
                for key, signature in contract.signatures.items()
            }
        else:
            inputs = {spec.name: spec.name for spec in contract.inputs}
            calls = {BY_NAME: Signature(inputs, {name: name for name in contract.output_names})}
        self.initialiser = None if is_saved_model(saved) else contract.initialiser
        self.old = Served(path, saved, calls, self.initialiser, lambda: deployed, tensorflow)

    def on(self, path: Path) -> Served:
        """Another model, with those of the old calls' tensors that it has."""
        saved = self._read(path, as_saved_model=is_saved_model(self.old.saved))
        calls = {}
        for call, old in self.old.calls.items():
            if call == BY_NAME:
                inputs, outputs = (
                    {key: key for key in keys if key in saved.graph} for keys in (old.inputs, old.outputs)
                )
                calls[call] = Signature(inputs, outputs)
            elif is_saved_model(saved) and (new := saved.signatures.get(call)):
                outputs = {key: new.outputs[key] for key in old.outputs if key in new.outputs}
                calls[call] = Signature(new.inputs, outputs, new.method)
        fed = [] if self.uses_signatures else [spec.name for spec in self.old.deployed.contract.required_inputs]
        fetched = [name for signature in calls.values() for name in signature.outputs.values()]
        opened = functools.partial(
            open_saved, saved, self._tensorflow, fed, fetched, self.hints.example, self.hints.size
        )
        return Served(path, saved, calls, self.initialiser, opened, self._tensorflow)

    def _read(self, path: Path, as_saved_model: bool) -> Saved:
        """A bundle holds several files, and a client loads the kind that it always has."""
        if (
            as_saved_model
            and (path / MANIFEST).is_file()
            and "saved-model" in (manifest := read_manifest(path)).formats
        ):
            path = require_intact(path, manifest, FILE_OF_FORMAT["saved-model"]).parent
        return read_saved(path, self._tensorflow)

    def keyed(self, call: str, feeds: Arrays) -> Arrays:
        """Feeds by tensor name, as `call` takes them, and with each switch at its value for inference."""
        values = self.old.deployed.switches | feeds
        return {key: values[name] for key, name in self.old.tensors(call).inputs.items() if name in values}

    @functools.cached_property
    def trials(self) -> list[Trial]:
        """At several sizes, as far as the old model takes them. The first has the usual one."""
        usual, *others = self._feeds()
        trials = [self._trial(call, usual) for call in self.old.calls]
        for feeds in others:
            with contextlib.suppress(InputError):
                more = [self._trial(call, feeds) for call in self.old.calls]
                trials += filter(_makes_sense, more)
        return trials

    def _trial(self, call: str, feeds: Arrays) -> Trial:
        keyed = self.keyed(call, feeds)
        return Trial(call, keyed, self.old.run(call, keyed))

    def _feeds(self) -> Iterator[Arrays]:
        deployed = self.old.deployed
        usual, single = deployed.feeds(), deployed.feeds(2, batch=1)
        yield from (usual, single)
        if self.hints.size:
            yield deployed.feeds(1, batch=5)
            return
        yield deployed.examples.contrasting()[1]
        larger = deployed.feeds(2, batch=1, larger=True)
        for factor in (_SMALLER, _LARGER):
            scaled = {name: _scaled(array, larger[name].shape, factor) for name, array in single.items()}
            if any(single[name].size != array.size <= _MOST_VALUES for name, array in scaled.items()):
                yield scaled


def is_saved_model(saved: Saved) -> bool:
    return saved.file.name in SAVED_MODEL_FILES


def _scaled(array: np.ndarray, other_shape: tuple[int, ...], factor: float) -> np.ndarray:
    """Cut or repeated along its free axes, which are those in which `other_shape` differs."""
    for axis, (size, other) in enumerate(zip(array.shape, other_shape, strict=True)):
        if size != other and array.size <= _MOST_VALUES:
            array = array.take(range(max(round(size * factor), 1)), axis, mode="wrap")
    return array


def _makes_sense(trial: Trial) -> bool:
    """On an image that is too small, a graph may run all the same, and average over nothing."""
    return all(
        array.size and (array.dtype.kind != "f" or np.isfinite(array).all()) for array in trial.expected.values()
    )
