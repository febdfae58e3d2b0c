"""From a source to a verified bundle."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion import formats
from conversion.cases import make_cases
from conversion.diagnosis import diagnose
from conversion.fitting import Fitting, Target, by_options, by_target, own_ending, wrap
from conversion.graph.compatibility import obstacles
from conversion.lowering import lower_with_contract
from conversion.report import write_report
from conversion.source import Source
from tf_runtime import InputError, VerificationError, storage
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract, shape_text
from tf_runtime.manifest import FILE_OF_FORMAT, MANIFEST, Manifest, Verdict, checksum, read_manifest
from tf_runtime.preprocessing import Preprocessing
from tf_runtime.replay import require_able, require_passed
from tf_runtime.schema import require_choice, to_json
from tf_runtime.vectors import VECTORS, write_cases

BACKENDS = ["native", "onnx-tf"]
_IMAGES_IN_VECTORS = 16


@dataclass(frozen=True)
class Options:
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    channels_last: Collection[str] | bool = False
    formats: Sequence[str] = ("pb",)
    backend: str = "native"
    verify: bool = True
    recipe: str | None = None
    labels: Sequence[str] | None = None
    preprocessing: Preprocessing | None = None
    pixels: np.ndarray | None = None  # real, held-out images

    def __post_init__(self) -> None:
        require_choice("the back end", self.backend, BACKENDS)
        for name in self.formats:
            require_choice("a format", name, FILE_OF_FORMAT)


@dataclass(frozen=True)
class Report:
    bundle: Path
    manifest: Manifest
    notes: list[str]

    @property
    def verified(self) -> bool:
        return bool(self.manifest.verdicts)

    def __str__(self) -> str:
        manifest = self.manifest
        lines = [
            f"Wrote {self.bundle}: {', '.join(FILE_OF_FORMAT[name] for name in manifest.formats)}",
            str(manifest.contract),
        ]
        lines += [f"  images {manifest.preprocessing}"] if manifest.preprocessing else []
        lines += [f"  {verdict}" for verdict in manifest.verdicts] or ["  NOT verified"]
        lines += [f"  needs current TensorFlow, since in 1.15 {cause}" for cause in manifest.needs_current_tensorflow]
        return "\n".join(lines + [f"  note: {note}" for note in self.notes])


def require_replaceable(out: Path) -> None:
    """Only an empty folder is replaced, or a bundle that holds nothing but its own files."""
    if not (out / MANIFEST).is_file():
        return storage.require_free(out)
    foreign = storage.contents(out) - {MANIFEST, *read_manifest(out).checksums}
    if foreign:
        raise InputError(f"{out} holds {sorted(foreign)[0]}, which is not part of the bundle; choose another --out")


def write_bundle(
    open_source: Callable[[], contextlib.AbstractContextManager[Source]],
    out: Path,
    options: Options,
    target: Target | None,
    runtimes: Sequence[TensorFlow],
) -> Report:
    """The first of `runtimes` is this interpreter's. They are given already started, and wait for the export."""
    require_replaceable(out)
    with storage.locked(out), open_source() as source, storage.staged_folder(out) as folder:
        fitting = _fitting(source, options, target)
        image = fitting.inputs[0].spec
        real = None
        if options.preprocessing and options.pixels is not None and len(options.pixels):
            real = options.preprocessing.tensor(options.pixels[:_IMAGES_IN_VECTORS], image)
        wrap(source, fitting)
        graph_def, contract = _lowered(source, fitting, options)
        manifest = Manifest(
            contract,
            dict.fromkeys(["pb", *options.formats], "float32"),
            labels=options.labels and list(options.labels),  # type: ignore[arg-type]
            preprocessing=options.preprocessing,
            recipe=options.recipe,
            backend=options.backend,
            needs_current_tensorflow=obstacles(graph_def),
        )
        _write_files(source, graph_def, manifest, folder, runtimes)
        del graph_def
        cases = make_cases(source, fitting, real) if options.verify else []
        if cases:
            write_cases(folder / VECTORS, cases)
        manifest = _seal(manifest, folder)
        for runtime in runtimes if options.verify or len(runtimes) > 1 else ():
            require_able(runtime.version, manifest.needs_current_tensorflow)
        if cases:
            verdicts = replay_everywhere(folder, runtimes)
            try:
                require_passed([verdict for each in verdicts for verdict in each])
            except VerificationError as failure:
                failed = next(r for r, each in zip(runtimes, verdicts, strict=True) if any(v.problems for v in each))
                cause = diagnose(source, fitting, cases, failed if options.backend == "native" else None)
                raise VerificationError(f"{failure}\n{cause}\nNo bundle was written.") from None
            manifest = replace(manifest, verdicts=[verdict for each in verdicts for verdict in each])
        write_report(folder, manifest, source.framework, cases, options.pixels, runtimes[0])
        manifest = _seal(manifest, folder)
        require_replaceable(out)
    fixed = [
        f"{spec.name} has a fixed batch size: {shape_text(spec.shape)}"
        for spec in [image]
        if spec.shape and spec.shape[0]
    ]
    return Report(out, manifest, source.notes + fixed)


