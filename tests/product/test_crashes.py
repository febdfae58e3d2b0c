"""A kill or a full disk at any point leaves whole what was there, and the next command succeeds.

Each command runs in a fork, which dies at its nth change to the file system, for n = 0, 1, 2 and so on.
"""

import errno
import itertools
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, call, command, ok, snapshot, visible

ATTEMPTS = """
import sys
from tests.product.test_crashes import attempts
attempts(*sys.argv[1:])
"""
CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "shutil.rmtree", "os.link", "os.symlink"}


def attempt(action, point, fault, root):
    """Whether `action`, which returns an exit status, came to `point`."""
    changes = itertools.count()

    def hook(event, details):
        changing = event in CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
        path = details[1] if changing and event == "os.symlink" else details[0] if changing else ""
        if str(path).startswith(root) and next(changes) == point:
            if fault == "kill":
                os._exit(9)
            raise OSError(errno.ENOSPC, "No space left on device")

    if not (child := os.fork()):
        try:
            sys.addaudithook(hook)
            status = action()
            os._exit(1 if status not in (0, 2) else 9 if next(changes) > point else 0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9), f"a traceback at change {point}"
    return status == 9


def attempts(job, place, fault, root, data, source):
    from pathlib import Path

    from tf_runtime.manifest import checksum, read_manifest
    from torch_models.run import is_run, load_classifier

    out, cache = Path(root, "out"), Path(root, "cache")
    os.environ["TORCH2PB_CACHE"] = str(cache)
    arguments = {
        "train": ["train", "mnist28", "--data", data, "--epochs", 2, "--batch", 16],
        "pack": ["data", "pack", data, "--recipe", "hanzi32"],
        "convert": ["convert", source, "--no-verify"],
    }[job] + ["--out", out]

    def result():
        return (out / "weights.safetensors").read_bytes() if job == "train" else visible(out)

    ok(*arguments)
    wanted = result()
    for point in itertools.count():
        for folder in [cache] + [out] * (job != "convert"):  # a conversion replaces the bundle that is there
            shutil.rmtree(folder, ignore_errors=True)
        if place == "existing":
            out.mkdir(0o700, exist_ok=True)
            inode = out.stat().st_ino
        if not attempt(lambda: call(*arguments).status, point, fault, root):
            break
        if job == "pack":
            assert visible(out) in ({}, wanted), point
        if job == "convert":
            assert all(checksum(out / name) == digest for name, digest in read_manifest(out).checksums.items())
        if job == "train" and is_run(out) and (out / "weights.safetensors").exists():
            load_classifier(out)
        again = call(*arguments)
        assert again.status == 0 or "finished run" in again.err or (job == "pack" and "not empty" in again.err), (
            point,
            again,
        )
        assert result() == wanted, point
        assert place == "new" or out.stat().st_ino == inode, point
    print(point)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the test forks")
@pytest.mark.parametrize("fault", ["kill", "full disk"])
@pytest.mark.parametrize(
    ("job", "place"),
    [
        ("train", "new"),
        pytest.param("train", "existing", marks=pytest.mark.sweep),
        ("pack", "new"),
        ("pack", "existing"),
        ("convert", "existing"),
    ],
)
def test_a_fault_at_every_point(job, place, fault, shapes, converted, tmp_path):
    words = [sys.executable, "-c", ATTEMPTS, job, place, fault, tmp_path, shapes, converted / "model.onnx"]
    finished = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert int(finished.stdout) >= 10


def test_two_commands_share_one_cache(shapes, tmp_path):
    environment = {**os.environ, "TORCH2PB_CACHE": str(tmp_path / "cache")}
    words = [command("data", "pack", shapes, "--recipe", "fnt128", "--out", tmp_path / name) for name in "abc"]
    assert [process.wait() for process in [subprocess.Popen(each, env=environment) for each in words]] == [0] * 3
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b") == snapshot(tmp_path / "c")
