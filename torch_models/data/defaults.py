"""The data that a recipe gets when none is given."""

from __future__ import annotations

import hashlib
from pathlib import Path

from tf_runtime.errors import InputError, as_input_error, note
from torch2pb_host.storage import cache_folder, locked, write_atomically
from torch_models.recipes.recipe import Recipe

CAPTCHAS = 50_000
MNIST_MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"  # PyTorch's own
MNIST_MD5 = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
_NO_MNIST = "cannot download MNIST; give its folder with --data"


def default_data(recipe: Recipe) -> Path:
    if recipe.default_data is None:
        raise InputError(f"{recipe.name} has no data of its own: give some with --data")
    folder = cache_folder() / recipe.default_data
    with locked(folder.with_suffix(".fetch"), wait=True):
        if recipe.default_data == "mnist":
            return _download_mnist(folder / "MNIST" / "raw")
        if not folder.exists():
            from torch_models.data.captchas.generating import generate_captchas

            note(f"Generating {CAPTCHAS:,} captchas in {folder}")
            generate_captchas(folder, CAPTCHAS, seed=-1)  # no --seed gives these, so generated ones are always fresh
    return folder


def _download_mnist(folder: Path) -> Path:
    from urllib.request import urlopen

    folder.mkdir(parents=True, exist_ok=True)
    for name, digest in MNIST_MD5.items():
        if _is_intact(folder / name, digest):
            continue
        note(f"Downloading {MNIST_MIRROR}{name}")
        with as_input_error(_NO_MNIST), urlopen(MNIST_MIRROR + name, timeout=60) as response:
            data = response.read()
        write_atomically(folder / name, data)
        if not _is_intact(folder / name, digest):
            raise InputError(f"{_NO_MNIST}: {name} arrived damaged")
    return folder


def _is_intact(path: Path, digest: str) -> bool:
    return path.exists() and hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() == digest
