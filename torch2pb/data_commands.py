"""`torch2pb data ...`."""

from __future__ import annotations

import collections
import random
from argparse import Namespace
from dataclasses import replace

from tf_runtime.errors import InputError, say
from tf_runtime.preprocessing import Preprocessing
from torch2pb.console import given_options, record_keys, report
from torch2pb_host import storage
from torch_models.data import writing
from torch_models.data.reading import Data
from torch_models.evaluation.metrics import aligned
from torch_models.recipes.recipe import Recipe, load_recipe


def _data(options: Namespace) -> Data:
    recipe = load_recipe(options.recipe) if options.recipe else Recipe(Preprocessing([64, 64], "rgb", square=True))
    return Data(options.path, recipe, options.classes, keys=record_keys(options))


def generate(options: Namespace) -> None:
    from torch_models.data.captchas.generating import generate_captchas

    seed = random.randrange(2**31) if options.seed is None else options.seed
    generate_captchas(options.out, options.count, seed)
    say(f"Wrote {options.count:,} captchas to {options.out}, with --seed {seed}")


def count(options: Namespace) -> None:
    data = _data(options)
    parts = {part: collections.Counter(record.label for record in data.records(part)) for part in data.parts}
    total = dict(sorted(sum(parts.values(), collections.Counter()).items()))
    rows = [
        [part or "images" for part in parts],
        *([f"{counts[label]:,}" for counts in parts.values()] for label in total),
    ]
    lines = [
        name + "".join(f"{cell:>11}" for cell in row)
        for name, row in zip(aligned(["class", *total]), rows, strict=True)
    ]
    fields = {
        "images": sum(total.values()),
        "classes": total,
        "parts": {part: counts for part, counts in parts.items() if part},
    }
    report(options, "\n".join([*lines, f"{fields['images']:,} images of {len(total):,} classes"]), fields)


def pack(options: Namespace) -> None:
    with storage.new_folder(options.out) as folder:
        data = _data(options)
        parts = {part: data.images(part) for part in data.parts}
        if len(parts) == 1:
            share = replace(data.recipe.training, **given_options(options, "validation")).validation
            parts = dict(zip(["train", "test"], data.first_of().split(share, options.seed), strict=True))
        parts = {part: images for part, images in parts.items() if len(images)}
        writing.pack(parts, data.recipe.preprocessing, folder, options.seed)
    say("\n".join(f"Wrote {len(images):,} images to {options.out / part}.tfrecords" for part, images in parts.items()))


def unpack(options: Namespace) -> None:
    with storage.new_folder(options.out, durable=False) as folder:
        data = _data(options)
        written = sum(writing.unpack(data.records(part), folder / part) for part in data.parts)
    say(f"Wrote {written:,} images to {options.out}")


def show(options: Namespace) -> None:
    from torch_models.evaluation import pictures

    storage.require_writable(options.out)
    if options.out.exists() and not pictures.is_ours(options.out):
        raise InputError(f"{options.out} exists; choose another --out")
    data = _data(options)
    images = data.first_of("train").sample(min(options.count, 256), options.seed)
    captions = [[images.labels[target]] for target in images.targets]
    storage.write_atomically(
        options.out, pictures.grid(images.pixels(slice(None)), captions, data.recipe.preprocessing, options.path.name)
    )
    say(f"Wrote {options.out}")
