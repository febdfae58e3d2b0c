"""Tell what kind of data some files are, which part each belongs to, and how each image is labelled."""

from __future__ import annotations

import collections
from dataclasses import dataclass

from tf_runtime.errors import InputError, abridged
from torch_models.data.files.names import Name, is_table, kind_of
from torch_models.data.files.tree import Files
from torch_models.data.labelling.labels import CHARS74K
from torch_models.data.labelling.layouts import Layout
from torch_models.data.labelling.parts import record_parts
from torch_models.data.labelling.tables import Tables
from torch_models.data.record import Keys, Label

_IN_THE_FILE = Label("")  # a record file holds its own labels


@dataclass
class Catalogue:
    kind: str  # images, gnt, idx or tfrecord
    parts: dict[str, dict[Name, Label]]  # train, validation and test, or "" alone; each file, and an image's label
    notes: list[str]


def catalogue(layout: Layout, subfolder: str | None, keys: Keys, table: Name | None) -> Catalogue:
    """`subfolder` chooses among Chars74K's trees. With a `table`, the data is the images that it lists."""
    files = layout.files
    by_kind = collections.defaultdict(list)
    for name in files.names:
        by_kind[kind_of(name[-1])].append(name)
    others = by_kind.pop(None, [])
    if table:
        return _from_one_table(layout, by_kind["images"], table, keys)
    if not by_kind and others == [(files.path.name,)] and files.path.is_file():
        by_kind["tfrecord"], others = others, []  # the one format with no usual suffix
    if not by_kind:
        raise InputError(f"{files.path} holds no images, .gnt, IDX or TFRecord files")
    if len(by_kind) > 1:
        kinds = " and ".join(f"{kind} ({'/'.join(names[0])})" for kind, names in by_kind.items())
        raise InputError(f"{files.path} holds both {kinds}; point at one kind")
    [(kind, names)] = by_kind.items()
    assert kind
    if kind != "images":
        parts = {part: dict.fromkeys(own, _IN_THE_FILE) for part, own in record_parts(files, names, kind).items()}
        return Catalogue(kind, parts, _unread(files, others))
    if subfolder and any(subfolder in name[:-2] and name[-2] in CHARS74K for name in names):
        names = [name for name in names if subfolder in name[:-2]]
    # A competition's sample submission lists the test images with made-up labels.
    candidates = [name for name in others if is_table(name[-1]) and "submission" not in name[-1].lower()]
    tables = Tables(files, names, candidates, keys)
    parts = _image_parts(layout, names, tables, is_selection=False)
    return Catalogue(kind, parts, tables.notes + _unread(files, [name for name in others if name not in tables.found]))


def _from_one_table(layout: Layout, images: list[Name], table: Name, keys: Keys) -> Catalogue:
    files = layout.files
    if table not in files.names:
        raise InputError(f"{files.describe(table)} does not exist")
    tables = Tables(files, images, [table], keys) if images else None
    if not (tables and tables.labels):
        raise InputError(f"{files.describe(table)} does not list images in {files.path} and their labels")
    return Catalogue("images", _image_parts(layout, images, tables, is_selection=True), tables.notes)


def _image_parts(layout: Layout, names: list[Name], tables: Tables, is_selection: bool) -> dict[str, dict[Name, Label]]:
    """Tables win over names. Lists without labels, such as test.txt, still say which part an image is of."""
    if tables.labels:
        return tables.parts(tables.labels, is_selection)
    parts = layout.parts(names)
    if not tables.stated_parts:
        return parts
    return tables.parts({name: label for labels in parts.values() for name, label in labels.items()}, is_selection)


def _unread(files: Files, names: list[Name]) -> list[str]:
    return [f"{files.path}: not read, being of another kind: {abridged(map('/'.join, names), 4)}"] if names else []
