"""From a source to a verified bundle."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.fitting.onnx_nodes import wrap
from conversion.fitting.ports import Fitting, by_options, own_ending
from conversion.fitting.stops import stop_unless, stop_unless_finite
from conversion.fitting.to_client import Client, to_client
from conversion.graph.compatibility import obstacles
from conversion.lowering.walk import lower_with_contract
from conversion.request import Options
from conversion.sources.size_conditions import Axis, branch_refusal
from conversion.sources.source import Source
from conversion.verification.cases import Cases, PlannedCase
from conversion.verification.diagnosis import diagnose
from conversion.verification.layers import compare_layers
from conversion.verification.verdicts import Verdicts, cases_past, judged, record_reduced
from conversion.writers import formats
from conversion.writers.report import write_report
from tf_runtime import InputError, VerificationError
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract, node_name
from tf_runtime.manifest import FILE_OF_FORMAT, MANIFEST, Manifest, Verdict, checksum, read_manifest
from tf_runtime.replay import require_able, require_passed
from tf_runtime.schema import to_json
from tf_runtime.vectors import MAY_STOP, VECTORS, write_cases
from torch2pb_host import storage

_REAL_IMAGES = 16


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
        files = ", ".join(FILE_OF_FORMAT[name] for name in manifest.formats)
        lines = [f"Wrote {self.bundle}: {files}", str(manifest.contract)]
        lines += [f"  images {manifest.preprocessing}"] if manifest.preprocessing else []
        lines += [f"  stops with an error unless {condition}" for condition in manifest.conditions]
        lines += [f"  {verdict}" for verdict in manifest.verdicts] or ["  NOT verified"]
        lines += [f"  needs current TensorFlow, since in 1.15 {cause}" for cause in manifest.needs_current_tensorflow]
        return "\n".join(lines + [f"  note: {note}" for note in self.notes])


def write_bundle(
    open_source: Callable[[], contextlib.AbstractContextManager[Source]],
    out: Path,
    options: Options,
    target: Client | None,
    runtimes: Sequence[TensorFlow],
) -> Report:
    """The first of `runtimes` is this interpreter's. The others must be able to run the result, verified or not."""
    options.check()
    with contextlib.ExitStack() as stack:
        stack.enter_context(storage.locked(out))
        _require_replaceable(out)
        source, folder = stack.enter_context(open_source()), stack.enter_context(storage.staged_folder(out))
        fitting = _fitting(source, options, target)
        if target and options.preprocessing:  # so that `predict` feeds it as the old clients do
            preprocessing = replace(options.preprocessing, channels_first=target.channels_first)
            options = replace(options, preprocessing=preprocessing)
        conversion = _Conversion(source, fitting, options, folder, runtimes)
        manifest = conversion.write()
        stored: list[PlannedCase] = []
        if options.verify:
            manifest, cases = conversion.verify(manifest)
            stored = [case for case in cases.all if options.keep_data or not case.is_private]
        if stored:
            write_cases(folder / VECTORS, stored)
        write_report(folder, manifest, source.reference.name, stored, options.held_out, runtimes[0])
        manifest = _seal(manifest, folder)
        _require_replaceable(out)
    first = manifest.contract.required_inputs[:1]
    notes = [f"the batch size is fixed: {spec}" for spec in first if spec.shape and spec.shape[0]]
    return Report(out, manifest, notes + source.notes)


