"""Stored pixels become the image that they stand for, in the ink that the recipe's clients feed."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from tests.models.test_data import content, read
from tests.support import SHAPES, drawing, ok, refused
from tf_runtime import InputError
from tf_runtime.model import Prediction
from torch_models.data import tfrecord
from torch_models.evaluation.image_files import predict_files
from torch_models.recipes.recipe import load_recipe
from torch_models.run import load_classifier

DRAWINGS = [(shape, drawing(shape, seed, (32, 32))) for shape in SHAPES for seed in range(4)]


def write_records(path, store, **features):
    examples = [{"image": store(image), "label": shape.encode(), **features} for shape, image in DRAWINGS]
    path.write_bytes(b"".join(map(tfrecord.encode, examples)))
    return path


def write_folders(root, change):
    for index, (shape, image) in enumerate(DRAWINGS):
        (root / shape).mkdir(parents=True, exist_ok=True)
        change(image).save(root / shape / f"{index}.png")
    return root


@pytest.mark.parametrize("stated", [{}, {"height": 32, "width": 32}])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [("u1", 0, 255), ("f4", 0, 1), ("f4", 0, 255), ("f4", -1, 1), ("f4", -0.5, 0.5), ("f8", 0, 1), ("i4", 0, 255)],
)
def test_raw_pixels_of_any_type(dtype, black, white, mode, stated, tmp_path):
    def store(image):
        return (black + np.asarray(image.convert(mode), float) * (white - black) / 255).astype(dtype).tobytes()

    path = write_records(tmp_path / "a.tfrecord", store, **stated)
    assert content(read(path, "fnt64")) == content(read(write_folders(tmp_path / "png", Image.Image.copy), "fnt64"))


def test_a_list_of_floats_is_an_image(tmp_path):
    def example(shape, image):
        values = {
            "image": {"floats": {"value": np.ravel(image) / 255}},
            "label": {"bytes": {"value": [shape.encode()]}},
        }
        entries = [{"key": key, "value": value} for key, value in values.items()]
        return tfrecord.framed(tfrecord.Example(features={"feature": entries}).SerializeToString())

    (tmp_path / "a.tfrecord").write_bytes(b"".join(example(*pair) for pair in DRAWINGS))
    assert content(read(tmp_path / "a.tfrecord")) == content(read(write_folders(tmp_path / "png", Image.Image.copy)))


@pytest.mark.parametrize(
    ("store", "message"),
    [
        (lambda image: ((np.asarray(image, "f4") - 200) / 70).tobytes(), "black and white are unknown"),
        (lambda image: (np.asarray(image, "i4") * 257).tobytes(), "black and white are unknown"),
        (lambda image: np.asarray(image, "f2").tobytes(), "neither an image file"),
    ],
)
def test_raw_pixels_that_cannot_be_derived_are_refused(store, message, tmp_path):
    assert message in refused("data", "count", write_records(tmp_path / "a.tfrecord", store))


def test_a_jpeg_may_have_trailing_bytes_and_pixels_may_begin_like_one(tmp_path):
    def jpeg(image):
        image.save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    clean = content(read(write_records(tmp_path / "a.tfrecord", jpeg)))
    padded = write_records(tmp_path / "b.tfrecord", lambda image: jpeg(image).ljust(64 * 64, b"\0"))
    assert content(read(padded)) == clean
    raw = write_records(tmp_path / "c.tfrecord", lambda image: b"\xff\xd8\xff\xe0" + image.tobytes()[4:])
    assert read(raw).pixels(0)[0, :4, 0].tolist() == [255, 216, 255, 224]


def photographed(image):
    """Blue ink on an unevenly lit page."""
    page = np.asarray(ImageOps.colorize(image, "navy", "ivory")) * np.linspace(0.6, 0.9, 32)[:, None, None]
    return Image.fromarray(page.astype(np.uint8))


def test_opposite_ink_is_inverted(tmp_path, capsys):
    def wide(image):
        return image.resize((48, 32))

    dark = write_folders(tmp_path / "dark", wide)
    light = write_folders(tmp_path / "light", lambda image: ImageOps.invert(wide(image)))
    for recipe in ("mnist28", "hwdb64", "fnt64"):
        assert content(read(dark, recipe)) == content(read(light, recipe))
        assert capsys.readouterr().err.count("Inverted the images") == 1
    assert read(dark, "mnist28").store.mean() < 128 < read(light, "hwdb64").store.mean()
    assert read(write_folders(tmp_path / "photos", photographed), "mnist28").store.mean() < 128


def test_a_model_trained_on_opposite_ink_is_right_for_its_clients(shapes, tmp_path):
    ok("train", "mnist28", "--data", shapes, "--out", tmp_path / "run", "--epochs", 15, "--batch", 8)
    preprocessing = load_recipe("mnist28").preprocessing
    fed = np.stack([preprocessing.pixels(ImageOps.invert(drawing(shape, 50))) for shape in SHAPES])
    assert load_classifier(tmp_path / "run").classify(fed).tolist() == [0, 1, 2]
    assert ok("evaluate", tmp_path / "run", "--data", shapes, "--no-pictures", "--json")["accuracy"] > 0.9


def test_predict_inverts_the_opposite_ink_and_says_so(converted, warm, tmp_path):
    def answers(*words):
        return [each["top"] for each in ok("predict", converted, *words, "--json")]

    light, dark = write_folders(tmp_path / "light", ImageOps.invert), write_folders(tmp_path / "dark", lambda x: x)
    assert "seem to have light ink" in ok("predict", converted, light)
    assert "seem to have" not in ok("predict", converted, dark)
    assert answers(light) == answers(dark) != answers(light, "--as-is")


def test_predict_does_not_invert_what_the_model_knows_better_as_it_is(tmp_path, capsys):
    class KnowsLightInk:
        preprocessing = load_recipe("hanzi32").preprocessing

        def predict(self, images, top=3):
            return [Prediction("box", 1 - self.preprocessing.pixels(image).mean() / 255, []) for image in images]

    ImageOps.invert(drawing("box", 0)).save(tmp_path / "a.png")
    assert predict_files(KnowsLightInk(), [str(tmp_path / "a.png")], 1)[0].probability > 0.5
    assert "were not inverted" in capsys.readouterr().err


@pytest.mark.parametrize("recipe", ["mnist28", "captcha28", "hanzi32", "fnt64", "hwdb64"])
@pytest.mark.parametrize("change", [ImageOps.invert, lambda image: image], ids=["light", "dark"])
def test_records_of_the_recipes_size_are_read_as_their_files_are(recipe, change, tmp_path):
    height, width, _ = load_recipe(recipe).preprocessing.shape
    records = []
    for seed in range(6):
        image = change(drawing("ring", seed).resize((width, height)))
        (tmp_path / f"files/{seed % 2}").mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / f"files/{seed % 2}/{seed}.png")
        features = {"image_raw": image.tobytes(), "label": seed % 2, "height": height, "width": width, "channels": 1}
        records.append(tfrecord.encode(features))
    (tmp_path / "a.tfrecord").write_bytes(b"".join(records))
    assert content(read(tmp_path / "a.tfrecord", recipe)) == content(read(tmp_path / "files", recipe))


def test_pictures_without_ink_are_left_alone(tmp_path, capsys):
    random = np.random.default_rng(0)

    def fruit(_):
        image = Image.new("RGB", (32, 32))
        ImageDraw.Draw(image).ellipse([8, 8, 22, 22], "orange")
        return image

    def scenery(_):
        return Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize((32, 32))

    read(write_folders(tmp_path / "fruit", fruit), "fnt64")
    for recipe in ("mnist28", "fnt64"):
        read(write_folders(tmp_path / "scenery", scenery), recipe)
    read(write_folders(tmp_path / "light", ImageOps.invert), "captcha28")
    assert "Inverted" not in capsys.readouterr().err


def test_classes_that_differ_in_ink_are_refused(tmp_path):
    for path in write_folders(tmp_path, Image.Image.copy).glob("ring/*"):
        ImageOps.invert(Image.open(path)).save(path)
    with pytest.raises(InputError, match="dark in the classes box.* and light in ring"):
        read(tmp_path)
