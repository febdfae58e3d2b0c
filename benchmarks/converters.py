"""The same ONNX files through onnx-tf, onnx2tf and torch2pb: how long that takes, and what less precision gains."""

import json
import sys

import torch
import torchvision

from benchmarks.common import (
    WORK,
    Table,
    as_if_trained,
    milliseconds,
    output_of,
    peak_megabytes,
    timed,
    times,
    torch2pb,
)
from benchmarks.peer_files import TO_FROZEN_GRAPH, export, run_onnx2tf
from benchmarks.training import train
from conversion.lowering.onnx_tf.calling import SCRIPT, onnx_tf_python
from torch_models.run import load_classifier

NETWORKS = ["resnet18", "mobilenet_v3_small", "squeezenet1_1"]


def exported(name, model, shape):
    """At opset 12, the newest that all three read."""
    return export(model, torch.rand(1, *shape), WORK / f"{name}.onnx", opset=12, free_batch=True)


def by_peers(onnx):
    """The seconds and the frozen graph of onnx-tf, then of onnx2tf."""
    first, second = onnx.with_suffix(".onnx-tf.pb"), onnx.with_suffix(".onnx2tf.pb")
    seconds = timed(onnx_tf_python(), "-P", SCRIPT, onnx, first)[0], run_onnx2tf(onnx, second, *TO_FROZEN_GRAPH)
    return seconds, [first, second]


def converting():
    rows = []
    tiny = exported("tiny", torch.nn.Conv2d(3, 3, 1), [3, 8, 8])
    imports = peak_megabytes(*torch2pb("convert", tiny, "--out", WORK / "tiny", "--no-verify"))
    for name in NETWORKS:
        onnx = exported(name, as_if_trained(torchvision.models.get_model(name)), [3, 224, 224])
        (onnx_tf, onnx2tf), _ = by_peers(onnx)
        words = torch2pb("convert", onnx, "--out", WORK / name, "--channels-last")
        verified, unverified = timed(*words)[0], timed(*words, "--no-verify")[0]
        memory = (peak_megabytes(*words, "--no-verify") - imports) / (onnx.stat().st_size / 2**20)
        rows.append([name, f"{onnx_tf:.1f} s", f"{unverified:.2f} s", times(onnx_tf / unverified)])
        rows[-1] += [f"{onnx2tf:.1f} s", f"{verified:.1f} s", times(onnx2tf / verified), times(memory)]
        print(rows[-1], flush=True)
    header = ["Network", "onnx-tf", "`--no-verify`", "Ratio", "onnx2tf", "Verified", "Ratio", "Memory / weights"]
    return [Table("converting", header, rows)]


def precision():
    """Each form meets the peers' float32 files of its own kind."""
    train("hanzi32", "hanzi32-original", "--net", "original", "--epochs", 3)
    run, rows = WORK / "hanzi32-original", []
    onnx = exported("hanzi32", load_classifier(run), [1, 32, 32])
    paths = [*by_peers(onnx)[1], onnx.with_suffix(".onnx2tf.tflite")]
    run_onnx2tf(onnx, paths[-1])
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
    for first, second, lite, *ours in milliseconds(sys.executable, paths, [1, 128]):
        best = {"pb": min(first, second), "tflite": lite}
        for row, form, each in zip(rows, forms.values(), ours, strict=True):
            row += [f"{each:.3g} ms", times(best[form] / each)]
    return [
        Table(
            "precision",
            ["Form", "PyTorch's label", "Batch 1", "Against the best peer", "Batch 128", "Against the best peer"],
            rows,
        )
    ]
