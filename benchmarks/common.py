"""What the sections share: data, the peers' environments, and timing."""

import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import NamedTuple

from tf_runtime.child import OWN_SETTINGS
from torch2pb_host.interpreters import environment
from torch2pb_host.storage import cache_folder

ROOT = Path(__file__).parents[1]
PEERS, ORIGINALS = ROOT / "benchmarks/peers", ROOT / "tests/clients/originals.py"
DATA = Path(os.environ.get("TORCH2PB_TEST_DATA") or ROOT.parent / "shared/data")
WORK = cache_folder() / "benchmarks"
ROUNDS = 15


class Table(NamedTuple):
    name: str  # of its place in the page
    header: list[str]
    rows: list[list[str]]

    def lines(self):
        """In Markdown."""
        return ["| " + " | ".join(row) + " |" for row in [self.header, ["---"] * len(self.header), *self.rows]]


def onnx2tf_python():
    return environment("onnx2tf", "3.12", ["onnx2tf[tensorflow]"])


def litert_torch_python():
    return environment("litert-torch", "3.11", ["litert-torch", "torchvision"])


def as_if_trained(model):
    """Latency does not depend on the weights, unless they are all zero: a fresh bias is dropped, and fuses nothing."""
    for name, tensor in model.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.1)
    return model


def unpacked(archive):
    folder = WORK / archive.partition(".")[0]
    if not folder.exists():
        with tarfile.open(DATA / archive) as file:
            file.extractall(folder.with_suffix(".partial"), filter="data")
        folder.with_suffix(".partial").rename(folder)
    return folder


def output_of(*words, env=os.environ, **options):
    env = {**env, **OWN_SETTINGS}
    finished = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=env, **options)
    if finished.returncode:
        raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{finished.stderr[-2000:]}")
    return finished.stdout


def timed(*words, **options):
    start = time.perf_counter()
    output = output_of(*words, **options)
    return time.perf_counter() - start, output


def torch2pb(*words):
    return [sys.executable, "-m", "torch2pb", *words]


def peak_megabytes(*words):
    """Measured from a small parent, since a child's peak starts at its parent's."""
    code = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    return (
        int(output_of(sys.executable, "-c", code + "print(resource.getrusage(-1).ru_maxrss)", *words).split()[-1])
        / 1024
    )


class Client:
    """A process of `python` that runs and times models. Its methods are those of `Models`, in peers/latency.py."""

    def __init__(self, python):
        self._words = [str(python), str(PEERS / "latency.py")]

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(self._words, text=True, env={**os.environ, **OWN_SETTINGS}, **pipes)
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def ask(self, method, *arguments):
        print(json.dumps([method, *arguments], default=str), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            raise ChildProcessError(f"{self._words[0]} died in {method}{arguments}")
        answer = json.loads(line)
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["value"]

    def open(self, path, feeds, result=None):
        """Gives a function that times one short turn of the model."""
        return functools.partial(self.ask, "turn", self.ask("open", path, feeds, result))


def in_turns(turns):
    """The median milliseconds of each. They alternate, so that a change in the machine's speed meets them all."""
    rounds = [[turn() for turn in turns] for _ in range(ROUNDS)]
    return [1000 * statistics.median(itertools.chain(*own)) for own in zip(*rounds, strict=True)]


def milliseconds(python, paths, batches):
    """For each batch size, the time of each graph on random inputs."""
    with Client(python) as client:
        return [in_turns([client.open(path, batch) for path in paths]) for batch in batches]


def times(ratio):
    return f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"
