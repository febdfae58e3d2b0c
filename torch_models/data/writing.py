"""Write images as TFRecords, or as folders of PNG files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tf_runtime.errors import InputError
from tf_runtime.images import open_image
from tf_runtime.parallel import chunked, map_on_all_cores
from tf_runtime.preprocessing import Preprocessing
from torch2pb_host.storage import new_folder
from torch_models.data.files.names import part_of
from torch_models.data.images import Images
from torch_models.data.labelling.labels import folder_name
from torch_models.data.reading import Data
from torch_models.data.record import Record
from torch_models.data.tfrecord import encoder


def pack(data: Data, out: Path, test_share: float | None, seed: int) -> dict[Path, int]:
    """Writes one shuffled file for each part, and gives their sizes. Data in one part is split in two."""
    with new_folder(out) as folder:
        parts = _parts_to_pack(data, test_share, seed)
        labels = list(dict.fromkeys(label for images in parts.values() for label in images.labels))
        for part, images in parts.items():
            shuffled = images.relabelled(labels).sample(len(images), seed)  # a number is one class in every file
            with (folder / f"{part}.tfrecords").open("wb") as file:
                file.writelines(_examples(shuffled, data.recipe.preprocessing))
    return {out / f"{part}.tfrecords": len(images) for part, images in parts.items()}


def _parts_to_pack(data: Data, test_share: float | None, seed: int) -> dict[str, Images]:
    if len(data.parts) > 1:
        return {part: data.images(part) for part in data.parts}
    settings = data.recipe.training
    if test_share is not None:
        settings = replace(settings, validation=test_share)  # which checks it
    training, test = data.first_of().split(settings.validation, seed)
    return {"train": training, "test": test} if len(test) else {"train": training}


def _examples(images: Images, preprocessing: Preprocessing) -> Iterator[bytes]:
    """`label` and `image_raw` are what the fnt original read."""
    height, width, channels = preprocessing.shape
    shared: dict[str, int | bytes] = {"height": height, "width": width, "channels": channels}
    shared["colour"] = preprocessing.colour.encode()
    encoders = [
        encoder({"label": target, "image_raw": b"", "label_name": label.encode(), **shared}, varying="image_raw")
        for target, label in enumerate(images.labels)
    ]
    for row, target in zip(images.rows.tolist(), images.targets.tolist(), strict=True):
        yield encoders[target](images.store[row].tobytes())


def unpack(data: Data, out: Path) -> int:
    """Writes class folders, in which each image keeps its own size. Gives the number of images."""
    with new_folder(out, durable=False) as folder:
        return sum(_unpack_part(data.records(part), folder / part) for part in data.parts)


def _unpack_part(records: Iterable[Record], folder: Path) -> int:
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
