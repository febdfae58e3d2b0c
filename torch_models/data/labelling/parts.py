"""Sort files into the training, validation and test parts, or refuse if that is in doubt."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tf_runtime.errors import InputError, abridged
from torch_models.data.files.names import PARTS, Name, data_set_of, part_of
from torch_models.data.files.tree import Files


def shared_depth(names: Collection[Name]) -> int:
    """How many leading folders all the files share."""
    first, last = min(names)[:-1], max(names)[:-1]  # whatever these two share, all between them do
    differing = (depth for depth, (ours, theirs) in enumerate(zip(first, last, strict=False)) if ours != theirs)
    return next(differing, min(len(first), len(last)))


def part_in(words: Iterable[str]) -> str | None:
    """The innermost name decides, as in train/val.tfrecords, but all that is below a test folder is for testing."""
    found = [part for word in words if (part := part_of(word))]
    return "test" if "test" in found else next(reversed(found), None)


def grouped(files: Files, parts: Mapping[Name, str | None], way_out: str) -> dict[str, list[Name]]:
    """The files of each part, or all of them under "" if none has a part."""
    groups = collections.defaultdict(list)
    for name, part in parts.items():
        groups[part or ""].append(name)
    if "" in groups and len(groups) > 1:
        part = next(part for part in groups if part)
        raise InputError(
            f"{files.describe(groups[part][0])} is of the {part} part, but nothing says which part these are of: "
            f"{abridged(map(files.describe, groups['']), 3)}. {way_out}"
        )
    return {part: groups[part] for part in ("", *PARTS) if part in groups}


def record_parts(files: Files, names: list[Name], kind: str) -> dict[str, list[Name]]:
    depth = shared_depth(names)
    way_out = "Put train, val or test in their names, move them away, or point at one part"
    parts = grouped(files, {name: part_in(name[depth:]) for name in names}, way_out)
    if kind != "gnt":  # a character means the same in every data set, but a number does not
        for members in parts.values():
            _require_one_data_set(files, {_data_set(name, depth, kind) for name in members})
    return parts


def _data_set(name: Name, depth: int, kind: str) -> Name:
    """Its folder and its name. TFRecord files below a part's folder, or of no part, are shards whatever their names."""
    places = [len(name) - 1] if kind == "idx" else [index for index in range(depth, len(name)) if part_of(name[index])]
    return (*name[: places[0]], data_set_of(name[places[0]])) if places else ()


def _require_one_data_set(files: Files, data_sets: set[Name]) -> None:
    if len(data_sets) < 2:
        return

    def path(data_set: Name) -> Path:
        folder = data_set[:-1]
        has_own_folder = sum(other[: len(folder)] == folder for other in data_sets) == 1
        return Path(files.describe(folder if has_own_folder else data_set))

    raise InputError(
        f"{files.path} holds {len(data_sets)} data sets, whose labels may mean different things. "
        f"Give one of these as the path: {abridged(map(path, sorted(data_sets)), 12)}"
    )
