"""Small data sets, and ways to call the product."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tf_runtime.child import TensorFlow
from tf_runtime.memory import KEEP_FREED_MEMORY
from torch2pb.cli import main

ROOT = Path(__file__).parents[1]
CLIENTS = Path(__file__).with_name("clients")
RECIPES = ["hanzi32", "fnt128", "fnt64", "hwdb64", "mnist28", "hnd28", "captcha28"]
SHAPES = ["box", "cross", "ring"]


def drawing(shape, seed, size=(41, 36)):
    """Dark ink on white, different for each seed."""
    random, image = np.random.default_rng([SHAPES.index(shape), seed]), Image.new("L", size, 255)
    (left, top), (right, bottom) = random.integers(2, 10, 2), size - random.integers(2, 10, 2)
    draw, pen = ImageDraw.Draw(image), {"width": 3}
    ink = int(random.integers(90))
    if shape == "cross":
        draw.line([left, top, right, bottom], ink, **pen)
        draw.line([left, bottom, right, top], ink, **pen)
    else:
        (draw.rectangle if shape == "box" else draw.ellipse)([left, top, right, bottom], outline=ink, **pen)
    return image


def class_folders(root, count=12, names=SHAPES, first=0):
    for name, shape in zip(names, SHAPES, strict=False):
        (root / name).mkdir(parents=True)
        for seed in range(first, first + count):
            drawing(shape, seed).save(root / name / f"{seed}.png")
    return root


class Result(NamedTuple):
    status: int
    out: str
    err: str


def call(*arguments):
    """The command line, in this process."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, arguments)))
    return Result(status, out.getvalue(), err.getvalue())


def ok(*arguments):
    result = call(*arguments)
    assert result.status == 0, result.err
    return json.loads(result.out) if "--json" in arguments else result.out + result.err


def refused(*arguments):
    """The message of a command that must exit with status 2."""
    result = call(*arguments)
    assert result.status == 2, result
    return result.err


@contextlib.contextmanager
def borrowing(children):
    """Commands use these running TensorFlows in place of starting their like."""
    running = {child.python: child for child in children}

    def borrow(python=None, eager=True):
        child = running.get(str(python or sys.executable))
        return contextlib.nullcontext(child) if child else TensorFlow(python, eager)

    with pytest.MonkeyPatch.context() as patch:
        for module in ("verifying", "importing", "commands"):
            patch.setattr(f"torch2pb.{module}.TensorFlow", borrow)
        patch.setattr("torch_models.evaluation.pipeline.TensorFlow", borrow)
        patch.setattr("conversion.deployed.inspection.TensorFlow", borrow)
        yield


def command(*arguments):
    """The command line, as a list for a new process."""
    return [sys.executable, "-m", "torch2pb", *map(str, arguments)]


def script(python, name, *arguments):
    """Runs one of tests/clients, which share no code with the product."""
    finished = subprocess.run(
        [python, CLIENTS / name, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**KEEP_FREED_MEMORY, **os.environ, "TF2_BEHAVIOR": "0"},
    )
    assert finished.returncode == 0, finished.stderr[-600:]
    return finished.stdout


def quick_and_swept(names, *quick):
    """Parameters, of which only the `quick` ones run on every change."""
    return [name if name in quick else pytest.param(name, marks=pytest.mark.sweep) for name in names]


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def visible(folder):
    """What a reader finds in `folder`: its snapshot, less a killed command's hidden files."""
    return {name: data for name, data in snapshot(folder).items() if not name.parts[0].startswith(".")}
