"""Write images as TFRecords, or as folders of PNG files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from tf_runtime.errors import InputError
from tf_runtime.images import open_image
from tf_runtime.parallel import chunked, map_on_all_cores
from tf_runtime.preprocessing import Preprocessing
from torch_models.data.files.names import part_of
from torch_models.data.images import Images
from torch_models.data.labelling.labels import folder_name
from torch_models.data.record import Record
from torch_models.data.tfrecord import encode


def pack(parts: Mapping[str, Images], preprocessing: Preprocessing, folder: Path, seed: int) -> None:
    """One shuffled file for each part. `label` and `image_raw` are what the fnt original read."""
    height, width, channels = preprocessing.shape
    common: dict[str, int | bytes] = {
        "height": height,
        "width": width,
        "channels": channels,
        "colour": preprocessing.colour.encode(),
    }
    labels = list(dict.fromkeys(label for images in parts.values() for label in images.labels))
    for part, own in parts.items():
        images = own.relabelled(labels, "")  # a number means the same class in every file
        with (folder / f"{part}.tfrecords").open("wb") as file:
            for index in np.random.default_rng(seed).permutation(len(images)):
                label = int(images.targets[index])
                pixels = images.pixels(index).tobytes()
                file.write(
                    encode({"label": label, "image_raw": pixels, "label_name": images.labels[label].encode(), **common})
                )


def unpack(records: Iterable[Record], folder: Path) -> int:
    """Each image keeps its own size. Gives their number."""
    places: dict[str, Path] = {}

    def jobs() -> Iterator[tuple[Record, Path]]:
        for number, record in enumerate(records):
            if record.label not in places:
                places[record.label] = folder / folder_name(record.label)
                if places[record.label].exists():
                    raise InputError(f"this file system cannot tell the class {record.label} from another")
                places[record.label].mkdir(parents=True)
            yield record, places[record.label] / f"{number:06}.png"

    count = sum(map_on_all_cores(_save, chunked(jobs(), 64)))
    named_as_parts = [label for label in places if part_of(label)]
    if len(named_as_parts) > 1:  # they would be read back as parts, not as classes
        for label in named_as_parts:
            places[label].rename(folder / folder_name(label, disguised=True))
    return count


def _save(jobs: list[tuple[Record, Path]]) -> int:
    for record, path in jobs:
        open_image(record.image, record.place).save(path, compress_level=1)
    return len(jobs)
