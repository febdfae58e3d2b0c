"""Decode once, on all cores, into a memory-mapped file in the user's cache folder."""

from __future__ import annotations

import array
import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import PIL
from PIL import ImageOps
from tqdm import tqdm

from tf_runtime.errors import InputError, abridged, as_input_error, note
from tf_runtime.images import open_image
from tf_runtime.parallel import map_on_all_cores
from tf_runtime.preprocessing import Preprocessing
from tf_runtime.vectors import read_arrays
from torch2pb_host.disks import CannotWrite
from torch2pb_host.storage import locked, staged_folder
from torch_models.data import ink
from torch_models.data.cache_entries import entry_path
from torch_models.data.images import Images, digest_of
from torch_models.data.places import StoredPlaces, stored_place
from torch_models.data.record import Record

_VERSION = 3  # raise it when decoding changes, or what an entry holds
_CHUNK_RECORDS, _CHUNK_BYTES = 512, 4 << 20
_UNUSABLE = (InputError, OSError, ValueError, KeyError)  # what a missing, stale or damaged entry raises
Reader = Callable[[list[str]], Iterable[Record]]  # it may add notes for the user to the list
_Chunk = list[tuple[bytes | np.ndarray, str]]  # images, each with its place


class Entry(NamedTuple):
    images: Images
    numbers: dict[str, int]  # of the classes, if the data has one for each


class _Contents(NamedTuple):
    """All that is known of the images in a file of pixels, in that file's order."""

    labels: list[str]
    numbers: dict[str, int]
    targets: np.ndarray
    digests: np.ndarray
    inks: np.ndarray
    notes: list[str]


class _Decoded(NamedTuple):
    pixels: list[bytes]
    digests: bytes
    inks: bytes
    problems: list[str]


def cached(request: str, fingerprint: str, preprocessing: Preprocessing, read: Reader) -> Entry:
    """There is one entry for each `request`. It is replaced when the files' `fingerprint` changes."""
    folder, stamp = entry_path("images", (request, preprocessing)), f"{_VERSION} {PIL.__version__} {fingerprint}"
    try:
        with locked(folder, wait=True):
            with contextlib.suppress(*_UNUSABLE):
                return _open(folder, stamp, preprocessing)
            with staged_folder(folder) as staging:
                _write(staging, stamp, preprocessing, read)
            return _open(folder, stamp, preprocessing)
    except CannotWrite:
        with contextlib.suppress(*_UNUSABLE):  # a read-only cache cannot be locked, but it serves what it has
            return _open(folder, stamp, preprocessing)
        raise


def _open(folder: Path, stamp: str, preprocessing: Preprocessing) -> Entry:
    index = json.loads((folder / "index.json").read_bytes())
    if index["stamp"] != stamp:
        raise KeyError(stamp)
    arrays = read_arrays(folder / "rows.npz")
    store = np.memmap(folder / "pixels", np.uint8, "r", shape=(len(arrays["rows"]), *preprocessing.shape))
    for text in index["notes"]:
        note(text)
    places = StoredPlaces(folder / "places", index["working_folder"])
    images = Images(np.asarray(store), arrays["digests"], arrays["rows"], arrays["targets"], index["labels"], places)
    return Entry(images, index["numbers"])


def _write(folder: Path, stamp: str, preprocessing: Preprocessing, read: Reader) -> None:
    contents = _write_images(folder, preprocessing, read, invert=False)
    fed = preprocessing.ink
    if fed and ink.needs_inverting(contents.inks, contents.targets, contents.labels, fed):
        contents = _write_images(folder, preprocessing, read, invert=True)  # anew, so padding stays white
        contents.notes.append(f"Inverted the images: their ink is {ink.OPPOSITE[fed]}, and clients feed {fed} ink")
    rows = np.lexsort([contents.digests, contents.targets])  # by content, so that a folder and its archive train alike
    np.savez(folder / "rows.npz", rows=rows, targets=contents.targets[rows], digests=contents.digests)
    index = {"stamp": stamp, "labels": contents.labels, "numbers": contents.numbers, "notes": contents.notes}
    (folder / "index.json").write_text(json.dumps({**index, "working_folder": os.getcwd()}))


