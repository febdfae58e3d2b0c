"""The commands around a conversion, on small and large inputs: as a whole process, and called from Python."""

import contextlib
import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks.common import DATA, PEERS, WORK, Table, output_of, timed, times, torch2pb, unpacked
from torch2pb import compare, convert, evaluate, import_graph
from torch2pb_host.interpreters import environment

FOLDER = WORK / "commands"
OUT = FOLDER / "out"


class OldGraph(NamedTuple):
    name: str
    file: Path
    fed: str  # tf2onnx has to be told these two
    fetched: str

    @property
    def run(self):
        return FOLDER / f"{self.file.stem}-run"

    @property
    def bundle(self):
        return FOLDER / f"{self.file.stem}-bundle"


DIGITS = OldGraph("Two convolutions, 0.2 MB", DATA / "tf1-models/two-conv.pb", "inputs:0", "output:0")
MOBILENET = OldGraph(
    "MobileNet v1, 2 MB", DATA / "deployed/mobilenet-v1.pb", "input:0", "MobilenetV1/Predictions/Reshape_1:0"
)
SSD = OldGraph(
    "SSD, 4 MB", DATA / "deployed/ssd.pb", "data_1:0", "loc_branch_concat_1/concat:0,cls_branch_concat_1/concat:0"
)
RESNET = OldGraph("ResNet-50, 100 MB", WORK / "keras-resnet50.pb", "input_1:0", "predictions/Softmax:0")


def peer_tools():
    """The interpreter of tf2onnx, and the folder of onnx2torch, which borrows our PyTorch."""
    tf2onnx = environment("tf2onnx", "3.11", ["tensorflow-cpu==2.15.1", "tf2onnx==1.16.1", "onnx==1.16.2"])
    onnx2torch = environment("onnx2torch", "3.11", ["--no-deps", "onnx2torch==1.5.15"])
    return tf2onnx, output_of(onnx2torch, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()


def by_peers(old, tf2onnx, packages):
    """The seconds that tf2onnx and then onnx2torch take. Neither checks its result."""
    onnx, ends = FOLDER / "peer.onnx", ["--inputs", old.fed, "--outputs", old.fetched]
    to_onnx, _ = timed(tf2onnx, "-m", "tf2onnx.convert", "--graphdef", old.file, *ends, "--output", onnx)
    to_pytorch, _ = timed(sys.executable, PEERS / "by_onnx2torch.py", packages, onnx, FOLDER / "peer.pt")
    return to_onnx + to_pytorch


@contextlib.contextmanager
def as_if_new():
    """No image is in the cache of decoded ones, and `OUT` is free."""
    for folder in (OUT, FOLDER / "cache"):
        shutil.rmtree(folder, ignore_errors=True)
    with mock.patch.dict(os.environ, TORCH2PB_CACHE=str(FOLDER / "cache")):
        yield


def command_seconds(*words):
    with as_if_new():
        return timed(*torch2pb(*words))[0]


def call_seconds(function, *arguments, **options):
    """This process has imported PyTorch already. Each call starts its own TensorFlow."""
    with as_if_new():
        start = time.perf_counter()
        function(*arguments, **options)
        return time.perf_counter() - start


def row(*cells):
    texts = [f"{cell:.1f} s" if isinstance(cell, float) else cell for cell in cells]
    print(texts, flush=True)
    return texts


def importing():
    tools, rows = peer_tools(), []
    by_peers(DIGITS, *tools)  # so that their files are in memory, as ours are
    for old in (MOBILENET, SSD, RESNET):
        theirs, ours = by_peers(old, *tools), command_seconds("import", old.file, "--out", old.run)
        rows.append(row(old.name, theirs, ours, times(theirs / ours), call_seconds(import_graph, old.file, OUT)))
    return Table("importing", ["Graph", "tf2onnx, onnx2torch", "`import`", "Ratio", "From Python"], rows)


def others():
    mnist, records, hwdb = DATA / "mnist", DATA / "tfrecord/digits32.tfrecords", unpacked("hwdb100.tgz") / "hwdb100"
    rows = []
    for old in (DIGITS, RESNET):
        whole = command_seconds("convert", old.run, "--like", old.file, "--out", old.bundle)
        rows.append(row("`convert --like`", old.name, whole, call_seconds(convert, old.run, out=OUT, like=old.file)))
    for name, old, data in [
        (DIGITS.name, DIGITS, None),
        ("The same, on 10,000 images", DIGITS, mnist),
        (RESNET.name, RESNET, None),
    ]:
        whole = command_seconds("compare", old.file, old.bundle, "--out", OUT, *(["--data", data] if data else []))
        rows.append(row("`compare`", name, whole, call_seconds(compare, old.file, old.bundle, data)))
    for name, data in [("946 images", records), ("10,000 images", mnist)]:
        whole = command_seconds("evaluate", DIGITS.bundle, "--data", data, "--out", OUT)
        rows.append(row("`evaluate`", name, whole, call_seconds(evaluate, DIGITS.bundle, data)))
    for name, data in [("3,000 files", hwdb / "test"), ("26,868 files", hwdb)]:
        whole = command_seconds("data", "pack", data, "--recipe", "hanzi32", "--out", OUT)
        rows.append(row("`data pack`", name, whole, "no function"))
    return Table("commands", ["Command", "Input", "Whole process", "From Python"], rows)


def running():
    rows = []
    for old in (DIGITS, RESNET):
        plain, here, apart = json.loads(output_of(sys.executable, PEERS / "beside_a_session.py", old.bundle))
        rows.append(row(old.name, f"{plain:.3g} ms", f"{here:.3g} ms", times(plain / here), f"{apart:.3g} ms"))
    return Table("running", ["Graph", "`session.run`", "`load(...).run`", "Ratio", "With a child"], rows)


def commands():
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    if not RESNET.file.exists():
        output_of(sys.executable, PEERS / "keras_resnet50.py", RESNET.file)
    import_graph(DIGITS.file, DIGITS.run, labels=list("0123456789"), range=[0, 1])
    convert(DIGITS.run, out=OUT)  # which imports what the timed calls need
    return [importing(), others(), running()]
