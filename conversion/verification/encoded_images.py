"""Prove that a SavedModel prepares image files as the bundle's preprocessing does."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from conversion.request import Evidence
from conversion.verification.verdicts import replayed
from conversion.writers.bundle import Bundle, Proof
from tf_runtime.arrays import string_array
from tf_runtime.child import TensorFlow
from tf_runtime.images import EXIF_ORIENTATION
from tf_runtime.manifest import Manifest
from tf_runtime.replay import require_passed
from tf_runtime.vectors import ENCODED, Case

_REAL_IMAGES = 48
# Of the network's height and width: the same, smaller, far larger, and one axis each way.
_SCALES = [(1, 1), (0.6, 0.7), (2.3, 1.7), (0.8, 1.9), (3.1, 0.5)]
_KINDS = [
    "colour PNG",
    "colour JPEG",
    "grey PNG",
    "grey JPEG",
    "palette PNG",
    "dark drawing",
    "light drawing",
    "turned",
]


def prove_encoded_images(proof: Proof, bundle: Bundle, evidence: Evidence, runtimes: Sequence[TensorFlow]) -> Proof:
    """Adds to the `proof` of the network."""
    manifest = bundle.manifest
    if not (evidence.verify and manifest.contract.encoded_images):
        return proof
    assert manifest.preprocessing
    generated = [_case("generated image files", _patterns(), manifest)]
    held_out = list(evidence.images.held_out[:_REAL_IMAGES]) if evidence.images else []
    pictures = [manifest.preprocessing.viewable(pixels) for pixels in held_out]
    real = [_case("real image files", pictures, manifest)] if pictures else []

    by_runtime = replayed(bundle.folder, generated + real, runtimes)
    passed = require_passed([verdict for own in by_runtime.values() for verdict in own])
    levels = {(verdict.tensorflow, verdict.format): verdict.grey_levels for verdict in passed}
    verdicts = [replace(each, grey_levels=levels.get((each.tensorflow, each.format))) for each in proof.verdicts]
    return Proof(verdicts, [*proof.cases, *generated, *(real if evidence.keep_data else [])], proof.tried)


def _case(name: str, pictures: Sequence[Image.Image], manifest: Manifest) -> Case:
    contract, preprocessing = manifest.contract, manifest.preprocessing
    assert contract.encoded_images and preprocessing
    files = list(_files(pictures, *preprocessing.inner_size))
    prepared = preprocessing.tensor(np.stack([preprocessing.pixels(file) for file in files]), contract.image)
    inputs = {contract.encoded_images.files.name: string_array(files, [len(files)])}
    return Case(name, inputs, {contract.image.name: prepared}, ENCODED)


def _patterns() -> list[Image.Image]:
    """Blocks of colour. Their sharp edges show a wrong filter, or a shift of a fraction of a pixel."""
    random = np.random.default_rng(0)
    return [Image.fromarray(random.integers(256, size=[13, 11, 3], dtype=np.uint8)) for _ in _KINDS]


def _files(pictures: Sequence[Image.Image], height: int, width: int) -> Iterator[bytes]:
    """A run keeps only the pixels of its images, so files are made of those, at other sizes and in every encoding."""
    for picture, (down, across), kind in zip(pictures, itertools.cycle(_SCALES), itertools.cycle(_KINDS)):
        size = max(round(width * across), 1), max(round(height * down), 1)
        yield _encoded(picture.convert("RGB").resize(size, Image.Resampling.NEAREST), kind)


def _encoded(image: Image.Image, kind: str) -> bytes:
    file, exif = io.BytesIO(), Image.Exif()
    if kind.startswith(("grey", "palette")):
        image = image.convert("L" if kind.startswith("grey") else "P")
    elif kind.endswith("drawing"):
        opacity = ImageOps.invert(image.convert("L"))
        image = Image.new("RGB", image.size, "navy" if kind.startswith("dark") else "ivory")
        image.putalpha(opacity)
    elif kind == "turned":
        exif[EXIF_ORIENTATION] = 6
    image.save(file, "JPEG" if kind.endswith(("JPEG", "turned")) else "PNG", exif=exif if exif else b"")
    return file.getvalue()
