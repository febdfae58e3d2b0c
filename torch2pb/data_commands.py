"""`torch2pb data ...`."""

from __future__ import annotations

import collections
from argparse import Namespace

from tf_runtime.errors import say
from torch2pb.console import report
from torch2pb_host.labelled import aligned
from torch_models.data import writing
from torch_models.data.reading import Data, Selection
from torch_models.data.record import Keys
from torch_models.recipes.recipe import FOR_VIEWING, load_recipe


def _data(options: Namespace) -> Data:
    recipe = load_recipe(options.recipe) if options.recipe else FOR_VIEWING
    return Data(options.path, recipe, Selection(options.classes, Keys(options.image_key, options.label_key)))


def generate(options: Namespace) -> None:
    from torch_models.data.captchas.generating import generate_captchas

    seed = generate_captchas(options.out, options.count, options.seed)
    say(f"Wrote {options.count:,} captchas to {options.out}, with --seed {seed}")


def count(options: Namespace) -> None:
    parts = _data(options).counts()
    total = sum(parts.values(), collections.Counter())
    labels = sorted(total)
    headings = [part or "images" for part in parts]
    rows = [[f"{counts[label]:,}" for counts in parts.values()] for label in labels]
    lines = [
        name + "".join(f"{cell:>11}" for cell in row)
        for name, row in zip(aligned(["class", *labels]), [headings, *rows], strict=True)
    ]
    lines.append(f"{total.total():,} images of {len(labels):,} classes")
    fields = {
        "images": total.total(),
        "classes": {label: total[label] for label in labels},
        "parts": {part: counts for part, counts in parts.items() if part},
    }
    report(options, "\n".join(lines), fields)


def pack(options: Namespace) -> None:
    for file, written in writing.pack(_data(options), options.out, options.validation, options.seed).items():
        say(f"Wrote {written:,} images to {file}")


def unpack(options: Namespace) -> None:
    written = writing.unpack(_data(options), options.out)
    say(f"Wrote {written:,} images to {options.out}")


def show(options: Namespace) -> None:
    from torch_models.evaluation.pictures import write_sample

    write_sample(_data(options), options.out, options.count, options.seed)
    say(f"Wrote {options.out}")
