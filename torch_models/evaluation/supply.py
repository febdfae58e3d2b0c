"""Test images one by one, for graphs that may take a file's own bytes, which the cache does not have."""

from __future__ import annotations

import collections
import contextlib
import functools
import io
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageOps

from tf_runtime.errors import InputError, abridged, note
from tf_runtime.images import image_files, is_image_name, open_image, read_image_file
from tf_runtime.manifest import MANIFEST, read_manifest
from tf_runtime.parallel import chunked, map_on_all_cores
from tf_runtime.preprocessing import Preprocessing
from torch2pb_host.labelled import LabelledImage
from torch_models.data import ink
from torch_models.data.images import Images
from torch_models.data.reading import Data, Selection
from torch_models.data.record import Record
from torch_models.evaluation.origins import trained_on_by
from torch_models.recipes.recipe import Recipe, built_in_names, load_recipe

_CHUNK, _SURVEYED = 128, 500


class _Survey(NamedTuple):
    classes: list[str]
    sample: list[Record]  # of the known classes


def recipe_for(bundles: Sequence[Path], preprocessing: Preprocessing) -> Recipe:
    """A built-in recipe knows which part of some data is meant."""
    names = [name for bundle in bundles if (name := read_manifest(bundle).recipe) in built_in_names() and name]
    return replace(load_recipe(names[0]), preprocessing=preprocessing) if names else Recipe(preprocessing)


class Supply:
    """An `ImageSupply` of the test part of some data, less the images that any of `models` trained on."""

    def __init__(self, path: Path, selection: Selection, models: Sequence[Path]) -> None:
        self._path, self._selection = path, selection
        self._bundles = [model for model in models if (model / MANIFEST).is_file()]
        self._trained_on = list(filter(None, map(trained_on_by, self._bundles)))
        self._surveys: dict[tuple[str, ...], _Survey] = {}

    def has_labels(self) -> bool:
        """Only a folder of nothing but images may lack them. Any other data is then refused, when it is read."""
        if not (self._path.is_dir() and all(is_image_name(file.name) for file in self._path.glob("[!.]*"))):
            return not is_image_name(self._path.name)
        try:
            return bool(self._data(Preprocessing([1, 1]), ()).parts)
        except InputError:
            return False

    def classes(self, preprocessing: Preprocessing, known: Sequence[str]) -> list[str]:
        return self._survey(preprocessing, known).classes

    def sample(self, preprocessing: Preprocessing, known: Sequence[str], count: int) -> list[LabelledImage]:
        records = self._survey(preprocessing, known).sample[:count]
        if not records:
            raise self._no_known_class(self.classes(preprocessing, known), known)
        return _prepared(preprocessing, self._needs_inverting(preprocessing, known), records)[0]

    def labelled(self, preprocessing: Preprocessing, known: Sequence[str]) -> Iterator[LabelledImage]:
        if invert := self._needs_inverting(preprocessing, known):
            note(f"Inverted the images, since clients feed {preprocessing.ink} ink")
        others, learnt, scored = collections.Counter[str](), 0, 0
        records = _of_classes(self._records(preprocessing, known), known, others)
        for images, decoded in _decoded(records, preprocessing, invert):
            is_learnt = np.any([np.zeros(len(images)), *(each.among(decoded) for each in self._trained_on)], axis=0)
            learnt, scored = learnt + is_learnt.sum(), scored + (~is_learnt).sum()
            yield from (image for image, was_seen in zip(images, is_learnt, strict=True) if not was_seen)
        if learnt and not scored:
            raise InputError(f"the model trained on every one of these images of {self._path}: score it on new ones")
        if not scored:
            raise self._no_known_class(list(others), known)
        if others:
            note(f"Left out {others.total():,} images of classes that the model does not have: {abridged(others)}")
        if learnt:
            note(f"Left out {learnt:,} images that the model trained on")

    def unlabelled(self, preprocessing: Preprocessing) -> Iterator[LabelledImage]:
        records: Iterable[Record]
        if is_image_name(self._path.name) or any(is_image_name(file.name) for file in self._path.rglob("*")):
            records = (Record(read_image_file(file, file), "", file) for file in image_files(str(self._path)))
        else:
            records = self._records(preprocessing, ())
        for images, _ in _decoded(records, preprocessing, invert=False):
            yield from images

    def _data(self, preprocessing: Preprocessing, known: Sequence[str]) -> Data:
        return Data(self._path, recipe_for(self._bundles, preprocessing), self._selection, known)

    def _records(self, preprocessing: Preprocessing, known: Sequence[str]) -> Iterator[Record]:
        data = self._data(preprocessing, known)
        return data.records(data.first_part_of("test", "validation"))

    def _survey(self, preprocessing: Preprocessing, known: Sequence[str]) -> _Survey:
        """One pass that decodes nothing, and draws its sample as a reservoir does."""
        if tuple(known) not in self._surveys:
            others, classes, chance = collections.Counter[str](), set(), random.Random(0)
            sample: list[Record] = []
            with contextlib.redirect_stderr(io.StringIO()):  # the pass that is scored gives the same notes
                for seen, record in enumerate(_of_classes(self._records(preprocessing, known), known, others)):
                    classes.add(record.label)
                    if seen < _SURVEYED:
                        sample.append(record)
                    elif (place := chance.randrange(seen + 1)) < _SURVEYED:
                        sample[place] = record
            self._surveys[tuple(known)] = _Survey(sorted({*classes, *others}), sample)
        return self._surveys[tuple(known)]

    def _needs_inverting(self, preprocessing: Preprocessing, known: Sequence[str]) -> bool:
        if not preprocessing.ink or not (sample := self._survey(preprocessing, known).sample):
            return False
        found = ink.inks([ink.thumbnail(open_image(each.image, each.place, preprocessing.ink)) for each in sample])
        labels, targets = np.unique([each.label for each in sample], return_inverse=True)
        return ink.needs_inverting(found, targets, labels.tolist(), preprocessing.ink)

    def _no_known_class(self, classes: Sequence[str], known: Sequence[str]) -> InputError:
        return InputError(f"the model has none of the classes {abridged(classes)}; its classes are {abridged(known)}")


def _of_classes(records: Iterable[Record], known: Sequence[str], others: collections.Counter[str]) -> Iterator[Record]:
    """Counts those that it leaves out in `others`."""
    kept = set(known)
    for record in records:
        if kept and record.label not in kept:
            others[record.label] += 1
        else:
            yield record


def _decoded(
    records: Iterable[Record], preprocessing: Preprocessing, invert: bool
) -> Iterator[tuple[list[LabelledImage], Images]]:
    return map_on_all_cores(functools.partial(_prepared, preprocessing, invert), chunked(records, _CHUNK))


def _prepared(preprocessing: Preprocessing, invert: bool, records: list[Record]) -> tuple[list[LabelledImage], Images]:
    """Also as the pixels that training would have seen, by which a run knows its own images."""
    own_ink = ink.OPPOSITE[preprocessing.ink] if preprocessing.ink and invert else preprocessing.ink
    images, all_pixels = [], []
    for source, label, place, _ in records:
        image = open_image(source, place, own_ink)
        image = ImageOps.invert(image) if invert else image
        all_pixels.append(preprocessing.fitted(image))
        prepared = preprocessing.file(image if invert else source, image) if preprocessing.encoded else all_pixels[-1]
        images.append(LabelledImage(prepared, label, place))
    return images, Images.in_memory(np.stack(all_pixels))
