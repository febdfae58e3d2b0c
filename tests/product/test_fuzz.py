"""Damaged files give success or our own error, and oversized ones are refused at once.

FUZZ_SECONDS=600 runs each parser for that long, from a new seed, in place of the quick seeded run.
"""

import contextlib
import gzip
import itertools
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import time
import zipfile

import pytest
from tensorboard.compat.proto.graph_pb2 import GraphDef

import tf_runtime
from conversion.deployed.importing import import_network
from conversion.deployed.opening import open_deployed
from tests.models.test_data import write_gnt, write_idx
from tests.support import command
from tf_runtime import Torch2pbError
from tf_runtime.images import open_image
from tf_runtime.manifest import read_manifest
from torch_models.data import tfrecord
from torch_models.data.reading import Data
from torch_models.networks.imported.module import run_module
from torch_models.recipes.recipe import load_recipe
from torch_models.run import load_classifier

SECONDS = float(os.environ.get("FUZZ_SECONDS", 0))
ODD = [None, True, -1, 0, 1, 3, 2**40, 1e400, 0.5, "", "x", "../x", [], [0], [[]], {}, {"a": 1}]


def fuzz(count, attempt):
    seed, start, refusals = time.time_ns() if SECONDS else 0, time.monotonic(), 0
    for number in itertools.takewhile(
        lambda n: time.monotonic() < start + SECONDS if SECONDS else n < count, itertools.count()
    ):
        try:
            attempt(random.Random(seed + number))
        except Torch2pbError:
            refusals += 1
        except Exception as error:
            error.add_note(f"with the seed {seed + number}")
            raise
    print(f"{number + 1:,} files, {refusals:,} refused")
    assert 0 < refusals <= number


def damaged(data, source):
    data = bytearray(data)
    for _ in range(source.choice([0, 1, 1, 1, 2, 5])):
        place = source.randrange(min(len(data), source.choice([24, 10**9])) + 1)
        data[place : place + source.choice([0, 1, 1, 4, 10**9])] = source.choice(
            [source.randbytes(1), b"\xff" * 4, bytes(4), b""]
        )
    return bytes(data)


def damaged_json(value, source):
    if not (value and isinstance(value, (dict, list))) or source.random() < 0.05:
        return source.choice(ODD)
    key = source.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if source.random() < 0.1:
        del value[key]
    else:
        value[key] = damaged_json(value[key], source)
    return value


def damaged_graph(data, source):
    graph_def = GraphDef.FromString(data)
    node, other = source.choice(graph_def.node), source.choice(graph_def.node)
    match source.randrange(6):
        case 0:
            node.op = other.op
        case 1 if node.input:
            node.input[source.randrange(len(node.input))] = other.name + source.choice(["", "", ":1"])
        case 2 if node.attr:
            del node.attr[source.choice(sorted(node.attr))]
        case 3:
            del node.input[-1:]
        case 4:
            with contextlib.suppress(Exception):
                node.ParseFromString(damaged(node.SerializeToString(), source))
    data = graph_def.SerializeToString()
    return damaged(data, source) if source.random() < 0.1 else data


def read_all(path):
    data = Data(path, load_recipe("hanzi32"))
    for record in data.records(data.parts[0]):
        open_image(record.image, record.place)


def test_gnt(tmp_path):
    clean = write_gnt(tmp_path / "a.gnt", count=1).read_bytes()
    fuzz(300, lambda source: ((tmp_path / "a.gnt").write_bytes(damaged(clean, source)), read_all(tmp_path)))


def test_idx(tmp_path):
    clean = {
        path: gzip.decompress(path.read_bytes()) for path in write_idx(tmp_path, count=1, pack=gzip.compress).iterdir()
    }

    def attempt(source):
        for path, data in clean.items():
            path.write_bytes(
                gzip.compress(damaged(data, source), 1)
                if source.random() < 0.8
                else damaged(gzip.compress(data, 1), source)
            )
        read_all(tmp_path)

    fuzz(300, attempt)


def test_tfrecord(tmp_path):
    def attempt(source):
        features = {"label": 1, "image_raw": bytes(12), "height": 2, "width": 2, "label_name": b"a"}
        features[source.choice([*features, "colour", "x"])] = source.choice(
            [-2, 0, 2, 2**62, b"", b"\xff", b"\x89PNG\r\n", bytes(4)]
        )
        record = tfrecord.framed(damaged(tfrecord.encode(features)[12:-4], source))  # damage that the checksum covers
        (tmp_path / "a.tfrecord").write_bytes(damaged(record, source) if source.random() < 0.3 else record)
        read_all(tmp_path)

    fuzz(300, attempt)


def test_manifest(converted, shapes, current, tmp_path):
    bundle, clean = shutil.copytree(converted, tmp_path / "b"), (converted / "manifest.json").read_bytes()

    def attempt(source):
        edited = json.dumps(damaged_json(json.loads(clean), source)).encode()
        (bundle / "manifest.json").write_bytes(damaged(clean, source) if source.random() < 0.2 else edited)
        str(read_manifest(bundle).contract)
        tf_runtime.load(bundle, child=current).predict([shapes / "box/0.png"])

    fuzz(200, attempt)


def test_run(trained, tmp_path):
    run, clean = shutil.copytree(trained, tmp_path / "run"), (trained / "run.json").read_bytes()
    fuzz(
        200,
        lambda source: (
            (run / "run.json").write_text(json.dumps(damaged_json(json.loads(clean), source))),
            load_classifier(run),
        ),
    )


def test_graph_import(common, tf1_python, current, tmp_path):
    from tests.support import script

    folder = common("old-graphs", lambda out: script(tf1_python, "old_graphs.py", out))
    graphs = [(folder / name).read_bytes() for name in ("by_hand.pb", "layers_api.pb", "batch_of_one.pb")]

    def attempt(source):
        (tmp_path / "old.pb").write_bytes(damaged_graph(source.choice(graphs), source))
        import_network(open_deployed(tmp_path / "old.pb", current), run_module)

    fuzz(80, attempt)


def oversized_gnt(path):
    path.with_suffix(".gnt").write_bytes(struct.pack("<I2sHH", 10 + 65535**2, "一".encode("gbk"), 65535, 65535))


def oversized_idx(path):
    (write_idx(path.parent) / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 36, 2**31, 2**31))


def oversized_tfrecord(path):
    length = struct.pack("<Q", 2**40)
    path.with_suffix(".tfrecord").write_bytes(length + tfrecord._checksum(length))


def oversized_archive(path):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        archive.writestr("box/0.png", b"")
        archive.infolist()[0].file_size = 2**40
    return path.with_suffix(".zip")


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize("write", [oversized_gnt, oversized_idx, oversized_tfrecord, oversized_archive])
def test_past_a_limit_is_refused_within_a_gigabyte_and_five_seconds_of_work(write, tmp_path):
    words = command("data", "count", write(tmp_path / "big") or tmp_path)
    finished = subprocess.run(
        ["sh", "-c", 'ulimit -v 1000000; ulimit -t 5; exec "$@"', "sh", *words], capture_output=True, text=True
    )
    assert finished.returncode == 2 and "past the limit" in finished.stderr
