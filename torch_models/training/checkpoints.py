"""Step-numbered checkpoints. The latest and the best are kept."""

from __future__ import annotations

import copy
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch

from tf_runtime.errors import InputError, as_input_error
from tf_runtime.schema import parse
from torch2pb_host.storage import write_atomically
from torch_models.networks.classifier import Classifier, State
from torch_models.run import Measurement, best_of

_PARTS = ("model", "average", "best", "optimiser")


@dataclass(frozen=True)
class Checkpoint:
    """None of its weights is calibrated."""

    history: list[Measurement]
    model: State
    average: State
    best: State
    optimiser: State


def serialised(state: State, metadata: dict[str, str] | None = None) -> bytes:
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in state.items()
    }
    return safetensors.torch.save(copies, metadata)


def _path(run: Path, step: int) -> Path:
    return run / "checkpoints" / f"step-{step:07}.safetensors"


def _all(run: Path) -> list[Path]:
    return sorted(run.glob("checkpoints/step-*.safetensors"))


def save_checkpoint(run: Path, checkpoint: Checkpoint) -> None:
    history = checkpoint.history
    tensors = {f"{part}/{name}": tensor for part in _PARTS for name, tensor in getattr(checkpoint, part).items()}
    path = _path(run, history[-1].step)
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, serialised(tensors, {"history": json.dumps([asdict(entry) for entry in history])}))
    for old in set(_all(run)) - {path, _path(run, best_of(history).step)}:
        old.unlink()


def latest_checkpoint(run: Path, model: Classifier) -> Checkpoint | None:
    """One that is damaged, or is not of `model`, is refused."""
    paths = _all(run)
    if not paths:
        return None
    path = paths[-1]
    with as_input_error(f"cannot read {path}"), safetensors.safe_open(path, "pt") as file:
        entries = json.loads(file.metadata()["history"])
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    history = parse(list[Measurement], entries, str(path))
    if not history or _path(run, history[-1].step) != path or history[-1].step < 1:
        raise InputError(f"cannot read {path}: its history does not end at its step")
    checkpoint = Checkpoint(history, *(_part(tensors, part) for part in _PARTS))
    trial = copy.deepcopy(model)
    with as_input_error(f"{path} does not hold this network's weights"):
        for weights in (checkpoint.model, checkpoint.average, checkpoint.best):
            trial.load_weights(weights)
    return checkpoint


def _part(tensors: State, part: str) -> State:
    prefix = f"{part}/"
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
