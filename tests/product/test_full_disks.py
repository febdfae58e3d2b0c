"""A full or read-only disk is named, with the way out. The status is 2, and what was there stays."""

import contextlib
import errno
import os
import re
import shutil
import subprocess
import tempfile

import numpy as np
import pytest

from tests.support import command, ok, refused, snapshot
from tf_runtime import InputError
from tf_runtime.errors import as_input_error, disk_fault
from torch2pb_host import storage
from torch2pb_host.disks import temporary_folder

resource = pytest.importorskip("resource")
FULL = os.strerror(errno.ENOSPC)


@contextlib.contextmanager
def files_limited_to(size):
    """A write past it fails as on a full disk: midway, and with no file's name."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH2PB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def small_disk(tmp_path):
    """A real one, of 256 kB."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("job", ["pack", "unpack", "show", "generate", "train", "evaluate", "convert"])
def test_a_full_out_is_named(job, shapes, trained, converted, tmp_path):
    words = {
        "pack": ["data", "pack", shapes, "--recipe", "hanzi32"],
        "unpack": ["data", "unpack", shapes],
        "show": ["data", "show", shapes, "--recipe", "hanzi32"],
        "generate": ["data", "generate", "--count", 2],
        "train": ["train", "hanzi32", "--data", shapes],
        "evaluate": ["evaluate", trained, "--data", shapes],
        "convert": ["convert", converted / "model.onnx", "--no-verify"],
    }[job]
    ok("data", "pack", shapes, "--recipe", "hanzi32", "--out", tmp_path / "fills the cache")
    ok("evaluate", trained, "--data", shapes, "--no-pictures")
    out = tmp_path / "results" / "out"
    with files_limited_to(100):
        message = refused(*words, "--out", out)
    assert f"error: cannot write {out}: File too large; choose another --out" in message
    assert not os.listdir(out.parent)


def test_a_full_cache_is_named_and_not_the_out(shapes, cache, tmp_path):
    with files_limited_to(100):
        message = refused("data", "pack", shapes, "--recipe", "hanzi32", "--out", tmp_path / "out")
    assert f"cannot write the cache {cache}: File too large; set TORCH2PB_CACHE to another folder" in message
    assert not snapshot(cache) and not (tmp_path / "out").exists()


def test_a_read_only_cache_serves_what_it_has(shapes, cache, tmp_path, monkeypatch):
    ok("data", "pack", shapes, "--recipe", "hanzi32", "--out", tmp_path / "a")
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: access(path, mode) and not str(path).startswith(str(cache)))
    ok("data", "pack", shapes, "--recipe", "hanzi32", "--out", tmp_path / "b")
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")
    message = refused("data", "pack", shapes, "--recipe", "mnist28", "--out", tmp_path / "c")
    assert re.search("the cache .* is read-only; set TORCH2PB_CACHE to another folder", message)


def test_a_full_temporary_folder_is_not_taken_for_the_out(tmp_path):
    temporary = re.escape(f"the temporary folder {tempfile.gettempdir()}: {FULL}; free some space")
    with (
        pytest.raises(InputError, match=f"{temporary}.*TMPDIR"),
        storage.new_folder(tmp_path / "out"),
        temporary_folder(),
        as_input_error("cannot save"),
    ):
        raise OSError(errno.ENOSPC, FULL)


def test_a_librarys_own_file_is_not_taken_for_the_out(tmp_path):
    with pytest.raises(InputError, match="^cannot write /hub/x: Read-only"), storage.new_folder(tmp_path / "out"):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), "/hub/x")


def test_other_errors_stay_what_they_are(tmp_path):
    assert not disk_fault(InputError("cannot read the image: No space left on device.png"))
    with pytest.raises(KeyError), storage.new_folder(tmp_path / "out"), temporary_folder():
        raise KeyError


@pytest.mark.parametrize("library", ["torch", "safetensors", "numpy", "tensorflow"])
def test_each_library_words_a_full_disk_in_its_own_way(library, small_disk, both):
    import safetensors.numpy
    import torch

    values = np.zeros(1 << 18, np.float32)
    for child in both if library == "tensorflow" else [None]:
        out = small_disk / f"out-{id(child)}"
        with storage.new_folder(out) as folder:
            (folder / "old").write_text("kept")
        with pytest.raises(InputError) as caught, storage.locked(out), storage.staged_folder(out) as folder:
            if library == "torch":
                torch.save(torch.from_numpy(values), folder / "x")
            elif library == "safetensors":
                safetensors.numpy.save_file({"x": values}, folder / "x")
            elif library == "numpy":
                values.tofile(folder / "x")
            else:
                child.call("write_variables", [values], names=["x"], prefix=str(folder / "x"))
        assert str(caught.value).startswith(f"cannot write {out}: {FULL}; free some space")
        assert os.listdir(out) == ["old"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_is_redirected_to_a_full_disk(shapes, tmp_path):
    with open("/dev/full", "w") as full:
        counting = subprocess.run(command("data", "count", shapes), stdout=full, stderr=subprocess.PIPE, text=True)
        failing = subprocess.run(command("data", "count", tmp_path), stderr=full)
    assert counting.stderr == f"error: cannot write the standard output ({FULL}); redirect it elsewhere\n"
    assert counting.returncode == failing.returncode == 2
