"""A bundle while it is being written. It appears whole, or not at all."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.errors import Unsupported
from conversion.examples import Feeds
from conversion.graph.compatibility import obstacles, obstacles_by_release
from conversion.graph.targets import target_named
from conversion.request import Outputs, Request
from conversion.sources.onnx_sessions import is_heavy
from conversion.writers.blobs import blobs_of
from conversion.writers.converted import Converted
from conversion.writers.formats import by_target, formats_for, write_formats
from conversion.writers.report import write_report
from conversion.writers.serving import for_serving
from tf_runtime import InputError
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract, sizes_of_a_sample
from tf_runtime.manifest import CALIBRATED, MANIFEST, OPENCV_TARGET, Manifest, Verdict, checksum, read_manifest
from tf_runtime.memory import release_freed_memory
from tf_runtime.needs import require_able
from tf_runtime.preprocessing import Preprocessing
from tf_runtime.schema import to_json
from tf_runtime.vectors import VECTORS, Case, write_cases
from torch2pb_host import storage


@dataclass(frozen=True)
class Proof:
    """Empty, where verification was skipped."""

    verdicts: list[Verdict] = field(default_factory=list)
    cases: Sequence[Case] = ()  # those that may be shipped
    tried: Sequence[Case] = ()  # those and the private ones, of which the report gives only the sizes


class Writable(Protocol):
    """A network that answers to its client: alone, or between an old graph's front and back."""

    @property
    def onnx(self) -> ir.Model: ...
    @property
    def labels(self) -> Sequence[str] | None: ...
    @property
    def preprocessing(self) -> Preprocessing | None: ...
    @property
    def conditions(self) -> Sequence[str]: ...
    @property
    def old_saved_model(self) -> Path | None: ...

    def lowered(self, target: str) -> tuple[GraphDef, Contract]: ...


class Bundle:
    manifest: Manifest

    def __init__(self, folder: Path, request: Request, runtimes: Sequence[TensorFlow], out: Path) -> None:
        """The files are written to `folder`, which will take the place of `out`."""
        self.folder, self._request, self._runtimes, self._out = folder, request, runtimes, out

    def write(self, model: Writable) -> None:
        """Writes the model in each format, in place of whatever was written before."""
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        outputs = self._request.outputs
        graph_def, contract = model.lowered(outputs.target)
        _require_a_score_for_each(model.labels, contract)
        _require_fit(graph_def, outputs.target)
        needs = obstacles_by_release(graph_def)
        blobs = blobs_of(graph_def, contract) if outputs.target == OPENCV_TARGET else {}
        calibration = self._calibration(model, contract)
        for runtime in self._runtimes[1:]:
            require_able(runtime.version, needs)

        converted = Converted(graph_def, contract, model.onnx, calibration, model.old_saved_model)
        converted = for_serving(converted, outputs, model.preprocessing, model.labels, self._out)
        precisions = formats_for(converted, outputs)
        groups = by_target(precisions, outputs.target)
        contract = write_formats(converted, groups.pop(outputs.target), self.folder, self._runtimes[0])
        del graph_def, converted
        _free_graphs_of(model)
        for target, names in groups.items():
            converted = Converted(
                model.lowered(target)[0], contract, calibration=calibration, precision=outputs.precision
            )
            write_formats(converted, names, self.folder, self._runtimes[0])
            del converted
            _free_graphs_of(model)

        self.manifest = Manifest(
            contract,
            precisions,
            labels=list(model.labels) if model.labels else None,
            preprocessing=model.preprocessing,
            recipe=self._request.model.recipe,
            target=outputs.target,
            backend=outputs.backend,
            needs_current_tensorflow=needs["1.15"],
            obstacles=needs,
            blobs=blobs,
            conditions=list(model.conditions),
            max_error=self._request.evidence.max_error,
        )
        self._seal()

    def aim_at(self, target: str) -> None:
        self._request = self._request.with_target(target)

    @property
    def is_judged_on_images(self) -> bool:
        return self._request.is_judged_on_images

    def _calibration(self, model: Writable, contract: Contract) -> list[Feeds]:
        precision, evidence = self._request.outputs.precision, self._request.evidence
        if evidence.examples and precision != "float32":
            return evidence.examples.parts(contract, precision, bool(model.labels)).calibration
        if precision not in CALIBRATED or not evidence.images:
            return []
        if not model.preprocessing:
            raise InputError(f"{precision} is calibrated on images, and clients feed {contract.required_inputs[0]}")
        image = contract.image
        return [{image.name: model.preprocessing.tensor(x[None], image)} for x in evidence.images.calibration]

    @contextlib.contextmanager
    def scratch(self, outputs: Outputs) -> Iterator[Bundle]:
        """Another bundle, which is thrown away. It lies on the same disk, since it may be large."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Bundle(Path(folder), replace(self._request, outputs=outputs), self._runtimes, Path(folder))

    def finish(self, proof: Proof, reference: str) -> Manifest:
        """`reference` names the program that the proof compared with."""
        self.manifest = replace(self.manifest, verdicts=proof.verdicts)
        if proof.cases:
            write_cases(self.folder / VECTORS, proof.cases)
        evidence = self._request.evidence
        pixels = evidence.images.held_out if evidence.images else None
        write_report(
            self.folder,
            self.manifest,
            reference,
            proof.cases,
            pixels,
            self._runtimes[0],
            proof.tried,
            evidence.accuracy,
        )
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
            yield Bundle(folder, request, runtimes, out)
            _require_replaceable(out)  # files may have been put there meanwhile


def _free_graphs_of(model: Writable) -> None:
    """Each graph holds all the weights. Looking for a small one's is not worth the time."""
    if is_heavy(model.onnx):
        release_freed_memory()


def _require_replaceable(out: Path) -> None:
    """Only an empty folder is replaced, or a bundle that holds nothing but its own files."""
    if not (out / MANIFEST).is_file():
        storage.require_free(out)
    elif foreign := storage.contents(out) - {MANIFEST, *read_manifest(out).checksums}:
        raise InputError(f"{out} holds {min(foreign)}, which is not part of the bundle; choose another --out")


def _require_fit(graph_def: GraphDef, target: str) -> None:
    """Lowering has checked the network. This is for an old graph's front and back, and for the other back end."""
    consumer = target_named(target)
    if consumer.is_binding and (causes := obstacles(graph_def, target)):
        raise Unsupported("\n  ".join([f"{consumer.title} cannot run this graph:", *causes]))


def _require_a_score_for_each(labels: Sequence[str] | None, contract: Contract) -> None:
    sizes = sizes_of_a_sample([None, len(labels or ())])
    if labels and contract.scores.role != "class" and sizes_of_a_sample(contract.scores.shape) != sizes:
        raise InputError(f"there are {len(labels)} labels, but the scores are {contract.scores}")
