"""What each command does with its options. Each imports only what it needs."""

from __future__ import annotations

import dataclasses
import os
from argparse import Namespace
from pathlib import Path

import numpy as np

import tf_runtime
import torch2pb
from tf_runtime.child import TensorFlow
from tf_runtime.errors import InputError, VerificationError, as_input_error, note, printable
from tf_runtime.manifest import read_manifest, skipped
from tf_runtime.paths import user_path
from torch2pb.console import given_options, report
from torch2pb_host.storage import require_writable


def read_labels(text: str | None) -> list[str] | None:
    """A file with one label on each line, or a list with commas."""
    if text is None:
        return None
    path = user_path(text)
    if "," in text and not os.path.isfile(path):
        return text.split(",")
    with as_input_error(f"cannot read the labels in {text}"):
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def demo(options: Namespace) -> None:
    from torch2pb.demo import demo

    demo(options.out)


def train(options: Namespace) -> None:
    names = "data val classes image_key label_key net parent trust_code stages epochs stop_at"
    given = given_options(options, names + " batch rate validation distortion seed device")
    run = torch2pb.train(options.recipe, options.out, **given)
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks for all
        fields = {
            "run": str(options.out),
            "accuracy": run.best.accuracy,
            "new_accuracy": run.best.new_accuracy,
            "other_accuracy": run.best.other_accuracy,
            "parent_accuracy": run.parent_score and run.parent_score.accuracy,
            "kept_parent": run.best is run.parent_score,
            "labels": run.labels,
            "history": run.history,
        }
        report(options, f"{run.outcome()}\nNext: torch2pb convert {options.out} --out BUNDLE", fields)


def convert(options: Namespace) -> None:
    from torch2pb_host.user_code import import_file

    for file in options.rules or ():
        import_file(file)
    example: object = options.input_shape and tuple(
        np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in options.input_shape
    )
    old_example = None
    if options.example and options.like and _is_for_old_graph(options.example, options.like):
        old_example = options.example
    elif options.example:
        with as_input_error(f"cannot read {options.example}"):
            loaded = np.load(options.example, allow_pickle=False)
            example = (loaded,) if isinstance(loaded, np.ndarray) else tuple(loaded.values())
    names = "input_names output_names channels_last like old_inputs old_outputs join_at range formats target runtimes"
    names += " backend precision verify keep_data trust_code weights random onnx_inputs onnx_outputs"
    names += " signature input_keys output_keys encoded_images model_version max_error"
    given = given_options(options, names)
    given["examples"] = options.examples and _examples_in(options.examples)
    dynamic_axes = {} if options.fixed_shape else options.dynamic_axes and dict(options.dynamic_axes)
    given |= {"dynamic_axes": dynamic_axes, "old_example": old_example}
    result = torch2pb.convert(options.source, example, options.out, **given)
    fields = {"bundle": str(result.bundle), "verified": result.verified, "notes": result.notes}
    report(options, result, fields | dataclasses.asdict(result.manifest))


def _examples_in(file: Path) -> list[dict[str, np.ndarray]]:
    """The first axis of each array counts them."""
    with as_input_error(f"cannot read {file}"):
        loaded = np.load(file, allow_pickle=False)
        arrays = {file.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    if len({array.shape[:1] for array in arrays.values()}) != 1 or not all(array.ndim for array in arrays.values()):
        raise InputError(f"the arrays of {file} must all have the same first axis, which counts the examples")
    return [dict(zip(arrays, example, strict=True)) for example in zip(*arrays.values(), strict=True)]


def _is_for_old_graph(example: Path, old: Path) -> bool:
    from conversion.deployed.examples.given import names_tensors_of
    from conversion.deployed.files.reading import read_saved

    with TensorFlow(eager=False) as tensorflow:
        return example.suffix == ".npz" and names_tensors_of(read_saved(old, tensorflow), example)


def verify(options: Namespace) -> None:
    from torch2pb.verifying import verify_like

    if options.like:
        for text in verify_like(options.bundle, options.like, options.old_inputs, options.old_outputs, options.example):
            note(f"Note: {text}")
    verdicts = torch2pb.verify(options.bundle, options.runtimes) if options.runtimes or not options.like else []
    lines = [f"{options.bundle} has every tensor that clients of {options.like} use"] if options.like else []
    lines += [*map(str, verdicts), *skipped(read_manifest(options.bundle), verdicts)]
    report(options, "\n".join(lines), {"verified": not any(each.not_run for each in verdicts), "verdicts": verdicts})


def compare(options: Namespace) -> None:
    page = options.out or Path(f"{options.new.resolve().name}-comparison.html")
    if page.is_dir() or not page.suffix:
        page /= "comparison.html"
    names = "runtime example old_inputs old_outputs size range colour resize ink classes image_key label_key"
    given = given_options(options, names)
    labels, out = read_labels(options.labels), page if options.page else None
    comparison = torch2pb.compare(options.old, options.new, options.data, out=out, labels=labels, **given)
    from conversion.comparing.text import as_text

    report(options, as_text(comparison), comparison.fields())
    if options.page:
        note(f"Wrote {page}")
    if not comparison.passed:
        raise VerificationError(f"{options.new} should not replace {options.old}")


def predict(options: Namespace) -> None:
    from tf_runtime.images import image_files
    from torch_models.evaluation.image_files import predict_files

    images = [file for name in options.images for file in image_files(name)]
    with TensorFlow(options.runtime) as tensorflow:
        model = tf_runtime.load(options.bundle, options.format, tensorflow)
        predictions = model.predict(images, options.top) if options.as_is else predict_files(model, images, options.top)
    pairs = list(zip(images, predictions, strict=True))
    fields = [
        {"image": image, **p._asdict(), "top": [{"label": a, "probability": b} for a, b in p.top]}
        for image, p in pairs
        if options.json
    ]
    report(options, "\n".join(f"{printable(image)}  {prediction}" for image, prediction in pairs), fields)


def evaluate(options: Namespace) -> None:
    out = options.out or Path(f"{options.model.resolve().name}-evaluation")
    if options.pictures:
        require_writable(out)
    given = given_options(options, "classes image_key label_key runtime format trust_code")
    evaluation = torch2pb.evaluate(options.model, options.data, **given)
    report(options, evaluation, evaluation.summary())
    if options.pictures:
        from torch_models.evaluation.pictures import CONFUSION, MISTAKES, write_evaluation

        write_evaluation(evaluation, out)
        note(f"Wrote {out / CONFUSION} and {out / MISTAKES}")


def inspect(options: Namespace) -> None:
    from conversion.deployed.inspection import inspect

    inspection = inspect(options.file, options.old_inputs, options.old_outputs, options.example)
    report(options, inspection, inspection)


def import_(options: Namespace) -> None:
    given = given_options(options, "range colour resize ink size example old_inputs old_outputs runtime")
    result = torch2pb.import_graph(options.old, options.out, labels=read_labels(options.labels), **given)
    report(options, result, result.fields())


def data(options: Namespace) -> None:
    from torch2pb import data_commands

    if getattr(options, "count", 1) < 1:
        raise InputError("--count must be 1 or more")
    getattr(data_commands, options.action)(options)
