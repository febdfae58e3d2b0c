"""TensorBoard's view of a run."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef

from tf_runtime.storage import write_atomically
from torch_models.classifier import Classifier
from torch_models.data.tfrecord import framed
from torch_models.run import Measurement


class Board:
    """The file is rewritten from the history, so a resumed run shows no step twice.

    It is written directly because PyTorch's SummaryWriter imports TensorFlow wherever that is installed.
    """

    def __init__(self, run: Path, classifier: Classifier, example: torch.Tensor) -> None:
        self.path, self.start = run / "tensorboard" / "events.out.tfevents.0.torch2pb", time.time()
        self.graph = _graph(classifier, example).SerializeToString()

    def write(self, history: Sequence[Measurement]) -> None:
        events = [
            Event(wall_time=self.start, file_version="brain.Event:2"),
            Event(wall_time=self.start, graph_def=self.graph),
        ]
        for entry in history:
            scalars = {
                "loss": entry.loss,
                "accuracy/training": entry.training_accuracy,
                "accuracy/validation": entry.accuracy,
            }
            values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
            events.append(Event(wall_time=self.start + entry.seconds, step=entry.step, summary={"value": values}))
        self.path.parent.mkdir(exist_ok=True)
        write_atomically(self.path, b"".join(framed(event.SerializeToString()) for event in events))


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
    images = example.float().requires_grad_().clone()
    add("input", "Placeholder", [], images)
    with warnings.catch_warnings(action="ignore"), torch.enable_grad():
        classifier(images)
    for hook in hooks:
        hook.remove()
    return graph
