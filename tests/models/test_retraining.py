"""Training from a parent never ships a worse model, and no image that was trained on is scored as new."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import torch2pb
from tests.models.test_training import in_two_processes, interrupt_at, weights
from tests.support import ROOT, SHAPES, call, class_folders, drawing, ok, refused
from torch_models.run import read_run, read_samples

FIXTURES = ROOT / "tests/fixtures"
QUICK = ["--epochs", 12, "--batch", 8]


@pytest.fixture(scope="session")
def new_shapes(common):
    return common("new-shapes", lambda out: class_folders(out, 30, first=100))


def tilted(folder, count=30, first=200):
    """Boxes and crosses as the parent has never seen them, and no rings."""
    for name in ("box", "cross"):
        (folder / name).mkdir(parents=True)
        for seed in range(first, first + count):
            drawing(name, seed).rotate(45, fillcolor=255).save(folder / name / f"{seed}.png")
    return folder


def edited(run, folder, **fields):
    path = shutil.copytree(run, folder) / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    return folder


def as_imported(run, folder, labels=None):
    """What `import` would make of the run's graph."""
    fields = {"labels": labels or ["0", "1", "2"], "labels_are_positions": labels is None}
    (edited(run, folder, settings=None, history=[], **fields) / "samples.safetensors").unlink()
    return folder


def test_the_parent_is_shown_and_kept_when_training_ruins_it(trained, new_shapes, tmp_path):
    output = ok(
        "train", "--from", trained, "--data", new_shapes, "--out", tmp_path / "run", "--epochs", 2, "--rate", 99
    )
    assert "The parent has 100.00%" in output and "training did not clearly beat them" in output
    unseen = class_folders(tmp_path / "unseen", first=300)
    old, new = (torch2pb.evaluate(run, unseen).top3.tolist() for run in (trained, tmp_path / "run"))
    assert old == new


def test_absent_classes_are_rehearsed_down_a_line_of_runs(trained, new_shapes, tmp_path):
    data = tilted(tmp_path / "data")
    first = ok("train", "--from", trained, "--data", data, "--out", tmp_path / "a", *QUICK, "--json")
    assert first["labels"] == SHAPES and not first["kept_parent"] and first["parent_accuracy"] < first["accuracy"]
    assert first["new_accuracy"] > 0.9 and first["other_accuracy"] == 1
    assert torch2pb.evaluate(tmp_path / "a", new_shapes / "ring").accuracy == 1
    more = tilted(tmp_path / "more", first=400)
    second = ok("train", "--from", tmp_path / "a", "--data", more, "--out", tmp_path / "b", "--epochs", 1, "--json")
    assert second["other_accuracy"] == 1


def test_another_recipe_keeps_the_absent_classes_too(trained, tmp_path):
    (tmp_path / "light.toml").write_text('preprocessing.size = [32, 32]\nink = "light"')
    options = ["--data", tilted(tmp_path / "data"), "--out", tmp_path / "run", "--epochs", 1]
    result = ok("train", tmp_path / "light.toml", "--from", trained, *options, "--json")
    assert result["labels"] == SHAPES and result["other_accuracy"] == 1


def test_retraining_resumes_exactly_and_runs_in_two_processes(trained, tmp_path, monkeypatch):
    words = ["train", "--from", trained, "--data", tilted(tmp_path / "data"), *QUICK, "--out"]
    assert not in_two_processes(*words, tmp_path / "shared")["kept_parent"]
    assert not ok(*words, tmp_path / "whole", "--json")["kept_parent"]
    interrupt_at(monkeypatch, 50)
    assert call(*words, tmp_path / "broken").status == 130
    assert "Resuming" in ok(*words, tmp_path / "broken")
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def test_what_would_lose_classes_is_refused_before_training(trained, tmp_path):
    out, some = (
        ["--out", tmp_path / "run", "--epochs", 1],
        class_folders(tmp_path / "some", names=SHAPES[:2], first=100),
    )
    for parent in (as_imported(trained, tmp_path / "imported", SHAPES), FIXTURES / "format-1/run"):
        assert "too few images of ring" in refused("train", "--from", parent, "--data", some, *out)
    unnamed = as_imported(trained, tmp_path / "unnamed")
    assert "seem to be the old graph's outputs 0, 1" in refused("train", "--from", unnamed, "--data", some, *out)
    mixed = class_folders(tmp_path / "mixed", names=["box", "star"], first=100)
    assert "would lose cross, ring" in refused("train", "--from", trained, "--data", mixed, *out)
    assert not (tmp_path / "run").exists()
    assert ok("train", "--from", trained, "--data", mixed, *out, "--classes", "all", "--json")["labels"] == [
        "box",
        "star",
    ]


