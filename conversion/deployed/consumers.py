"""Which consumers can run a model, from the targets' own data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.errors import Unsupported
from conversion.graph.compatibility import obstacles
from conversion.graph.targets import FORMAT_TARGETS, TARGETS, Target
from conversion.lowering.blame import BeyondConsumer
from conversion.lowering.walk import lower
from tf_runtime.manifest import Manifest

_MOST_CAUSES = 5  # that are printed for one consumer


@dataclass(frozen=True)
class Consumer:
    name: str
    obstacles: list[str]
    is_certain: bool = True  # or else its operators were all that could be checked


def consumers_of_onnx(model: ir.Model) -> list[Consumer]:
    """Each is judged on the graph that would be written for it."""
    return [Consumer(target.title, _after_lowering(model, target)) for target in (TARGETS | FORMAT_TARGETS).values()]


def _after_lowering(model: ir.Model, target: Target) -> list[str]:
    try:
        graph_def = lower(model, target=target.name)
    except BeyondConsumer as refusal:
        return refusal.causes
    except Unsupported as refusal:
        return [line.strip() for line in str(refusal).splitlines()]
    return obstacles(graph_def, target.name) if target.name in TARGETS else []


def consumers_of_graph(graph_def: GraphDef, manifest: Manifest | None = None) -> list[Consumer]:
    """Each is judged on the graph as it is. A bundle adds those that it has a file of their own for."""
    made_for = manifest.target if manifest else None
    consumers = [
        Consumer(target.title, obstacles(graph_def, target.name), not target.unfit_form or target.name == made_for)
        for target in TARGETS.values()
    ]
    formats = manifest.formats if manifest else {}
    return consumers + [Consumer(each.title, []) for each in FORMAT_TARGETS.values() if each.format in formats]


def consumer_lines(consumers: Sequence[Consumer]) -> list[str]:
    able = [consumer.name for consumer in consumers if consumer.is_certain and not consumer.obstacles]
    lines = [f"Nothing in it stops {', '.join(able)}."] if able else []
    reported: dict[tuple[str, ...], str] = {}
    for consumer in consumers:
        name, causes = consumer.name[0].upper() + consumer.name[1:], tuple(consumer.obstacles)
        verdict = f"{name} cannot run it" if consumer.is_certain else f"{name} may not run it"
        if causes in reported:
            lines.append(f"{verdict}, for the same reasons as {reported[causes]}.")
        elif causes:
            reported[causes] = consumer.name
            lines += [f"{verdict}:", *(f"  {cause}" for cause in causes[:_MOST_CAUSES])]
            lines += [f"  and {len(causes) - _MOST_CAUSES} more"] * (len(causes) > _MOST_CAUSES)
        elif not consumer.is_certain:
            lines.append(f"{name} has its operators, but only a graph that is made for it is sure to run.")
    return lines
