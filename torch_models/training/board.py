"""TensorBoard's view of a run."""

from __future__ import annotations

import copy
import time
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from torch import fx, nn

from torch_models.data.tfrecord import framed
from torch_models.run import PARENT, Measurement


class Board:
    """The file only grows, since a running TensorBoard keeps it open, and it has one event for each measurement.

    It is written directly because PyTorch's SummaryWriter imports TensorFlow wherever that is installed.
    """

    def __init__(self, run: Path, network: nn.Module) -> None:
        self.path = run / "tensorboard" / "events.out.tfevents.0.torch2pb"
        self.graph = _graph(network).SerializeToString()

    def write(self, history: Sequence[Measurement]) -> None:
        """Appends what the file lacks, so a resumed run shows no step twice."""
        events = [Event(file_version="brain.Event:2"), Event(graph_def=self.graph), *map(_scalars, history)]
        self.path.parent.mkdir(exist_ok=True)
        self.path.touch()
        count, size = _whole_records(self.path.read_bytes())
        with self.path.open("ab") as file:
            file.truncate(size)  # a kill may have left half a record
            for event in events[count:]:
                event.wall_time = time.time()
                file.write(framed(event.SerializeToString()))


def _scalars(entry: Measurement) -> Event:
    scalars = {"accuracy/validation": entry.accuracy}
    if entry.stage != PARENT:
        scalars |= {"loss": entry.loss, "accuracy/training": entry.training_accuracy}
    values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
    return Event(step=entry.step, summary={"value": values})


def _whole_records(data: bytes) -> tuple[int, int]:
    """How many sound records `data` starts with, and their size."""
    count, size = 0, 0
    while size < len(data):
        length = int.from_bytes(data[size : size + 8], "little")
        start = size + 12  # past the length and its checksum
        record = framed(data[start : start + length])
        if not data.startswith(record, size):
            break
        count, size = count + 1, size + len(record)
    return count, size


class _LayerTracer(fx.Tracer):
    """Follows a module's `forward` down to single layers, or to the `opaque` ones."""

    def __init__(self, opaque: set[nn.Module]) -> None:
        super().__init__()
        self.opaque = opaque

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return module in self.opaque or not list(module.children())


def _graph(network: nn.Module) -> GraphDef:
    """A module that `torch.fx` cannot follow, such as one that branches on a size, is one node."""
    root = nn.Sequential(OrderedDict(network=copy.deepcopy(network)))  # tracing may leave things on a module
    opaque: set[nn.Module] = set()
    traced = _trace(root, opaque)
    if traced is None:
        for module in reversed(list(root[0].modules())):  # the innermost first
            if list(module.children()) and _trace(module, opaque) is None:
                opaque.add(module)
        traced = _trace(root, opaque)
    graph = GraphDef(versions={"producer": 134})
    for node in traced.nodes if traced else ():
        kind = type(root.get_submodule(node.target)).__name__ if node.op == "call_module" else node.op
        graph.node.add(name=_node_name(node), op=kind, input=map(_node_name, node.all_input_nodes))
    return graph


def _trace(module: nn.Module, opaque: set[nn.Module]) -> fx.Graph | None:
    try:
        return _LayerTracer(opaque).trace(module)
    except Exception:  # a user's code may raise anything when it is given symbols for tensors
        return None


def _node_name(node: fx.Node) -> str:
    """TensorBoard groups the nodes of one folder."""
    folders = str(node.target).split(".")[:-1] if node.op == "call_module" else []
    return "/".join([*folders, node.name])
