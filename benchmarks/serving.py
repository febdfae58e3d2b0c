"""The recipes' graphs against the originals', and `predict` against a plain client."""

import statistics
import sys
import time

import tf_runtime
from benchmarks.common import (
    ORIGINALS,
    PEERS,
    WORK,
    Table,
    as_if_trained,
    milliseconds,
    output_of,
    timed,
    times,
    torch2pb,
)
from benchmarks.training import data, trained
from conversion.pipeline import write_bundle
from conversion.request import Client, Evidence, Model, Request
from tests.environments import tensorflow_1
from tf_runtime.child import TensorFlow
from torch_models.networks.classifier import build_classifier
from torch_models.recipes.recipe import load_recipe

CLASSES = {"hanzi32": 100, "hwdb64": 140, "mnist28": 10, "captcha28": 10, "fnt64": 10, "fnt128": 10}  # the originals'


def untrained_graph(name, net):
    import torch

    recipe, out = load_recipe(name), WORK / f"{name}-{net}-graph"
    model = build_classifier(
        recipe.all_networks[net], recipe.preprocessing, recipe.normalise or [200, 50], CLASSES[name]
    )
    height, width, channels = recipe.preprocessing.shape
    request = Request(
        Model(as_if_trained(model), torch.rand(2, channels, height, width), preprocessing=recipe.preprocessing),
        Client(contract=recipe.contract(CLASSES[name])),
        evidence=Evidence(verify=False),
    )
    with TensorFlow(eager=False) as unused:
        write_bundle(request, out, [unused])
    return out / "frozen_model.pb"


def recipes():
    output_of(tensorflow_1(), ORIGINALS, "freeze", "all", WORK / "originals")
    rows = []
    for name in CLASSES:
        paths = [
            WORK / "originals" / name / "frozen_model.pb",
            *(untrained_graph(name, net) for net in ("original", "fast")),
        ]
        for version, python in [("1.15", tensorflow_1()), ("current", sys.executable)]:
            row = [f"`{name}`", version]
            for theirs, same, fast in milliseconds(python, paths, [1, 128]):
                row += [f"{theirs:.3g} ms", times(theirs / same), times(theirs / fast)]
            rows.append(row)
            print(row, flush=True)
    header = [
        "Recipe",
        "TensorFlow",
        "Original, batch 1",
        "`original`",
        "`fast`",
        "Original, batch 128",
        "`original`",
        "`fast`",
    ]
    return [Table("recipes", header, rows)]


def predict():
    bundle, files = WORK / "hanzi32-bundle", sorted(map(str, (data("hanzi32") / "train").rglob("*.png")))[:10_000]
    output_of(*torch2pb("convert", trained("hanzi32"), "--out", bundle))
    (WORK / "files.txt").write_text("\n".join(files))
    model, rounds = tf_runtime.load(bundle), []
    model.predict(files[:1])
    for _ in range(3):
        whole, loop = timed(sys.executable, PEERS / "one_at_a_time.py", bundle / "frozen_model.pb", WORK / "files.txt")
        start = time.perf_counter()
        model.predict(files)
        rounds.append([float(loop), time.perf_counter() - start, whole, timed(*torch2pb("predict", bundle, *files))[0]])
    loop, api, whole, command = map(statistics.median, zip(*rounds, strict=True))
    pairs = {"`Model.predict`, session open": (loop, api), "`torch2pb predict`, whole process": (whole, command)}
    rows = [[name, f"{theirs:.2f} s", f"{ours:.2f} s", times(theirs / ours)] for name, (theirs, ours) in pairs.items()]
    return [Table("predict", ["10,000 files", "One at a time", "torch2pb", "Ratio"], rows)]