@pytest.mark.parametrize("kind", ["positions", "labelled", "trained"])
@pytest.mark.parametrize("names", [["square", "x", "circle"], ["3", "1", "2"]])
def test_classes_are_matched_by_what_the_parent_predicts(kind, names, trained, tmp_path):
    labels = SHAPES if kind == "labelled" else None
    parent = trained if kind == "trained" else as_imported(trained, tmp_path / "old", labels)
    data = class_folders(tmp_path / "data", names=names, first=100)
    result = ok("train", "--from", parent, "--data", data, "--out", tmp_path / "run", "--epochs", 1, "--json")
    assert result["labels"] == names and result["parent_accuracy"] == 1


def test_an_order_that_is_unclear_or_contradicted_is_refused(trained, new_shapes, tmp_path):
    out, unnamed = ["--out", tmp_path / "run", "--epochs", 1], as_imported(trained, tmp_path / "unnamed")
    for number, name in enumerate("abc"):
        class_folders(tmp_path / "alike", 4, [name], first=4 * number)
    assert "do not show which" in refused("train", "--from", unnamed, "--data", tmp_path / "alike", *out)
    wrong = ["ring", "box", "cross"]
    for parent in ([as_imported(trained, tmp_path / "wrong", wrong)], [unnamed, "--classes", ",".join(wrong)]):
        assert "outputs are box, cross, ring" in refused("train", "--from", *parent, "--data", new_shapes, *out)
    ok("train", "--from", unnamed, "--data", tmp_path / "alike", *out, "--classes", "c,a,b")
    assert read_run(tmp_path / "run").labels == ["c", "a", "b"]


def pixels_of(images):
    return {image.tobytes() for image in images}


def test_evaluate_leaves_out_what_a_run_or_its_parent_trained_on(trained, shapes, new_shapes, tmp_path):
    held_out = pixels_of(read_samples(trained)["held_out"])
    assert pixels_of(torch2pb.evaluate(trained, shapes).images.pixels(slice(None))) == held_out
    assert "Left out 33 images" in ok("evaluate", trained, "--data", shapes, "--no-pictures")
    ok("train", "--from", trained, "--data", new_shapes, "--val", shapes, "--out", tmp_path / "a", "--epochs", 1)
    assert pixels_of(torch2pb.evaluate(tmp_path / "a", shapes).images.pixels(slice(None))) == held_out
    assert "trained on every one" in refused("evaluate", tmp_path / "a", "--data", new_shapes)


def test_a_child_holds_out_nothing_that_its_parent_trained_on(trained, shapes, tmp_path):
    ok("train", "--from", trained, "--data", shapes, "--out", tmp_path / "run", "--epochs", 1, "--seed", 5)
    assert pixels_of(read_samples(tmp_path / "run")["held_out"]) == pixels_of(read_samples(trained)["held_out"])


def test_images_added_beside_the_parents_are_mostly_trained_on(trained, shapes, tmp_path):
    added = class_folders(tmp_path / "added", 3, first=500)
    data = shutil.copytree(added, shutil.copytree(shapes, tmp_path / "data"), dirs_exist_ok=True)
    ok("train", "--from", trained, "--data", data, "--out", tmp_path / "run", "--epochs", 1)
    assert torch2pb.evaluate(tmp_path / "run", added).images.counts() == dict.fromkeys(SHAPES, 1)
    assert pixels_of(read_samples(trained)["held_out"]) < pixels_of(read_samples(tmp_path / "run")["held_out"])


