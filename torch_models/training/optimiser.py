"""Muon for the convolutions, and AdamW for the rest."""

from __future__ import annotations

import torch
from torch import nn
from torch.optim.adamw import adamw

from tf_runtime.errors import InputError
from torch_models.networks.classifier import State
from torch_models.networks.layers import L2_PENALTY
from torch_models.training.schedule import rate_share

MUON_RATE, ADAM_RATE, MOMENTUM, WEIGHT_DECAY = 0.03, 3e-3, 0.9, 0.1
_NEAR_ZERO = 0.02  # the norm of a filter; PyTorch starts one at about 0.6


class Optimiser:
    """Not a `torch.optim.Optimizer`, because making one loads the compiler, which takes as long as reaching 90%.

    Muon's step is a fixed share of the weights' size, so one rate suits any depth and any imported scale.
    It could never move a convolution that starts at zero, so such a one goes to AdamW.
    """

    def __init__(self, model: nn.Module, rate: float, dtype: torch.dtype, saved: State | None = None) -> None:
        """Takes the parameters that require gradients. `dtype` is the fastest in which to multiply matrices."""
        self.rate, self.dtype = rate, dtype
        self.muon: dict[str, nn.Parameter] = {}
        self.adam: dict[str, nn.Parameter] = {}
        self.state: dict[str, torch.Tensor] = {}  # the running mean of each gradient, and for AdamW of its square
        for name, weights in model.named_parameters():
            if not weights.requires_grad:
                continue
            self.state[f"mean.{name}"] = torch.zeros_like(weights)
            # A resumed stage keeps the choice that it began with.
            is_muons = weights.dim() == 4 and f"square.{name}" not in saved if saved else _suits_muon(weights)
            if is_muons:
                self.muon[name] = weights
            else:
                self.adam[name] = weights
                self.state[f"square.{name}"] = torch.zeros_like(weights)
        convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
        self.penalties = [(conv.weight, l2) for conv in convolutions if (l2 := vars(conv).get(L2_PENALTY))]
        if saved is not None:
            self._load(saved)

    def _load(self, saved: State) -> None:
        if _shapes(saved) != _shapes(self.state):
            raise InputError("cannot resume: the latest checkpoint's optimiser is not that of this network and stage")
        for name, value in saved.items():
            self.state[name].copy_(value)

    @torch.no_grad()
    def step(self, step: int, steps: int) -> None:
        """Step `step` of `steps`, counting from 0."""
        rate = self.rate * rate_share(step, steps)
        for weights, l2 in self.penalties:
            if weights.grad is not None:
                weights.grad.add_(weights, alpha=l2)
        self._adam_step(rate * ADAM_RATE, step)
        for name, parameter in self.muon.items():
            if parameter.grad is not None:
                self._muon_step(parameter, parameter.grad, self.state[f"mean.{name}"], rate * MUON_RATE)
        for parameter in (*self.muon.values(), *self.adam.values()):
            parameter.grad = None

    def _adam_step(self, rate: float, step: int) -> None:
        gradients = {name: weights.grad for name, weights in self.adam.items() if weights.grad is not None}
        adamw(
            params=[self.adam[name] for name in gradients],
            grads=list(gradients.values()),
            exp_avgs=[self.state[f"mean.{name}"] for name in gradients],
            exp_avg_sqs=[self.state[f"square.{name}"] for name in gradients],
            max_exp_avg_sqs=[],
            state_steps=[gradient.new_full([], step, dtype=torch.float32) for gradient in gradients.values()],
            fused=True,
            lr=rate,
            beta1=MOMENTUM,
            beta2=0.99,
            weight_decay=WEIGHT_DECAY,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def _muon_step(self, weights: torch.Tensor, gradient: torch.Tensor, mean: torch.Tensor, rate: float) -> None:
        """Steps along the orthogonalised momentum, and then restores the weights' norm."""
        mean.lerp_(gradient, 1 - MOMENTUM)
        direction = gradient.lerp_(mean, MOMENTUM)  # Nesterov's
        filters = direction.permute(0, 2, 3, 1)  # as they lie in memory, so that flattening copies nothing
        update = _orthogonal(filters.flatten(1).to(self.dtype))
        update_norm, norm = min(update.shape) ** 0.5, weights.norm()
        weights.permute(0, 2, 3, 1).addcmul_(update.reshape(filters.shape), norm, value=-rate / update_norm)
        weights.mul_(norm / weights.norm().clamp_min(1e-12))


def _shapes(state: State) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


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
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return x
