"""The latency of eight everyday networks and of a quantised one, through torch2pb and through its peers.

`python -m benchmarks.networks [SECTION...] [NETWORK...]` prints a part of it, and leaves the page alone.
"""

import functools
import math
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from huggingface_hub import hf_hub_download

import torch2pb
from benchmarks.common import WORK, Client, Table, in_turns, times
from benchmarks.peer_files import by_litert_torch, by_onnx2tf, network, onnx_file
from tests.conversion.everyday_networks import NETWORKS
from tests.environments import tensorflow_1

BATCHES = [1, 8]
FOLDER = WORK / "networks"
FLOAT_ERROR, INT8_ERROR = 1e-3, 0.5  # random weights quantise badly; an unrelated answer has 1.4
MINILM, TOKENS = "Xenova/all-MiniLM-L6-v2", 128


class Case(NamedTuple):
    """What every contestant is fed, as an .npz file, and the first output that it has to give."""

    feeds: Path
    wanted: np.ndarray


def case_of(name, batch):
    module, (example,) = network(name)
    x = torch.randn(batch, *example.shape[1:], generator=torch.Generator().manual_seed(batch))
    np.savez(FOLDER / "feeds.npz", x=x.numpy())
    with torch.no_grad():
        return Case(FOLDER / "feeds.npz", module(x).numpy())


def relative_error(actual, wanted):
    if actual.shape != wanted.shape and actual.ndim > 2:  # onnx2tf gives channels last
        actual = np.moveaxis(actual, -1, 1)
    return np.sqrt(np.mean((actual - wanted) ** 2)) / wanted.std() if actual.shape == wanted.shape else math.inf


def enter(client, paths, case, tolerance=FLOAT_ERROR):
    """The turn of the first of `paths` that answers rightly, or else a word for what went wrong."""
    outcome = "fails"
    for path in filter(None, paths):
        try:
            turn = client.open(path, case.feeds, FOLDER / "result.npy")
        except RuntimeError:
            continue
        if relative_error(np.load(FOLDER / "result.npy"), case.wanted) <= tolerance:
            return turn
        outcome = "wrong"
    return outcome


def race(entries, clients):
    """The milliseconds of each entry, or its word."""
    turns = {title: entry for title, entry in entries.items() if callable(entry)}
    results = entries | dict(zip(turns, in_turns(turns.values()), strict=True))
    for client in clients:
        client.ask("close_all")
    return results


def speed_up(results, ours, *peers):
    """Over the fastest of the `peers` that is right. None where there is nothing to compare."""
    theirs = [results[peer] for peer in peers if isinstance(results[peer], float)]
    return min(theirs) / results[ours] if theirs and isinstance(results[ours], float) else None


def cell(result):
    return result if isinstance(result, str) else f"{result:.3g} ms"


def factor(ratio):
    return times(ratio) if ratio else ""


def table_of(name, races, ratios):
    """`races` are by network and batch. `ratios` has, for each heading, a function of the results of one race."""
    rows = []
    for (title, batch), results in races.items():
        factors = [factor(ratio(results)) for ratio in ratios.values()]
        rows.append([title, str(batch), *map(cell, results.values()), *factors])
    contestants = list(next(iter(races.values())))
    for batch in BATCHES:
        own = [results for (_, size), results in races.items() if size == batch]
        columns = [list(filter(None, map(ratio, own))) for ratio in ratios.values()]
        means = [factor(column and statistics.geometric_mean(column)) for column in columns]
        rows.append(["geometric mean", str(batch), *[""] * len(contestants), *means])
    return Table(name, ["Network", "Batch", *contestants, *ratios], rows)


@functools.cache
def ours(name, target=None, precision="float32"):
    """The bundle that a user gets, with a free batch. Its answers are checked here, like the peers'."""
    module, (example,) = network(name)
    out = FOLDER / f"{name}-{target or 'default'}-{precision}"
    options = {"target": target, "formats": [] if target else ["tflite"], "precision": precision}
    if precision == "int8":
        options["examples"] = list(torch.randn(50, *example.shape, generator=torch.Generator().manual_seed(0)))
    torch2pb.convert(module, example, out, verify=False, **options)
    return out


def onnx2tf_graphs(name, batch):
    """Each is made only if those before it fail. -dsm skips its slow search for errors of layout."""
    yield by_onnx2tf(name, None, ".pb", "-dsm")
    yield by_onnx2tf(name, batch, ".pb", "-dsm")
    yield by_onnx2tf(name, batch, ".pb")


def onnx2tf_lite_models(name, batch):
    yield by_onnx2tf(name, batch, ".tflite")
    yield by_onnx2tf(name, batch, ".tflite", "-tb", "tf_converter")