def test_a_bundle_is_evaluated_alike_though_it_holds_no_hashes(trained, converted, shapes, warm, tmp_path):
    ok("convert", trained, "--out", tmp_path / "bundle", "--no-verify")
    moved = (tmp_path / "bundle").rename(tmp_path / "moved")
    assert (
        torch2pb.evaluate(moved, shapes).images.rows.tolist() == torch2pb.evaluate(trained, shapes).images.rows.tolist()
    )
    shipped = b"".join(path.read_bytes() for path in moved.rglob("*") if path.is_file())
    assert not any(each.tobytes() in shipped for each in read_samples(trained)["trained_on"])
    assert "are scored too" in ok("evaluate", FIXTURES / "format-1/bundle", "--data", shapes, "--no-pictures")


def as_format_1(run):
    fields = json.loads((run / "run.json").read_text())
    del fields["settings"]["guards_parent"]
    (run / "run.json").write_text(json.dumps(fields | {"format_version": 1}))
    samples = load_file(run / "samples.safetensors")
    save_file({key: samples[key] for key in ("held_out", "training")}, run / "samples.safetensors")


def test_a_format_1_run_with_a_sample_of_its_images_is_scored_on_those_it_held_out(new_shapes, tmp_path):
    data = class_folders(tmp_path / "data", 200, first=1000)
    ok("train", "hanzi32", "--data", data, "--out", tmp_path / "run", "--epochs", 1)
    as_format_1(tmp_path / "run")
    assert [len(torch2pb.evaluate(tmp_path / "run", each).images) for each in (data, new_shapes)] == [60, 90]


def test_a_format_1_run_resumes(tmp_path):
    run = edited(FIXTURES / "format-1/run", tmp_path / "run", finished=False)
    recipe = """preprocessing = { size = [16, 16], resize = "pil-lanczos", range = [-1, 1], square = true, border = 1 }
        inputs = [{ name = "image:0" }, { name = "keep:0", role = "ignored" }]
        outputs = [{ name = "scores:0", role = "probabilities" }, { name = "class:0", role = "class" }]
        formats = ["pb", "saved-model", "checkpoint"]
        training = { batch = 8, validation = 0.1 }
    """
    (tmp_path / "shapes.toml").write_text(f"{recipe}\nnetworks.a.layers = {read_run(run).network.layers}")
    data = class_folders(tmp_path / "data", 20)
    assert "Resuming" in ok("train", tmp_path / "shapes.toml", "--data", data, "--out", run, "--epochs", 40)
    old, new = (torch2pb.evaluate(each, data) for each in (FIXTURES / "format-1/run", run))
    assert old.top3.tolist() == new.top3.tolist() and new.calibration_error < old.calibration_error / 2
    assert len(new.images) == 6 and read_run(run).format_version == 3


def test_a_format_2_run_opens_whole(shapes, new_shapes, warm, tmp_path):
    run = FIXTURES / "format-2/run"
    evaluation = torch2pb.evaluate(run, shapes)
    np.testing.assert_allclose(evaluation.confidence, [0.81117, 0.81867, 0.97761, 0.98751, 0.94494, 0.68277], atol=1e-4)
    ok("convert", run, "--out", tmp_path / "bundle")
    options = ["--data", class_folders(tmp_path / "some", names=SHAPES[:2], first=100), "--epochs", 1, "--json"]
    assert ok("train", "--from", run, "--out", tmp_path / "more", *options)["other_accuracy"] == 1


def test_a_format_3_run_opens_whole(shapes, warm, tmp_path):
    run = FIXTURES / "format-3/run"
    training = read_run(run).recipe.training
    assert (training.warp, training.most_held_out) == ("elastic", 6)
    np.testing.assert_allclose(
        torch2pb.evaluate(run, shapes).confidence, [0.81514, 0.79908, 0.97966, 0.98832, 0.94159, 0.65704], atol=1e-4
    )
    ok("convert", run, "--out", tmp_path / "bundle")
    with pytest.raises(torch2pb.InputError, match="format version 4"):
        torch2pb.evaluate(edited(run, tmp_path / "newer", format_version=4), shapes)
