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


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python -m tf_runtime")
    commands = top.add_subparsers(dest="command", required=True)

    summary = "Replay a bundle's stored vectors in this interpreter, without PyTorch."
    verify = commands.add_parser("verify", help=summary, description=summary)
    verify.add_argument("bundle", type=Path, metavar="BUNDLE", help="a folder that torch2pb convert wrote")

    summary = "Classify images with a bundle in this interpreter, without PyTorch."
    add = commands.add_parser("predict", help=summary, description=summary).add_argument
    add("bundle", type=Path, metavar="BUNDLE", help="the bundle of an image classifier")
    add("images", nargs="+", metavar="IMAGE", help="image files, or folders of them")
    add("--top", type=int, default=3, metavar="N", help="how many classes to show for each; by default %(default)s")
    return top


def main() -> None:
    options = parser().parse_args()
    ignore_pillows_warnings()
    if options.command == "verify":
        verdicts = require_passed(replay(options.bundle))
        say("\n".join([*map(str, verdicts), *skipped(read_manifest(options.bundle), verdicts)]))
    else:
        images = [file for name in options.images for file in image_files(name)]
        for name, prediction in zip(images, load(options.bundle).predict(images, options.top)):
            say(f"{printable(name)}  {prediction}")


if __name__ == "__main__":
    sys.exit(exit_status_of(main))
