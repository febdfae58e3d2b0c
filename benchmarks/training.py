"""Training, against the originals in TensorFlow 1.15."""

import json
import os
import shutil
import statistics
from typing import NamedTuple

import numpy as np

from benchmarks.common import DATA, ORIGINALS, WORK, Table, output_of, timed, times, torch2pb, unpacked
from tests.environments import tensorflow_1
from torch_models.data.captchas.generating import generate_captchas
from torch_models.data.reading import Data
from torch_models.recipes.recipe import load_recipe


class Task(NamedTuple):
    accuracy: float  # that the original reaches
    seconds: float  # that it took, when that accuracy was recorded
    speed_up: float = 10
    goal: float | None = None


TASKS = {
    "hanzi32": Task(0.91, 56, 25, 0.97),
    "hwdb64": Task(0.727, 129, goal=0.975),
    "mnist28": Task(0.984, 85, goal=0.995),
    "captcha28": Task(0.991, 168, goal=0.998),
    "fnt64": Task(0.993, 113, goal=0.995),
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


def original(name, task):
    recipe, arrays = load_recipe(name), {}
    for part, suffix in [("train", ""), ("test", "_val")]:
        images = Data(data(name), recipe).images(part)
        arrays[f"x{suffix}"] = recipe.preprocessing.tensor(images.pixels(slice(None)), recipe.contract(2).image)
        arrays[f"y{suffix}"] = images.targets
    np.savez(WORK / "original.npz", **arrays)
    output = output_of(tensorflow_1(), ORIGINALS, "train", name, WORK / "original.npz", task.seconds, task.accuracy)
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def speed():
    rows, ratios = [], {}
    for name, task in TASKS.items():
        theirs = original(name, task)[-1]
        runs = [
            train(name, "stopped", "--val", data(name), "--stop-at", task.accuracy, "--seed", seed)[1]
            for seed in range(3)
        ]
        assert all(run["accuracy"] >= task.accuracy for run in runs)
        ours = statistics.median(run["history"][-1]["seconds"] for run in runs)
        ratios[name] = theirs["seconds"] / ours, task.speed_up
        short = theirs["accuracy"] < task.accuracy
        took = f"{theirs['seconds']:.0f} s" + f", stopped at {theirs['accuracy']:.1%}" * short
        rows.append(
            [
                f"`{name}`",
                f"{task.accuracy:.1%}",
                took,
                f"{ours:.2f} s",
                "over " * short + times(ratios[name][0]),
                f"{task.speed_up}x",
            ]
        )
        print(rows[-1], flush=True)
    return [Table("training", ["Recipe", "Accuracy", "Original", "torch2pb", "Ratio", "Target"], rows, ratios)]


def accuracy():
    rows = []
    for name, task in ((name, task) for name, task in TASKS.items() if task.goal):
        scores, errors, seconds = [], [], []
        for seed in range(3):
            shutil.rmtree(WORK / "cold", ignore_errors=True)
            seconds.append(
                train(name, f"{name}-{seed}", "--seed", seed, env={**os.environ, "TORCH2PB_CACHE": str(WORK / "cold")})[
                    0
                ]
            )
            words = torch2pb("evaluate", WORK / f"{name}-{seed}", "--data", data(name), "--json", "--no-pictures")
            evaluation = json.loads(output_of(*words))
            scores.append(evaluation["accuracy"])
            errors.append(evaluation["calibration_error"])
        spread = f"{statistics.mean(scores):.2%} ({min(scores):.2%} to {max(scores):.2%})"
        took = [f"{statistics.mean(seconds):.0f} s", f"{2 * task.seconds} s"]
        rows.append([f"`{name}`", spread, f"{task.goal:.1%}", f"{max(errors):.3f}", *took])
        print(rows[-1], flush=True)
    header = ["Recipe", "Test accuracy", "Target", "Largest calibration error", "Whole command", "Limit"]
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
