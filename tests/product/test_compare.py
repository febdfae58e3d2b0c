"""`compare` and `verify --like`, on graphs that differ in one way each, and `predict` on graphs that take files."""

import html.parser
import json
import math
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import tf_runtime
import torch2pb
from conversion.comparing.statistics import sign_test
from tests.support import call, class_folders, ok, refused
from tf_runtime.preprocessing import Preprocessing

pytestmark = pytest.mark.usefixtures("warm")
LABELS = ["top", "high", "low", "bottom"]
DESCRIBED = ["--labels", ",".join(LABELS), "--range", "0,1"]


def band_image(band, seed, scale=1):
    pixels = np.random.default_rng([band, seed]).integers(0, 90, (8, 8))
    pixels[2 * band : 2 * band + 2] += 100
    return Image.fromarray(pixels.astype(np.uint8).repeat(scale, 0).repeat(scale, 1))


def band_folders(root, labels=LABELS, count=25, scale=1):
    for band, label in enumerate(labels):
        (root / label).mkdir(parents=True)
        for seed in range(count):
            band_image(band, seed, scale).save(root / label / f"{seed}.png")
    return root


def chances(image):
    """What the classifiers compute, in NumPy."""
    logits = np.asarray(image).reshape(4, -1).mean(1) * 16 / 255 + np.linspace(0, 0.01, 4)
    return np.exp(logits) / np.exp(logits).sum()


@pytest.fixture(scope="module")
def bands(common):
    return common("bands", band_folders)


@pytest.fixture
def compare(rivals, tf1_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(old, new, *options):
        old, new = (rivals / (name if name.startswith("served") else f"{name}.pb") for name in (old, new))
        result = call("compare", old, new, "--json", "--runtime", tf1_python, *options)
        assert result.status in (0, 1), result.err
        found = json.loads(result.out)
        assert found["passed"] == (result.status == 0)
        return found

    return run


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("old", "logits", "holds any numbers, not probabilities"),
        ("logits", "old", "holds probabilities, not any numbers"),
        ("old", "log_softmax", "holds log-probabilities"),
        ("old", "softmax_twice", "after another softmax"),
        ("old", "sigmoid", "holds numbers from 0 to 1"),
        ("sigmoid", "logits", "holds any numbers"),
        ("logits", "sigmoid", "holds numbers from 0 to 1"),
        ("sigmoid", "sigmoid_twice", "from 0.5 to 0.731"),
        ("mask", "mask_over_width", "over axis 2, not over axis 3"),
        ("old", "five_classes", "float32 [2,5], not float32 [2,4]"),
        ("argmax", "argmax_of_five", "one of 5 classes, not of 4"),
        ("labelled", "mislabelled", "class 0 is now called bottom, not top"),
        ("old", "doubles", "is float64"),
        ("old", "takes_doubles", "takes float64"),
        ("old", "renamed", "x:0 is missing"),
        ("old", "one_at_a_time", "takes float32 [1,8,8,1]"),
        ("old", "needs_more", "mask:0 must be fed"),
        ("old", "keeps", "switch:0 must be fed"),
        ("keeps", "old", "switch:0 is missing"),
        ("keeps", "drops", "must be 0.0 for inference, and clients feed 1.0"),
        ("maps", "maps_backwards", "fails on x:0"),
        ("cubes", "cubes_backwards", "channels first, not last"),
        ("maps", "maps_of_one_size", "takes float32 [?,37,45,3]"),
        ("maps", "maps_of_even_sizes", "fails on x:0 [2,37,45,3]"),
        ("served", "served_with_other_keys", "images of serving_default is missing"),
        ("served", "served_with_one_signature", "the signature other is missing"),
        ("served", "old", "has no SavedModel"),
    ],
)
def test_a_broken_contract_is_named(old, new, cause, compare):
    found = compare(old, new)
    assert found["verdict"] == "broken" and cause in " ".join(found["contract"]["problems"])


@pytest.mark.parametrize(
    "old, new",
    [
        ("old", "spelt_out"),
        ("one_at_a_time", "old"),
        ("drops", "drops"),
        ("keeps", "keeps"),
        ("maps_of_even_sizes", "maps"),
        ("served", "served_with_other_tensors"),
    ],
)
def test_a_model_that_computes_the_same_passes(old, new, compare):
    found = compare(old, new)
    assert found["verdict"] == "same" and min(found["milliseconds"].values()) > 0


