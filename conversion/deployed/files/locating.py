"""Find the file that holds the graph, from whatever path a user gives for a model."""

from __future__ import annotations

import re
from pathlib import Path, PureWindowsPath

from google.protobuf import text_format

from conversion.graph.tensorflow_messages import CheckpointState
from tf_runtime.errors import InputError, abridged, as_input_error
from tf_runtime.manifest import FILE_OF_FORMAT, MANIFEST, read_manifest, require_intact

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


def graph_file(path: Path) -> Path:
    if (path / MANIFEST).is_file():
        return _in_bundle(path)
    if path.is_dir():
        return _in_folder(path)
    if path.name == "checkpoint" and path.is_file():
        path = _latest_checkpoint(path)
    meta = path.with_name(re.sub(r"\.(index|data-\d+-of-\d+)$", "", path.name) + ".meta")
    if not (meta.is_file() or path.is_file()):
        raise InputError(f"{path} does not exist, nor does {meta.name} beside it")
    return meta if meta.is_file() else path


def _in_bundle(folder: Path) -> Path:
    """Its frozen graph, unless it has assets, which only a SavedModel can find."""
    manifest = read_manifest(folder)
    has_assets = any(name.startswith("saved_model/assets/") for name in manifest.checksums)
    is_frozen = "pb" in manifest.formats and not has_assets
    return require_intact(folder, manifest, FILE_OF_FORMAT["pb" if is_frozen else "saved-model"])


def _in_folder(folder: Path) -> Path:
    if saved_model := _saved_model_in(folder):
        return saved_model
    if (folder / "checkpoint").is_file():
        return graph_file(folder / "checkpoint")
    versions = {int(each.name): _saved_model_in(each) for each in folder.iterdir() if each.name.isdecimal()}
    if served := [file for _, file in sorted(versions.items()) if file]:
        return served[-1]  # as TensorFlow Serving chooses
    found = sorted(folder.glob("*.meta")) or sorted(folder.glob("*.pb")) or sorted(folder.glob("*.h5"))
    if len(found) != 1:
        held = f"several graphs; name one of {abridged(file.name for file in found)}" if found else "no graph"
        raise InputError(f"{folder} holds {held}")
    return found[0]


def _saved_model_in(folder: Path) -> Path | None:
    return next((folder / name for name in SAVED_MODEL_FILES if (folder / name).is_file()), None)


def _latest_checkpoint(state: Path) -> Path:
    with as_input_error(f"cannot read {state}"):
        latest = text_format.Parse(state.read_text("utf-8"), CheckpointState()).model_checkpoint_path
        return state.with_name(PureWindowsPath(latest).name)  # the rest of the path may be another machine's
