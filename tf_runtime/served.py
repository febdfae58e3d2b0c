"""A bundle's graph, run wherever it can be: in this process, or in a child that may have to load it again."""

from __future__ import annotations

import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Mapping, Sequence

import numpy as np

from .child import GraphLost, Handle, TensorFlow, shared_child
from .errors import InputError
from .forks import PerProcess, never_free_in_a_fork
from .formats import Runnable, open_saved
from .graphs import tensorflow_is_inherited
from .manifest import Manifest, files_of, require_intact

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class ServedGraph:
    def __init__(self, bundle: Path, manifest: Manifest, name: str, child: TensorFlow | None) -> None:
        """`name` is the file to run. A child is left to start up for as long as possible."""
        self._bundle, self._manifest, self._name, self._child = bundle, manifest, name, child
        self._stamp = self._current_stamp()
        self._path = require_intact(bundle, manifest, name)
        self._loading = PerProcess(threading.Lock)
        self._handle: Handle | None = None
        self._here: Runnable | None = None
        if child is None and not tensorflow_is_inherited():
            self._here = open_saved(self._path, manifest.contract.ignored_names, manifest.contract.initialiser)
            never_free_in_a_fork(self._here)
            self._require_unchanged()

    def run(self, feeds: Mapping[str, ArrayLike], fetches: Sequence[str]) -> list[np.ndarray]:
        if self._here and not tensorflow_is_inherited():
            return self._here.run(feeds, fetches)
        child = self._child or shared_child(sys.executable)
        handle = self._handle or self._load(child, instead_of=None)
        while True:
            try:
                return child.run(feeds, fetches, handle)
            except GraphLost:
                handle = self._load(child, instead_of=handle)

    def _load(self, child: TensorFlow, instead_of: Handle | None) -> Handle:
        with self._loading.get():
            if self._handle is None or self._handle is instead_of:  # or another thread has just loaded it
                contract = self._manifest.contract
                try:
                    handle = child.load(self._path, contract.ignored_names, contract.initialiser)
                finally:
                    self._require_unchanged()
                self._handle = handle
            return self._handle

    def _require_unchanged(self) -> None:
        """The bundle may have been converted again, and its new graph must not answer with the old labels."""
        if self._current_stamp() == self._stamp:
            return
        try:
            require_intact(self._bundle, self._manifest, self._name)
        except InputError:
            raise InputError(f"{self._bundle} has changed since it was loaded; load it again") from None

    def _current_stamp(self) -> list[tuple[int, int, int]]:
        """Changes when the file does, or the weights or assets beside it. It is far cheaper than a checksum."""
        try:
            statuses = [(self._bundle / file).stat() for file in files_of(self._bundle, self._manifest, self._name)]
        except OSError:
            return []
        return [(status.st_ino, status.st_size, status.st_ctime_ns) for status in statuses]

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (self._bundle, self._manifest, self._name, self._child.python if self._child else None)


def _unpickled(bundle: Path, manifest: Manifest, name: str, python: str | None) -> ServedGraph:
    """A pool unpickles a model for each task, so the copies share one child."""
    return ServedGraph(bundle, manifest, name, shared_child(python) if python else None)
