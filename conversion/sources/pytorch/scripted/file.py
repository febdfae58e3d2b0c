"""Load a TorchScript file. It is a program, which runs as it loads and can write files, so that takes trust."""

from __future__ import annotations

import zipfile
from pathlib import Path

from torch.jit import ScriptModule
from torch.jit._serialization import load  # PyTorch 2.16 has it under this name alone

from conversion.sources.pytorch.export import quietly
from conversion.sources.pytorch.vision import register_operators_named_in
from tf_runtime.errors import InputError, as_input_error


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with as_input_error(f"cannot read {path}"), zipfile.ZipFile(path) as archive:
        return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())


def load_script(path: Path, trust_code: bool) -> ScriptModule:
    if not trust_code:
        raise InputError(
            f"{path} is TorchScript, a program that can read and write files. "
            "If you trust where it came from, give --trust-code (trust_code=True)."
        )
    with as_input_error(f"cannot read {path} as TorchScript"), quietly():
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if name.endswith(".py"):
                    register_operators_named_in(archive.read(name))
        return load(path, map_location="cpu")
