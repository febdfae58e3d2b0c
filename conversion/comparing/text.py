"""A comparison in words, for a terminal. The page uses the same sentences."""

from __future__ import annotations

from collections.abc import Iterator

from conversion.comparing import results
from conversion.comparing.results import Accuracy, Agreement, Comparison, Scores
from conversion.comparing.statistics import LEAST_CLASS_DROP, LEVEL, SURE
from tf_runtime.errors import printable
from torch2pb_host.labelled import aligned

_MOST_CLASSES, _MOST_REGRESSIONS = 20, 10
VERDICTS = {
    results.BROKEN: "FAILED: the new model breaks the old one's clients.",
    results.WORSE: "FAILED: the new model is clearly worse.",
    results.BETTER: "PASSED: the contract holds, and the new model is clearly more accurate.",
    results.NO_WORSE: "PASSED: the contract holds, and these images show no clear regression.",
    results.SAME: "PASSED: the contract holds, and the outputs are the same, to within rounding.",
    results.DIFFERENT: (
        "PASSED on the contract alone: the outputs differ. Clients will run, and get other answers. "
        "Without labelled images (--data, for a classifier), nothing here says which model is better."
    ),
}
TEST = (
    f"McNemar's exact test, one-sided, at {LEVEL:.0%} for all images, and at {LEVEL:.0%} over the number of classes "
    f"for a class that falls by {100 * LEAST_CLASS_DROP:.0f} points or more"
)


def as_text(comparison: Comparison) -> str:
    lines = [f"{comparison.new} in place of {comparison.old}, in TensorFlow {comparison.tensorflow}"]
    lines.append("Contract: " + ("broken" if comparison.contract.problems else "kept"))
    lines += [f"  {line}" for line in comparison.client]
    if comparison.agreement:
        lines.append(f"Agreement on {comparison.fed}")
        lines += [f"  {each.output}: {agreement_text(each)}" for each in comparison.agreement]
    if comparison.scores:
        lines += _scores(comparison.scores)
    if comparison.milliseconds:
        lines.append("Latency of one call: old {old:.2f} ms, new {new:.2f} ms".format(**comparison.milliseconds))
    lines += [f"Note: {note}" for note in (*comparison.contract.notes, *comparison.notes)]
    lines += [VERDICTS[comparison.verdict], *(f"  {reason}" for reason in reasons(comparison))]
    return "\n".join(map(printable, lines))


def reasons(comparison: Comparison) -> list[str]:
    found = [*comparison.contract.problems, *comparison.regressions]
    if len(found) <= _MOST_REGRESSIONS:
        return found
    return [*found[: _MOST_REGRESSIONS - 2], f"{len(found) - _MOST_REGRESSIONS + 1:,} more", found[-1]]


def agreement_text(agreement: Agreement) -> str:
    share = "under 0.1%" if agreement.share_differing < 0.001 else f"{agreement.share_differing:.1%}"
    text = "the same" if agreement.same else f"differs in {share} of its values"
    largest = agreement.largest_difference
    return text if largest is None else f"{text}; largest difference {largest:.2g}"


def worst_first(scores: Scores) -> list[tuple[str, Accuracy]]:
    return sorted(scores.classes.items(), key=lambda item: (not item[1].regressed, item[1].new - item[1].old))


def _scores(scores: Scores) -> Iterator[str]:
    yield f"  the same label on {scores.same_label:.2%} of the images"
    yield f"Accuracy, by {TEST}"
    rows = list(scores.classes.items()) if len(scores.classes) <= _MOST_CLASSES else worst_first(scores)[:_MOST_CLASSES]
    heading, *names = aligned(["class", *(label for label, _ in rows), "all"])
    yield f"  {heading}   images      old      new    lost  gained        p"
    for name, each in zip(names, [*(each for _, each in rows), scores.accuracy], strict=True):
        numbers = f"{each.images:7,}  {each.old:7.2%}  {each.new:7.2%}  {each.lost:6,}  {each.gained:6,}"
        yield f"  {name}  {numbers}  {each.p_value:7.2g}" + "  worse" * each.regressed
    if len(rows) < len(scores.classes):
        yield f"  These {len(rows)} of the {len(scores.classes):,} classes fared worst; the page and --json have all."
    if scores.confidence:
        yield f"Confidence     mean  above {SURE}  calibration error"
        for side, sure in scores.confidence.items():
            yield f"  {side}       {sure.mean:7.1%}  {sure.share_above_90:9.1%}  {sure.calibration_error:17.3f}"
