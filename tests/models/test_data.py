"""Every data format, clean and messy, gives the same images and labels."""

import gzip
import os
import random
import re
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import captcha.image
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import SHAPES, class_folders, drawing, ok, refused, script, snapshot
from tf_runtime import InputError
from torch_models.data import tfrecord
from torch_models.data.captchas.drawing import Artist
from torch_models.data.images import Images
from torch_models.data.reading import Data, Selection
from torch_models.data.record import Keys
from torch_models.recipes.recipe import load_recipe


def read(path, recipe="hanzi32", classes=None, keys=None):
    return Data(path, load_recipe(recipe), Selection(classes, Keys(**keys or {}))).first_of("train")


def content(images):
    return images.labels, images.targets.tolist(), images.pixels(slice(None)).tobytes()


def gnt_record(character, pixels):
    return struct.pack("<I2sHH", 10 + pixels.size, character.encode("gbk"), *pixels.shape[::-1]) + pixels.tobytes()


def write_gnt(path, characters="的一喆", count=12):
    """喆 is in GBK but not in GB2312."""
    pairs = [
        (c, np.asarray(drawing(shape, seed)))
        for c, shape in zip(characters, SHAPES, strict=True)
        for seed in range(count)
    ]
    path.write_bytes(b"".join(gnt_record(*pair) for pair in pairs))
    return path


def write_idx(folder, prefix="train", count=12, pack=bytes):
    pixels = np.stack([drawing(shape, seed) for shape in SHAPES for seed in range(count)])
    suffix = "" if pack is bytes else ".gz"
    (folder / f"{prefix}-images-idx3-ubyte{suffix}").write_bytes(
        pack(struct.pack(">4I", 0x803, *pixels.shape) + pixels.tobytes())
    )
    labels = bytes(np.repeat([2, 9, 10], count).tolist())
    (folder / f"{prefix}-labels-idx1-ubyte{suffix}").write_bytes(pack(struct.pack(">2I", 0x801, len(labels)) + labels))
    return folder


def litter(root):
    for name in [
        ".DS_Store",
        "box/Thumbs.db",
        "box/._0.png",
        "__MACOSX/box/._0.png",
        "README.md",
        "ring/.ipynb_checkpoints/0.png",
    ]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("not an image")


def nest(root):
    (root / "box/writer 1/早").mkdir(parents=True)
    (root / "box/0.png").rename(root / "box/writer 1/早/0.PNG")


def wrap(root):
    shutil.move(root.rename(root.with_name("数据 set")), root.mkdir() or root)


def presplit(root):
    shutil.move(root.rename(root.with_name("Train")), root.mkdir() or root)
    class_folders(root / "test", 2, first=50)


def flatten(root):
    for path in list(root.rglob("*.png")):
        path.rename(root / f"my_image{path.stem}_{path.parent.name}.png")


@pytest.mark.parametrize("mess", [litter, nest, wrap, presplit, flatten])
@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_a_messy_folder_or_its_archive_reads_as_the_clean_one(mess, archive, shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "data")
    mess(root)
    before = snapshot(root)
    path = tmp_path / shutil.make_archive(tmp_path / "packed", archive, tmp_path, "data") if archive else root
    assert content(read(path)) == content(read(shapes))
    assert snapshot(root) == before


def test_a_folder_inside_an_archive(shapes, tmp_path):
    class_folders(tmp_path / "all/other", 2), shutil.copytree(shapes, tmp_path / "all/mine")
    shutil.make_archive(tmp_path / "all", "zip", tmp_path / "all")
    assert content(read(tmp_path / "all.zip/mine")) == content(read(shapes))


def test_folders_are_in_string_order_and_may_be_called_train(tmp_path):
    assert read(class_folders(tmp_path, 2, ["2", "10", "train"])).labels == ["10", "2", "train"]


def test_chars74k_is_labelled_by_character(tmp_path):
    class_folders(tmp_path / "English/Hnd/Img", 2, ["Sample011", "Sample041", "Sample045"])
    class_folders(tmp_path / "English/Fnt", 2, ["Sample001", "Sample010"])
    assert read(tmp_path, "hnd28").labels == ["A", "e", "i"] and read(tmp_path, "fnt64").labels == ["0", "9"]
    assert read(tmp_path, "hnd28", classes=["Sample045", "e"]).counts() == {"i": 2, "e": 2}
    with pytest.raises(InputError, match="several Chars74K trees"):
        read(tmp_path)


