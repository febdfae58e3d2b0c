"""The manual's commands are run, page by page. A code block whose first line is `# NAME` is saved as that file."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

import tf_runtime
from conversion.lowering.registry import RULES
from tests.support import ROOT, class_folders, ok

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_commands_work(page, request, shapes, warm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(RULES, ("my.domain", "Ramp"), [])
    shutil.copytree(shapes, "images")
    if page.name == "bundles.md":
        shutil.copytree(request.getfixturevalue("converted"), "bundle")
    if page.name == "tfjs.md":
        shutil.copytree(request.getfixturevalue("trained"), "run")
    if page.name == "migrating.md":
        shutil.copy(request.getfixturevalue("originals") / "mnist28/frozen_model.pb", "old.pb")
        monkeypatch.setenv("OLD_PYTHON", request.getfixturevalue("tf1_python"))
        for digit in range(10):
            class_folders(tmp_path / "new-images", 4, [str(digit)], first=4 * digit)
    if page.name == "comparing.md":
        shutil.copytree(request.getfixturevalue("converted"), "bundle")
        shutil.copy("bundle/frozen_model.pb", "old.pb")
        monkeypatch.setenv("OLD_PYTHON", request.getfixturevalue("tf1_python"))
        class_folders(tmp_path / "test-images", 4, first=100)
    for language, text in blocks(page):
        if name := re.match(r"# (\w+\.\w+)\n", text):
            (tmp_path / name[1]).write_text(text)
        for line in text.splitlines() if language == "sh" else ():
            program, *words = shlex.split(os.path.expandvars(line), comments=True)
            if program == "torch2pb":
                ok(*words, *["--epochs", 2] * (words[0] == "train" and "--epochs" not in words))
            else:
                subprocess.run([sys.executable, *words], check=True, capture_output=True)
    if page.name == "architecture.md":
        assert_the_ramp_converts(request.getfixturevalue("current"))


def assert_the_ramp_converts(tensorflow):
    header = '<ir_version: 9, opset_import: ["": 18, "my.domain": 1]>'
    onnx.save(
        onnx.parser.parse_model(header + "g (float[3] x) => (float[3] y) { y = my.domain.Ramp<slope = 2.0>(x) }"),
        "ramp.onnx",
    )
    ok("convert", "ramp.onnx", "--out", "ramp", "--rules", "rules.py", "--no-verify")
    answers = tf_runtime.load("ramp", child=tensorflow).run({"x": np.float32([-1, 0, 3])})
    assert answers["y:0"].tolist() == [0, 0, 6]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert target.exists() and (not anchor or anchor in [text.lower().replace(" ", "-") for text in headings])


def test_the_operators_page_is_up_to_date():
    written = subprocess.run([sys.executable, ROOT / "tools/operators_page.py"], capture_output=True, text=True).stdout
    assert written == (ROOT / "docs/operators.md").read_text(), "run `make docs`"
