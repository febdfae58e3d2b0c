"""The target that an old graph's clients need."""

from __future__ import annotations

from dataclasses import replace

from conversion.deployed.model import Deployed
from conversion.fitting.network import Network
from conversion.graph.compatibility import obstacles
from conversion.graph.targets import TENSORFLOW_1_13, TENSORFLOW_1_15
from conversion.lowering.blame import BeyondConsumer


def aim_at_old_clients(network: Network, old: Deployed) -> None:
    """Lowers the network's target if the old graph may be from before it, and the model allows."""
    outputs, oldest = network.outputs, TENSORFLOW_1_13
    can_lower = outputs.backend == "native" and not outputs.serving.encoded_images
    if outputs.target == oldest.name or not can_lower or not _may_be_from_before_1_15(old):
        return
    subject = f"the old graph may be from {oldest.title}"
    try:
        network.lowered(oldest.name)
    except BeyondConsumer as refusal:
        network.source.notes.append(f"{subject}, but the target stays {outputs.target}: {'; '.join(refusal.causes)}")
    else:
        network.outputs = replace(outputs, target=oldest.name)
        network.source.notes.append(f"{subject}, so that is the target")


def _may_be_from_before_1_15(old: Deployed) -> bool:
    """Freezing drops the version of the producer. A later TensorFlow still shows in the attributes that it writes."""
    is_early = old.graph.header.versions.producer < TENSORFLOW_1_15.operators.graph_version
    return is_early and not obstacles(old.graph.graph_def(), TENSORFLOW_1_13.name)
