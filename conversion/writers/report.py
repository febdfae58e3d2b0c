"""A bundle's report.html. Everything that a user wrote reaches it through Jinja's escaping."""

from __future__ import annotations

import base64
import io
import unicodedata
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from tf_runtime.child import TensorFlow
from tf_runtime.contract import shape_text
from tf_runtime.manifest import FILE_OF_FORMAT, Manifest
from tf_runtime.model import as_probabilities
from tf_runtime.vectors import REAL_IMAGES, Case

REPORT = "report.html"


def client_snippet(manifest: Manifest, cases: Sequence[Case]) -> str:
    """A client that uses nothing but TensorFlow, in any version from 1.15 on."""
    feeds = []
    for spec in manifest.contract.required_inputs:
        shape = cases[0].inputs[spec.name].shape if cases else [size or 1 for size in spec.shape or ()]
        feeds.append(f"    {spec.name!r}: np.zeros({list(shape)}, {spec.dtype!r}),  # {shape_text(spec.shape)}")
    return "\n".join(
        [
            "import numpy as np",
            "import tensorflow.compat.v1 as tf",
            "",
            *([f"# Images: {manifest.preprocessing}"] if manifest.preprocessing else []),
            "feeds = {",
            *feeds,
            "}",
            f"with open({FILE_OF_FORMAT['pb']!r}, 'rb') as file:",
            "    graph_def = tf.GraphDef.FromString(file.read())",
            "with tf.Graph().as_default(), tf.Session() as session:",
            "    tf.import_graph_def(graph_def, name='')",
            f"    print(session.run({manifest.contract.output_names!r}, feeds))",
        ]
    )


def write_report(
    folder: Path,
    manifest: Manifest,
    framework: str,
    cases: Sequence[Case],
    pixels: np.ndarray | None,
    tensorflow: TensorFlow,
) -> None:
    template = jinja2.Template(
        resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8"), autoescape=True
    )
    has_images = cases and cases[0].name == REAL_IMAGES and pixels is not None
    page = template.render(
        manifest=manifest,
        framework=framework,
        files=FILE_OF_FORMAT,
        shape_text=shape_text,
        font=_font("".join(manifest.labels or ())),
        snippet=client_snippet(manifest, cases),
        samples=_samples(folder, manifest, cases[0], pixels, tensorflow) if has_images else [],
    )
    (folder / REPORT).write_text(page, "utf-8")


def _font(text: str) -> str | None:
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


def _samples(folder: Path, manifest: Manifest, case: Case, pixels: Any, tensorflow: TensorFlow) -> list[dict[str, Any]]:
    if not (manifest.labels and manifest.preprocessing):
        return []
    scores, labels = manifest.contract.scores, manifest.labels
    tensorflow.open(folder / FILE_OF_FORMAT["pb"])
    answers = case.outputs[scores.name], tensorflow.run(case.inputs, [scores.name])[0]
    samples = []
    for image, *rows in zip(
        pixels, *(as_probabilities(values, scores.role, len(labels)) for values in answers), strict=False
    ):
        file = io.BytesIO()
        manifest.preprocessing.viewable(image).save(file, "PNG")
        samples.append(
            {
                "png": base64.b64encode(file.getvalue()).decode(),
                "answers": [(labels[row.argmax()], row.max()) for row in rows],
            }
        )
    return samples
