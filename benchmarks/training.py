"""Training: against the originals in TensorFlow 1.15, and beside other programs.

`python -m benchmarks.training speed|accuracy RECIPE...` prints the rows of some recipes, and leaves the page alone.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks import race
from benchmarks.common import DATA, ORIGINALS, ROOT, WORK, Table, output_of, timed, times, torch2pb, unpacked
from tests.environments import tensorflow_1
from torch_models.data.captchas.generating import generate_captchas
from torch_models.data.reading import Data
from torch_models.recipes.recipe import load_recipe
from torch_models.run import WEIGHTS, load_classifier, read_run


class Task(NamedTuple):
    accuracy: float  # that the original reaches
    seconds: float  # that it took, when that accuracy was recorded


TASKS = {
    "hanzi32": Task(0.91, 56),
    "hwdb64": Task(0.727, 129),
    "mnist28": Task(0.984, 85),
    "captcha28": Task(0.991, 168),
    "fnt64": Task(0.993, 113),
    "fnt128": Task(0.993, 60),
}


def data(recipe):
    """A path with a train and a test part."""
    if recipe in ("hanzi32", "hwdb64", "mnist28"):
        return DATA / "mnist" if recipe == "mnist28" else unpacked("hwdb100.tgz") / "hwdb100"
    folder = WORK / f"{recipe}-data"
    if not folder.exists() and recipe == "captcha28":
        generate_captchas(folder / "train", 50_000, seed=0)
        generate_captchas(folder / "test", 10_000, seed=1)
    elif not folder.exists():  # split 3:1, as the original did
        output_of(*torch2pb("data", "pack", unpacked("chars74k.tar.xz"), "--recipe", recipe, "--out", folder))
    return folder


def train(recipe, name, *options, **process):
    shutil.rmtree(WORK / name, ignore_errors=True)
    seconds, output = timed(
        *torch2pb("train", recipe, "--data", data(recipe), "--out", WORK / name, "--json", *options), **process
    )
    return seconds, json.loads(output)


def trained(recipe):
    """A run at default settings."""
    if not (WORK / f"{recipe}-0/weights.safetensors").exists():
        train(recipe, f"{recipe}-0")
    return WORK / f"{recipe}-0"


class Finish(NamedTuple):
    """Where one side of the race stopped."""

    steps: int
    seconds: float
    validation: float
    test: float


def race_parts(name):
    """The images for both sides. Copies of those that they train or stop on are left out of the test part."""
    source = Data(data(name), load_recipe(name))
    images = source.images("train")
    training, held_out = race.split(images)
    test = source.images("test").relabelled(images.labels).without_copies_of(images)
    return {"train": training, "val": held_out, "test": test}


def race_original(name, task, parts):
    recipe, arrays = load_recipe(name), {"checks": race.CHECKS}
    for part, images in parts.items():
        arrays[f"x_{part}"] = recipe.preprocessing.tensor(images.pixels(slice(None)), recipe.contract(2).image)
        arrays[f"y_{part}"] = images.targets
    file = WORK / "original.npz"
    np.savez(file, **arrays)
    output = output_of(tensorflow_1(), ORIGINALS, "train", name, file, task.seconds, task.accuracy)
    file.unlink()
    return Finish(**json.loads(output.splitlines()[-1]))


def race_ours(name, task, parts, seed):
    folder = WORK / "stopped"
    shutil.rmtree(folder, ignore_errors=True)
    options = ["--data", data(name), "--out", folder, "--stop-at", task.accuracy, "--seed", seed]
    output_of(sys.executable, "-m", race.__name__, "train", name, *options, cwd=ROOT)
    run, model = read_run(folder), load_classifier(folder)
    assert run.settings.data == parts["train"].digest() + parts["val"].digest(), "the two sides had other images"
    assert run.best.reaches(task.accuracy), f"{name} reached only {run.best}"
    predicted = np.concatenate([model.classify(pixels) for pixels in parts["test"].batches(256)])
    return Finish(run.best.step, run.best.seconds, run.best.accuracy, (predicted == parts["test"].targets).mean())


def speed(names=tuple(TASKS)):
    rows = []
    for name in names:
        task, parts = TASKS[name], race_parts(name)
        theirs = race_original(name, task, parts)
        ours = [race_ours(name, task, parts, seed) for seed in range(3)]
        seconds = statistics.median(each.seconds for each in ours)
        took, ratio = f"{theirs.seconds:.0f} s", times(theirs.seconds / seconds)
        if theirs.validation < task.accuracy:
            took, ratio = f"{took}, stopped at {theirs.validation:.1%}", f"over {ratio}"
        tests = [f"{theirs.test:.1%}", f"{statistics.median(each.test for each in ours):.1%}"]
        rows.append([f"`{name}`", f"{task.accuracy:.1%}", took, f"{seconds:.2f} s", ratio, *tests])
        print(rows[-1], theirs, *ours, sep="\n  ", flush=True)
    header = ["Recipe", "Validation accuracy", "Original", "torch2pb", "Ratio", "Original's test", "Our test"]
    return [Table("training", header, rows)]


def sharing():
    """Three epochs of hanzi32 with the default threads: alone, and beside others that want the same cores."""
    defaults = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}

    def measure(name):
        whole, run = train("hanzi32", name, "--epochs", 3, env=defaults)
        return run["history"][-1]["seconds"], whole, (WORK / name / WEIGHTS).read_bytes()

    def beside_another_training():
        with ThreadPoolExecutor(2) as pool:
            return max(pool.map(measure, ["shared-0", "shared-1"]))

    def beside_a_busy_loop():
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                return measure("shared-0")
            finally:
                neighbour.kill()

    Data(data("hanzi32"), load_recipe("hanzi32")).images("train")  # so that no run has to decode
    alone, _, weights_alone = first = measure("shared-0")
    results = {"Nothing": first, "Another training": beside_another_training(), "A busy loop": beside_a_busy_loop()}
    rows = [
        [
            title,
            f"{seconds:.1f} s",
            times(seconds / alone),
            f"{whole:.1f} s",
            "yes" if weights == weights_alone else "no",
        ]
        for title, (seconds, whole, weights) in results.items()
    ]
    return [Table("sharing", ["Beside", "Training", "Against alone", "Whole command", "The same weights"], rows)]


def accuracy(names=("hanzi32", "hwdb64", "mnist28", "captcha28", "fnt64")):
    rows = []
    for name in names:
        scores, errors, seconds = [], [], []
        for seed in range(3):
            shutil.rmtree(WORK / "cold", ignore_errors=True)
            cold = {**os.environ, "TORCH2PB_CACHE": str(WORK / "cold")}
            seconds.append(train(name, f"{name}-{seed}", "--seed", seed, env=cold)[0])
            words = torch2pb("evaluate", WORK / f"{name}-{seed}", "--data", data(name), "--json", "--no-pictures")
            evaluation = json.loads(output_of(*words))
            scores.append(evaluation["accuracy"])
            errors.append(evaluation["calibration_error"])
        spread = f"{statistics.mean(scores):.2%} ({min(scores):.2%} to {max(scores):.2%})"
        rows.append([f"`{name}`", spread, f"{max(errors):.3f}", f"{statistics.mean(seconds):.0f} s"])
        print(rows[-1], flush=True)
    header = ["Recipe", "Test accuracy", "Largest calibration error", "Whole command"]
    return [Table("accuracy", header, rows)]


def transfer():
    """MNIST to Chars74K's hand-drawn characters, and the deep variant that its author gave up on."""

    def history(recipe, path, *options):
        shutil.rmtree(WORK / "transfer", ignore_errors=True)
        run = json.loads(
            output_of(*torch2pb("train", recipe, "--data", path, "--out", WORK / "transfer", "--json", *options))
        )
        return {entry["stage"]: f"{entry['accuracy']:.1%}" for entry in run["history"]}

    drawn, rows = unpacked("chars74k.tar.xz"), []
    train("mnist28", "mnist-original", "--net", "original", "--epochs", 1)
    for title, classes in [("e and i", ["--classes", "e,i", "--epochs", 60]), ("all 62", ["--epochs", 12])]:
        staged = history("hnd28", drawn, "--from", WORK / "mnist-original", "--stages", "head,dense,all", *classes)
        scratch = history("hnd28", drawn, "--net", "original", *classes[:-1], 3 * classes[-1])
        rows.append([title, *staged.values(), scratch["all"]])
    deep = history("hwdb64", data("hwdb64"), "--net", "deep", "--epochs", 2)["all"]
    return [
        Table("transfer", ["Classes", "Head", "Dense layers", "Everything", "From scratch"], rows),
        Table("deep", ["Network", "Held-out accuracy after 2 epochs"], [["`hwdb64 --net deep`", deep]]),
    ]


if __name__ == "__main__":
    section, *recipes = sys.argv[1:] or [None]
    if section not in ("speed", "accuracy") or not recipes or not set(recipes) <= set(TASKS):
        sys.exit(f"name the section speed or accuracy, then some of: {' '.join(TASKS)}")
    WORK.mkdir(parents=True, exist_ok=True)
    {"speed": speed, "accuracy": accuracy}[section](recipes)
