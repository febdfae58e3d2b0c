"""The everyday networks as the peers convert them. That takes long, so each file is made once, and kept."""

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import torch

from benchmarks.common import PEERS, WORK, litert_torch_python, onnx2tf_python, output_of, timed
from tests.conversion import everyday_networks

_WEIGHTS = hashlib.sha256(Path(everyday_networks.__file__).read_bytes() + torch.__version__.encode()).hexdigest()
KEPT = WORK / f"peers-{_WEIGHTS[:8]}"
TO_FROZEN_GRAPH = ["-tb", "tf_converter", "-otfv1pb", "-osd"]
_PATIENCE = 1200  # seconds for one conversion

network = functools.cache(everyday_networks.make)


def export(module, example, path, opset, free_batch):
    options = {
        "input_names": ["x"],
        "output_names": ["y"],
        "dynamic_axes": {"x": [0], "y": [0]} if free_batch else None,
    }
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (example,), path, opset_version=opset, dynamo=False, **options)
    return path


def run_onnx2tf(onnx, path, *options):
    """Writes the float32 file of the kind that `path` names, and gives the seconds that it took."""
    tools = onnx2tf_python().parent
    environment = {**os.environ, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(onnx, Path(folder, "model.onnx"))  # onnx2tf rewrites its input
        words = [tools / "onnx2tf", "-i", copy, "-o", folder, "-n", *options]
        seconds, _ = timed(*words, cwd=folder, env=environment, timeout=_PATIENCE)
        written = Path(folder, f"model_float32{path.suffix}")
        if not written.exists():
            raise RuntimeError(f"onnx2tf wrote no {written.name}")
        shutil.move(written, path)
    return seconds


def _kept(filename, write):
    """The file, or None if the peer fails. A failure is kept too, with its message."""
    path, failure = KEPT / filename, KEPT / f"{filename}.failed"
    if not path.exists() and not failure.exists():
        partial = KEPT / "partial" / filename
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            write(partial)
            partial.rename(path)
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            failure.write_text(str(error))
    return path if path.exists() else None


def onnx_file(name, batch):
    """A `batch` of None is free. Opset 17 is the first with layer norm."""
    module, (example,) = network(name)
    example = torch.randn(batch or 1, *example.shape[1:])
    return _kept(f"{name}-{batch or 'free'}.onnx", lambda path: export(module, example, path, 17, batch is None))


def by_onnx2tf(name, batch, suffix, *options):
    """It gets images channels-last, as it prefers. It has to be told that a sequence is none."""
    onnx, (example,) = onnx_file(name, batch), network(name)[1]
    words = [*options, *(["-kat", "x"] if example.dim() < 4 else []), *(TO_FROZEN_GRAPH if suffix == ".pb" else [])]
    onnx2tf_python()  # a failure to install it is not to be kept
    return _kept(f"{onnx.stem}.onnx2tf{''.join(options)}{suffix}", lambda path: run_onnx2tf(onnx, path, *words))


def by_litert_torch(name, batch):
    words = [litert_torch_python(), PEERS / "by_litert_torch.py", name]
    return _kept(f"{name}-{batch}.litert-torch.tflite", lambda path: output_of(*words, path, batch, timeout=_PATIENCE))
