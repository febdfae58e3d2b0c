"""Runs the sections that are named, or all of them, and puts their tables and plots into the page."""

import re
import sys

from matplotlib.figure import Figure

from benchmarks import commands, conversion, converters, networks, scale, serving, training
from benchmarks.common import ROOT, WORK

SECTIONS = [training.speed, training.accuracy, training.sharing, training.transfer, serving.recipes, serving.predict]
SECTIONS += [networks.frozen, networks.lite, networks.quantised]
SECTIONS += [converters.converting, converters.precision, conversion.lite_conversion, conversion.memory, scale.scale]
SECTIONS += [commands.commands]
PAGE = ROOT / "docs/benchmarks.md"


def plot(table):
    figure = Figure((7.5, 1 + 0.24 * len(table.ratios)), layout="constrained")
    axes, (ratios, targets) = (
        figure.add_subplot(xscale="log", xlabel="times faster"),
        zip(*table.ratios.values(), strict=True),
    )
    bars = axes.barh(
        list(table.ratios), ratios, color=["#3b7dd8" if r >= t else "#d98200" for r, t in table.ratios.values()]
    )
    axes.bar_label(bars, [f" {ratio:.1f}" for ratio in ratios], fontsize=8)
    axes.scatter(targets, range(len(targets)), marker="|", s=160, color="black", label="target", zorder=3)
    axes.set(xlim=(1, 2 * max(ratios + targets)), ylim=(len(ratios) - 0.4, -0.6))
    ticks = [tick for tick in (1, 2, 3, 5, 10, 25, 50, 100, 250) if tick < 2 * max(ratios + targets)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    figure.legend(loc="outside lower left", frameon=False)
    figure.savefig(ROOT / f"docs/images/{table.name}.png", dpi=90)


def publish(table):
    lines = table.lines()
    if table.ratios:
        plot(table)
        lines += ["", f"![The ratios above, beside their targets](images/{table.name}.png)"]
    block = "\n".join([f"<!-- {table.name} -->", *lines, "<!-- end -->"])
    PAGE.write_text(re.sub(f"(?s)<!-- {table.name} -->.*?<!-- end -->", lambda _: block, PAGE.read_text()))
    print(block, flush=True)


by_name = {section.__name__: section for section in SECTIONS}
if not set(sys.argv[1:]) <= set(by_name):
    sys.exit(f"the sections are: {' '.join(by_name)}")
WORK.mkdir(parents=True, exist_ok=True)
for name in sys.argv[1:] or by_name:
    for table in by_name[name]():
        publish(table)
