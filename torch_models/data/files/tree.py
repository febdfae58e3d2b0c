"""The files below a path: a folder, an archive, a folder inside an archive, one file, or one data set of several."""

from __future__ import annotations

import functools
import gzip
import hashlib
import os
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, cast

from tf_runtime.errors import InputError, as_input_error
from tf_runtime.files import Entry, require_readable_size, walk
from tf_runtime.paths import is_litter
from torch_models.data.files import archives
from torch_models.data.files.names import Name, is_meant_by, kind_of, part_of


class Stored(NamedTuple):
    """Where a file's bytes are."""

    path: str  # of the file, or of its archive
    member: str | None = None
    size: int | None = None  # of a member


@dataclass
class _Tree:
    """Files and folders, by their names as a person would type them."""

    root: Path
    files: dict[Name, Stored]
    folders: dict[Name, Name]  # each with its name as stored

    def add(self, stored_name: Name, file: Stored | None) -> None:
        name = _as_typed(stored_name)
        if file and self.files.setdefault(name, file) is not file:
            raise self._clash(name)
        innermost = len(name) - 1 if file else len(name)
        for depth in range(innermost, 0, -1):
            if self.folders.setdefault(name[:depth], stored_name[:depth]) != stored_name[:depth]:
                raise self._clash(name[:depth])

    def _clash(self, name: Name) -> InputError:
        return InputError(
            f"{self.root.joinpath(*name)} is there twice, under names that are equal after Unicode normalisation: "
            "merge the two, or rename one"
        )


class Files:
    """An archive inside a folder is a folder too, named without its suffix."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = path  # what names are below
        self.archive_folders: set[Name] = set()
        self._tree = _Tree(path, {}, {})
        places = [path, *path.parents]
        archive = next((place for place in places if archives.SUFFIX.search(place.name) and place.is_file()), None)
        self.is_archive = archive == path
        if archive:
            self._add_from_archive(archive)
        elif path.is_dir():
            self._add_entries(list(walk(str(path))))
        else:
            self._add_neighbours()
        if not (self.names or path.exists()):
            raise InputError(f"{path} does not exist")

    @property
    def names(self) -> Collection[Name]:
        """Of every file, less what operating systems leave behind."""
        return self._tree.files.keys()

    @property
    def folders(self) -> Collection[Name]:
        return self._tree.folders.keys()

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes when any file does."""
        digest = hashlib.sha256()
        for path in dict.fromkeys(file.path for file in self._tree.files.values()):
            digest.update(ascii((os.path.abspath(path), archives.stamp(path))).encode())
        return digest.hexdigest()

    def describe(self, name: Name) -> str:
        file = self._tree.files.get(name)
        if file is None:
            return str(self.root.joinpath(*name))
        return os.path.join(file.path, file.member) if file.member else file.path

    def expansion_limit(self, name: Name) -> int:
        return archives.expansion_limit(self._tree.files[name].path)

    def read(self, names: Collection[Name]) -> Iterator[tuple[Name, IO[bytes]]]:
        """In the order that is cheapest. A name that ends in .gz is decompressed."""
        for name, opener in self._openers(names):
            with as_input_error(f"cannot read {self.describe(name)}"):
                stream = opener()
            with stream:
                is_gzipped = name[-1].lower().endswith(".gz")
                yield name, cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzipped else stream

    def read_whole(self, names: Collection[Name]) -> Iterator[tuple[Name, bytes]]:
        """If one of them is too large, none is read."""
        for name in names:
            file = self._tree.files[name]
            require_readable_size(os.path.getsize(file.path) if file.size is None else file.size, self.describe(name))
        for name, stream in self.read(names):
            with as_input_error(f"cannot read {self.describe(name)}"):
                data = stream.read()
            yield name, data

    def _openers(self, names: Collection[Name]) -> Iterator[tuple[Name, Callable[[], IO[bytes]]]]:
        archived: dict[str, dict[str, Name]] = {}
        for name in names:
            file = self._tree.files[name]
            if file.member:
                archived.setdefault(file.path, {})[file.member] = name
            else:
                yield name, functools.partial(_open, file.path)
        for archive, wanted in archived.items():
            for member in archives.members(Path(archive)):
                if member.name in wanted:
                    yield wanted[member.name], member.open

    def _add_from_archive(self, archive: Path) -> None:
        inside = _as_typed(self.path.relative_to(archive).parts)
        members = list(_members(archive))

        def below(folder: Name) -> list[tuple[Name, Stored | None]]:
            depth = len(folder)
            return [
                (name[depth:], file)
                for name, file in members
                if len(name) > depth and _as_typed(name[:depth]) == folder
            ]

        found = below(inside)
        if inside and not found:
            self.root = self.path.parent
            found = [(name, file) for name, file in below(inside[:-1]) if _is_meant(inside[-1], name[0])]
        for name, file in found:
            self._tree.add(name, file)

    def _add_neighbours(self) -> None:
        """The path names a file, or a data set among those in its folder."""
        self.root, given = self.path.parent, self.path.name
        if self.path.exists() and kind_of(given) != "idx":
            self._tree.add((given,), Stored(str(self.path)))
            return
        entries = []
        for path in sorted(self.root.iterdir()) if self.root.is_dir() else ():
            if _is_meant(given, path.name):
                entries.append(Entry((path.name,), str(path), path.is_dir()))
                inner = walk(str(path)) if path.is_dir() else ()
                entries += [entry._replace(name=(path.name, *entry.name)) for entry in inner]
        self._add_entries(entries)

    def _add_entries(self, entries: list[Entry]) -> None:
        if broken := next((entry for entry in entries if entry.problem), None):
            raise InputError(f"{broken.path} {broken.problem}; remove it")
        opened = _archives_to_open(entries)
        for entry in entries:
            if entry.name in opened:
                folder = _without_suffix(entry.name)
                self.archive_folders.add(folder)
                for name, file in _members(Path(entry.path)):
                    self._tree.add((*folder, *name), file)
            else:
                self._tree.add(entry.name, None if entry.is_folder else Stored(entry.path))


def _as_typed(name: Name) -> Name:
    """macOS stores an accent apart from its letter."""
    return tuple(unicodedata.normalize("NFC", word) for word in name)


def _open(path: str) -> IO[bytes]:
    return open(path, "rb")


def _is_meant(given: str, name: str) -> bool:
    return name == given or (not is_litter(name) and is_meant_by(given, archives.SUFFIX.sub("", name)))


def _members(archive: Path) -> Iterator[tuple[Name, Stored | None]]:
    path = str(archive)
    for member, size in archives.listing(archive):
        name = tuple(member.split("/"))
        if not any(map(is_litter, name)):
            yield name, None if size is None else Stored(path, member, size)


def _without_suffix(archive: Name) -> Name:
    return (*archive[:-1], archives.SUFFIX.sub("", archive[-1]))


def _archives_to_open(entries: list[Entry]) -> set[Name]:
    """Beside data that is unpacked, an archive is a copy or a backup, unless both are named as parts."""
    folders = {entry.name for entry in entries if entry.is_folder}
    files = [entry.name for entry in entries if not entry.is_folder]
    packed = {name for name in files if archives.SUFFIX.search(name[-1]) and _without_suffix(name) not in folders}
    unpacked = [name for name in files if kind_of(name[-1])] if packed else []
    if not unpacked:
        return packed
    if all(any(map(part_of, name)) for name in unpacked):
        return {name for name in packed if any(map(part_of, name))}
    return set()
