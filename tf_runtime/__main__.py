"""`python -m tf_runtime`: verify and predict on a machine that has only TensorFlow and this folder."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from .errors import exit_status_of, printable, say
from .images import ignore_pillows_warnings, image_files
from .manifest import read_manifest, skipped
from .model import load
from .replay import replay, require_passed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tf_runtime")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("verify", help="replay a bundle's stored vectors").add_argument("bundle", type=Path)
    predict = commands.add_parser("predict", help="classify image files")
    predict.add_argument("bundle", type=Path)
    predict.add_argument("images", nargs="+")
    predict.add_argument("--top", type=int, default=3)
    options = parser.parse_args()
    ignore_pillows_warnings()
    if options.command == "verify":
        verdicts = require_passed(replay(options.bundle))
        say("\n".join([*map(str, verdicts), *skipped(read_manifest(options.bundle), verdicts)]))
    else:
        images = [file for name in options.images for file in image_files(name)]
        for name, prediction in zip(images, load(options.bundle).predict(images, options.top)):
            say(f"{printable(name)}  {prediction}")


sys.exit(exit_status_of(main))
