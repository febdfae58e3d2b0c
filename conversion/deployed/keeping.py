"""An imported run keeps a copy of the old model, so that its front and back can be put around a new network."""

from __future__ import annotations

import filecmp
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from conversion.deployed.examples.given import Example
from conversion.deployed.files.reading import read_saved
from conversion.deployed.model import Deployed
from conversion.deployed.opening import open_deployed, open_saved
from tf_runtime.child import TensorFlow
from tf_runtime.errors import InputError
from tf_runtime.schema import read_versioned, to_json

if TYPE_CHECKING:
    from conversion.request import Like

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


def open_like(
    like: Like, size: Sequence[int] | None, tensorflow: TensorFlow, example: Example | None = None
) -> Deployed:
    """The graph that a run was imported from is opened as it was then, unless the user says otherwise."""
    example = example or like.example
    if like.kept is None:
        assert like.path
        return open_deployed(like.path, tensorflow, like.inputs, like.outputs, example, size)
    opening = read_versioned(Opening, like.kept / OPENING, FORMAT_VERSION)
    kept = like.kept / MODEL / opening.file
    saved = read_saved(like.path or kept, tensorflow)
    if not filecmp.cmp(saved.file, kept, shallow=False):
        return open_saved(saved, tensorflow, like.inputs, like.outputs, example, size)
    kept_example = like.kept / EXAMPLE if (like.kept / EXAMPLE).is_file() else None
    inputs, outputs = like.inputs or opening.inputs, like.outputs or opening.outputs
    return open_saved(saved, tensorflow, inputs, outputs, example or kept_example, opening.size or size)
