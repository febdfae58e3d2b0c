"""Class names, and how a folder's name stands for one."""

from __future__ import annotations

import re
import string
import unicodedata
import urllib.parse

from tf_runtime.paths import is_litter

CHARS74K = {
    f"Sample{n:03}": c for n, c in enumerate(string.digits + string.ascii_uppercase + string.ascii_lowercase, 1)
}
# What a file system would refuse, drop or take for a path, and a % that would be read as an escape.
_UNSAFE = re.compile(r'[/\\:*?"<>|\x00-\x1f]|^\.|[. ]$|%(?=[0-9A-Fa-f]{2})')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def folder_name(label: str, disguised: bool = False) -> str:
    """Percent-encodes what would not come back as it is. A `disguised` name cannot be taken for a special one."""
    if disguised or not unicodedata.is_normalized("NFC", label):
        return _encoded(label)
    name = _UNSAFE.sub(lambda match: _encoded(match[0]), label)
    is_special = is_litter(name) or name in CHARS74K or _WINDOWS_DEVICE.fullmatch(name)
    return _encoded(name[0]) + name[1:] if is_special else name


def label_of_folder(name: str) -> str:
    """Decodes only what `folder_name` could have written, so a folder called a%20b keeps its name."""
    label = urllib.parse.unquote(name)
    if label != name and name in (folder_name(label), folder_name(label, disguised=True)):
        return label
    return CHARS74K.get(name, name)


def _encoded(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogateescape"))
