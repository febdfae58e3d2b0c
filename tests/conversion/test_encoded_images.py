"""The graph that prepares image files, against `Preprocessing`; and the report's own `prepare`, against the same."""

import io
import tarfile

import numpy as np
import pytest
from PIL import Image

from conversion.graph.compatibility import obstacles
from conversion.writers.clients.images import image_imports, prepare_function
from conversion.writers.encoded_images.front import FILES, PREPARED, front_graph
from tf_runtime import InputError
from tf_runtime.contract import TensorSpec
from tf_runtime.encoded_images import MAX_LEVELS
from tf_runtime.images import open_image
from tf_runtime.preprocessing import RESIZERS, Preprocessing

FED = TensorSpec("x")


def encoded(image, kind, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def opaque_files(random):
    def noise(height=51, width=37):
        return Image.fromarray(random.integers(256, size=[height, width, 3], dtype=np.uint8))

    sizes = [(1, 1), (24, 20), (48, 40), (2500, 9), *random.integers(2, 150, [12, 2])]
    files = {f"PNG of {height}x{width}": encoded(noise(height, width), "PNG") for height, width in sizes}
    files |= {f"{mode} PNG": encoded(noise().convert(mode), "PNG") for mode in ("1", "L", "P")}
    files |= {f"{mode} JPEG": encoded(noise().convert(mode), "JPEG") for mode in ("L", "CMYK")}
    files |= {f"JPEG, subsampling {kind}": encoded(noise(), "JPEG", subsampling=kind) for kind in range(3)}
    files["PNG of four colours"] = encoded(noise().quantize(4), "PNG")
    files["progressive JPEG"] = encoded(noise(), "JPEG", progressive=True)
    files["turned by XMP"] = encoded(noise(), "JPEG", xmp=b'<x tiff:Orientation="6"/>')
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian, exif[0x010F], exif[0x0112] = "<>"[orientation % 2], "a maker", orientation
        files[f"orientation {orientation}"] = encoded(noise(), "PNG" if orientation == 8 else "JPEG", exif=exif)
    return files


def unusual_files(random):
    rgba = Image.fromarray(random.integers(256, size=[51, 37, 4], dtype=np.uint8))
    files = {f"{mode} with alpha": encoded(rgba.convert(mode), "PNG") for mode in ("RGBA", "LA", "P")}
    pale, corner = rgba.point(lambda level: 200 + level // 5), rgba.copy()
    pale.putalpha(rgba.getchannel("A"))
    corner.putalpha(rgba.getchannel("A").point(lambda level: 255 * (level > 9)))
    files["pale ink"], files["a little transparency"] = encoded(pale, "PNG"), encoded(corner, "PNG")
    files["a transparent entry"] = encoded(rgba.convert("RGB").quantize(4), "PNG", transparency=1)
    files["a transparent grey"] = encoded(random.choice(np.uint8([0, 90, 200]), [30, 30]), "PNG", transparency=90)
    files["16 bits"] = encoded(random.integers(65536, size=[30, 30], dtype=np.uint16), "PNG")
    return files


def some_preprocessing(resize):
    """Between them, the resizers meet every option."""
    number = list(RESIZERS).index(resize)
    colour, ink = ["rgb", "grey", "bgr"][number % 3], [None, "dark", "light"][number // 2 % 3]
    border = 2 * (number % 4 == 1)
    size, channels_first = [24 + 2 * border, 20 + 2 * border], number in (2, 3)
    return Preprocessing(size, colour, resize, [-1, 254], number in (2, 4), border, channels_first, ink)


def levels_off(preprocessing, files, child):
    graph = child.load(front_graph(preprocessing, FED).SerializeToString())
    [prepared] = child.run({FILES: list(files)}, [PREPARED], graph)
    expected = preprocessing.tensor(np.stack([preprocessing.pixels(file) for file in files]), FED)
    assert prepared.shape == expected.shape
    return np.abs(prepared - expected).max((1, 2, 3))


@pytest.mark.parametrize("resize", RESIZERS)
def test_the_graph_prepares_files_as_the_preprocessing_does(resize, both):
    random, preprocessing = np.random.default_rng(0), some_preprocessing(resize)
    files = opaque_files(random) | unusual_files(random)
    assert obstacles(front_graph(preprocessing, FED)) == []
    for child in both:
        levels = dict(zip(files, levels_off(preprocessing, files.values(), child), strict=True))
        assert {name: off for name, off in levels.items() if off > MAX_LEVELS} == {}


@pytest.mark.parametrize("resize", RESIZERS)
def test_the_reports_client_prepares_files_as_the_preprocessing_does(resize):
    preprocessing, client = some_preprocessing(resize), {"np": np}
    exec("\n".join([*image_imports(preprocessing, FED), *prepare_function(preprocessing, FED)]), client)
    for file in opaque_files(np.random.default_rng(1)).values():
        expected = preprocessing.tensor(preprocessing.pixels(file)[None], FED)
        np.testing.assert_array_equal(client["prepare"](io.BytesIO(file)), expected, strict=True)


def test_other_files_stop_the_graph(both):
    png = encoded(np.zeros([3, 3], np.uint8), "PNG")
    thin = encoded(np.zeros([1, 20_000], np.uint8), "PNG")  # too large once it is square
    for child in both:
        graph = child.load(front_graph(Preprocessing([8, 8], square=True), FED).SerializeToString())
        assert child.run({FILES: []}, [PREPARED], graph)[0].shape == (0, 8, 8, 1)
        for file in (b"", encoded(np.zeros([3, 3], np.uint8), "GIF"), png[:40], thin):
            with pytest.raises(InputError, match="cannot run"):
                child.run({FILES: [png, file]}, [PREPARED], graph)


def test_a_palette_with_alpha_is_put_on_paper():
    image = Image.new("P", (2, 2))
    image.putpalette([0, 0, 0, 0, 0, 0])
    assert np.asarray(open_image(encoded(image, "PNG", transparency=b"\xcc\x10"), "")).tolist() == [[[51] * 3] * 2] * 2


@pytest.fixture(scope="module")
def real_files(shared, hwdb100):
    files = [path.read_bytes() for path in sorted(hwdb100.glob("test/*/*.png"))[::10]]
    with tarfile.open(shared / "chars74k.tar.xz") as archive:
        files += [archive.extractfile(each).read() for each in archive if each.name.endswith("0-001.png")]
    return files + [encoded(Image.open(io.BytesIO(file)), "JPEG") for file in files]


@pytest.mark.sweep
@pytest.mark.parametrize("resize", RESIZERS)
def test_real_images_are_prepared_alike(resize, real_files, both):
    for child in both:
        assert levels_off(Preprocessing([32, 32], "rgb", resize, [0, 255]), real_files, child).max() <= MAX_LEVELS
