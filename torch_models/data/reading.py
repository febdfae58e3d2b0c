"""From a path to `Images`."""

from __future__ import annotations

import collections
import functools
import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_runtime.errors import InputError, abridged, note
from torch_models.data.cache import cached
from torch_models.data.cursor import Cursor
from torch_models.data.files.names import Name, is_table
from torch_models.data.files.tree import Files
from torch_models.data.formats import idx
from torch_models.data.formats.gnt import read_gnt
from torch_models.data.images import Images
from torch_models.data.labelling import numbering
from torch_models.data.labelling.catalogue import Catalogue, catalogue
from torch_models.data.labelling.labels import CHARS74K
from torch_models.data.labelling.layouts import Layout
from torch_models.data.record import Keys, Label, Record
from torch_models.recipes.recipe import Recipe


@dataclass(frozen=True)
class Selection:
    """What the user says to read from some data."""

    classes: Sequence[str] | None = None  # those to keep, in order; ["all"] keeps every class, and no empty place
    keys: Keys = Keys()

    @property
    def named_classes(self) -> list[str] | None:
        if not self.classes or list(self.classes) == ["all"]:
            return None
        return list(dict.fromkeys(CHARS74K.get(name, name) for name in self.classes))


@dataclass
class Data:
    path: Path
    recipe: Recipe
    selection: Selection = Selection()
    known: Sequence[str] = ()  # the classes of a model that the data is meant for

    def __post_init__(self) -> None:
        self.path = Path(self.path).expanduser()
        self._table = (self.path.name,) if is_table(self.path.name) and not self.path.is_dir() else None
        self._files = Files(self.path.parent if self._table else self.path)

    @functools.cached_property
    def _catalogue(self) -> Catalogue:
        layout = Layout(self._files, set(self.known), trusts_names=bool(self.selection.classes))
        return catalogue(layout, self.recipe.subfolder, self.selection.keys, self._table)

    @property
    def parts(self) -> list[str]:
        """Some of train, validation and test if the data comes split; otherwise the one part ""."""
        return list(self._catalogue.parts)

    def first_of(self, *parts: str) -> Images:
        return self.images(self.first_part_of(*parts))

    def first_part_of(self, *parts: str) -> str:
        """The first of `parts` that exists, or else the only one."""
        return next((part for part in parts if part in self.parts), self.parts[0])

    def images(self, part: str) -> Images:
        """Preprocessed, and in the ink that the recipe's clients feed."""
        wanted = self._wanted()
        names = self._catalogue.parts[part]
        request = ascii((str(self.path.resolve()), part, self.recipe.subfolder, wanted, self.selection.keys))
        labelling = hashlib.sha256(ascii(list(dict.fromkeys(names.values()))).encode()).hexdigest()
        read = functools.partial(self._selected, names, wanted)
        images, numbers = cached(request, f"{self._files.fingerprint} {labelling}", self.recipe.preprocessing, read)
        order = wanted or self._order(images.labels, numbers, part)
        return images.relabelled(order)

    def _order(self, labels: list[str], numbers: Mapping[str, int], part: str) -> list[str]:
        """The classes in the order of a model's outputs, unless the user or an existing model has decided that."""
        if set(labels) == set(self.recipe.characters):
            return list(self.recipe.characters)  # .gnt files that were unpacked
        is_for_training = part in ("", "train") or len(self.parts) == 1
        if self.selection.classes or self.known or not is_for_training:
            return labels
        if numbers:
            return numbering.in_their_places(numbers, self.recipe.characters, str(self.path))
        if displaced := numbering.first_displaced(labels):
            label, place = displaced
            note(f"Classes are in the order of their names, so {label} is output {place}; --classes sets another order")
        return labels

    def records(self, part: str) -> Iterator[Record]:
        """The images as they are stored, one by one, without the cache."""
        notes: list[str] = []
        yield from self._selected(self._catalogue.parts[part], self._wanted(), notes)
        for text in notes:
            note(text)

    def counts(self) -> dict[str, collections.Counter[str]]:
        """For each part, how many images each class has. None is decoded."""
        return {part: collections.Counter(record.label for record in self.records(part)) for part in self.parts}

    def _wanted(self) -> list[str] | None:
        if self.selection.classes:
            return self.selection.named_classes
        if self.recipe.characters and self._catalogue.kind == "gnt":
            return list(self.known or self.recipe.characters)
        return None

    def _selected(self, names: dict[Name, Label], wanted: list[str] | None, notes: list[str]) -> Iterator[Record]:
        notes += self._catalogue.notes
        keep = set(wanted or ())
        left_out = collections.Counter[str]()
        if keep and self._catalogue.kind == "images":  # so that the other files are not even opened
            left_out.update(label.text for label in names.values() if label.text not in keep)
            names = {name: label for name, label in names.items() if label.text in keep}
        numbers, is_empty = numbering.Numbering(), True
        for record in self._records(names):
            numbers.add(record)
            if keep and record.label not in keep:
                left_out[record.label] += 1
            else:
                is_empty = False
                yield record
        if is_empty and wanted and left_out:
            others = abridged(sorted(left_out))
            raise InputError(f"{self.path} holds none of the classes {abridged(wanted)}, only {others}")
        if is_empty:
            raise InputError(f"{self.path} holds no images")
        if left_out:
            notes.append(
                f"{self.path}: left out {left_out.total():,} images of {len(left_out):,} other classes; "
                "--classes all keeps them"
            )

    def _records(self, names: dict[Name, Label]) -> Iterator[Record]:
        files, kind = self._files, self._catalogue.kind
        if kind == "images":
            for name, data in files.read_whole(names):
                yield Record(data, names[name].text, files.describe(name), names[name].number)
        elif kind == "idx":
            yield from self._idx_records(names)
        else:
            from torch_models.data.formats.tfrecord_images import read_tfrecord

            for _, cursor in self._cursors(names):
                if kind == "gnt":
                    yield from read_gnt(cursor)
                else:
                    yield from read_tfrecord(cursor, self.recipe.preprocessing, self.selection.keys)

    def _cursors(self, names: Collection[Name]) -> Iterator[tuple[Name, Cursor]]:
        for name, stream in self._files.read(names):
            yield name, Cursor(stream, self._files.describe(name), self._files.expansion_limit(name))

    def _idx_records(self, names: Collection[Name]) -> Iterator[Record]:
        def key(name: Name) -> str:
            return idx.pair_key("/".join(name))

        # torchvision keeps each file both plain and gzipped, and one of them is enough.
        images = {key(name): name for name in sorted(names) if idx.IMAGES.search(name[-1])}
        labels = {key(name): name for name in sorted(names) if idx.LABELS.search(name[-1])}
        if lone := images.keys() ^ labels.keys():
            raise InputError(
                f"{self._files.describe({**images, **labels}[min(lone)])} needs its partner: "
                "give the folder that holds images and labels"
            )
        values = {key(name): idx.read_labels(cursor) for name, cursor in self._cursors(list(labels.values()))}
        for name, cursor in self._cursors(list(images.values())):
            yield from idx.read_images(cursor, values[key(name)], transposed=bool(idx.EMNIST.match(name[-1])))
