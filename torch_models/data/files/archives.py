"""Read zip and tar archives in place. Nothing is ever unpacked, so no member can reach outside."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from tf_runtime.errors import InputError, as_input_error
from torch_models.data.cache_entries import Listing, cached_list

SUFFIX = re.compile(r"\.(zip|tar|tgz|txz|tar\.(gz|xz|bz2))$", re.IGNORECASE)
MAX_EXPANSION = 1000  # times the compressed size, beyond the first 64 MB
_HEADER_BYTES = 512
_UTF8_FLAG, _MADE_ON_UNIX = 0x800, 3


class Member(NamedTuple):
    name: str  # with forward slashes
    size: int | None  # None for a folder
    open: Callable[[], IO[bytes]]


def expansion_limit(path: str | Path) -> int:
    return (64 << 20) + MAX_EXPANSION * os.path.getsize(path)


def stamp(path: str | Path) -> str:
    """Changes when the file does."""
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def listing(archive: Path) -> Listing:
    items = ((member.name, member.size) for member in members(archive))
    # Listing a compressed tar means decompressing all of it.
    return list(items) if _is_zip(archive) else cached_list(archive, stamp(archive), items)


def members(archive: Path) -> Iterator[Member]:
    """A member can be opened until the next is asked for."""
    budget = expansion_limit(archive)
    stored = _zip_members(archive) if _is_zip(archive) else _tar_members(archive)
    with contextlib.closing(stored):
        for member in stored:
            budget -= (member.size or 0) + _HEADER_BYTES
            if budget < 0:
                raise InputError(f"cannot read {archive}: it expands past the limit of {MAX_EXPANSION} times its size")
            name = PurePosixPath(member.name.replace("\\", "/"))
            if ".." in name.parts or name.is_absolute():
                raise InputError(f"cannot read {archive}: its member {member.name} points outside it")
            if name.parts:
                yield member._replace(name=str(name))


def _is_zip(archive: Path) -> bool:
    return archive.suffix.lower() == ".zip"


def _zip_members(path: Path) -> Generator[Member]:
    with as_input_error(f"cannot read {path}"):
        archive = zipfile.ZipFile(path, metadata_encoding="cp437")  # this encoding keeps every byte
    with archive:
        _require_known_encoding(path, archive.infolist())
        for member in archive.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                raise InputError(f"cannot read {path}: its member {member.filename} is a link")
            undeclared = _undeclared_name(member)
            name = undeclared.decode() if undeclared else member.filename
            is_folder = name.endswith(("/", "\\"))
            yield Member(name, None if is_folder else member.file_size, functools.partial(archive.open, member))


def _undeclared_name(member: zipfile.ZipInfo) -> bytes:
    """The bytes of a name whose encoding matters and is not stated; otherwise none."""
    is_declared = member.flag_bits & _UTF8_FLAG or member.filename != member.orig_filename
    return b"" if is_declared or member.filename.isascii() else member.filename.encode("cp437")


def _require_known_encoding(path: Path, stored: list[zipfile.ZipInfo]) -> None:
    """macOS and Linux write UTF-8 without saying so, and Windows writes its local encoding, which can look the same."""
    undeclared = [member for member in stored if _undeclared_name(member)]
    if not undeclared:
        return
    names = b"/".join(map(_undeclared_name, undeclared))
    is_from_macos = any(member.filename.startswith("__MACOSX/") for member in stored)
    # On Unix, only GBK's common characters make a rival reading: most Chinese in UTF-8 also spells rare ones.
    rival = "gb2312" if undeclared[0].create_system == _MADE_ON_UNIX else "gbk"
    if not _decodes(names, "utf-8"):
        problem = "they are not UTF-8"
    elif _decodes(names, rival) and not is_from_macos:
        example = _undeclared_name(undeclared[0])
        problem = f"{example.decode()} in UTF-8 is {example.decode('gbk', 'replace')} in GBK"
    else:
        return
    raise InputError(
        f"{path} does not state the encoding of its names, and {problem}: "
        "unpack it where it was made, or with `unzip -O gbk` if that is its encoding, and give the folder"
    )


def _decodes(data: bytes, encoding: str) -> bool:
    return "\ufffd" not in data.decode(encoding, "replace")


def _tar_members(path: Path) -> Generator[Member]:
    with as_input_error(f"cannot read {path}"), tarfile.open(path) as archive:  # it parses as it goes
        for member in archive:
            if not (member.isfile() or member.isdir() or member.islnk()):
                raise ValueError(f"its member {member.name} is a link or a device")
            size = None if member.isdir() else member.size
            yield Member(member.name, size, functools.partial(_open_tar_member, archive, member))
        # tarfile takes a damaged header for the end. A whole archive ends in zeros, and then its checksum is read.
        archive.fileobj.seek(archive.offset)
        rest = archive.fileobj.read(1 << 24)
        if not rest or rest.strip(b"\0"):
            raise ValueError(f"it is cut short or damaged at offset {archive.offset}")


def _open_tar_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    stream = archive.extractfile(member)
    if stream is None:
        raise ValueError("it is a link to a folder")
    return stream
