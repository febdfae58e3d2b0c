"""Which images a bundle was trained on. A bundle is shipped, so it does not say: the user's own cache does."""

from __future__ import annotations

from pathlib import Path

import safetensors.numpy

from tf_runtime.errors import as_input_error, note
from tf_runtime.manifest import FILE_OF_FORMAT, MANIFEST, checksum
from torch2pb_host.storage import cache_folder, write_with_folders
from torch_models.run import read_samples
from torch_models.samples import TrainedOn


def remember_origin(bundle: Path, run: Path) -> None:
    hashes = vars(TrainedOn.read(read_samples(run)))
    record = safetensors.numpy.save({name: values for name, values in hashes.items() if values is not None})
    try:
        write_with_folders(_record_of(bundle), record)
    except OSError as error:  # a conversion should not need a cache
        note(f"`evaluate` and `compare` will not know which images this bundle trained on, since torch2pb {error}")


def trained_on_by(bundle: Path) -> TrainedOn | None:
    """None for a bundle that was not made here, from a run."""
    path = _record_of(bundle)
    if not path.is_file():
        return None
    with as_input_error(f"cannot read {path}"):
        arrays = safetensors.numpy.load_file(path)
        return TrainedOn(arrays["hashes"], arrays.get("known_new"))


def _record_of(bundle: Path) -> Path:
    """By the graph's content, so that a bundle may be moved or copied."""
    graph = next((bundle / name for name in FILE_OF_FORMAT.values() if (bundle / name).is_file()), bundle / MANIFEST)
    return cache_folder() / "origins" / checksum(graph)[:24]
