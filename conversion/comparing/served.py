"""One model, called as the old model's clients call it: by tensor name, or by the keys of a signature."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from conversion.deployed.files.saved import KERAS, Saved
from conversion.deployed.model import Deployed
from conversion.deployed.splicing.probing import Probe
from tf_runtime.child import Handle, TensorFlow
from tf_runtime.confinement import FILE_OPERATORS
from tf_runtime.contract import Signature
from tf_runtime.errors import InputError
from tf_runtime.manifest import MANIFEST, Manifest, read_manifest
from tf_runtime.safety import unsafe_nodes

Arrays = dict[str, np.ndarray]  # by the keys that clients use
BY_NAME = ""  # stands for a signature where clients use none; its keys are the tensors' own names


def described(call: str, key: str) -> str:
    return key if call == BY_NAME else f"{key} of {call}"


class Served:
    """It runs the file itself, switches and all, so that nothing which would stop a client is tidied away."""

    def __init__(
        self,
        path: Path,
        saved: Saved,
        calls: Mapping[str, Signature],
        initialiser: str | None,
        opened: Callable[[], Deployed],
        tensorflow: TensorFlow,
    ) -> None:
        """`calls` name the tensors as the file does. `initialiser` is what the clients of a frozen graph run first."""
        self.path, self.saved, self.calls = path, saved, calls
        self._initialiser, self._opened, self._tensorflow = initialiser, opened, tensorflow

    @functools.cached_property
    def deployed(self) -> Deployed:
        return self._opened()

    @functools.cached_property
    def manifest(self) -> Manifest | None:
        return read_manifest(self.path) if (self.path / MANIFEST).is_file() else None

    def tensors(self, call: str) -> Signature:
        """As `deployed` names them, in which signatures may have come to share their inputs."""
        return self.deployed.contract.signatures.get(call, self.calls[call])

    def by_tensor(self, call: str, feeds: Arrays) -> Arrays:
        """The feeds that `deployed` needs."""
        needed, inputs = {spec.name for spec in self.deployed.contract.required_inputs}, self.tensors(call).inputs
        return {inputs[key]: value for key, value in feeds.items() if inputs.get(key) in needed}

    def probe(self, call: str, feeds: Arrays) -> Probe:
        """The inputs of other signatures get made-up values."""
        fed = self.by_tensor(call, feeds)
        return Probe(self.deployed, self.deployed.feeds() | fed if len(self.calls) > 1 else fed)

    def run(self, call: str, feeds: Arrays) -> Arrays:
        outputs = self.calls[call].outputs
        if self.handle:
            results = self._tensorflow.run(self._as_saved(call, feeds), list(outputs.values()), self.handle)
        else:
            results = self.deployed.run(self.by_tensor(call, feeds), list(outputs.values()))
        return dict(zip(outputs, results, strict=True))

    def milliseconds(self, call: str, feeds: Arrays) -> float:
        """For one call, timed inside TensorFlow's process."""
        fetches = list(self.calls[call].outputs.values())
        if self.handle:
            return self._tensorflow.milliseconds(self._as_saved(call, feeds), fetches, self.handle)
        return self.deployed.session.milliseconds(self.by_tensor(call, feeds), fetches)

    def _as_saved(self, call: str, feeds: Arrays) -> Arrays:
        inputs = self.calls[call].inputs
        return {inputs[key]: value for key, value in feeds.items() if key in inputs}

    @functools.cached_property
    def handle(self) -> Handle | None:
        """None for a file that is only ever run in part, such as a checkpoint whose training reads other files."""
        saved = self.saved
        is_whole = not self._initialiser or self._initialiser in saved.graph
        if saved.kind == KERAS or saved.file.suffix == ".pbtxt" or not is_whole:
            return None
        try:
            return self._tensorflow.load(saved.file, initialiser=self._initialiser)
        except InputError:
            if saved.file.suffix == ".meta" or unsafe_nodes(saved.graph.graph_def(), FILE_OPERATORS):
                return None
            raise