class _Conversion:
    def __init__(
        self, source: Source, fitting: Fitting, options: Options, folder: Path, runtimes: Sequence[TensorFlow]
    ) -> None:
        self.source, self.fitting, self.options, self.folder, self.runtimes = source, fitting, options, folder, runtimes
        for trial in source.sizes.trials:
            if trial.is_branch and not (options.verify and "float32" in options.precisions.values()):
                raise branch_refusal(trial.broken, trial.sizes, source.axis_name)
        self.own = wrap(source, fitting)
        self.conditions = stop_unless(source.model, self.own.inputs, source.sizes.required, self._axis_name)

    def _axis_name(self, axis: Axis) -> str:
        port = self.fitting.inputs[axis.input]
        return f"{node_name(port.spec.name)}.shape[{port.client_axis(axis.axis)}]"

    def write(self) -> Manifest:
        manifest = _write_graphs(self.source, self.fitting, self.options, self.folder, self.runtimes[0])
        for runtime in self.runtimes[1:]:
            require_able(runtime.version, manifest.needs_current_tensorflow)
        return _seal(replace(manifest, conditions=list(self.conditions)), self.folder)

    def verify(self, manifest: Manifest) -> tuple[Manifest, Cases]:
        options = self.options
        real = _as_fed(options.held_out, options, self.fitting, _REAL_IMAGES)
        cases = Cases(self.source, self.fitting, real, finite_inputs=options.preprocessing is not None)
        if (
            options.precision != "float32"
            and (held_out := _as_fed(options.held_out, options, self.fitting)) is not None
        ):
            cases.add_held_out(held_out)
        verdicts = judged(self.folder, cases, self.runtimes)
        if self._stop_at(cases_past(1, cases, verdicts), cases):
            shutil.rmtree(self.folder)
            self.folder.mkdir()
            manifest = self.write()
            verdicts = judged(self.folder, cases, self.runtimes)
        passed = self._require_passed(verdicts, cases)
        if cases.weak and options.precision != "bfloat16":
            layers = compare_layers(self.source, self.own.outputs, cases, self._lower_plainly, self.runtimes)
            passed = [replace(each, layers=layers) if each.format != "tflite" else each for each in passed]
        if options.precision != "float32":
            record_reduced(self.folder, manifest, cases.all, self.runtimes[0])
        return replace(manifest, verdicts=passed), cases

    def _stop_at(self, failed: Sequence[PlannedCase], cases: Cases) -> bool:
        """A graph that is wrong only where it may stop is made to stop there. Gives whether that was the case."""
        if not failed or not all(case.kind == MAY_STOP and (case.trial or case.unfit_inputs) for case in failed):
            return False
        broken = list(dict.fromkeys(case.trial.broken for case in failed if case.trial))
        self.conditions += stop_unless(self.source.model, self.own.inputs, broken, self._axis_name)
        unfit = {node_name(name) for case in failed for name in case.unfit_inputs}
        self.conditions += stop_unless_finite(self.source.model, [x for x in self.source.inputs if x.name in unfit])
        return True

    def _lower_plainly(self, model: ir.Model) -> GraphDef:
        if self.options.backend == "native":
            return lower_with_contract(model, finite_inputs=True)[0]
        from conversion.lowering.onnx_tf.calling import lower_with_onnx_tf

        return lower_with_onnx_tf(model)

    def _require_passed(self, verdicts: Verdicts, cases: Cases) -> list[Verdict]:
        try:
            return require_passed([verdict for own in verdicts.values() for verdict in own])
        except VerificationError as failure:
            runtime, verdict = next((each, v) for each, own in verdicts.items() for v in own if v.problems)
            failed = cases_past(1, cases, {runtime: [verdict]})
            branches = [case.trial for case in failed if case.trial and case.trial.is_branch]
            if branches and all(case.trial or cases.sizes_break(case, branches[0].broken) for case in failed):
                raise branch_refusal(branches[0].broken, branches[0].sizes, self.source.axis_name) from None
            if self.options.precisions[verdict.format] != "float32":
                cause = f"This model loses too much in {self.options.precision}."
            else:
                ours = runtime if self.options.backend == "native" else None
                cause = diagnose(self.source, self.fitting, failed or cases.all[:1], ours)
            raise VerificationError(f"{failure}\n{cause}\nNo bundle was written.") from None