def test_without_labels_a_difference_is_reported_and_not_judged(compare, rivals, tmp_path):
    np.savez("feeds.npz", x=np.ones([1, 5, 6, 3], "float32"))
    assert compare("maps", "other_maps", "--example", "feeds.npz")["agreement"][0]["share_differing"] == 1
    (tmp_path / "loose").mkdir()
    band_image(0, 0).save("loose/photo.png")
    pair = [rivals / "maps.pb", rivals / "other_maps.pb", "--data", "loose"]
    assert "--size" in refused("compare", *pair)
    assert "--range" in refused("compare", *pair, "--size", "8,8")
    assert "nothing here says which model is better" in ok("compare", *pair, "--size", "8,8", "--range", "0,1")
    assert compare("old", "sharper", "--data", "loose", "--range", "0,1")["verdict"] == "different"


def test_timid_logits_are_not_taken_for_a_second_softmax(compare):
    assert compare("old", "softmax_of_bounded")["verdict"] == "different"


def test_nans_fail(compare, bands):
    assert not compare("old", "nan", "--data", bands, *DESCRIBED)["passed"]


def test_the_scores_are_those_of_a_plain_client(compare, bands):
    found = compare("old", "blind_to_one", "--data", bands, *DESCRIBED)
    scores = found["scores"]
    assert found["verdict"] == "worse" and [name for name, c in scores["classes"].items() if c["regressed"]] == ["low"]
    assert [scores["accuracy"][key] for key in ("images", "old", "new", "lost", "gained")] == [100, 1, 0.75, 25, 0]
    best = np.array([chances(Image.open(file)).max() for file in bands.rglob("*.png")])
    expected = {"mean": best.mean(), "share_above_90": np.mean(best > 0.9), "calibration_error": 1 - best.mean()}
    assert scores["confidence"]["old"] == pytest.approx(expected, abs=1e-5)
    assert {each["file"] for each in scores["disagreements"]} == set(map(str, (bands / "low").iterdir()))


@pytest.mark.parametrize(
    "old, new, verdict",
    [
        ("old", "sharper", "no worse"),
        ("blind_to_one", "old", "better"),
        ("old", "shuffled", "worse"),
        ("old", "timid", "worse"),
        ("timid", "old", "no worse"),
    ],
)
def test_the_verdict_on_labelled_images(old, new, verdict, compare, bands):
    found = compare(old, new, "--data", bands, *DESCRIBED)
    assert found["verdict"] == verdict
    assert ("confidence collapsed" in " ".join(found["regressions"])) == (new == "timid")


@pytest.mark.parametrize(
    "name", ["logits", "argmax", "labelled", "best_two", "three_at_a_time", "no_batch", "drops", "served"]
)
def test_each_kind_of_classifier_is_read(name, compare, bands):
    accuracy = compare(name, name, "--data", bands, *DESCRIBED)["scores"]["accuracy"]
    assert (accuracy["images"], accuracy["old"], accuracy["new"]) == (100, 1, 1)


@pytest.mark.parametrize("name", ["files", "one_file", "files_to_labels", "file_to_class"])
def test_a_graph_that_decodes_gets_the_files_and_its_bundle_predicts(name, compare, rivals, tf1, tmp_path):
    labels = LABELS if name == "files_to_labels" else list("0123")
    data = band_folders(tmp_path / "data", labels, count=3, scale=3)
    assert compare(name, name, "--data", data)["scores"]["accuracy"]["new"] == 1

    dense = nn.Linear(64, 4)
    dense.weight.data, dense.bias.data = torch.eye(4).repeat_interleave(16, 1), torch.linspace(0, 0.01, 4)
    torch2pb.convert(nn.Sequential(nn.Flatten(), dense), torch.rand(2, 8, 8, 1), "bundle", like=rivals / f"{name}.pb")
    ok("verify", "bundle", "--like", rivals / f"{name}.pb")
    images = [band_image(band, 0, scale=3) for band in range(4)]
    images[1].save("other.bmp")
    predictions = tf_runtime.load("bundle", child=tf1).predict([data / labels[0] / "0.png", "other.bmp", *images[2:]])
    assert [each.label for each in predictions] == labels
    expected = [1] * 4 if "_to_" in name else [chances(image).max() for image in images]
    assert [each.probability for each in predictions] == pytest.approx(expected, abs=1e-5)
    assert ok("evaluate", "bundle", "--data", data, "--json", "--no-pictures")["accuracy"] == 1


