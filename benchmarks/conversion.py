"""What a verified conversion costs: its time beside litert-torch's, and its memory. Each runs in a fresh process."""

import contextlib
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import nn

import torch2pb
from benchmarks.common import PEERS, ROOT, WORK, Table, litert_torch_python, timed, times
from tests.conversion.everyday_networks import NETWORKS
from tf_runtime.memory import resident_bytes

OURS = [sys.executable, "-m", "benchmarks.conversion"]
ROUNDS = 2
MEGABYTES = [125, 500, 2000]
WIDTH = 1536


def lite_conversion():
    rows, ratios = [], {}
    for name in NETWORKS:
        theirs = [litert_torch_python(), PEERS / "by_litert_torch.py", name, WORK / "by-litert-torch.tflite"]
        ours = [sys.executable, PEERS / "by_torch2pb.py", name, WORK / "by-torch2pb"]
        rounds = [[seconds_of(words) for words in (theirs, ours)] for _ in range(ROUNDS)]
        (their_call, their_process), (our_call, our_process) = map(min, zip(*rounds, strict=True))
        ratios[name] = their_call / our_call, their_process / our_process
        rows.append([name, *compared(their_call, our_call), *compared(their_process, our_process)])
        print(rows[-1], flush=True)
    of_calls, of_processes = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
    rows.append(["geometric mean", "", "", times(of_calls), "", "", times(of_processes)])
    header = [
        "Network",
        "litert-torch",
        "torch2pb, verified",
        "Ratio",
        "With imports: litert-torch",
        "torch2pb",
        "Ratio",
    ]
    return [Table("lite-conversion", header, rows)]


def seconds_of(words):
    """Of the call that converts, and of the whole process."""
    whole, output = timed(*words, cwd=ROOT)
    return float(output.split()[-1]), whole


def compared(theirs, ours):
    return [f"{theirs:.1f} s", f"{ours:.1f} s", times(theirs / ours)]


def memory():
    rows = {}
    for megabytes in MEGABYTES:
        first, second = WORK / "memory/from-module", WORK / "memory/from-onnx"
        for build in (one_layer, many_layers):
            name = build.__name__.replace("_", " ").capitalize()
            from_onnx = [sys.executable, "-m", "torch2pb", "convert", first / "model.onnx", "--out", second]
            peaks = {
                f"{name}: a module, with Lite": peak_gigabytes(*OURS, build.__name__, megabytes, first),
                f"{name}: an ONNX file": peak_gigabytes(*from_onnx),
            }
            shutil.rmtree(first.parent)
            for row, peak in peaks.items():
                rows.setdefault(row, [row]).append(f"{peak:.1f} GB")
            print(megabytes, peaks, flush=True)
    return [Table("memory", ["Weights", *(f"{size:,} MB" for size in MEGABYTES)], list(rows.values()))]


def one_layer(weights):
    return nn.Sequential(nn.Linear(weights // 4096, 4096), nn.ReLU(), nn.Linear(4096, 10))


class Residual(nn.Linear):
    def forward(self, x):
        return x + 0.1 * super().forward(x).tanh()


def many_layers(weights):
    return nn.Sequential(*(Residual(WIDTH, WIDTH) for _ in range(round(weights / WIDTH**2))))


def peak_gigabytes(*words):
    """The most that a process and its descendants have resident at one time. Linux only."""
    peak = 0
    with subprocess.Popen(list(map(str, words)), cwd=ROOT, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, sum(map(resident_bytes, family_of(process.pid))))
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, words))} failed")
    return peak / 1e9


def family_of(process):
    family = [process]
    with contextlib.suppress(OSError):  # it has just ended
        for listing in Path(f"/proc/{process}/task").glob("*/children"):
            family += [member for child in listing.read_text().split() for member in family_of(child)]
    return family


if __name__ == "__main__":
    kind, size, out = sys.argv[1:]
    torch.manual_seed(0)
    module = {"one_layer": one_layer, "many_layers": many_layers}[kind](int(size) * 10**6 // 4)
    torch2pb.convert(module, torch.randn(1, module[0].in_features), out, formats=["tflite"])
