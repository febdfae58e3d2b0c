"""Generate the one-digit captchas that captcha28 reads."""

from __future__ import annotations

import functools
import io
import random
from pathlib import Path

from tqdm import tqdm

from tf_runtime.parallel import map_on_all_cores
from torch2pb_host.storage import new_folder
from torch_models.data.captchas.drawing import Artist

_CHUNK = 250


def generate_captchas(out: Path, count: int, seed: int | None = 0) -> int:
    """Writes image{i}_{label}.jpg. The same seed gives the same files; None picks a new one. Gives the seed."""
    if seed is None:
        seed = random.randrange(2**31)
    chunks = [range(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK)]
    with (
        new_folder(out, durable=False) as folder,
        tqdm(total=count, desc="generating", disable=None, leave=False) as bar,
    ):
        for done in map_on_all_cores(functools.partial(_draw, folder, seed), chunks):
            bar.update(done)
    return seed


def _draw(folder: Path, seed: int, numbers: range) -> int:
    source = random.Random(f"{seed} {numbers.start}")
    artist = Artist(source)
    for number in numbers:
        label = str(source.randrange(10))
        file = io.BytesIO()  # given a path, Pillow does not notice that a full disk has cut a JPEG short
        artist.draw(label).save(file, "JPEG")
        (folder / f"image{number}_{label}.jpg").write_bytes(file.getvalue())
    return len(numbers)
