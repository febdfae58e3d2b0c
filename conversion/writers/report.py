"""A bundle's report.html. Everything that a user wrote reaches it through Jinja's escaping."""

from __future__ import annotations

import base64
import io
import unicodedata
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from conversion.writers.clients.table import clients_for
from conversion.writers.verified_sizes import verified_sizes
from tf_runtime.child import TensorFlow
from tf_runtime.contract import shape_text
from tf_runtime.manifest import FILE_OF_FORMAT, Manifest
from tf_runtime.model import probabilities_of
from tf_runtime.vectors import REAL_IMAGES, Case
from torch2pb_host.labelled import Accuracy

REPORT = "report.html"


class _Sample(NamedTuple):
    png: str  # in base 64
    answers: list[tuple[str, float]]  # the reference's label and its probability, then TensorFlow's


def write_report(
    folder: Path,
    manifest: Manifest,
    framework: str,
    cases: Sequence[Case],
    pixels: np.ndarray | None,
    tensorflow: TensorFlow,
    tried: Sequence[Case] = (),
    accuracy: Accuracy | None = None,
) -> None:
    """`cases` may be shown. Of those that were `tried`, which hold the user's own values too, only the sizes are."""
    template = jinja2.Template(
        resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8"), autoescape=True
    )
    case = cases[0] if cases else None
    samples = []
    if case and case.name == REAL_IMAGES and pixels is not None:
        samples = _samples(folder, manifest, case, pixels, tensorflow)
    page = template.render(
        manifest=manifest,
        framework=framework,
        files=FILE_OF_FORMAT,
        shape_text=shape_text,
        font=embedded_font("".join(manifest.labels or ())),
        clients=clients_for(manifest, cases),
        samples=samples,
        accuracy=accuracy,
        timed=_timed(manifest, tried),
        sizes=verified_sizes(manifest, tried),
    )
    (folder / REPORT).write_text(page, "utf-8")


def _timed(manifest: Manifest, tried: Sequence[Case]) -> dict[str, str]:
    """The cases that were timed, smallest first. Each has the shapes that a client feeds, which its name may lack."""
    names = {name for verdict in manifest.verdicts for name in verdict.milliseconds}
    inputs = [spec.name for spec in manifest.contract.required_inputs]
    shapes = {case.name: [case.inputs[name].shape for name in inputs if name in case.inputs] for case in tried}
    in_order = sorted(names, key=lambda name: (shapes.get(name, []), name))
    return {name: " and ".join(map(shape_text, dict.fromkeys(shapes.get(name, [])))) or name for name in in_order}


def embedded_font(text: str) -> str | None:
    """The Chinese characters of `text` as an embeddable font, since a server's browser may have none."""
    characters = [ord(character) for character in text if unicodedata.east_asian_width(character) == "W"]
    if not characters:
        return None
    from fontTools import subset
    from noto_cjk_sans_jp_regular import FONT_PATH

    options, file = subset.Options(drop_tables=["GSUB", "GPOS", "BASE", "vhea", "vmtx", "VORG", "DSIG"]), io.BytesIO()
    subsetter = subset.Subsetter(options)
    subsetter.populate(unicodes=characters)
    with subset.load_font(str(FONT_PATH), options, dontLoadGlyphNames=True) as font:
        subsetter.subset(font)
        font.save(file)
    return base64.b64encode(file.getvalue()).decode()


def _samples(folder: Path, manifest: Manifest, case: Case, pixels: np.ndarray, tensorflow: TensorFlow) -> list[_Sample]:
    if not (manifest.labels and manifest.preprocessing):
        return []
    contract, labels = manifest.contract, manifest.labels
    scores = contract.scores
    graph = tensorflow.load(folder / manifest.graph_file, contract.ignored_names, contract.initialiser, to_check=True)
    expected = probabilities_of(case.outputs[scores.name], scores.role, labels)
    actual = probabilities_of(tensorflow.run(case.inputs, [scores.name], graph)[0], scores.role, labels)
    samples = []
    for image, *rows in zip(pixels, expected, actual, strict=False):  # the case holds the first few images
        file = io.BytesIO()
        manifest.preprocessing.viewable(image).save(file, "PNG")
        answers = [(labels[row.argmax()], row.max()) for row in rows]
        samples.append(_Sample(base64.b64encode(file.getvalue()).decode(), answers))
    return samples
