"""Time and memory at one size and at ten times that."""

import json
import os
import shutil
import struct
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx

import conversion
from benchmarks.common import WORK, Table, output_of

CHARACTERS = [bytes([0xB0 + n // 94, 0xA1 + n % 94]) for n in range(3755)]  # level 1 of GB2312


def write_gnt_files(folder, writers):
    """One file for each writer, with every character once, at about the size of CASIA's."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    noise = np.random.default_rng(0).bytes(1 << 21)
    for writer in range(writers):
        starts = range(writer * 4000, 1 << 21)
        records = (
            struct.pack("<I2sHH", 10 + 64 * 76, code, 64, 76) + noise[s : s + 64 * 76]
            for code, s in zip(CHARACTERS, starts, strict=False)
        )
        (folder / f"{writer}.gnt").write_bytes(b"".join(records))


def private_megabytes(process):
    """Of a process and its children, without mapped files. Linux only."""
    try:
        own = sum(
            int(line.split()[1])
            for line in Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
            if line.startswith("Pss_Anon")
        )
        return own / 1024 + sum(
            map(private_megabytes, Path(f"/proc/{process}/task/{process}/children").read_text().split())
        )
    except OSError:
        return 0


def decode_and_load(folder):
    from torch_models.data.batches import ImageDataset, StepSampler, loader
    from torch_models.data.reading import Data, Selection
    from torch_models.recipes.recipe import load_recipe

    samples = [private_megabytes(os.getpid())]

    def watch():
        while not time.sleep(0.5):
            samples.append(private_megabytes(os.getpid()))

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    images, _ = Data(Path(folder), load_recipe("hwdb64"), Selection(["all"])).first_of().split(0.01, 0)
    seconds = [time.perf_counter() - start]
    for seed in range(2):
        start = time.perf_counter()
        for _ in loader(ImageDataset(images), StepSampler(len(images), 128, seed, range(len(images) // 128))):
            pass
        seconds.append(time.perf_counter() - start)
    print(json.dumps([*seconds, max(samples) - samples[0]]))


def lowering_seconds(blocks):
    weights = onnx.numpy_helper.from_array(np.ones([4, 4, 3, 3], np.float32), "w")
    nodes = []
    for n in range(blocks):
        nodes += [
            onnx.helper.make_node("Conv", [f"v{n}", "w"], [f"c{n}"], pads=[1] * 4),
            onnx.helper.make_node("Add", [f"c{n}", f"v{n}"], [f"v{n + 1}"]),
        ]
    ends = [[onnx.helper.make_tensor_value_info(name, 1, ["N", 4, "H", "W"])] for name in ("v0", f"v{blocks}")]
    model, start = onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", *ends, [weights])), time.perf_counter()
    conversion.lower(model)
    return time.perf_counter() - start


def scale():
    columns = []
    for writers, blocks in [(24, 1000), (240, 10_000)]:
        write_gnt_files(WORK / "gnt", writers)
        environment = {**os.environ, "TORCH2PB_CACHE": str(WORK / "gnt/.cache")}
        *seconds, memory = json.loads(
            output_of(sys.executable, "-m", "benchmarks.scale", WORK / "gnt", env=environment)
        )
        shutil.rmtree(WORK / "gnt")
        columns.append([f"{writers * len(CHARACTERS):,}", *(f"{each:.2f} s" for each in seconds), f"{memory:.0f} MB"])
        columns[-1] += [f"{2 * blocks:,}", f"{lowering_seconds(blocks):.2f} s"]
    names = [
        "Images, of 3,755 classes",
        "Decoding",
        "Loading the first epoch",
        "Loading the second epoch",
        "Peak memory beyond the imports and the mapped cache",
        "ONNX nodes",
        "Lowering",
    ]
    return [Table("scale", ["", "1x", "10x"], [list(row) for row in zip(names, *columns, strict=True)])]


if __name__ == "__main__":
    decode_and_load(sys.argv[1])
