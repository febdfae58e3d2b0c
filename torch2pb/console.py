"""What every command does: read the options that were given, and print its result."""

from __future__ import annotations

import dataclasses
import json
from argparse import Namespace
from typing import Any

from tf_runtime.errors import say


def report(options: Namespace, text: object, fields: object) -> None:
    say(json.dumps(fields, default=dataclasses.asdict) if options.json else str(text))


def given_options(options: Namespace, names: str) -> dict[str, Any]:
    """The options that were given, so that the defaults stand in one place."""
    return {name: getattr(options, name) for name in names.split() if getattr(options, name) is not None}
