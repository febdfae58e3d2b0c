"""Label images by the tables beside them. Every image needs a row, and every row an image."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Mapping

from tf_runtime.errors import InputError, abridged
from tf_runtime.images import is_image_name
from torch_models.data.files.names import Name, is_only_a_part, part_of, suggests_labels
from torch_models.data.files.tree import Files
from torch_models.data.labelling.parts import grouped, part_in, shared_depth
from torch_models.data.labelling.table_columns import labels_of, parts_of
from torch_models.data.labelling.table_file import Row, Table, read_table
from torch_models.data.record import Keys, Label

_MOST_SPELLINGS = 7  # of one name; more matches than that are in different folders


class _Finder:
    """Finds the image that a cell names: by a path from any folder or machine, with or without its suffix."""

    def __init__(self, images: list[Name]) -> None:
        self._images = images
        self._deepest = max(map(len, images))
        self._folders = {name[-2].casefold() for name in images if len(name) > 1}
        self._by_ending: dict[int, dict[str, list[Name]]] = {}

    def matches(self, cell: str, table_folder: Name) -> list[Name]:
        path = tuple(word for word in cell.replace("\\", "/").split("/") if word not in ("", ".", ".."))
        if not path:
            return []
        beside = (*table_folder, *path)
        found = [name for name in self._ending_in(beside) if len(name) == len(beside)]
        for start in range(max(len(path) - self._deepest, 0), len(path)):
            # A folder that is here lacks the image: cats/1.png must not be taken for dogs/1.png.
            if found or (0 < start == len(path) - 1 and path[-2].casefold() in self._folders):
                break
            found = self._ending_in(path[start:])
        if 1 < len(found) <= _MOST_SPELLINGS:  # they may differ in case or suffix alone
            found = [name for name in found if name[-len(path) :] == path[-len(name) :]] or found
        return found

    def _ending_in(self, path: Name) -> list[Name]:
        length = len(path)
        if length not in self._by_ending:
            self._by_ending[length] = collections.defaultdict(list)
            for name in self._images:
                self._by_ending[length][_key(name[-length:])].append(name)
        return self._by_ending[length].get(_key(path), [])


def _key(path: Name) -> str:
    text = "/".join(path).casefold()
    return text.rpartition(".")[0] if is_image_name(text) else text


class Tables:
    """The tables among `candidates` that name images."""

    def __init__(self, files: Files, images: list[Name], candidates: list[Name], keys: Keys) -> None:
        self._files, self._images, self._keys = files, images, keys
        self._finder = _Finder(images)
        self._depth = shared_depth(images)
        self.found = dict(self._read(candidates))
        self.notes: list[str] = []
        self.labels: dict[Name, Label] = {}
        self.stated_parts: dict[Name, str] = {}
        for name, table in self.found.items():
            self._add(name, table)

    def _add(self, table_name: Name, table: Table) -> None:
        labels, parts = labels_of(table, self._keys.label), parts_of(table)
        for index, row in enumerate(table.rows):
            cell = row.cell(table.file_column)
            part = parts[index] if parts else part_of(table_name[-1])
            image = self._image(table, row, table_name[:-1], part)
            if labels and self.labels.setdefault(image, labels[index]) != labels[index]:
                both = f"{labels[index].text} here and {self.labels[image].text} elsewhere"
                raise table.error(row, f"{cell} is labelled {both}; keep one row")
            if part and self.stated_parts.setdefault(image, part) != part:
                both = f"the {part} part here and the {self.stated_parts[image]} part elsewhere"
                raise table.error(row, f"{cell} is of {both}; keep one row")

    def parts(self, labels: Mapping[Name, Label], is_selection: bool) -> dict[str, dict[Name, Label]]:
        """A table that `is_selection` need not list every image."""
        parts = {
            name: self.stated_parts.get(name) or self._part_by_folder(name, labels.get(name)) for name in self._images
        }
        self._account_for_unlabelled([name for name in self._images if name not in labels], parts, is_selection)
        way_out = "Give every image a row, with its part in a column called split"
        groups = grouped(self._files, {name: parts[name] for name in labels}, way_out)
        return {part: {name: labels[name] for name in names} for part, names in groups.items()}

    def _read(self, candidates: list[Name]) -> Iterator[tuple[Name, Table]]:
        for name, data in self._files.read_whole(candidates):
            is_image = functools.partial(self._is_image, name[:-1])
            table = read_table(data, self._files.describe(name), is_image, self._keys.image)
            if table is None:
                continue
            # A list of classes, such as "0,cat", also seems to name the image 0.png.
            is_telling = suggests_labels(name[-1]) or part_of(name[-1]) or 2 * len(table.rows) > len(self._images)
            if table.has_suffixes or is_telling:
                yield name, table

    def _is_image(self, table_folder: Name, cell: str) -> bool:
        return 0 < len(self._finder.matches(cell, table_folder)) <= 3  # one for each part, at most

    def _image(self, table: Table, row: Row, table_folder: Name, part: str | None) -> Name:
        cell = row.cell(table.file_column)
        found = self._finder.matches(cell, table_folder)
        if len(found) > 1:
            found = [name for name in found if name[: len(table_folder)] == table_folder] or found
        if len(found) > 1 and part:
            found = [name for name in found if part_in(name[:-1]) == part] or found
        if not found:
            raise table.error(row, f"there is no image {cell} in {self._files.root}; add it, or remove the row")
        if len(found) > 1:
            raise table.error(
                row, f"{cell} may be {abridged(map(self._files.describe, found), 3)}; write its whole path"
            )
        return found[0]

    def _part_by_folder(self, name: Name, label: Label | None) -> str | None:
        folders = [folder for folder in name[self._depth : -1] if label is None or folder != label.text]
        return part_in(folder for folder in folders if folder == folders[0] or is_only_a_part(folder))

    def _account_for_unlabelled(self, names: list[Name], parts: Mapping[Name, str | None], is_selection: bool) -> None:
        """A competition's test images come without labels."""
        tables = abridged((table.place for table in self.found.values()), 3)
        if not is_selection and (lacking := [name for name in names if parts[name] != "test"]):
            examples = abridged(map(self._files.describe, lacking), 3)
            raise InputError(
                f"{len(lacking):,} images have no label in {tables}: {examples}. "
                "Add their rows, or give the table as the path to read only the images that it lists"
            )
        if names:
            self.notes.append(f"Left out {len(names):,} images that have no label in {tables}")