def replay_everywhere(bundle: Path, runtimes: Sequence[TensorFlow]) -> list[list[Verdict]]:
    """One after another, so that the latencies mean something."""
    return [runtime.replay(bundle) for runtime in runtimes]


def _fitting(source: Source, options: Options, target: Target | None) -> Fitting:
    fitting = by_options(source, options.input_names, options.output_names, options.channels_last)
    if target:
        source.input_names = [port.spec.name for port in fitting.inputs]
        source.output_names = [port.spec.name for port in fitting.outputs]
        return by_target(source, target)
    if options.labels:  # a classifier: its first output holds the scores
        scores = fitting.outputs[0]
        role = "probabilities" if own_ending(source.model.graph.outputs[0]) == "Softmax" else "logits"
        fitting.outputs[0] = replace(scores, spec=replace(scores.spec, role=role))
    return fitting


def _lowered(source: Source, fitting: Fitting, options: Options) -> tuple[GraphDef, Contract]:
    contract = fitting.contract
    if options.backend == "native":
        graph_def, lowered = lower_with_contract(source.model)
        outputs = [
            replace(spec, shape=real.shape) for spec, real in zip(contract.outputs, lowered.outputs, strict=True)
        ]
        contract = replace(contract, outputs=outputs)
    else:
        from conversion.onnx_tf import lower_with_onnx_tf

        graph_def = lower_with_onnx_tf(source.model)
    for value, spec in zip(source.model.graph.outputs, contract.outputs, strict=True):
        value.shape = None if spec.shape is None else ir.Shape(spec.shape)
    scores = contract.scores if options.labels else None
    if options.labels and scores and scores.role != "class" and (scores.shape or [])[1:] != [len(options.labels)]:
        raise InputError(f"there are {len(options.labels)} labels, but the scores are {scores}")
    formats.add_ignored_inputs(graph_def, fitting.ignored)
    return graph_def, contract


def _write_files(
    source: Source, graph_def: GraphDef, manifest: Manifest, folder: Path, runtimes: Sequence[TensorFlow]
) -> None:
    formats.write_frozen_graph(graph_def, folder)
    ir.save(source.model, folder / "model.onnx")
    if "saved-model" in manifest.formats:
        formats.write_saved_model(graph_def, manifest.contract, folder)
    if "checkpoint" in manifest.formats:
        formats.write_checkpoint(graph_def, folder, runtimes[0])


def _seal(manifest: Manifest, folder: Path) -> Manifest:
    """Writes the manifest, with the checksums of the files that are new."""
    names = sorted(storage.contents(folder) - {MANIFEST, *manifest.checksums})
    with ThreadPoolExecutor() as pool:
        checksums = dict(zip(names, pool.map(checksum, [folder / name for name in names]), strict=True))
    manifest = replace(manifest, checksums={**manifest.checksums, **checksums})
    (folder / MANIFEST).write_bytes(to_json(manifest))
    return manifest
