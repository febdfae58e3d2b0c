"""A bundle while it is being written. It appears whole, or not at all."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from conversion.fitting.network import Network
from conversion.graph.compatibility import obstacles
from conversion.request import Request
from conversion.writers.converted import Converted
from conversion.writers.formats import write_formats
from conversion.writers.report import write_report
from tf_runtime import InputError
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract
from tf_runtime.manifest import MANIFEST, Manifest, Verdict, checksum, read_manifest
from tf_runtime.replay import require_able
from tf_runtime.schema import to_json
from tf_runtime.vectors import VECTORS, Case, write_cases
from torch2pb_host import storage


@dataclass(frozen=True)
class Proof:
    """Empty, where verification was skipped."""

    verdicts: list[Verdict] = field(default_factory=list)
    cases: Sequence[Case] = ()  # those that may be shipped


class Bundle:
    manifest: Manifest

    def __init__(self, folder: Path, request: Request, runtimes: Sequence[TensorFlow]) -> None:
        self.folder, self._request, self._runtimes = folder, request, runtimes

    def write(self, network: Network) -> None:
        """Writes the model in each format, in place of whatever was written before."""
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        model, outputs, tensorflow = self._request.model, self._request.outputs, self._runtimes[0]
        graph_def, contract = network.lowered()
        _require_a_score_for_each(model.labels, contract)
        precisions, needs = outputs.precisions, obstacles(graph_def)
        calibration = None
        if outputs.precision == "int8" and (images := self._request.evidence.images):
            calibration = {contract.image.name: network.fitting.as_fed(images.calibration)}
            needs.append("TensorFlow Lite has no such int8 kernels")
        converted = Converted(graph_def, contract, network.source.model, calibration)
        contract = write_formats(converted, precisions, self.folder, tensorflow)
        for runtime in self._runtimes[1:]:
            require_able(runtime.version, needs)
        self.manifest = Manifest(
            contract,
            precisions,
            labels=list(model.labels) if model.labels else None,
            preprocessing=network.fitting.preprocessing,
            recipe=model.recipe,
            backend=outputs.backend,
            needs_current_tensorflow=needs,
            conditions=list(network.conditions),
        )
        self._seal()

    def finish(self, proof: Proof, reference: str) -> Manifest:
        """`reference` names the program that the proof compared with."""
        self.manifest = replace(self.manifest, verdicts=proof.verdicts)
        if proof.cases:
            write_cases(self.folder / VECTORS, proof.cases)
        images = self._request.evidence.images
        pixels = images.held_out if images else None
        write_report(self.folder, self.manifest, reference, proof.cases, pixels, self._runtimes[0])
        self._seal()
        return self.manifest

    def _seal(self) -> None:
        """Writes the manifest, with the checksums of the files that are new."""
        known = self.manifest.checksums
        names = sorted(storage.contents(self.folder) - {MANIFEST, *known})
        with ThreadPoolExecutor() as pool:
            new = dict(zip(names, pool.map(checksum, [self.folder / name for name in names]), strict=True))
        self.manifest = replace(self.manifest, checksums=known | new)
        (self.folder / MANIFEST).write_bytes(to_json(self.manifest))


@contextlib.contextmanager
def new_bundle(out: Path, request: Request, runtimes: Sequence[TensorFlow]) -> Iterator[Bundle]:
    with storage.locked(out):
        _require_replaceable(out)
        with storage.staged_folder(out) as folder:
            yield Bundle(folder, request, runtimes)
            _require_replaceable(out)  # files may have been put there meanwhile


def _require_replaceable(out: Path) -> None:
    """Only an empty folder is replaced, or a bundle that holds nothing but its own files."""
    if not (out / MANIFEST).is_file():
        storage.require_free(out)
    elif foreign := storage.contents(out) - {MANIFEST, *read_manifest(out).checksums}:
        raise InputError(f"{out} holds {min(foreign)}, which is not part of the bundle; choose another --out")


def _require_a_score_for_each(labels: Sequence[str] | None, contract: Contract) -> None:
    if labels and contract.scores.role != "class" and (contract.scores.shape or [])[1:] != [len(labels)]:
        raise InputError(f"there are {len(labels)} labels, but the scores are {contract.scores}")