def _write_images(folder: Path, preprocessing: Preprocessing, read: Reader, invert: bool) -> _Contents:
    notes: list[str] = []
    problems: list[str] = []
    found: dict[tuple[float, str], int] = {}  # each class's number and name, in order of appearance
    appearances, digests, inks = array.array("q"), bytearray(), bytearray()

    def chunks(places_file: IO[bytes]) -> Iterator[_Chunk]:
        chunk, size = [], 0
        for image, label, place, number in read(notes):
            appearances.append(found.setdefault((np.inf if number is None else number, label), len(found)))
            chunk.append((image, place))
            places_file.write(stored_place(place))
            size += len(image) if isinstance(image, bytes) else image.size
            if len(chunk) == _CHUNK_RECORDS or size > _CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
        yield chunk

    with (
        (folder / "pixels").open("wb") as file,
        (folder / "places").open("wb") as places_file,
        tqdm(desc="decoding", unit=" images", disable=None, leave=False) as bar,
    ):
        for decoded in map_on_all_cores(functools.partial(_decode, preprocessing, invert), chunks(places_file)):
            file.writelines(decoded.pixels)
            digests += decoded.digests
            inks += decoded.inks
            problems += decoded.problems
            bar.update(len(decoded.pixels))
    if problems:
        raise InputError(abridged(problems, 5))
    labels = list(dict.fromkeys(label for _, label in sorted(found)))
    with as_input_error("a class's name is not UTF-8"):
        "".join(labels).encode()
    places = {label: index for index, label in enumerate(labels)}
    targets = np.array([places[label] for _, label in found])[np.asarray(appearances)]
    are_numbered = all(number != np.inf for number, _ in found)
    numbers = {label: int(number) for number, label in found} if are_numbered else {}
    return _Contents(labels, numbers, targets, np.frombuffer(digests, np.uint64), np.frombuffer(inks, np.int8), notes)


def _decode(preprocessing: Preprocessing, invert: bool, chunk: _Chunk) -> _Decoded:
    if (stack := _already_fitted(preprocessing, chunk)) is not None:
        return _decode_stack(preprocessing, invert, stack)
    own_ink = ink.OPPOSITE[preprocessing.ink] if preprocessing.ink and invert else preprocessing.ink
    pixels, thumbnails, problems = [], [], []
    for source, place in chunk:
        try:
            image = open_image(source, place, own_ink)
            pixels.append(preprocessing.fitted(ImageOps.invert(image) if invert else image).tobytes())
        except InputError as error:
            problems.append(str(error))
            continue
        if preprocessing.ink and not invert:
            thumbnails.append(ink.thumbnail(image))
    digests = b"".join(map(digest_of, pixels))
    return _Decoded(pixels, digests, ink.inks(thumbnails).tobytes(), problems)


def _already_fitted(preprocessing: Preprocessing, chunk: _Chunk) -> np.ndarray | None:
    """The [N,H,W] pixels of grey records that preprocessing would not change, as MNIST's and packed ones are."""
    height, width, channels = preprocessing.shape
    if channels != 1 or preprocessing.border or (preprocessing.square and height != width):
        return None
    shapes = (height, width), (height, width, 1)
    fitting = [image for image, _ in chunk if isinstance(image, np.ndarray) and image.shape in shapes]
    if not chunk or len(fitting) < len(chunk):
        return None
    return np.array([image.reshape(height, width) for image in fitting])


def _decode_stack(preprocessing: Preprocessing, invert: bool, stack: np.ndarray) -> _Decoded:
    """For small images, opening each in Pillow would be most of the work."""
    pixels = [image.tobytes() for image in (255 - stack if invert else stack)]
    thumbnails = [ink.thumbnails_of_stack(stack)] if preprocessing.ink and not invert else []
    return _Decoded(pixels, b"".join(map(digest_of, pixels)), ink.inks(thumbnails).tobytes(), [])