def _require_replaceable(out: Path) -> None:
    """Only an empty folder is replaced, or a bundle that holds nothing but its own files."""
    if not (out / MANIFEST).is_file():
        storage.require_free(out)
    elif foreign := storage.contents(out) - {MANIFEST, *read_manifest(out).checksums}:
        raise InputError(f"{out} holds {min(foreign)}, which is not part of the bundle; choose another --out")


def _fitting(source: Source, options: Options, target: Client | None) -> Fitting:
    fitting = by_options(source, options.input_names, options.output_names, options.channels_last)
    if target:
        source.input_names = [port.spec.name for port in fitting.inputs]
        source.output_names = [port.spec.name for port in fitting.outputs]
        return to_client(source, target)
    if options.labels:  # a classifier: its first output holds the scores
        scores = fitting.outputs[0]
        role = "probabilities" if own_ending(source.model.graph.outputs[0]) == "Softmax" else "logits"
        fitting.outputs[0] = replace(scores, spec=replace(scores.spec, role=role))
    return fitting


def _as_fed(
    pixels: np.ndarray | None, options: Options, fitting: Fitting, most: int | None = None
) -> np.ndarray | None:
    if pixels is None or options.preprocessing is None:
        return None
    return options.preprocessing.tensor(pixels[:most], fitting.contract.image)


def _write_graphs(source: Source, fitting: Fitting, options: Options, folder: Path, tensorflow: TensorFlow) -> Manifest:
    graph_def, contract = _lowered(source, fitting, options)
    precisions, needs = options.precisions, obstacles(graph_def)
    formats.write_frozen_graph(graph_def, folder)
    if "saved-model" in precisions:
        formats.write_saved_model(graph_def, contract, folder)
    if "checkpoint" in precisions:
        formats.write_checkpoint(graph_def, folder, tensorflow)
    del graph_def  # it holds a copy of the weights
    formats.write_onnx(source.model, folder)
    if "tflite" in precisions:
        calibration = _as_fed(options.calibration, options, fitting) if options.precision == "int8" else None
        formats.write_lite(contract, folder, calibration, tensorflow)
        needs += ["TensorFlow Lite has no such int8 kernels"] if options.precision == "int8" else []
    labels = list(options.labels) if options.labels else None
    return Manifest(contract, precisions, labels, options.preprocessing, options.recipe, options.backend, needs)


def _lowered(source: Source, fitting: Fitting, options: Options) -> tuple[GraphDef, Contract]:
    contract = fitting.contract
    if options.backend == "native":
        graph_def, lowered = lower_with_contract(
            source.model, bfloat16=options.precision == "bfloat16", finite_inputs=options.preprocessing is not None
        )
        pairs = zip(contract.outputs, lowered.outputs, strict=True)
        contract = replace(contract, outputs=[replace(spec, shape=real.shape) for spec, real in pairs])
    for value, spec in zip(source.model.graph.outputs, contract.outputs, strict=True):
        value.shape = None if spec.shape is None else ir.Shape(spec.shape)
    if options.backend == "onnx-tf":
        from conversion.lowering.onnx_tf.calling import lower_with_onnx_tf

        graph_def = lower_with_onnx_tf(source.model)
    if (
        options.labels
        and contract.scores.role != "class"
        and (contract.scores.shape or [])[1:] != [len(options.labels)]
    ):
        raise InputError(f"there are {len(options.labels)} labels, but the scores are {contract.scores}")
    formats.add_ignored_inputs(graph_def, fitting.ignored)
    return graph_def, contract


def _seal(manifest: Manifest, folder: Path) -> Manifest:
    """Writes the manifest, with the checksums of the files that are new."""
    names = sorted(storage.contents(folder) - {MANIFEST, *manifest.checksums})
    with ThreadPoolExecutor() as pool:
        checksums = dict(zip(names, pool.map(checksum, [folder / name for name in names]), strict=True))
    manifest = replace(manifest, checksums={**manifest.checksums, **checksums})
    (folder / MANIFEST).write_bytes(to_json(manifest))
    return manifest