def frozen(names=NETWORKS):
    FOLDER.mkdir(parents=True, exist_ok=True)
    races = {}
    with Client(sys.executable) as current, Client(tensorflow_1()) as old:
        for name in names:
            newest, default = (ours(name, *target) / "frozen_model.pb" for target in [["current"], []])
            for batch in BATCHES:
                case = case_of(name, batch)
                entries = {
                    "ONNX Runtime": enter(current, [onnx_file(name, batch)], case),
                    "onnx2tf": enter(current, onnx2tf_graphs(name, batch), case),
                    "`--target current`": enter(current, [newest], case),
                    "Default target": enter(current, [default], case),
                    "Default, in 1.15": enter(old, [default], case),
                }
                races[name, batch] = race(entries, [current, old])
    ratios = {
        "Time over ONNX Runtime's": lambda results: speed_up(results, "ONNX Runtime", "`--target current`"),
        "Speed over onnx2tf's": lambda results: speed_up(results, "`--target current`", "onnx2tf"),
    }
    return [table_of("frozen", races, ratios)]


def lite(names=NETWORKS):
    FOLDER.mkdir(parents=True, exist_ok=True)
    races = {}
    with Client(sys.executable) as client:
        for name in names:
            for batch in BATCHES:
                case = case_of(name, batch)
                entries = {
                    "litert-torch": enter(client, [by_litert_torch(name, batch)], case),
                    "onnx2tf": enter(client, onnx2tf_lite_models(name, batch), case),
                    "torch2pb": enter(client, [ours(name) / "model.tflite"], case),
                    "`int8`": enter(client, [ours(name, precision="int8") / "model.tflite"], case, INT8_ERROR),
                }
                races[name, batch] = race(entries, [client])
    ratios = {"Speed over the faster peer's": lambda results: speed_up(results, "torch2pb", "litert-torch", "onnx2tf")}
    return [table_of("lite", races, ratios)]


def minilm_case(client, onnx, batch):
    """The answer is that of the float file in ONNX Runtime."""
    words = np.random.default_rng(batch).integers(1000, 20000, [batch, TOKENS])
    feeds = {"input_ids": words, "attention_mask": np.ones_like(words), "token_type_ids": np.zeros_like(words)}
    np.savez(FOLDER / "feeds.npz", **feeds)
    client.open(onnx, FOLDER / "feeds.npz", FOLDER / "result.npy")
    return Case(FOLDER / "feeds.npz", np.load(FOLDER / "result.npy"))


def quantised():
    FOLDER.mkdir(parents=True, exist_ok=True)
    files = {"Float": "onnx/model.onnx", "Quantised": "onnx/model_quantized.onnx"}
    files = {kind: hf_hub_download(MINILM, filename) for kind, filename in files.items()}
    tolerances = {"Float": FLOAT_ERROR, "Quantised": INT8_ERROR}

    def graphs(target):
        bundles = {kind: FOLDER / f"minilm-{target or 'default'}-{kind.lower()}" for kind in files}
        for kind, out in bundles.items():
            torch2pb.convert(files[kind], out=out, target=target, verify=False)
        return {kind: out / "frozen_model.pb" for kind, out in bundles.items()}

    newest, default, rows = graphs("current"), graphs(None), []
    with Client(sys.executable) as current, Client(tensorflow_1()) as old:
        ways = {
            "ONNX Runtime": (current, files),
            "`--target current`": (current, newest),
            "Default target": (current, default),
            "Default, in 1.15": (old, default),
        }
        for batch in BATCHES:
            case = minilm_case(current, files["Float"], batch)
            entries = {
                (way, kind): enter(client, [paths[kind]], case, tolerances[kind])
                for way, (client, paths) in ways.items()
                for kind in files
            }
            results = race(entries, [current, old])
            for way in ways:
                ratio = speed_up(results, (way, "Float"), (way, "Quantised"))
                rows.append([way, str(batch), *(cell(results[way, kind]) for kind in files), factor(ratio)])
    return [Table("quantised", ["MiniLM", "Batch", *files, "Quantised time over float"], rows)]


def main(words):
    sections = {"frozen": frozen, "lite": lite, "quantised": lambda _: quantised()}
    if not set(words) <= {*sections, *NETWORKS}:
        sys.exit(f"the sections are: {' '.join(sections)}\nthe networks are: {' '.join(NETWORKS)}")
    names = [word for word in words if word in NETWORKS]
    for section in [word for word in words if word in sections] or (["frozen", "lite"] if names else sections):
        for table in sections[section](names or NETWORKS):
            print(*table.lines(), "", sep="\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
