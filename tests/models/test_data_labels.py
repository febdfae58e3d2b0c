"""Every image gets the label that its owner gave it, or the data is refused."""

import shutil
import unicodedata
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.test_data import content, read
from tests.support import SHAPES, class_folders, drawing, ok, refused
from torch_models.data import tfrecord
from torch_models.data.labelling.labels import folder_name, label_of_folder

ROWS = [(f"writer{seed}_{number}", shape) for number, shape in enumerate(SHAPES) for seed in range(2)]


@pytest.fixture
def scans(tmp_path):
    """Names that seem to end in a label."""
    (tmp_path / "data/scans").mkdir(parents=True)
    for stem, shape in ROWS:
        drawing(shape, int(stem[6])).save(tmp_path / f"data/scans/{stem}.png")
    return tmp_path / "data"


def table(header, row, rows=ROWS):
    return header + "".join(row.format(stem, shape, SHAPES.index(shape)) for stem, shape in rows)


def counts(path, *options):
    return ok("data", "count", path, "--json", *options)["classes"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", table("file,label\n", "scans/{}.png,{}\n")),
        ("scans/metadata.CSV", table("\ufeffMy scans;;\r\n\r\nClass;Writer;File Name;\r\n", "{1} ; me;{0}.PNG;\r\n")),
        ("a.tsv", table("", "C:\\Users\\me\\pictures\\{}.png\t{}\n")),
        ("a.csv", table("sep=,\n,id,label\n", '{2},"{0}","{1}"\n') + ",Total,6\n"),
        ("a.csv", table("path,class_id,class_name\n", "./scans/{0}.png,{2}.0,{1}\n") + "path,class_id,class_name\n"),
        ("labels.csv", table("图片,形状\n", "{}.png,{}\n")),
        ("labels.txt", table("", "scans/{}.png {}\n")),
    ],
    ids=["plain", "spreadsheet", "windows", "pandas", "numbered", "chinese", "caffe"],
)
def test_a_table_wins_over_names(name, text, scans, tmp_path):
    (scans / name).write_bytes(text.encode())
    clean = content(read(class_folders(tmp_path / "clean", 2)))
    archive = shutil.make_archive(scans, "gztar", scans)
    assert content(read(scans)) == content(read(scans / name)) == content(read(tmp_path / archive)) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("file,label\n", "{}.png,{}\n", ROWS[1:]), "1 images have no label"),
        (table("file,label\nlost.png,box\n", "{}.png,{}\n"), "line 2: there is no image lost.png"),
        (
            table("file,label\nwriter0_0.png,ring\n", "{}.png,{}\n"),
            "line 3: writer0_0.png is labelled box here and ring",
        ),
        (table("file,label\nwriter0_0.png,\n", "{}.png,{}\n", ROWS[1:]), "line 2: writer0_0.png has '' for a label"),
        (table("file,label\nwriter0_0.png,#N/A\n", "{}.png,{}\n", ROWS[1:]), "has '#N/A' for a label"),
        (table("file,label\nwriter0_0.png,l\n", "{0}.png,{2}\n", ROWS[1:]), "has 'l' for a label"),
        (table('file,label\nwriter0_0.png,"1,000"\n', "{0}.png,{2}\n", ROWS[1:]), "without separators"),
        (table("file,label\nwriter0_0.png,1.000\n", "{0}.png,{2}\n", ROWS[1:]), "without separators"),
        (table("file,label\nwriter0_0.png,1 200\n", "{0}.png,{2}\n", ROWS[1:]), "without separators"),
        (table("file,label\nwriter0_0.png,1.5E+00\n", "{0}.png,{2}\n", ROWS[1:]), "has '1.5E+00' for a label"),
        (table('file,label\nwriter0_0.png,"\n', "{}.png,{}\n", ROWS[1:]), "quotation mark is not closed"),
        (table("file,label\n", "{}.png,{},big\n"), "more cells than headings"),
        (table("file,shape,size\n", "{}.png,{},{}\n"), "column shape or size: say which with --label-key"),
        (table("file,label,split\n", "{}.png,{},fold{}\n"), "'fold0' is no part"),
        (table("file,label\n", "{}.png,{}\udce9\n"), "save it as CSV in UTF-8"),
        ("file,label\n", "labels.csv may hold the labels"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_doubtful_table_is_refused(text, message, scans):
    (scans / "labels.csv").write_bytes(text.encode(errors="surrogateescape"))
    assert message in refused("data", "count", scans)


def test_the_ways_out_of_a_doubtful_table(scans):
    (scans / "a.csv").write_text(table("scan,shape,size\n", "{}.png,{},{}\n", ROWS[2:]))
    assert counts(scans / "a.csv", "--label-key", "shape", "--image-key", "scan") == {"cross": 2, "ring": 2}


@pytest.mark.parametrize("spelling", ["{2}", "{2}.0", "{2}.000", "{2},00", "{2}E+00", "{2}.00e+00"])
def test_numbers_as_spreadsheets_write_them(spelling, scans):
    (scans / "a.tsv").write_text(table("file\tlabel\n", "{0}.png\t" + spelling + "\n"))
    assert counts(scans) == dict.fromkeys("012", 2)


def test_a_missing_image_is_not_taken_for_its_namesake_in_another_folder(tmp_path):
    (class_folders(tmp_path, 2, SHAPES[:2]) / "box/1.png").unlink()
    (tmp_path / "a.csv").write_text("box/0.png,box\nbox/1.png,box\ncross/0.png,cross\n")
    assert "line 2: there is no image box/1.png" in refused("data", "count", tmp_path / "a.csv")


def test_an_edited_table_is_read_again(scans):
    (scans / "a.csv").write_text(table("", "{}.png,{}\n"))
    assert read(scans).counts() == dict.fromkeys(SHAPES, 2)
    (scans / "a.csv").write_text(table("writer1_1.png,box\n", "{}.png,{}\n", ROWS[:3] + ROWS[4:]))
    assert read(scans).counts() == {"box": 3, "cross": 1, "ring": 2}


@pytest.mark.parametrize(
    "files",
    [
        {"all.csv": table("file,label,set\n", "{}.png,{},Train\n", ROWS[1:]) + "writer0_0.png,box,TEST\n"},
        {"all.csv": table("file,label,is_test\n", "{}.png,{},False\n", ROWS[1:]) + "writer0_0.png,box,True\n"},
        {"train.csv": table("", "{}.png,{}\n", ROWS[1:]), "test.csv": "writer0_0.png,box\n"},
        {"labels.csv": table("", "{}.png,{}\n"), "train.txt": table("", "{}.png\n", ROWS[1:]), "test.txt": "writer0_0"},
    ],
)
def test_tables_say_which_part(files, scans):
    for name, text in files.items():
        (scans / name).write_text(text)
    parts = ok("data", "count", scans, "--json")["parts"]
    assert parts == {"train": {"box": 1, "cross": 2, "ring": 2}, "test": {"box": 1}}


def test_a_competitions_unlabelled_test_images_are_left_out(scans):
    shutil.copytree((scans / "scans").rename(scans / "train"), scans / "test")
    (scans / "train.csv").write_text(table("id,label\n", "{},{}\n"))
    (scans / "sample_submission.csv").write_text(table("id,label\n", "{},box\n"))
    assert ok("data", "count", scans, "--json")["parts"] == {"train": dict.fromkeys(SHAPES, 2)}


def test_a_list_of_classes_is_no_table(tmp_path):
    (class_folders(tmp_path, 3) / "classes.csv").write_text("id,name\n0,a\n1,b\n2,c\n")
    assert counts(tmp_path) == dict.fromkeys(SHAPES, 3)


def test_names_that_may_not_end_in_a_label_are_refused(scans):
    assert "the folder scans may be one class" in refused("data", "count", scans)
    assert "may be a number that tells files of one name apart" in refused("data", "count", scans / "scans")
    assert counts(scans, "--classes", "all") == dict.fromkeys("012", 2)
    (scans / "labels.csv").write_text(table("", "{}.png,{}\n"))
    assert "labels.csv may hold the labels" in refused("data", "count", scans / "scans")


def zip_without_flags(path, labels, encoding, system, image):
    """Python itself would flag these names as UTF-8."""
    stand_ins = {chr(81 + index) * len(label.encode(encoding)) + "/0": label for index, label in enumerate(labels)}
    with zipfile.ZipFile(path, "w") as archive:
        for stand_in in stand_ins:
            member = zipfile.ZipInfo(f"{stand_in}.png")
            member.create_system = system
            archive.writestr(member, image.read_bytes())
    for stand_in, label in stand_ins.items():
        path.write_bytes(path.read_bytes().replace(stand_in.encode(), f"{label}/0".encode(encoding)))
    return path


@pytest.mark.parametrize("system", [0, 3])
def test_zip_names_of_unstated_encoding(system, shapes, tmp_path):
    def packed(labels, encoding):
        return zip_without_flags(tmp_path / "a.zip", labels, encoding, system, shapes / "box/0.png")

    assert "is 图/0.png in GBK: unpack it" in refused("data", "count", packed("图模时", "gbk"))
    assert "not UTF-8: unpack it" in refused("data", "count", packed("的一", "gbk"))
    assert counts(packed("图模时", "utf-8")) == dict.fromkeys("图模时", 1)


def test_names_that_are_equal_after_normalisation_are_refused(tmp_path):
    root = class_folders(tmp_path / "data", 1, ["é", unicodedata.normalize("NFD", "é"), "x"])
    for path in (root, shutil.make_archive(root, "zip", root)):
        assert "é is there twice" in refused("data", "count", path)


def write_labels(path, numbers, names=None):
    named = [{"label_name": name.encode()} for name in names] if names else [{}] * len(numbers)
    examples = [
        {"image": bytes([index] * 4), "label": number, **name}
        for index, (number, name) in enumerate(zip(numbers, named, strict=True))
    ]
    path.write_bytes(b"".join(map(tfrecord.encode, examples)))
    return path


def test_numbers_and_names_go_together_one_to_one(tmp_path):
    path = write_labels(tmp_path / "a.tfrecord", [0, 1], ["crane", "crane"])
    assert "the labels 0 and 1 are both called crane" in refused("data", "count", path)
    assert counts(path, "--label-key", "label") == {"0": 1, "1": 1}
    assert counts(path, "--label-key", "label_name") == {"crane": 2}
    assert "the label 0 is called both a and b" in refused("data", "count", write_labels(path, [0, 0], "ab"))


def test_a_number_is_a_position(scans, tmp_path):
    path = tmp_path / "a.tfrecord"
    assert read(write_labels(path, [1, 2, 4])).labels == list("01234")
    assert read(write_labels(path, [2, 1], "ab")).labels == ["(unused 0)", "b", "a"]
    assert read(write_labels(path, [2, 1], "是一"), "hwdb64").labels[:4] == list("的一是了")
    write_labels(path, [19968, 19969])
    assert "add --classes all" in refused("train", "hanzi32", "--data", path, "--out", tmp_path / "run")
    assert read(path, classes=["all"]).labels == ["19968", "19969"]
    (scans / "a.csv").write_text(table("", "{0}.png,1{2}\n"))
    assert read(scans).labels.index("12") == 12


@given(st.text(min_size=1) | st.text("%3F. ", min_size=1))
def test_any_label_has_a_folder(label):
    name = folder_name(label)
    assert label_of_folder(unicodedata.normalize("NFC", name)) == label and "/" not in name and name[0] != "."


def test_labels_survive_unpacking_and_packing(tmp_path):
    labels = ["?", "%3F", "/", ".", " ", "\u3000", "Thumbs.db", "Sample001", "train", "test", "\uf92c", "\u90ce"]
    path = write_labels(tmp_path / "a.tfrecord", list(range(len(labels))), labels)
    ok("data", "unpack", path, "--out", tmp_path / "png")
    ok("data", "pack", tmp_path / "png", "--recipe", "hanzi32", "--out", tmp_path / "records")
    assert counts(tmp_path / "png") == counts(tmp_path / "records") == dict.fromkeys(labels, 1)