def test_gnt_keeps_the_recipes_characters_in_their_places(shapes, tmp_path, capsys):
    path = write_gnt(tmp_path / "001.GNT")
    images = read(path, "hwdb64")
    assert len(images.labels) == 140 and images.labels[:3] == ["的", "一", "是"] and len(images) == 24
    assert "left out 12 images of 1 other classes" in capsys.readouterr().err
    chosen = read(path, "hwdb64", classes=list("的一喆"))
    assert content(chosen.select(np.argsort(chosen.targets, kind="stable")))[1:] == content(read(shapes, "hwdb64"))[1:]
    assert read(path, "hwdb64", classes=["all"]).counts() == dict.fromkeys("一喆的", 12)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_labels_are_positions(pack, shapes, tmp_path):
    write_idx(write_idx(tmp_path, pack=pack), "t10k", 2, pack)
    assert read(tmp_path).counts() == {str(number): 12 * (number in (2, 9, 10)) for number in range(11)}
    assert content(read(tmp_path, classes=["all"])) == (["2", "9", "10"], *content(read(shapes))[1:])
    assert ok("data", "count", tmp_path, "--json")["parts"]["test"] == {"2": 2, "9": 2, "10": 2}


def test_packed_records_are_split_and_read_by_us_and_by_tensorflow(python, tmp_path):
    data = class_folders(tmp_path / "data", 8)
    Image.new("RGB", (64, 64), (200, 0, 0)).save(data / "box/red.png")
    ok("data", "pack", data, "--recipe", "fnt64", "--out", tmp_path / "records")
    parts = [Data(tmp_path / "records", load_recipe("fnt64")).images(part) for part in ("train", "test")]
    assert [part.counts() for part in parts] == [{"box": 7, "cross": 6, "ring": 6}, dict.fromkeys(SHAPES, 2)]
    assert sorted(np.concatenate([part.digests for part in parts])) == sorted(read(data, "fnt64").digests)
    rows = [
        row
        for part in ("train", "test")
        for row in script(python, "read_records.py", tmp_path / f"records/{part}.tfrecords").splitlines()
    ]
    labels = [row[0] for row in rows[:19]]
    assert f"0 0 0 {200 * 64 * 64}" in rows and labels != sorted(labels)  # blue first, and shuffled


def test_records_with_other_keys_and_encoded_images(shapes, tmp_path):
    files = sorted(shapes.rglob("*.png"))
    for name, keys, given_keys in [
        ("a", ["image/encoded", "image/class/label"], {}),
        ("b", ["foto", "n"], {"label": "n"}),
    ]:
        examples = [dict(zip(keys, [file.read_bytes(), SHAPES.index(file.parent.name)], strict=True)) for file in files]
        (tmp_path / name).write_bytes(b"".join(map(tfrecord.encode, examples)))
        assert content(read(tmp_path / name, keys=given_keys))[1:] == content(read(shapes))[1:]


def test_records_that_tensorflow_1_wrote(shared):
    digits = read(shared / "tfrecord/digits32.tfrecords")
    assert len(digits) == 946 and digits.labels == list("0123456789")
    assert len(read(shared / "tfrecord/one-record.tfrecords")) == 1
    with pytest.raises(InputError, match="no single label"):
        read(shared / "tfrecord/unlabelled.tfrecords")


def test_unpacking_keeps_every_pixel(shapes, tmp_path):
    ok("data", "unpack", write_gnt(tmp_path / "a.gnt", "一丁七"), "--out", tmp_path / "png")
    assert content(read(tmp_path / "png")) == (list("一丁七"), *content(read(shapes))[1:])


