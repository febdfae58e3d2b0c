"""What `evaluate` draws and names, and what a bundle's report says of accuracy and sizes."""

import csv
import gzip
import html
import io
import json
import re
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import torch2pb
from conversion.writers.verified_sizes import Sizes, verified_sizes
from tests.support import SHAPES, class_folders, drawing, ok
from tf_runtime.contract import Contract, TensorSpec
from tf_runtime.manifest import Manifest, Verdict
from tf_runtime.preprocessing import Preprocessing
from tf_runtime.vectors import HELD_OUT, Case
from torch_models.data import tfrecord
from torch_models.data.images import Images
from torch_models.data.reading import Data
from torch_models.evaluation import canvas
from torch_models.evaluation.metrics import Evaluation
from torch_models.evaluation.pictures import write_evaluation
from torch_models.recipes.recipe import load_recipe
from torch_models.samples import held_out_in_words

ODD_NAME = "错的 $x$ <b>.png"


@pytest.fixture
def drawn(monkeypatch):
    """Each text that is drawn, in order. All of it must lie inside its picture."""
    texts, draw = [], canvas.Canvas.text

    def record(self, x, y, text, font=canvas.NORMAL, colour=canvas.BLACK, align="l"):
        left = x - font.width(text) * "lmr".index(align) / 2
        assert 0 <= left <= self._image.width - font.width(text) and 0 < y < self._image.height, text
        texts.append(text)
        draw(self, x, y, text, font, colour, align)

    monkeypatch.setattr(canvas.Canvas, "text", record)
    return texts


def evaluation_of(labels, targets, predicted, folder="/data"):
    images = Images.in_memory(np.zeros([len(targets), 4, 4, 1], np.uint8), np.array(targets), labels)
    images = replace(images, places=[f"{folder}/{target}/{n}.png" for n, target in enumerate(targets)])
    rows = [(np.arange(len(labels)) == each)[None].astype(np.float32) for each in predicted]
    return Evaluation(images, Preprocessing([4, 4]), rows)


