"""A TensorFlow.js model in a Node process. It is fed and fetched in the types of its contract."""

from __future__ import annotations

import base64
import contextlib
import json
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from tf_runtime.arrays import holds_strings, string_array
from tf_runtime.child import time_limit
from tf_runtime.contract import STRING, Contract
from tf_runtime.errors import InputError, printable
from tf_runtime.tfjs import key_of, narrow_type, narrowed

_RUNNER = Path(__file__).with_name("runner.cjs")


class _Tensor(TypedDict):
    dtype: str
    shape: list[int]
    data: str | list[str]  # in base 64: all numbers as one, or each string


class _Reply(TypedDict, total=False):
    error: str
    node: str
    results: list[_Tensor]
    milliseconds: float


class NodeLost(Exception):
    """Unlike an `InputError`, this is not the graph stopping."""


class NodeModel:
    def __init__(self, process: subprocess.Popen[str], contract: Contract) -> None:
        self._process = process
        self._types = {spec.name: spec.numpy_dtype for spec in contract.outputs}
        self.node_version = self._ask("", "load")["node"]
        self.milliseconds = 0.0  # of the latest call

    def run(self, feeds: Mapping[str, np.ndarray], fetches: Sequence[str]) -> list[np.ndarray]:
        tensors = {key_of(name): _encoded(value) for name, value in feeds.items()}
        reply = self._ask(json.dumps({"feeds": tensors, "fetches": list(map(key_of, fetches))}) + "\n", "run")
        self.milliseconds = reply["milliseconds"]
        return [_decoded(tensor, self._types[name]) for name, tensor in zip(fetches, reply["results"], strict=True)]

    def _ask(self, request: str, action: str) -> _Reply:
        assert self._process.stdin and self._process.stdout
        alarm = threading.Timer(time_limit(), self._process.kill)
        alarm.start()
        try:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(request)
                self._process.stdin.flush()
            line = self._process.stdout.readline()
        finally:
            alarm.cancel()
        if not line.endswith("\n"):
            raise NodeLost(f"Node ended before it could {action} the model; TORCH2PB_TIMEOUT sets how long it may take")
        reply: _Reply = json.loads(line)
        if "error" in reply:
            raise InputError(f"TensorFlow.js cannot {action} the model: {printable(reply['error'])}")
        return reply


@contextlib.contextmanager
def in_node(node: str, library: Path, model: Path, shards: Sequence[str], contract: Contract) -> Iterator[NodeModel]:
    """`shards` are the files beside `model` that it may read."""
    command = [node, str(_RUNNER), str(library.absolute()), str(model.absolute()), *shards]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, encoding="utf-8")
    try:
        yield NodeModel(process, contract)
    finally:
        process.kill()
        process.communicate()


def _encoded(array: np.ndarray) -> _Tensor:
    def text(content: bytes) -> str:
        return base64.b64encode(content).decode()

    if holds_strings(array):
        return {"dtype": STRING, "shape": list(array.shape), "data": list(map(text, array.flat))}
    array = narrowed(array)
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": text(array.tobytes())}


def _decoded(tensor: _Tensor, dtype: np.dtype) -> np.ndarray:
    """A result of the wrong kind, or that does not fit `dtype`, keeps its own type, which fails the comparison."""
    data = tensor["data"]
    if isinstance(data, list):
        return string_array(list(map(base64.b64decode, data)), tensor["shape"])
    array = np.frombuffer(base64.b64decode(data), tensor["dtype"]).reshape(tensor["shape"])
    if array.dtype != narrow_type(dtype):
        return array
    with np.errstate(over="ignore"):
        restored = array.astype(dtype)
    return restored if dtype.kind == "f" or (restored == array).all() else array
