"""Test data is never trained on, and data sets are never mixed."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from tests.models.test_data import content, read, write_gnt, write_idx
from tests.support import SHAPES, class_folders, drawing, ok, refused
from torch_models.data import tfrecord
from torch_models.data.files.names import part_of


def sizes(path, *options):
    result = ok("data", "count", path, "--json", *options)
    return {part: sum(counts.values()) for part, counts in result["parts"].items()} or result["images"]


def write_records(root, *names):
    """One record in each file."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(tfrecord.encode({"image": bytes(4), "label": 1}))
    return root


@pytest.mark.parametrize(
    ("part", "names"),
    [
        ("train", "Gnt1.1TrainPart1 HWDB1.1trn_gnt_P2 HWDBTrain mnisttrain trainset train_val 训练集 TRAINING_DATA"),
        ("validation", "val2017 seg_valid dev.tfrecord validation-00001-of-00128"),
        ("test", "Gnt1.0Test HWDB1.1tst_gnt competition-gnt t10k-images-idx3-ubyte testdata.tfrecords PublicTest"),
        (None, "1241-c.gnt latest contest strain interval device train_test_split"),
    ],
)
def test_the_part_that_a_name_stands_for(part, names):
    assert {name: part_of(name) for name in names.split()} == dict.fromkeys(names.split(), part)


@pytest.mark.parametrize("packed", [0, 1, 3])
@pytest.mark.parametrize("keep_folders", [False, True])
def test_casias_downloads_whether_unpacked_or_not(packed, keep_folders, tmp_path):
    for index, name in enumerate(["Gnt1.1TrainPart1", "Gnt1.1TrainPart2", "Gnt1.1Test"]):
        (tmp_path / name).mkdir()
        write_gnt(tmp_path / name / f"{1001 + index}-f.gnt", count=index + 1)
        if index < packed:
            shutil.make_archive(tmp_path / name, "zip", tmp_path / name)
            if not keep_folders:
                shutil.rmtree(tmp_path / name)
    assert sizes(tmp_path) == {"train": 9, "test": 9}


def test_a_record_file_of_no_part_beside_parts_is_refused(tmp_path):
    write_records(tmp_path, "train.tfrecords", "test.tfrecords", "extra.tfrecords")
    assert "which part these are of: " + str(tmp_path / "extra.tfrecords") in refused("data", "count", tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        "train-00000-of-00002 train-00001-of-00002 test-00000-of-00001",
        "cifar10-train.tfrecord-00000-of-00002 cifar10-train.tfrecord-00001-of-00002 cifar10-test.tfrecord-0",
        "train/cats.tfrec train/dogs.tfrec test/all.tfrec",
        "part1_train.record part2_train.record eval.record",
    ],
)
def test_shards_are_one_data_set(names, tmp_path):
    assert sizes(write_records(tmp_path, *names.split())) == {"train": 2, "test": 1}


@pytest.mark.parametrize("archive", [False, True])
def test_several_data_sets_are_refused_with_paths_that_work(archive, tmp_path):
    root = tmp_path / "emnist"
    (root / "other").mkdir(parents=True)
    for count, prefix in enumerate(["emnist-digits-", "emnist-letters-", "other/", ""], 1):
        write_idx(write_idx(root, prefix + "train", 2 * count), prefix + "test", count)
    path = shutil.make_archive(root, "zip", root) if archive else root
    choices = refused("data", "count", path).strip().split("as the path: ")[1].split(", ")
    assert [sizes(choice) for choice in choices] == [{"train": 6 * n, "test": 3 * n} for n in (1, 2, 3, 4)]
    assert sizes(f"{path}/emnist-letters-test-images-idx3-ubyte") == {"test": 6}
    assert "does not exist" in refused("data", "count", f"{path}/emnist-balanced")


def test_tfrecords_of_two_data_sets_are_refused(tmp_path):
    write_records(tmp_path, *(f"cifar{n}_{part}.tfrecords" for n in (10, 100) for part in ("train", "test")))
    assert "2 data sets" in refused("data", "count", tmp_path)
    assert sizes(tmp_path / "cifar10") == {"train": 1, "test": 1}


def test_emnist_is_turned_upright(tmp_path):
    ok("data", "unpack", write_idx(tmp_path, "emnist-digits-train", 1), "--out", tmp_path / "png")
    np.testing.assert_array_equal(Image.open(tmp_path / "png/train/2/000000.png"), np.asarray(drawing("box", 0)).T)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train/{}/{}", "seg_test/{}/{}"),
        ("TrainPart{1}/{0}/{1}", "Test/{}/{}"),
        ("{}/train/{}", "{}/test/{}"),
        ("{}/train_{}", "{}/test_{}"),
        ("train{1}_{0}", "test{1}_{0}"),
    ],
)
def test_images_that_come_split(train, test, tmp_path):
    for shape in SHAPES:
        for seed in range(3):
            path = tmp_path / "data" / f"{(train if seed < 2 else test).format(shape, seed)}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            drawing(shape, seed).save(path)
    assert sizes(tmp_path / "data") == {"train": 6, "test": 3}
    assert content(read(tmp_path / "data")) == content(read(class_folders(tmp_path / "clean", 2)))


@pytest.mark.parametrize("folders", ["train test extra", "train extra", "test more extra"])
def test_a_parts_folder_is_never_a_class(folders, tmp_path):
    for folder in folders.split():
        class_folders(tmp_path / folder, 1)
    assert "and also extra" in refused("data", "count", tmp_path)


def test_classes_may_be_named_a_little_like_parts(tmp_path):
    names = ["freight train", "steam train", "test tube"]
    assert read(class_folders(tmp_path / "a", 1, names[:2])).labels == names[:2]
    assert read(class_folders(tmp_path / "b", 1, ["car", *names[1:]])).labels == ["car", *names[1:]]


def test_a_backup_beside_class_folders_is_not_read(tmp_path):
    with zipfile.ZipFile(class_folders(tmp_path, 1) / "test.zip", "w") as archive:
        archive.write(tmp_path / "box/0.png", "box/0.png")
    assert sizes(tmp_path) == 3
