"""Fetching MNIST, from a folder that stands in for its mirror."""

import gzip
import hashlib
import struct

import pytest

from tests.support import ok, refused
from torch_models.data import defaults


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    images = gzip.compress(struct.pack(">4I", 0x803, 40, 28, 28) + bytes(place % 251 for place in range(40 * 784)))
    labels = gzip.compress(struct.pack(">2I", 0x801, 40) + bytes(range(10)) * 4)
    files = {name: images if "images" in name else labels for name in defaults.MNIST_MD5}
    folder = tmp_path / "mirror"
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    monkeypatch.setattr(defaults, "MNIST_MIRROR", f"{folder.as_uri()}/")
    monkeypatch.setattr(defaults, "MNIST_MD5", {name: hashlib.md5(data).hexdigest() for name, data in files.items()})
    monkeypatch.setenv("TORCH2PB_CACHE", str(tmp_path / "cache"))
    return folder


def test_mnist_is_checked_and_fetched_once(mirror, tmp_path):
    last, train = mirror / "t10k-labels-idx1-ubyte.gz", ["train", "mnist28", "--epochs", 1, "--out", tmp_path / "run"]
    whole = last.read_bytes()
    last.unlink()
    assert "cannot download MNIST" in refused(*train)
    last.write_bytes(whole[:-1])
    assert "arrived damaged" in refused(*train)
    last.write_bytes(whole)
    assert ok(*train).count("Downloading") == 1
