"""An imported run keeps a copy of the old model, so that its front and back can be put around a new network."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from conversion.deployed.model import Deployed
from conversion.deployed.opening import open_deployed
from tf_runtime.child import TensorFlow
from tf_runtime.errors import InputError
from tf_runtime.schema import read_versioned, to_json

FORMAT_VERSION = 1
OPENING, EXAMPLE, MODEL = "opening.json", "example.npz", "model"


@dataclass(frozen=True)
class Opening:
    """With which arguments `open_deployed` finds the same parts again."""

    file: str  # its name, in the folder `model`
    inputs: list[str]
    outputs: list[str]
    size: list[int] | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        if Path(self.file).name != self.file or self.file in ("", ".."):
            raise InputError(f"{self.file!r} is not the name of a file")


def keep(old: Deployed, folder: Path, example: Path | None, size: Sequence[int] | None) -> None:
    """`example` and `size` are those that `old` was opened with."""
    for source in old.files:
        copy = folder / MODEL / source.absolute().relative_to(old.file.absolute().parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    if example:
        shutil.copyfile(example, folder / EXAMPLE)
    inputs = [spec.name for spec in old.contract.required_inputs]
    opening = Opening(old.file.name, inputs, old.contract.output_names, list(size) if size else None)
    (folder / OPENING).write_bytes(to_json(opening))


def open_kept(folder: Path, tensorflow: TensorFlow) -> Deployed:
    opening = read_versioned(Opening, folder / OPENING, FORMAT_VERSION)
    example = folder / EXAMPLE if (folder / EXAMPLE).is_file() else None
    return open_deployed(
        folder / MODEL / opening.file, tensorflow, opening.inputs, opening.outputs, example, opening.size
    )
