"""Step-numbered checkpoints. The latest and the best are kept."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch

from tf_runtime.errors import as_input_error
from tf_runtime.schema import parse
from torch2pb_host.storage import write_atomically
from torch_models.networks.classifier import State
from torch_models.run import Measurement


@dataclass
class Checkpoint:
    history: list[Measurement]
    states: dict[str, dict[str, torch.Tensor]]  # model, average, best and optimiser; none is calibrated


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


def save_checkpoint(run: Path, checkpoint: Checkpoint, best_step: int) -> None:
    path = _path(run, checkpoint.history[-1].step)
    path.parent.mkdir(exist_ok=True)
    tensors = {f"{part}/{name}": tensor for part, state in checkpoint.states.items() for name, tensor in state.items()}
    write_atomically(
        path, serialised(tensors, {"history": json.dumps([asdict(entry) for entry in checkpoint.history])})
    )
    for old in set(_all(run)) - {path, _path(run, best_step)}:
        old.unlink()


def latest_checkpoint(run: Path) -> Checkpoint | None:
    for path in _all(run)[-1:]:
        with as_input_error(f"cannot read {path}"), safetensors.safe_open(path, "pt") as file:
            checkpoint = Checkpoint(parse(list[Measurement], json.loads(file.metadata()["history"]), str(path)), {})
            for key in file.keys():  # noqa: SIM118
                part, name = key.split("/", 1)
                checkpoint.states.setdefault(part, {})[name] = file.get_tensor(key)
            return checkpoint
    return None
