"""The same ONNX files through onnx-tf, onnx2tf and torch2pb: how long that takes, and how fast the graphs are."""

import json
import os
import shutil
import statistics
import sys
import warnings

import torch
import torchvision

from benchmarks.common import (
    WORK,
    Table,
    as_if_trained,
    milliseconds,
    onnx2tf_python,
    output_of,
    peak_megabytes,
    timed,
    times,
    torch2pb,
)
from benchmarks.training import train
from conversion.lowering.onnx_tf.calling import SCRIPT, onnx_tf_python
from torch_models.run import load_classifier

NETWORKS = ["resnet18", "mobilenet_v3_small", "regnet_x_400mf", "efficientnet_b0", "squeezenet1_1"]


def exported(name, model, shape):
    """At opset 12, the newest that all three read."""
    path = WORK / f"{name}.onnx"
    options = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": [0], "y": [0]}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (torch.rand(1, *shape),), path, opset_version=12, dynamo=False, **options)
    return path


def by_peers(onnx):
    """The seconds and the frozen graph of onnx-tf, then of onnx2tf."""
    first, folder, tools = onnx.with_suffix(".onnx-tf.pb"), onnx.with_suffix(".onnx2tf"), onnx2tf_python().parent
    shutil.rmtree(folder, ignore_errors=True)
    copy = shutil.copy(onnx, onnx.with_suffix(".copy.onnx"))  # onnx2tf rewrites its input
    words = [tools / "onnx2tf", "-i", copy, "-o", folder, "-tb", "tf_converter", "-otfv1pb", "-osd", "-n"]
    environment = {**os.environ, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    seconds = timed(onnx_tf_python(), "-P", SCRIPT, onnx, first)[0], timed(*words, cwd=WORK, env=environment)[0]
    return seconds, [first, next(folder.glob("*_float32.pb"))]


def networks():
    converting, running, speed_ups, ratios = [], [], [], {}
    tiny = exported("tiny", torch.nn.Conv2d(3, 3, 1), [3, 8, 8])
    imports = peak_megabytes(*torch2pb("convert", tiny, "--out", WORK / "tiny", "--no-verify"))
    for name in NETWORKS:
        onnx = exported(name, as_if_trained(torchvision.models.get_model(name)), [3, 224, 224])
        (onnx_tf, onnx2tf), graphs = by_peers(onnx)
        words = torch2pb("convert", onnx, "--out", WORK / name, "--channels-last")
        verified, unverified = timed(*words)[0], timed(*words, "--no-verify")[0]
        memory = (peak_megabytes(*words, "--no-verify") - imports) / (onnx.stat().st_size / 2**20)
        converting.append([name, f"{onnx_tf:.1f} s", f"{unverified:.2f} s", times(onnx_tf / unverified)])
        converting[-1] += [f"{onnx2tf:.1f} s", f"{verified:.1f} s", times(onnx2tf / verified), times(memory)]
        ratios |= {
            f"{name}, unverified, against onnx-tf": (onnx_tf / unverified, 5),
            f"{name}, verified, against onnx2tf": (onnx2tf / verified, 5),
        }
        timings = milliseconds(sys.executable, [*graphs, WORK / name / "frozen_model.pb"], [1, 8])
        for batch, (*theirs, ours) in zip([1, 8], timings, strict=True):
            speed_ups.append([each / ours for each in theirs])
            running.append(
                [name, str(batch), *(f"{each:.1f} ms" for each in (*theirs, ours)), *map(times, speed_ups[-1])]
            )
        print(converting[-1], running[-2:], flush=True)
    running.append(
        [
            "geometric mean",
            *[""] * 4,
            *(times(statistics.geometric_mean(each)) for each in zip(*speed_ups, strict=True)),
        ]
    )
    help_seconds = min(timed(*torch2pb("--help"))[0] for _ in range(3))
    converting.append(["`--help`", "", f"{help_seconds:.2f} s", *[""] * 5])
    return [
        Table(
            "converting",
            ["Network", "onnx-tf", "`--no-verify`", "Ratio", "onnx2tf", "Verified", "Ratio", "Memory / weights"],
            converting,
            ratios,
        ),
        Table(
            "networks",
            ["Network", "Batch", "onnx-tf", "onnx2tf", "torch2pb", "Against onnx-tf", "Against onnx2tf"],
            running,
        ),
    ]


def precision():
    train("hanzi32", "hanzi32-original", "--net", "original", "--epochs", 3)
    run, rows = WORK / "hanzi32-original", []
    _, paths = by_peers(exported("hanzi32", load_classifier(run), [1, 32, 32]))
    forms = {"": "pb", "--formats tflite": "tflite", "--precision bfloat16": "pb", "--precision int8": "tflite"}
    for number, (options, form) in enumerate(forms.items()):
        result = json.loads(
            output_of(*torch2pb("convert", run, "--out", WORK / f"precision-{number}", "--json", *options.split()))
        )
        agreement = next(verdict["agreement"] for verdict in result["verdicts"] if verdict["format"] == form)
        paths.append(WORK / f"precision-{number}" / ("frozen_model.pb" if form == "pb" else "model.tflite"))
        rows.append(
            [f"`{options}`" if options else "float32 frozen graph", f"{agreement:.2%}" if agreement else "exact"]
        )
    for first, second, *ours in milliseconds(sys.executable, paths, [1, 128]):
        for row, each in zip(rows, ours, strict=True):
            row += [f"{each:.3g} ms", times(min(first, second) / each)]
    return [
        Table(
            "precision",
            ["Form", "PyTorch's label", "Batch 1", "Against the best peer", "Batch 128", "Against the best peer"],
            rows,
        )
    ]