def test_a_label_cannot_lead_outside_the_folder(tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(tfrecord.encode({"image": bytes(4), "label": b"../../x"}))
    ok("data", "unpack", tmp_path / "a.tfrecord", "--out", tmp_path / "png")
    assert [path.name for path in (tmp_path / "png").iterdir()] == ["%2E.%2F..%2Fx"]


def test_generated_captchas_follow_the_seed(tmp_path):
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        ok("data", "generate", "--out", tmp_path / name, "--count", 300, "--seed", seed)
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b") != snapshot(tmp_path / "c")
    assert read(tmp_path / "a", "captcha28").labels == list("0123456789")


def test_captchas_are_those_of_the_package(monkeypatch):
    theirs, ours = random.Random(0), Artist(random.Random(0))
    seeded = SimpleNamespace(randbelow=theirs.randrange, randbits=theirs.getrandbits, choice=theirs.choice)
    monkeypatch.setattr(captcha.image, "secrets", seeded)
    package = captcha.image.ImageCaptcha(28, 28, font_sizes=(24,))
    for digit in "0123456789" * 5:
        assert ours.draw(digit).tobytes() == package.generate_image(digit).tobytes()


def test_a_path_may_start_with_a_tilde(shapes, monkeypatch):
    monkeypatch.setenv("HOME", str(shapes.parent))
    assert ok("data", "count", f"~/{shapes.name}", "--json")["images"] == 36


def test_chinese_labels_are_drawn(tmp_path):
    for name, characters in [("a", "一丁七"), ("b", "万丈三")]:
        (tmp_path / name).mkdir()
        ok(
            "data",
            "show",
            write_gnt(tmp_path / name / "x.gnt", characters),
            "--out",
            tmp_path / f"{name}.png",
            "--count",
            4,
        )
    assert (tmp_path / "a.png").read_bytes() != (tmp_path / "b.png").read_bytes()  # missing glyphs would look alike


def test_broken_record_files_name_the_offset(shapes, tmp_path):
    gnt, size = write_gnt(tmp_path / "a.gnt"), 10 + 41 * 36
    gnt.write_bytes(gnt.read_bytes()[: 3 * size + 50])
    assert f"a.gnt at offset {3 * size}: the file is cut short" in refused("data", "count", gnt)
    record = tfrecord.encode({"image": bytes(4), "label": 1})
    (tmp_path / "a.tfrecord").write_bytes(record + record[:-6] + b"x" + record[-5:])
    assert f"a.tfrecord at offset {len(record)}: the record's checksum" in refused(
        "data", "count", tmp_path / "a.tfrecord"
    )
    (tmp_path / "idx").mkdir()
    os.truncate(write_idx(tmp_path / "idx") / "train-images-idx3-ubyte", 16 + 41 * 36 + 5)
    assert f"idx3-ubyte at offset {16 + 41 * 36}: the file is cut short" in refused("data", "count", tmp_path / "idx")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "data does not exist"),
        (lambda root: (root / "empty").mkdir(), "a class has no images: .*empty"),
        (lambda root: (root / "box/3.png").write_bytes(b"oops"), "cannot read the image .*box/3.png"),
        (lambda root: shutil.copy(root / "box/3.png", root), "3.png is in no class folder"),
        (lambda root: write_gnt(root / "a.gnt"), "holds both"),
        (lambda root: (root / "box/loop").symlink_to(root), "link to a folder that contains it"),
        (lambda root: [shutil.rmtree(root / name) for name in SHAPES[1:]], "two or more class folders"),
    ],
)
def test_bad_data_gets_one_line_and_leaves_nothing(spoil, message, shapes, tmp_path):
    spoil(shutil.copytree(shapes, tmp_path / "data"))
    error = refused("train", "hanzi32", "--data", tmp_path / "data", "--out", tmp_path / "run")
    assert re.search(message, error) and error.count("\n") == 1
    assert set(os.listdir(tmp_path)) <= {"data"}


def test_unsafe_or_damaged_archives_are_refused(shapes, tmp_path):
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as archive:
        archive.writestr("../box/0.png", b"")
    assert "points outside" in refused("data", "count", tmp_path / "up.zip")
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        link = tarfile.TarInfo("box/0.png")
        link.type, link.linkname = tarfile.SYMTYPE, "/etc/hostname"
        archive.addfile(link)
    assert "is a link" in refused("data", "count", tmp_path / "link.tar")
    for kind in ("tar", "gztar"):
        path = shutil.make_archive(tmp_path / "cut", kind, shapes)
        os.truncate(path, os.path.getsize(path) // 1024 * 512)
        assert "cannot read" in refused("data", "count", path)


def test_the_cache_is_used_until_the_files_or_the_preprocessing_change(shapes, tmp_path, monkeypatch):
    root = shutil.copytree(shapes, tmp_path / "data")
    first = content(read(root))
    with monkeypatch.context() as patch:
        patch.setattr("torch_models.data.cache.open_image", None)
        assert content(read(root)) == first
    assert content(read(root, "mnist28")) != first
    before = (root / "box/0.png").stat()
    drawing("box", 99).save(root / "box/0.png")
    os.utime(root / "box/0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert content(read(root)) != first


def test_an_archive_is_not_opened_again_until_it_changes(shapes, tmp_path, monkeypatch):
    root = shutil.copytree(shapes, tmp_path / "data")
    archive = shutil.make_archive(tmp_path / "data", "gztar", root)
    first = content(read(Path(archive)))
    with monkeypatch.context() as patch:
        patch.setattr("tarfile.open", None)
        assert content(read(Path(archive))) == first
    shutil.copytree(root / "box", root / "another")
    assert "another" in read(Path(shutil.make_archive(tmp_path / "data", "gztar", root))).labels


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40)), min_size=1, max_size=120), st.integers(0, 5))
def test_a_split_is_seeded_and_stratified_and_keeps_copies_together(samples, seed):
    targets, digests = np.array(samples).T
    digests = np.where(digests < 5, digests, digests + 100 * targets)  # a few images appear under several labels
    images = Images(np.zeros([len(samples), 1, 1, 1]), digests, np.arange(len(samples)), targets, list("abcd"))
    kept, held = images.split(0.25, seed)
    assert sorted([*kept.rows, *held.rows]) == list(range(len(samples)))
    assert not set(digests[kept.rows]) & set(digests[held.rows])
    assert held.rows.tolist() == images.split(0.25, seed)[1].rows.tolist()
    for label in range(4) if digests.min() >= 5 else ():
        distinct = len(set(digests[targets == label]))
        assert abs(len(set(digests[held.rows[held.targets == label]])) - distinct / 4) <= 0.5
