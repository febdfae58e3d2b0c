"""The steps of a comparison, in order."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from conversion.comparing import results
from conversion.comparing.agreement import Agreements
from conversion.comparing.contract import check_contract
from conversion.comparing.old_client import Hints, OldClient
from conversion.comparing.on_data import Findings, NewModelFails, OnData
from conversion.comparing.results import Comparison
from conversion.comparing.served import Served
from conversion.comparing.statistics import LEVEL, sign_test
from tf_runtime.child import TensorFlow
from torch2pb_host.image_input import ImageOptions
from torch2pb_host.labelled import ImageSupply

_TIMINGS = 5


def compare(
    old: Path, new: Path, hints: Hints, data: ImageSupply | None, options: ImageOptions, tensorflow: TensorFlow
) -> Comparison:
    client = OldClient(old, hints, tensorflow)
    served = client.on(new)
    contract = check_contract(client, served)
    lines = [line.strip() for line in str(client.old.deployed.contract).split("\n")]
    comparison = Comparison(str(old), str(new), tensorflow.version, results.BROKEN, contract, lines)
    if contract.problems:
        return comparison

    try:
        found = OnData(client, served, data, options).findings() if data else _on_trials(client, served)
    except NewModelFails as failure:
        return replace(comparison, contract=replace(contract, problems=[str(failure)]))
    regressions = [
        f"{each.output} has {each.new_non_finite:,} values that are NaN or infinite, where the old model's are not"
        for each in found.agreements
        if each.new_non_finite
    ] + found.regressions
    return replace(
        comparison,
        verdict=results.WORSE if regressions else _verdict(found),
        fed=found.fed,
        agreement=list(found.agreements),
        scores=found.scores,
        milliseconds=_milliseconds(client, served),
        regressions=regressions,
        notes=found.notes,
        pictures=found.pictures,
    )


def _on_trials(client: OldClient, new: Served) -> Findings:
    """The trials at other sizes are not what the user's example holds, so they are left out of its agreement."""
    agreements, example = Agreements(), client.hints.example
    for trial in client.trials[: len(new.calls)] if example else client.trials:
        agreements.add(trial.call, trial.expected, new.run(trial.call, trial.feeds))
    return Findings(str(example or "made-up feeds"), agreements)


def _verdict(found: Findings) -> str:
    if all(each.same for each in found.agreements):
        return results.SAME
    if found.scores is None:
        return results.DIFFERENT
    accuracy = found.scores.accuracy
    return results.BETTER if sign_test(accuracy.gained, accuracy.lost) < LEVEL else results.NO_WORSE


def _milliseconds(client: OldClient, new: Served) -> dict[str, float]:
    """The two take turns, so that a busy moment falls on both."""
    call = next(iter(new.calls))
    feeds = client.keyed(call, client.old.deployed.feeds(batch=1))
    rounds = [[model.milliseconds(call, feeds) for model in (client.old, new)] for _ in range(_TIMINGS)]
    return dict(zip(("old", "new"), map(min, zip(*rounds, strict=True)), strict=True))
