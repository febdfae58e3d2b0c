import os
import shutil
import sys
import tarfile
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and small networks gain nothing from more

import hypothesis
import pytest

from conversion.lowering.onnx_tf.calling import onnx_tf_python
from tests.environments import tensorflow_1, tensorflow_1_13
from tests.support import borrowing, class_folders, ok, script
from tf_runtime import InputError
from tf_runtime.child import TensorFlow
from torch2pb_host.storage import cache_folder, locked
from torch2pb_host.tfjs.package import library, program

SHARED = Path(os.environ.get("TORCH2PB_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
NO_TF1 = "NOT RUN IN TENSORFLOW 1.15"

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, common):
    """Decoded images go to a temporary cache. Environments take minutes to build, so they stay in the user's."""
    environments, private = cache_folder() / "environments", tmp_path_factory.mktemp("cache")
    environments.mkdir(parents=True, exist_ok=True)
    (private / "environments").symlink_to(environments)
    (private / "origins").symlink_to(common("origins", Path.mkdir))  # of bundles that another process may have made
    os.environ["TORCH2PB_CACHE"] = str(private)


@pytest.fixture(scope="session")
def tf1_python():
    try:
        return tensorflow_1()
    except InputError as error:
        unavailable(f"{NO_TF1}: {error}")


@pytest.fixture(scope="session")
def onnx_tf():
    try:
        return onnx_tf_python()
    except InputError as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def tfjs():
    """The library's file."""
    try:
        program("node")
        return library()
    except InputError as error:
        unavailable(f"needs TensorFlow.js, but {error}")


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium") or unavailable("needs chromium on PATH")


@pytest.fixture(scope="session", params=["current", "1.15"])
def python(request):
    return sys.executable if request.param == "current" else request.getfixturevalue("tf1_python")


@pytest.fixture(scope="session")
def current():
    with TensorFlow() as child:
        yield child


@pytest.fixture(scope="session")
def tf1(tf1_python):
    with TensorFlow(tf1_python) as child:
        assert child.version.startswith("1.15")
        yield child


@pytest.fixture(scope="session")
def tf1_13():
    try:
        python = tensorflow_1_13()
    except InputError as error:
        unavailable(f"needs TensorFlow 1.13: {error}")
    with TensorFlow(python) as child:
        assert child.version == "1.13.2"
        yield child


@pytest.fixture(scope="session")
def both(request, current):
    """Both TensorFlows; the current one alone where 1.15 cannot be had, which other tests then report."""
    try:
        return [current, request.getfixturevalue("tf1")]
    except pytest.skip.Exception:
        return [current]


@pytest.fixture(scope="session")
def warm(both):
    """Commands borrow the running TensorFlows, which saves seconds on each. Other interpreters start as usual."""
    with borrowing(both):
        yield [word for child in both[1:] for word in ("--runtime", child.python)]


@pytest.fixture(scope="session")
def shapes(common):
    return common("shapes", class_folders)


@pytest.fixture(scope="session")
def trained(common, shapes):
    """A run that tells the three shapes apart."""
    return common(
        "trained", lambda out: ok("train", "hanzi32", "--data", shapes, "--out", out, "--epochs", 15, "--batch", 8)
    )


@pytest.fixture(scope="session")
def converted(common, trained, warm):
    return common("converted", lambda out: ok("convert", trained, "--out", out, *warm))


@pytest.fixture(scope="session")
def originals(common, tf1_python):
    """A folder for each original network, with the files that real TensorFlow 1.15 writes for it."""
    return common("originals", lambda out: script(tf1_python, "originals.py", "freeze", "all", out))


@pytest.fixture(scope="session")
def deployed_graphs(common, tf1_python):
    """A folder for each model of clients/deployed_graphs.py, as TensorFlow 1.15 or the current one saved it."""
    return common(
        "deployed-graphs",
        lambda out: [script(each, "deployed_graphs.py", out) for each in (tf1_python, sys.executable)],
    )


@pytest.fixture(scope="session")
def rivals(common, tf1_python):
    """The small graphs of clients/rivals.py, which differ in one way each."""
    return common("rivals", lambda out: script(tf1_python, "rivals.py", out))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        unavailable(f"needs the real data sets, in {SHARED} or the folder that TORCH2PB_TEST_DATA names")
    return SHARED


@pytest.fixture(scope="session")
def common(tmp_path_factory, worker_id):
    """Gives `make(name, build)`: a folder that `build` fills once, for all the processes of a test run."""
    root = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent

    def make(name, build):
        with locked(root / f"{name}-done", wait=True):
            if not (root / f"{name}-done").exists():
                build(root / name)
                (root / f"{name}-done").touch()
        return root / name

    return make


@pytest.fixture(scope="session")
def hwdb100(shared, common):
    def unpack(folder):
        with tarfile.open(shared / "hwdb100.tgz") as archive:
            archive.extractall(folder, filter="data")

    return common("hwdb", unpack) / "hwdb100"


def pytest_terminal_summary(terminalreporter):
    if any(NO_TF1 in str(report.longrepr) for report in terminalreporter.stats.get("skipped", [])):
        terminalreporter.section(NO_TF1, "!", red=True, bold=True)
        terminalreporter.line("No Python 3.7 was found, so nothing above was shown to work in TensorFlow 1.15.")
