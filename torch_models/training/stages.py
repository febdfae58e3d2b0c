"""Which layers each stage trains."""

from __future__ import annotations

from collections.abc import Sequence

from torch import nn

from tf_runtime.errors import InputError
from torch_models.networks.classifier import Classifier

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def require_stages(model: Classifier, stages: Sequence[str]) -> None:
    for stage in stages:
        if not _trained_layers(model, stage):
            raise InputError(f"the network has no dense layer, so it has no stage {stage}; use --stages all")


def unfreeze(model: Classifier, stage: str, keeps_statistics: bool) -> None:
    """A frozen layer is in eval mode too, so that its batch-norm statistics stay as they are."""
    model.requires_grad_(False).eval()
    for layer in _trained_layers(model, stage):
        layer.requires_grad_(True).train()
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.train()
        elif keeps_statistics and isinstance(layer, _BATCH_NORMS):
            layer.eval()


def _trained_layers(model: Classifier, stage: str) -> list[nn.Module]:
    if stage == "all":
        return [model]
    dense = model.dense_layers()
    return dense[-1:] if stage == "head" else dense
