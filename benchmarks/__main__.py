"""Runs the sections that are named, or all of them, and puts their tables into the page."""

import re
import sys

from benchmarks import commands, conversion, converters, networks, scale, serving, training
from benchmarks.common import ROOT, WORK

SECTIONS = [training.speed, training.accuracy, training.sharing, training.transfer, serving.recipes, serving.predict]
SECTIONS += [networks.frozen, networks.lite, networks.quantised]
SECTIONS += [converters.converting, converters.precision, conversion.lite_conversion, conversion.memory, scale.scale]
SECTIONS += [commands.commands]
PAGE = ROOT / "docs/benchmarks.md"


def publish(table):
    block = "\n".join([f"<!-- {table.name} -->", *table.lines(), "<!-- end -->"])
    PAGE.write_text(re.sub(f"(?s)<!-- {table.name} -->.*?<!-- end -->", lambda _: block, PAGE.read_text()))
    print(block, flush=True)


by_name = {section.__name__: section for section in SECTIONS}
if not set(sys.argv[1:]) <= set(by_name):
    sys.exit(f"the sections are: {' '.join(by_name)}")
WORK.mkdir(parents=True, exist_ok=True)
for name in sys.argv[1:] or by_name:
    for table in by_name[name]():
        publish(table)
