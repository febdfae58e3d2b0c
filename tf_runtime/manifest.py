"""A bundle's manifest.json."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Dict, List, Optional, Sequence

from .contract import Contract
from .errors import InputError
from .paths import require_whole
from .preprocessing import Preprocessing
from .schema import read_versioned, require_choice

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
FILE_OF_FORMAT = {
    "pb": "frozen_model.pb",
    "saved-model": "saved_model/saved_model.pb",
    "checkpoint": "model.ckpt.meta",
    "tflite": "model.tflite",
    "tfjs": "tfjs/model.json",
}
OPENCV, OPENCV_TARGET = "OpenCV", "opencv"
BASE_PATH = "serving"  # TensorFlow Serving's: it has the SavedModel again, in a numbered folder
WEIGHTS_ALONE = ["float16", "int8-weights"]  # these two kinds of precision are TensorFlow Lite's
CALIBRATED = ["int8", "integer"]
PRECISIONS = ["float32", "bfloat16", *WEIGHTS_ALONE, *CALIBRATED]


@dataclass(frozen=True)
class Verdict:
    """The result of running one saved file in one runtime. As a string, it is the line that commands print.

    Attributes:
        tensorflow: The version of the TensorFlow that ran the file, or beside which it was run.
        format: The file's format, such as "pb".
        problems: How it differs from the reference. Empty if it passed.
        errors: Each output's largest difference from the reference.
        milliseconds: The time of one call, by test case.
        agreement: In reduced precision, the share of held-out images that get PyTorch's label.
        tolerance: The widest relative tolerance that a whole output was given.
        undecided: The values that were not compared, since rounding decides them in the reference too.
        shares: The share of the tolerance that each case used. Past 1, it failed.
        stops: The cases on which the graph stopped with an error, as it may.
        layers: The inner layers that were compared too.
        grey_levels: The most that a pixel of an encoded image differed from the preprocessing's.
        runtime: What ran the file, if TensorFlow itself did not.
        relative_error: That of reduced precision without labels. `tolerance` is then its limit.
        judged_on: The inputs that reduced precision was judged on, in words.
        not_run: Why the file could not be tried, which leaves it unverified.
    """

    tensorflow: str
    format: str
    problems: List[str]
    errors: Dict[str, float] = field(default_factory=dict)
    milliseconds: Dict[str, float] = field(default_factory=dict)
    agreement: Optional[float] = None
    tolerance: Optional[float] = None
    undecided: int = 0
    shares: Dict[str, float] = field(default_factory=dict)
    stops: List[str] = field(default_factory=list)
    layers: int = 0
    grey_levels: Optional[int] = None
    runtime: Optional[str] = None
    relative_error: Optional[float] = None
    judged_on: Optional[str] = None
    not_run: Optional[str] = None

    def __str__(self) -> str:
        subject = f"{FILE_OF_FORMAT[self.format]} in {self.runtime or f'TensorFlow {self.tensorflow}'}"
        if self.not_run:
            return f"not verified: {subject}, since {self.not_run}"
        if self.problems:
            return "\n    ".join([f"FAILED {subject}:", *self.problems])
        if self.agreement is not None or self.relative_error is not None:
            return f"verified {subject}: {self.method}"
        return f"verified {subject}: largest difference {max(self.errors.values(), default=0):.1e}, {self.method}"

    @property
    def is_opencvs(self) -> bool:
        return (self.runtime or "").startswith(OPENCV)

    def with_layers(self, count: int) -> Verdict:
        """Inner layers are compared in TensorFlow alone."""
        return self if self.format in ("tflite", "tfjs") or self.is_opencvs else replace(self, layers=count)

    @property
    def method(self) -> str:
        if self.agreement is not None:
            return f"PyTorch's label on {self.agreement:.2%} of {self.judged_on or 'held-out images'}"
        if self.relative_error is not None:
            return f"relative error {self.relative_error:.2%} on {self.judged_on}, within {self.tolerance or 0:.2%}"
        parts = [f"relative tolerance {self.tolerance:.1e}" if self.tolerance else "no tolerance"]
        if self.layers:
            parts.append(f"{self.layers} inner layers compared")
        if self.undecided:
            parts.append(f"{self.undecided:,} values left to rounding")
        if self.grey_levels is not None:
            parts.append(f"encoded images within {self.grey_levels} of 255 levels")
        return ", ".join(parts)


def all_verified(verdicts: Sequence[Verdict]) -> bool:
    return bool(verdicts) and not any(verdict.not_run or verdict.problems for verdict in verdicts)


def skipped(manifest: Manifest, verdicts: Sequence[Verdict]) -> list[str]:
    """A line for each runtime that had to leave a file out."""
    versions = dict.fromkeys(verdict.tensorflow for verdict in verdicts if verdict.tensorflow.startswith("1."))
    lite = FILE_OF_FORMAT["tflite"]
    lines = [f"skipped {lite} in TensorFlow {version}, which cannot run it" for version in versions]
    lines = lines if "tflite" in manifest.formats else []
    if manifest.target == OPENCV_TARGET:
        lacking = {verdict.tensorflow for verdict in verdicts} - {
            each.tensorflow for each in verdicts if each.is_opencvs
        }
        lines += [
            f"skipped OpenCV beside TensorFlow {version}, where it is not installed" for version in sorted(lacking)
        ]
    return lines


@dataclass(frozen=True)
class Manifest:
    """A bundle's manifest.json.

    Attributes:
        contract: What clients feed and fetch.
        formats: The precision of each format that the bundle has.
        labels: An image classifier's classes, in the order of its scores.
        preprocessing: How its clients prepare an image.
        recipe: The name of the recipe, if the source was a run.
        backend: What lowered the model: "native" or "onnx-tf".
        needs_current_tensorflow: Why TensorFlow 1.15 cannot run the graph, if it cannot.
        checksums: The SHA-256 of each other file of the bundle.
        verdicts: One for each format in each runtime. Empty if verification was skipped.
        conditions: The graph stops with an error unless its inputs meet these.
        target: The consumer that the graph was made for.
        max_error: The user's own limit on the relative error of reduced precision.
        obstacles: Why each old TensorFlow cannot run the graph, by its version.
        blobs: The tensors that OpenCV has as [N,C,H,W] and the contract does not, each with its [H,W,C].
        format_version: The format of the bundle's files.
    """

    contract: Contract
    formats: Dict[str, str]
    labels: Optional[List[str]] = None
    preprocessing: Optional[Preprocessing] = None
    recipe: Optional[str] = None
    backend: str = "native"
    needs_current_tensorflow: List[str] = field(default_factory=list)
    checksums: Dict[str, str] = field(default_factory=dict)
    verdicts: List[Verdict] = field(default_factory=list)
    conditions: List[str] = field(default_factory=list)
    target: str = "1.15"
    max_error: Optional[float] = None
    obstacles: Dict[str, List[str]] = field(default_factory=dict)
    blobs: Dict[str, List[Optional[int]]] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        for name, precision in self.formats.items():
            require_choice("a format", name, FILE_OF_FORMAT)
            require_choice("a precision", precision, PRECISIONS)

    @property
    def known_obstacles(self) -> dict[str, list[str]]:
        """Earlier bundles have only those of 1.15."""
        return self.obstacles or {"1.15": self.needs_current_tensorflow}

    @property
    def graph_file(self) -> str:
        """The frozen graph, or the SavedModel of a bundle that has none, since its model reads assets."""
        return FILE_OF_FORMAT["pb" if "pb" in self.formats else "saved-model"]


def read_manifest(bundle: Path) -> Manifest:
    require_whole(bundle)
    if not (bundle / MANIFEST).is_file():
        raise InputError(f"{bundle} is not a bundle: it " + (f"has no {MANIFEST}" if bundle.exists() else "is missing"))
    return read_versioned(Manifest, bundle / MANIFEST, FORMAT_VERSION)


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def files_of(bundle: Path, manifest: Manifest, name: str) -> list[str]:
    """The file `name`, and those that are loaded with it: variables, assets, or shards of weights."""
    if name == FILE_OF_FORMAT["checkpoint"]:
        return sorted({name, *(path.name for path in bundle.glob(f"{Path(name).stem}.*"))})
    if name in (FILE_OF_FORMAT["saved-model"], FILE_OF_FORMAT["tfjs"]):
        return sorted({name, *(file for file in manifest.checksums if file.startswith(f"{Path(name).parent}/"))})
    return [name]


def require_intact(bundle: Path, manifest: Manifest, name: str) -> Path:
    """Checks the file `name`, and those that are loaded with it."""
    for file in files_of(bundle, manifest, name):
        path = bundle / file
        if not path.is_file():
            raise InputError(f"{path} is missing")
        if manifest.checksums.get(file) != checksum(path):
            raise InputError(f"{path} does not match the checksum in {MANIFEST}: it changed after conversion")
    return bundle / name


def require_served_intact(bundle: Path, manifest: Manifest) -> None:
    """Checks the numbered folder's files, unless they are still the SavedModel's own, or were moved to a server."""
    saved_model = (bundle / FILE_OF_FORMAT["saved-model"]).parent
    for name in manifest.checksums:
        if name.startswith(f"{BASE_PATH}/") and (bundle / name).exists():
            original = saved_model.joinpath(*Path(name).parts[2:])
            if not (original.exists() and original.samefile(bundle / name)):
                require_intact(bundle, manifest, name)
