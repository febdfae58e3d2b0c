"""`--out` fills the folder that is there, whole or not at all."""

import errno
import itertools
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from tests.product.test_crashes import attempt
from tests.support import ok, refused, snapshot, visible
from tf_runtime import InputError
from tf_runtime.paths import require_whole
from torch2pb_host import storage

OLD = {Path("manifest.json"): b"old", Path("model/graph"): b"old", Path("gone/deep/file"): b"old"}
NEW = {Path("manifest.json"): b"new", Path("model/graph"): b"new", Path("added/deep/file"): b"new"}
NOBODY = 65534

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the tests fork, and use modes and links")


def fill(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def write(out, files):
    """Returns an exit status."""
    try:
        with storage.locked(out), storage.staged_folder(out, durable=False) as folder:
            fill(folder, files)
    except OSError:
        return 2
    return 0


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def unsupported(*_, **__):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("fault", ["kill", "full disk"])
@pytest.mark.parametrize(("before", "lacking"), [(OLD, None), ({}, None), (OLD, "link"), (OLD, "symlink")])
def test_a_fault_at_every_point_leaves_the_old_files_or_the_new(before, lacking, fault, tmp_path, monkeypatch):
    if lacking:
        monkeypatch.setattr(os, lacking, unsupported)
    out, seen = tmp_path / "out", []
    for point in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        fill(out, before)
        if not attempt(lambda: write(out, NEW), point, fault, str(tmp_path)):
            break
        try:
            require_whole(out)
            assert visible(out) in (before, NEW), point
            assert storage.contents(out) == {name.as_posix() for name in visible(out)}, point
        except InputError:
            assert lacking == "symlink"
        with storage.locked(out):  # the repair
            seen.append(visible(out))
        assert snapshot(out) in (before, NEW), point
        assert not any(path.is_symlink() or (path.is_dir() and not names(path)) for path in out.rglob("*")), point
    assert before in seen and NEW in seen
    assert snapshot(out) == NEW and os.listdir(tmp_path) == ["out"]


def test_the_folder_keeps_its_identity_and_hides_the_unfinished_files(tmp_path):
    out = tmp_path / "out"
    out.mkdir(0o700)
    (out / "lost+found").mkdir()
    before = out.stat()
    with storage.new_folder(out) as folder:
        (folder / "empty").mkdir()
        (folder / "file").touch()
        assert out in folder.parents
    assert (out.stat().st_ino, stat.S_IMODE(out.stat().st_mode)) == (before.st_ino, 0o700)
    assert names(tmp_path) == ["out", "out/empty", "out/file", "out/lost+found"]


def test_a_failure_leaves_the_folder_as_it_was(tmp_path):
    fill(tmp_path, OLD)
    before = names(tmp_path)
    with pytest.raises(KeyboardInterrupt), storage.locked(tmp_path), storage.staged_folder(tmp_path) as folder:
        fill(folder, NEW)
        raise KeyboardInterrupt
    assert names(tmp_path) == before and snapshot(tmp_path) == OLD


def test_a_file_that_arrives_during_the_work_stays(tmp_path):
    with storage.new_folder(tmp_path) as folder:
        fill(folder, NEW)
        (tmp_path / "notes").write_bytes(b"mine")
    assert snapshot(tmp_path) == {**NEW, Path("notes"): b"mine"}


def test_the_working_folder(converted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        ok("convert", converted / "model.onnx", "--no-verify", "--out", ".")
        assert "manifest.json" in os.listdir() and not any(name.startswith(".") for name in os.listdir())


def test_a_link_stays_a_link_and_home_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    assert write(Path("~/link"), NEW) == 0
    assert (tmp_path / "link").is_symlink() and snapshot(tmp_path / "real") == NEW


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (tmp_path / "file").touch(0o600)
    storage.write_atomically(tmp_path / "file", b"new")
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o600


def test_two_commands_cannot_fill_one_folder_even_without_the_lock_beside_it(tmp_path):
    (tmp_path / "out").mkdir()
    with storage.locked(tmp_path / "out"):
        (tmp_path / ".out.lock").unlink()
        with pytest.raises(InputError, match="another torch2pb command"), storage.locked(tmp_path / "out"):
            pass


def test_a_read_only_parent():
    def as_a_user():
        if os.getuid() == 0:  # root may write anywhere
            os.setuid(NOBODY)
        with pytest.raises(InputError, match="read-only"):
            storage.require_free(parent / "other")
        return write(parent / "out", OLD) or write(parent / "out", NEW)

    with tempfile.TemporaryDirectory() as name:
        parent = Path(name)
        write(parent / "first", {})  # imports what the user could not read
        (parent / "out").mkdir()
        (parent / "out").chmod(0o777)
        parent.chmod(0o555)
        attempt(as_a_user, 0, "kill", "no path")
        assert snapshot(parent / "out") == NEW


def test_what_cannot_work_is_refused_first(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    for out in ("file/out", "loop", "x" * 300):
        assert "cannot write" in refused("data", "generate", "--out", tmp_path / out)
