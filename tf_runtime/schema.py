"""Turn parsed JSON or TOML into dataclasses, checking every type on the way."""

from __future__ import annotations

import dataclasses
import json
import typing
from pathlib import Path
from typing import Any, TypeVar

from .errors import InputError, abridged, as_input_error

T = TypeVar("T")


def parse(kind: type[T], value: Any, where: str) -> T:
    """`where` names the value in messages."""
    return typing.cast(T, _parse(kind, value, where))


def read_versioned(kind: type[T], path: Path, newest: int) -> T:
    with as_input_error(f"cannot read {path}"):
        fields = json.loads(path.read_bytes())
        version = fields["format_version"]
        if version > newest:
            raise InputError(f"{path} has format version {version}, and this torch2pb reads up to {newest}: upgrade it")
    return parse(kind, fields, str(path))


def to_json(record: Any) -> bytes:
    return (json.dumps(dataclasses.asdict(record), indent=1, ensure_ascii=False) + "\n").encode()


def require_choice(what: str, value: object, choices: typing.Collection[Any]) -> None:
    if value not in choices:
        raise InputError(f"{what} is {value!r}, but must be one of: {abridged(choices, 30)}")


def _parse(kind: Any, value: Any, where: str) -> Any:
    if kind is object:  # whoever holds it checks it
        return value
    origin = getattr(kind, "__origin__", None)
    arguments: tuple[Any, ...] = getattr(kind, "__args__", ())
    if type(None) in arguments:
        return None if value is None else _parse(arguments[0], value, where)
    expected = dict if dataclasses.is_dataclass(kind) else origin or kind
    if expected is float and type(value) is int and abs(value) < 2**53:
        return float(value)
    if type(value) is not expected:
        raise InputError(f"{where} must be of type {expected.__name__}, not {value!r:.40}")
    if origin is list:
        return [_parse(arguments[0], item, where) for item in value]
    if origin is dict:
        return {key: _parse(arguments[1], item, f"{where}: {key}") for key, item in value.items()}
    return _parse_record(kind, value, where) if expected is dict else value


def _parse_record(kind: Any, value: dict[str, Any], where: str) -> Any:
    hints = typing.get_type_hints(kind)
    unknown = sorted(set(value) - set(hints))
    if unknown:
        raise InputError(f"{where} has the unknown key {abridged(unknown)}; it takes {abridged(hints, 30)}")
    for field in dataclasses.fields(kind):
        if field.name not in value and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{where} lacks the key {field.name}")
    fields = {key: _parse(hints[key], item, f"{where}: {key}") for key, item in value.items()}
    try:
        return kind(**fields)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
