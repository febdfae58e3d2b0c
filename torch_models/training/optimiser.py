"""Muon for the convolutions, and AdamW for the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from torch_models.networks.classifier import State
from torch_models.training.schedule import rate_share

MUON_RATE, ADAM_RATE, MOMENTUM, WEIGHT_DECAY = 0.03, 3e-3, 0.9, 0.1
_NEAR_ZERO = 0.02  # the norm of a filter; PyTorch starts one at about 0.6


class Optimiser:
    """Written out because importing `torch.optim` loads the compiler, which takes as long as reaching 90%.

    Muon's step is a fixed share of the weights' size, so one rate suits any depth and any imported scale.
    It could never move a convolution that starts at zero, so such a one goes to AdamW.
    """

    def __init__(self, model: nn.Module, rate: float, dtype: torch.dtype, saved: State | None = None) -> None:
        """Takes the parameters that require gradients. `dtype` is the fastest in which to multiply matrices."""
        self.rate, self.dtype = rate, dtype
        parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.muon = {
            name: p for name, p in parameters.items() if (f"square.{name}" not in saved if saved else _suits_muon(p))
        }
        self.adam = {name: p for name, p in parameters.items() if name not in self.muon}
        self.penalised: list[Any] = [layer for layer in model.modules() if vars(layer).get("l2")]
        self.state = {f"mean.{name}": torch.zeros_like(p) for name, p in parameters.items()}
        self.state |= {f"square.{name}": torch.zeros_like(p) for name, p in self.adam.items()}
        for name, value in (saved or {}).items():
            self.state[name].copy_(value)

    @torch.no_grad()
    def step(self, step: int, steps: int) -> None:
        """Step `step` of `steps`, counting from 0."""
        rate = self.rate * rate_share(step, steps)
        for conv in self.penalised:
            if conv.weight.grad is not None:
                conv.weight.grad.add_(conv.weight, alpha=conv.l2)
        self._adam({name: p for name, p in self.adam.items() if p.grad is not None}, rate * ADAM_RATE, step)
        for name, weights in self.muon.items():
            if weights.grad is not None:
                direction = weights.grad.lerp_(self.state[f"mean.{name}"].lerp_(weights.grad, 1 - MOMENTUM), MOMENTUM)
                rows = direction.permute(0, 2, 3, 1)
                update = _orthogonal(rows.reshape(len(rows), -1).to(self.dtype))
                size = weights.norm()
                weights.permute(0, 2, 3, 1).addcmul_(
                    update.reshape(rows.shape), size, value=-rate * MUON_RATE / min(update.shape) ** 0.5
                )
                weights.mul_(size / weights.norm().clamp_min(1e-12))
        for parameter in (*self.muon.values(), *self.adam.values()):
            parameter.grad = None

    def _adam(self, parameters: Mapping[str, nn.Parameter], rate: float, step: int) -> None:
        weights: list[torch.Tensor] = list(parameters.values())
        if weights:
            means, squares = ([self.state[f"{kind}.{name}"] for name in parameters] for kind in ("mean", "square"))
            counts = [weights[0].new_full([], step + 1)] * len(weights)
            gradients = [p.grad for p in weights if p.grad is not None]
            torch._fused_adamw_(
                weights, gradients, means, squares, [], counts,
                lr=rate, beta1=0.9, beta2=0.99, weight_decay=WEIGHT_DECAY, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip


def _suits_muon(weights: torch.Tensor) -> bool:
    is_convolution = weights.dim() == 4 and weights.shape[1] > 4
    return is_convolution and bool(weights.norm() > _NEAR_ZERO * len(weights) ** 0.5)


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """Newton-Schulz steps, with the coefficients published for Muon. They move every singular value towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
