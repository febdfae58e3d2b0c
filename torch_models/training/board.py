"""TensorBoard's view of a run."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef

from torch_models.data.tfrecord import framed
from torch_models.networks.classifier import Classifier
from torch_models.run import PARENT, Measurement


class Board:
    """The file only grows, since a running TensorBoard keeps it open, and it has one event for each measurement.

    It is written directly because PyTorch's SummaryWriter imports TensorFlow wherever that is installed.
    """

    def __init__(self, run: Path, classifier: Classifier, example: torch.Tensor) -> None:
        self.path = run / "tensorboard" / "events.out.tfevents.0.torch2pb"
        self.graph = _graph(classifier, example).SerializeToString()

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


def _graph(classifier: Classifier, example: torch.Tensor) -> GraphDef:
    """One node for each call of a layer, with its output shape. Edges are found by walking the autograd graph."""
    graph = GraphDef(versions={"producer": 134})
    makers: dict[object, str] = {}

    def add(name: str, kind: str, inputs: Sequence[object], output: object) -> None:
        sources, seen, pending = [], set(), [x.grad_fn for x in inputs if isinstance(x, torch.Tensor)]
        while pending:
            step = pending.pop()
            if step in makers:
                sources.append(makers[step])
            elif step is not None and step not in seen:
                seen.add(step)
                pending += [earlier for earlier, _ in step.next_functions]
        if isinstance(output, torch.Tensor):
            node = graph.node.add(name=f"{name}/{kind}_{len(graph.node)}", op=kind, input=dict.fromkeys(sources))
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in [-1, *output.shape[1:]]])
            makers[output.grad_fn] = node.name

    def watch(name: str, layer: torch.nn.Module) -> torch.utils.hooks.RemovableHandle:
        return layer.register_forward_hook(
            lambda _, inputs, output: add(name.replace(".", "/"), type(layer).__name__, inputs, output)
        )

    hooks = [watch(name, layer) for name, layer in classifier.named_modules() if not list(layer.children())]
    images = classifier.as_fed(example).requires_grad_().clone()
    add("input", "Placeholder", [], images)
    with warnings.catch_warnings(action="ignore"), torch.enable_grad():
        classifier(images)
    for hook in hooks:
        hook.remove()
    return graph
