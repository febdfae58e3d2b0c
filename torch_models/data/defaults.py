"""The data that a recipe gets when none is given."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

from tf_runtime.errors import InputError, as_input_error, note
from torch2pb_host.storage import cache_folder, locked
from torch_models.recipes.recipe import Recipe

CAPTCHAS = 50_000


def default_data(recipe: Recipe) -> Path:
    if recipe.default_data is None:
        raise InputError(f"{recipe.name} has no data of its own: give some with --data")
    folder = cache_folder() / recipe.default_data
    with locked(folder.with_suffix(".fetch"), wait=True):
        if recipe.default_data == "mnist":
            from torchvision.datasets import MNIST

            with (
                as_input_error("cannot download MNIST; give its folder with --data"),
                contextlib.redirect_stdout(sys.stderr),
            ):
                return Path(MNIST(str(folder), download=True).raw_folder)
        if not folder.exists():
            from torch_models.data.captchas.generating import generate_captchas

            note(f"Generating {CAPTCHAS:,} captchas in {folder}")
            generate_captchas(folder, CAPTCHAS, seed=-1)  # no --seed gives these, so generated ones are always fresh
    return folder
