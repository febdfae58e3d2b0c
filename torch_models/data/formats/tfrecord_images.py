"""Find the image and the label among the features of each tf.train.Example."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tf_runtime.errors import InputError
from tf_runtime.images import has_image_header
from tf_runtime.preprocessing import Preprocessing
from torch_models.data.cursor import Cursor
from torch_models.data.formats.raw_pixels import Encoding, PixelError, Raw, fits_some_type
from torch_models.data.record import Keys, Label, Record
from torch_models.data.tfrecord import Features, examples

# For each role, the keys that people use, most telling first. A prefix such as "image/" or "train/" is allowed.
_KEYS = {
    "image": ["image_raw", "img_raw", "encoded", "image", "img", "images", "raw", "data", "pixels", "x"],
    "label": ["label", "labels", "class", "class_id", "target", "y"],
    "name": ["label_name", "class_name", "text"],
    "height": ["height", "rows", "h"],
    "width": ["width", "cols", "w"],
    "channels": ["channels", "depth"],
    "shape": ["shape", "image_shape", "img_shape"],
    "colour": ["colour"],
}
_LABEL_WORD = re.compile("lab|class|cls|digit|char|categ|target", re.IGNORECASE)
_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF|BM|II\*\0|MM\0\*|P[1-6]\s|....ftyp", re.DOTALL)
_SAMPLE_RECORDS, _SAMPLE_BYTES = 256, 4 << 20  # from which the encoding of raw pixels is derived


class _Example(NamedTuple):
    image: bytes | Raw  # an encoded file, or pixels
    label: Label
    is_bgr: bool
    place: str


def read_tfrecord(cursor: Cursor, preprocessing: Preprocessing, keys: Keys) -> Iterator[Record]:
    usual_size = preprocessing.shape[:2]
    stream = _examples(cursor, preprocessing, keys)
    encoding = None
    for first in stream:
        batch = [first]
        if isinstance(first.image, Raw) and encoding is None:
            batch += _sample(stream)
            with _reading(cursor.name):
                encoding = Encoding.of([each.image for each in batch if isinstance(each.image, Raw)], usual_size)
        for example in batch:
            yield Record(_image(example, encoding, usual_size), example.label.text, example.place, example.label.number)


@contextlib.contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except PixelError as error:
        raise InputError(f"cannot read {place}: {error}") from None


def _sample(stream: Iterator[_Example]) -> list[_Example]:
    sample, size = [], 0
    for example in stream:
        sample.append(example)
        size += len(example.image.data if isinstance(example.image, Raw) else example.image)
        if len(sample) == _SAMPLE_RECORDS or size > _SAMPLE_BYTES:
            break
    return sample


def _image(example: _Example, encoding: Encoding | None, usual_size: tuple[int, int]) -> bytes | np.ndarray:
    if isinstance(example.image, bytes):
        return example.image
    assert encoding
    with _reading(example.place):
        pixels = encoding.pixels(example.image, usual_size)
    return pixels[..., ::-1] if example.is_bgr and pixels.shape[2] == 3 else pixels


def _examples(cursor: Cursor, preprocessing: Preprocessing, keys: Keys) -> Iterator[_Example]:
    named = {role: key for role, key in keys._asdict().items() if key}
    for number, features in enumerate(examples(cursor)):
        kinds = tuple((key, type(values[0]).__name__) for key, values in features.items() if values)
        roles = _roles(kinds) | named
        if keys.label:  # that feature alone is the label
            roles.pop("name", None)
        found = {role: features[key] for role, key in roles.items() if features.get(key)}
        for role in ("image", "label"):
            values = found.get(role, [])
            is_list_of_pixels = role == "image" and len(values) > 1 and not isinstance(values[0], bytes)
            if len(values) != 1 and not is_list_of_pixels:
                listed = ", ".join(sorted(features))
                raise cursor.error(f"no single {role} among the keys {listed}; --{role}-key names it")
        [colour, *_] = found.get("colour", [preprocessing.colour.encode()])
        image = _stored_image(found, preprocessing.shape[:2], cursor)
        yield _Example(image, _label(found, cursor), colour == b"bgr", cursor.place_of_record(number))


@functools.lru_cache
def _roles(kinds: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """The key for each role, given each feature's key and the type of its values."""
    longest_first = sorted((key for key, _ in kinds), key=len, reverse=True)
    endings = {key.lower().rpartition("/")[2]: key for key in longest_first}
    roles = {role: endings[word] for role, words in _KEYS.items() for word in reversed(words) if word in endings}
    left = [(key, kind) for key, kind in kinds if key not in roles.values()]
    could_be = {
        "image": [key for key, kind in left if kind == "bytes"],
        "label": [key for key, kind in left if kind == "int" and _LABEL_WORD.search(key)],
    }
    return {role: keys[0] for role, keys in could_be.items() if len(keys) == 1} | roles


def _label(found: Features, cursor: Cursor) -> Label:
    value = found["label"][0]
    if isinstance(value, float) and not value.is_integer():
        raise cursor.error(f"the label {value} is not a class")
    number = None if isinstance(value, bytes) else int(value)
    names = [name for name in [*found.get("name", []), value] if isinstance(name, bytes) and name]
    if number is not None and not names:
        return Label(str(number), number)
    name = names[0] if names else b""
    text = name.decode(errors="replace")
    is_packed_number = "name" not in found and re.search(r"[\x00-\x1f]", text)
    if not text or text.encode() != name or is_packed_number:
        raise cursor.error("the label is raw bytes, not a number or text")
    return Label(text, number)


def _stored_image(found: Features, usual_size: tuple[int, int], cursor: Cursor) -> bytes | Raw:
    def integers(*roles: str) -> list[int]:
        return [value for role in roles for value in found.get(role, ()) if isinstance(value, int)]

    shape = integers("shape") or integers("height", "width")
    size = (shape[0], shape[1]) if len(shape) >= 2 else None
    channels = next(iter(shape[2:] or integers("channels")), None)
    data = found["image"][0]
    if not isinstance(data, bytes):
        if len(found["image"]) == 1:
            raise cursor.error("the image is one number")
        return Raw(np.array(found["image"]), size, channels)
    raw = Raw(data, size, channels)
    # Pixels can begin like a file by chance, but then the rest of the header makes no sense.
    is_file = _SIGNATURE.match(data) and (not fits_some_type(raw, usual_size) or has_image_header(data))
    return data if is_file else raw