@pytest.mark.parametrize("form", ["folder", "zip", "gztar", "table"])
def test_a_wrong_label_can_be_found(form, trained, drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = class_folders(Path("data"), 3, first=100)
    drawing("ring", 777).save(folder / "cross" / ODD_NAME)
    data = root = folder
    if form == "table":
        data = folder / "labels.csv"
        with data.open("w", encoding="utf-8") as file:
            rows = [(path.relative_to(folder), path.parent.name) for path in folder.rglob("*.png")]
            csv.writer(file).writerows([("file", "label"), *rows])
    elif form != "folder":
        data = root = Path(Path(shutil.make_archive("packed", form, folder)).name)
    ok("evaluate", trained, "--data", data, "--no-pictures")
    monkeypatch.chdir(folder)  # the cache was filled from another folder
    [mistake] = ok("evaluate", trained, "--data", tmp_path / data, "--out", tmp_path / "out", "--json")["mistakes"]
    assert (mistake["label"], mistake["predicted"]) == ("cross", "ring")
    assert mistake["file"] == str(tmp_path / root / "cross" / ODD_NAME)
    assert f"cross/{ODD_NAME}" in "".join(drawn) and {"label cross", "said ring"} <= set(drawn)


@pytest.mark.parametrize("name", ["a.gnt", "a-images-idx3-ubyte.gz", "a.tfrecord"])
def test_a_record_is_named_by_its_number_and_offset(name, tmp_path):
    pictures = [drawing(SHAPES[seed % 3], seed) for seed in range(7)]
    raw, header = [picture.tobytes() for picture in pictures], b""
    if name.endswith(".gnt"):
        records = [struct.pack("<I2sHH", 10 + len(pixels), b"A", 41, 36) + pixels for pixels in raw]
    elif name.endswith(".tfrecord"):
        records = [tfrecord.encode({"image": pixels, "label": 0, "height": 36, "width": 41}) for pixels in raw]
    else:
        header, records = struct.pack(">4I", 0x803, 7, 36, 41), raw
        (tmp_path / "a-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 7) + bytes(7))
    content = header + b"".join(records)
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    recipe = load_recipe("hanzi32")
    images = Data(tmp_path, recipe).first_of()
    assert len(images) == 7
    for index in range(7):
        file, number, offset = re.fullmatch(r"(.*), record (\d+) at offset (\d+)", images.place(index)).groups()
        assert file == str(tmp_path / name) and content.startswith(records[int(number)], int(offset))
        assert (images.pixels([index])[0] == recipe.preprocessing.pixels(pictures[int(number)])).all()


def test_a_few_classes_get_a_matrix(drawn, tmp_path):
    write_evaluation(evaluation_of(list("abc"), [1] * 9 + [2] * 4, [1] * 7 + [0] * 2 + [2] * 3 + [1]), tmp_path / "out")
    assert drawn[4:13] == ["b", "b", "c", "c", "a", "7", "2", "1", "3"]


@pytest.mark.parametrize("classes", [21, 3755])
def test_many_classes_get_their_most_confused_pairs(classes, drawn, tmp_path):
    labels = [chr(0x4E00 + number) for number in range(classes)]
    targets, predicted = [*range(classes), 5, 9, 9, 9], [*range(classes), 6, 2, 2, 2]
    write_evaluation(evaluation_of(labels, targets, predicted), tmp_path / "out")
    assert drawn[7:13] == [labels[9], labels[2], "3 of 4", labels[5], labels[6], "1 of 2"]
    assert max(Image.open(tmp_path / "out/confusion.png").size) < 1000


@pytest.mark.parametrize("classes", [1, 2, 20, 40])
@pytest.mark.parametrize("share_wrong", [0, 0.5])
def test_any_text_stays_inside_the_picture(classes, share_wrong, drawn, tmp_path):
    random = np.random.default_rng(classes)

    def text(most):
        return "".join(random.choice([*"W i$<{汉ก\n\x1b\udcff"], random.integers(1, most)))

    targets = random.integers(classes, size=60)
    predicted = np.where(random.random(60) < share_wrong, random.integers(classes, size=60), targets)
    labels = [f"{text(90)}{number}" for number in range(classes)]
    write_evaluation(evaluation_of(labels, targets, predicted, f"/{text(300)}"), tmp_path / "out")
    assert f"Accuracy {np.mean(targets == predicted):.2%} on 60 images" in drawn


def test_characters_that_the_font_lacks_are_told_apart():
    def picture(title):
        return Image.open(io.BytesIO(canvas.Canvas(200, 0, title, "").png())).tobytes()

    assert picture("ก") == picture("\\u0e01") != picture("ข") and picture("汉") != picture("\\u6c49")


def test_the_three_best_are_those_of_a_stable_sort():
    probabilities = np.random.default_rng(0).integers(4, size=[200, 6]).astype(np.float32)
    images = Images.in_memory(np.zeros([200, 1, 1, 1], np.uint8), labels=list("abcdef"))
    best = Evaluation(images, Preprocessing([1, 1]), [probabilities]).top3
    assert (best == np.argsort(-probabilities, kind="stable")[:, :3]).all()


def words_of(bundle):
    page = (bundle / "report.html").read_text("utf-8")
    return " ".join(html.unescape(re.sub("<.*?>", " ", page)).split())


def test_the_report_gives_the_accuracy_and_the_batch_sizes(trained, converted, shapes):
    scored = torch2pb.evaluate(trained, shapes)  # which leaves the held-out images
    assert f"{scored.accuracy:.2%} on the {len(scored.images)} images that were held out" in words_of(converted)
    [verdict, *_] = json.loads((converted / "manifest.json").read_bytes())["verdicts"]
    random_batches = map(int, re.findall(r"of shape (\d+)x", " ".join(verdict["shares"])))
    batches = ", ".join(map(str, sorted({*random_batches, len(scored.images)})))
    assert f"InputData/X:0 {batches} 32×32×1 frozen_model.pb" in words_of(converted)


def test_an_accuracy_on_learnt_images_is_called_overstated():
    pixels = np.arange(4, dtype=np.uint8).reshape(4, 1, 1, 1)
    arrays = {"held_out": pixels, "trained_on": Images.in_memory(pixels).hashes}
    assert "overstated" in held_out_in_words(arrays, "ab")


def test_a_size_is_listed_only_for_the_files_that_passed_at_it():
    cases = [Case(name, {"x:0": np.zeros([size, 5])}) for name, size in [("one", 1), ("two", 2), (HELD_OUT, 300)]]
    verdicts = [
        Verdict("2", "pb", [], shares={"one": 0, HELD_OUT: 0}, stops=["two"]),
        Verdict("2", "tflite", [], judged_on=HELD_OUT),
        Verdict("2", "tfjs", [], not_run="Node is missing"),
    ]
    manifest = Manifest(Contract([TensorSpec("x:0", "float32", [None, 5])], []), {}, verdicts=verdicts)
    assert verified_sizes(manifest, cases) == {
        Sizes("x:0", (1, 300), ((5,),)): ["frozen_model.pb"],
        Sizes("x:0", (300,), ((5,),)): ["model.tflite"],
    }
