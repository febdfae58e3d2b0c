"""serving/N/: the SavedModel again, in the numbered folder that TensorFlow Serving looks for below its base path.

The files are hard links. So they take no more room, and unlike symbolic links they hold when either folder is moved,
uploaded or mounted on its own.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from tf_runtime.manifest import BASE_PATH, FILE_OF_FORMAT


def write_version_folder(folder: Path, version: int) -> None:
    saved_model = (folder / FILE_OF_FORMAT["saved-model"]).parent
    shutil.copytree(saved_model, folder / BASE_PATH / str(version), copy_function=_link_or_copy)


def next_version(bundle: Path, old_saved_model: Path | None) -> int:
    """A running server loads only a higher number than that of the bundle, or the SavedModel, that is replaced."""
    folders = [*bundle.glob(f"{BASE_PATH}/*"), *filter(None, [old_saved_model])]
    return 1 + max((int(folder.name) for folder in folders if folder.name.isdecimal()), default=0)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copyfile(source, target)
