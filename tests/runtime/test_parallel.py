"""Worker processes, however Python starts them, and how many cores there are."""

import math
import multiprocessing
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, class_folders
from tf_runtime import parallel
from tf_runtime.cpu_quota import cpu_quota

UNGUARDED = """
import multiprocessing, os, sys
import tf_runtime.parallel

print("the script runs", flush=True)
multiprocessing.set_start_method(sys.argv[1])
tf_runtime.parallel.cores = lambda: 2
spec = __spec__
"""
MAPPING = """
assert list(tf_runtime.parallel.map_on_all_cores(abs, range(-9, 0))) == list(range(9, 0, -1))
assert str(os.getpid()) not in tf_runtime.parallel.map_on_all_cores(os.readlink, ["/proc/self"] * 4)
assert __spec__ is spec
"""
COMMANDS = """
import torch2pb
from torch2pb.cli import main

torch2pb.train("hanzi32", "run", data="images", epochs=1)
assert torch2pb.evaluate("run", "new").accuracy > 0.5
assert len(tf_runtime.load(sys.argv[2]).predict(["new/box/1000.png"] * 600)) == 600
assert main(["data", "generate", "--out", "captchas", "--count", "300"]) == 0
assert main(["data", "pack", "new", "--recipe", "mnist28", "--out", "packed"]) == 0
assert main(["data", "unpack", "images", "--out", "unpacked"]) == 0
"""


def assert_runs_once(folder, words, source):
    (folder / "script.py").write_text(source)
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    finished = subprocess.run(words, input=source, cwd=folder, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert finished.stdout.count("the script runs") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="the workers are told apart through /proc")
@pytest.mark.parametrize("launch", ["script.py", "-mscript", "-"])
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_never_run_the_users_script(method, launch, python, tmp_path):
    assert_runs_once(tmp_path, [python, launch, method], UNGUARDED + MAPPING)


@pytest.mark.sweep
def test_a_script_without_a_main_guard_can_do_everything(converted, tmp_path):
    class_folders(tmp_path / "images", 200)
    class_folders(tmp_path / "new", 200, first=1000)
    assert_runs_once(tmp_path, [sys.executable, "script.py", "spawn", converted], UNGUARDED + COMMANDS)


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "400000 100000"}, 2),
        ("0::/pod/job", {"other/cpu.max": "100000 100000"}, math.inf),
        ("3:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ("4:cpuset:/job", {"job/cpu.max": "100000 100000"}, math.inf),
    ],
)
def test_a_containers_quota_is_read(groups, files, quota, tmp_path):
    assert cpu_quota(tmp_path) == math.inf
    texts = {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": text for name, text in files.items()}}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(("quota", "cores"), [(0.5, 1), (2.5, 3), (64, 8), (math.inf, 8)])
def test_the_quota_limits_the_cores(quota, cores, monkeypatch):
    monkeypatch.setattr(parallel, "allowed_cores", lambda: set(range(8)))
    monkeypatch.setattr(parallel, "cpu_quota", lambda: quota)
    assert parallel.cores() == cores