def test_a_bundle_with_a_fixed_batch_predicts(tf1, tmp_path):
    module = nn.Sequential(nn.Flatten(), nn.Linear(64, 4, bias=False))
    module[1].weight.data = torch.eye(4).repeat_interleave(16, 1)
    described = {"labels": LABELS, "preprocessing": Preprocessing([8, 8], channels_first=True)}
    torch2pb.convert(module, torch.rand(3, 1, 8, 8), tmp_path / "bundle", dynamic_axes={}, **described)
    predictions = tf_runtime.load(tmp_path / "bundle", child=tf1).predict([band_image(band, 0) for band in range(4)])
    assert [each.label for each in predictions] == LABELS


def test_what_nothing_states_is_derived_or_refused(compare, rivals, bands):
    assert "values 0..1" in compare("labelled", "labelled", "--data", bands)["fed"]
    pair = ["compare", rivals / "old.pb", rivals / "timid.pb", "--data", bands]
    assert "--labels" in refused(*pair)
    assert "4 classes" in refused(*pair, "--labels", "a,b")
    assert "does as well in 0..1 as in 0..255" in refused(*pair, "--labels", ",".join(LABELS))
    assert "in no usual range" in refused(*pair, "--labels", ",".join(LABELS[::-1]))
    assert "does not exist" in refused(*pair[:-1], "nowhere")


def test_scores_tell_the_class_where_the_data_has_other_names_than_the_graph(compare, tmp_path):
    data = band_folders(tmp_path / "data", list("0123"), count=3)
    assert compare("labelled", "labelled", "--data", data, "--range", "0,1")["scores"]["accuracy"]["new"] == 1


def test_failing_on_real_files_alone_breaks_the_contract(compare, tmp_path):
    found = compare("one_file", "one_narrow_file", "--data", band_folders(tmp_path / "data", list("0123"), 1, scale=40))
    assert found["verdict"] == "broken" and "0.png" in found["contract"]["problems"][0]


def test_a_bundle_brings_its_preprocessing_and_is_not_scored_on_what_it_learnt(converted, shapes, tmp_path):
    data = class_folders(tmp_path / "data", 3, first=50)
    shutil.copytree(shapes, data, dirs_exist_ok=True)
    comparison = torch2pb.compare(converted / "frozen_model.pb", converted, data)
    evaluation = torch2pb.evaluate(converted, data)
    assert comparison.passed and comparison.scores.accuracy.images == len(evaluation.images) < 45
    assert comparison.scores.accuracy.new == evaluation.accuracy
    assert comparison.scores.confidence["new"].calibration_error == pytest.approx(evaluation.calibration_error, 1e-4)


def test_the_page_stands_alone_and_users_text_stays_text(compare, rivals, tmp_path):
    labels = ["a", "b", "<script>alert(1)<", '"><img src=x onerror=y>']
    data = band_folders(tmp_path / "<b>data", labels, count=60)
    options = ["--data", data, "--labels", ",".join(labels), "--range", "0,1", "--out", "page.html"]
    for _ in range(2):
        compare("old", "blind_to_one", *options)
    tags, words, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), words.append
    parser.feed((tmp_path / "page.html").read_text())
    sources = [dict(attributes)["src"] for tag, attributes in tags if tag == "img"]
    assert len(sources) == 48 and all(source.startswith("data:image/png") for source in sources)
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert set(map(str, (data / labels[2]).iterdir())) <= set(words)
    (tmp_path / "mine.html").write_text("mine")
    assert "exists" in refused("compare", rivals / "old.pb", rivals / "old.pb", "--out", "mine.html")


def test_the_sign_test_is_the_binomial_tail():
    for lost, gained in [(0, 0), (9, 0), (0, 9), (14, 3), (50, 50), (1200, 1100)]:
        tail = sum(math.comb(lost + gained, count) for count in range(lost, lost + gained + 1)) / 2 ** (lost + gained)
        assert sign_test(lost, gained) == pytest.approx(tail, rel=1e-9)


def test_bundles_that_order_their_labels_otherwise_differ(tmp_path):
    for name, labels in [("old", LABELS), ("new", LABELS[::-1])]:
        torch2pb.convert(nn.Linear(3, 4), torch.rand(2, 3), tmp_path / name, labels=labels, verify=False)
    result = call("verify", tmp_path / "new", "--like", tmp_path / "old")
    assert result.status == 1 and "output 0 is bottom, not top" in result.err
