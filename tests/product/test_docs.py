"""The manual: its examples run, its links and quotations hold, and its generated pages are up to date.

Examples are run page by page. A code block whose first line is `# NAME` is saved as that file.
"""

import ast
import contextlib
import io
import os
import pydoc
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.compat.proto.graph_pb2 import GraphDef

import torch2pb
from conversion.lowering.registry import RULES
from tests.support import ROOT, class_folders, ok, refused
from tools import reference
from tools.reference import definitions
from tools.reference.entries import entry
from tools.reference.markdown import anchor

README = ROOT / "README.md"
TOPICS = sorted(ROOT.glob("docs/*.md"))
PACKAGES = ["torch2pb", "torch_models", "conversion", "torch2pb_host", "tf_runtime"]
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```")
NUMBER = re.compile(r"(?<![\w:.\[,])\d[\d.,]*(?:e[-+]\d+)?")  # a measured one: not in a name or a shape


def text_of(page):
    return page.read_text("utf-8")


def blocks(page):
    return BLOCK.findall(text_of(page))


# Examples


def printed_by_python(source):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        exec(source, {})
    return out.getvalue()


def printed_by(line):
    """Runs one line of a shell. Our own commands run in this process."""
    program, *words = shlex.split(os.path.expandvars(line), comments=True)
    if program == "torch2pb":
        is_long = words[0] == "train" and not {"--epochs", "--stop-at"} & set(words)
        return ok(*words, *["--epochs", 2] * is_long)
    program = sys.executable if program == "python" else program
    return subprocess.run([program, *words], check=True, capture_output=True, text=True).stdout


def test_the_readme_can_be_pasted_into_an_empty_folder(warm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    languages = [language for language, _ in blocks(README)]
    assert languages == ["python", "text", "sh", "text", "sh", "text"]

    texts = [text for _, text in blocks(README)]
    printed = [printed_by_python(texts[0])]
    printed += ["".join(map(printed_by, commands.splitlines())) for commands in texts[2::2]]
    for shown, output in zip(texts[1::2], printed, strict=True):
        lines = NUMBER.sub("N", output).splitlines()
        assert [line for line in NUMBER.sub("N", shown).splitlines() if line not in lines] == [], output


@pytest.mark.parametrize("page", [page for page in TOPICS if blocks(page)], ids=lambda page: page.name)
def test_the_commands_work(page, request, shapes, warm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(RULES, ("my.domain", "PixelNorm"), [])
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
            printed_by(line)
    if page.name == "rules.md":
        assert_the_rule_is_as_its_page_says()


def assert_the_rule_is_as_its_page_says():
    graph = GraphDef.FromString(Path("bundle/frozen_model.pb").read_bytes())
    operators = [node.op for node in graph.node]
    assert "Rsqrt" in operators and "Transpose" not in operators

    advice = refused("convert", "bundle/model.onnx", "--out", "from-onnx")
    assert "--no-verify" in advice and "--example" not in advice
    assert "NOT verified" in ok("convert", "bundle/model.onnx", "--out", "from-onnx", "--no-verify")


# Links and quotations


def prose_of(page):
    return BLOCK.sub("", text_of(page))


def anchors_of(page):
    return [anchor(heading) for heading in re.findall(r"(?m)^#+ (.*)", prose_of(page))]


def links_of(page):
    """The file and the anchor of each link within the project."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, place) for path, place in links]


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *TOPICS], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, place in links_of(page):
        assert target.exists(), target
        assert not place or anchors_of(target).count(place) == 1, f"{target}#{place}"


def test_the_readme_lists_every_page():
    assert set(TOPICS) <= {target for target, _ in links_of(README)}


@pytest.fixture(scope="module")
def strings():
    """Every string of the product but the docstrings, with {} for what an f-string fills in."""

    def spelt(node):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        return "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in parts)

    found = []
    for file in [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]:
        nodes = list(ast.walk(ast.parse(text_of(file))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [node for node in nodes if isinstance(getattr(node, "value", None), str) and node not in docstrings]
        found += map(spelt, [*texts, *(node for node in nodes if isinstance(node, ast.JoinedStr))])
    return found


def test_the_product_has_each_message_that_troubleshooting_quotes(strings):
    rows = re.findall(r"(?m)^\| (?!Message|---)(.*?) \|", text_of(ROOT / "docs/troubleshooting.md"))
    assert len(rows) > 50 and all(row[0] == row[-1] == "`" for row in rows)

    def is_in_the_product(message):
        pattern = re.compile(".*".join(re.escape(words.strip()) for words in message.strip("`…").split("…")), re.DOTALL)
        return any(map(pattern.search, strings))

    assert [message for message in rows if not is_in_the_product(message)] == []


def test_the_reference_has_each_environment_variable(strings):
    def variables_in(text):
        return set(re.findall(r"TORCH2PB_[A-Z_]+", text))

    assert variables_in(" ".join(strings)) == variables_in(text_of(ROOT / "docs/commands.md"))


# Generated pages


def test_the_operators_page_is_up_to_date():
    written = subprocess.run([sys.executable, ROOT / "tools/operators_page.py"], capture_output=True, text=True).stdout
    assert written == text_of(ROOT / "docs/operators.md"), "run `make docs`"


@pytest.mark.parametrize("columns", ["40", "200"])
def test_the_references_are_up_to_date_in_any_terminal(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", columns)
    for page, text in reference.pages().items():
        assert text_of(page) == text, "run `make docs`"


def test_help_shows_every_public_name_before_it_is_imported():
    shown = pydoc.render_doc(torch2pb, renderer=pydoc.plaintext)
    assert [name for name in torch2pb.__all__ if f" {name}(" not in shown] == []


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def thing(x: int) -> int: ...", "no docstring"),
        ("def thing(x: int, y: int) -> int: 'Twice `x`.'", "have: y"),
        ("def thing(x: int) -> int:\n '''Twice.\n\n Args:\n     x: One.\n     gone: Two.\n '''", "have: gone"),
        ("class thing:\n '''A result.\n\n Attributes:\n     x: One.\n '''\n x: int\n y: int", "have: y"),
    ],
)
def test_a_reference_refuses_what_is_undescribed(source, complaint, monkeypatch):
    monkeypatch.setattr(definitions, "parsed", lambda module: ast.parse(source))
    with pytest.raises(definitions.Undescribed, match=complaint):
        entry("thing", definitions.find("module.thing"))
