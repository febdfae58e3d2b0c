"""Prove that a bundle's saved files compute what the reference does, or say where they do not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from conversion.fitting.network import Network
from conversion.request import Evidence
from conversion.sources.size_conditions import branch_refusal
from conversion.verification.cases import Cases, PlannedCase
from conversion.verification.diagnosis import diagnose
from conversion.verification.held_out import held_out_examples
from conversion.verification.layers import compare_layers
from conversion.verification.quantised import compare_pieces, quantisers_in
from conversion.verification.selection import Selection
from conversion.verification.verdicts import Verdicts, cases_past, judged, record_reduced
from conversion.writers.bundle import Bundle, Proof
from tf_runtime import VerificationError
from tf_runtime.child import TensorFlow
from tf_runtime.replay import require_passed
from tf_runtime.vectors import MAY_STOP

REAL_IMAGES_TRIED = 16


def prove_network(network: Network, bundle: Bundle, evidence: Evidence, runtimes: Sequence[TensorFlow]) -> Proof:
    """The network may gain a condition on its inputs on the way, and the bundle is then written again."""
    precision = network.outputs.precision
    if not (evidence.verify and "float32" in network.outputs.precisions.values()):
        _refuse_branches(network)
    if not evidence.verify:
        return Proof()

    cases = _plan(network, bundle, evidence)
    selection = Selection(network, cases)
    is_quantised = precision == "float32" and bool(quantisers_in(network.onnx))
    verdicts = judged(bundle.folder, cases, runtimes, selection, is_quantised)
    if _made_to_stop(network, cases_past(1, cases, verdicts)):
        bundle.write(network)
        verdicts = judged(bundle.folder, cases, runtimes, selection, is_quantised)
    passed = [verdict for own in verdicts.values() for verdict in own]
    try:
        require_passed(passed)
    except VerificationError as failure:
        cause = _cause(network, bundle.manifest.formats, cases, verdicts)
        raise VerificationError(f"{failure}\n{cause}\nNo bundle was written.") from None

    if network.has_finite_inputs and not network.takes_pixels:
        network.source.notes.append("feed it no NaN or infinity, since OpenCV has nothing with which to refuse them")
    if precision != "bfloat16":
        network.source.notes += selection.prove(runtimes)
    if is_quantised and any(case.noise for case in cases.all):
        pieces = compare_pieces(network, cases, runtimes)
        passed = [verdict.with_layers(pieces) for verdict in passed]
        network.source.notes.append(
            "8-bit rounding scatters the reference's own outputs, so the saved files were held to that scatter, at "
            "worst and on average. From each quantiser to the next, the graph was held to the usual tolerance"
        )
    elif cases.weak and precision != "bfloat16":
        layers = compare_layers(network, cases, runtimes, selection.unsettled_values)
        passed = [verdict.with_layers(layers) for verdict in passed]
    if precision != "float32":
        record_reduced(bundle.folder, bundle.manifest, cases.all, runtimes[0])
    return Proof(passed, [case for case in cases.all if evidence.keep_data or not case.is_private], cases.all)


def _refuse_branches(network: Network) -> None:
    """Only an exact comparison can show that a branch of the model's does no harm."""
    for trial in network.source.sizes.trials:
        if trial.is_branch:
            raise branch_refusal(trial.broken, trial.sizes, network.source.axis_name)


def _plan(network: Network, bundle: Bundle, evidence: Evidence) -> Cases:
    fitting = network.fitting
    images = evidence.images if network.takes_pixels else None
    real = fitting.as_fed(images.held_out[:REAL_IMAGES_TRIED]) if images else None
    cases = Cases(network.source, fitting, real, finite_inputs=network.has_finite_inputs)
    if images and bundle.is_judged_on_images:
        cases.add_held_out(fitting.as_fed(images.held_out))
    cases.all += held_out_examples(evidence, bundle.manifest, network.outputs.precision, cases.answers)
    return cases


def _made_to_stop(network: Network, failed: Sequence[PlannedCase]) -> bool:
    """A graph that is wrong only where it may stop is made to stop there. Gives whether that was the case."""
    if not failed or not all(case.kind == MAY_STOP and (case.trial or case.unfit_inputs) for case in failed):
        return False
    network.stop_unless(list(dict.fromkeys(case.trial.broken for case in failed if case.trial)))
    network.stop_unless_finite({name for case in failed for name in case.unfit_inputs})
    return True


def _cause(network: Network, precisions: Mapping[str, str], cases: Cases, verdicts: Verdicts) -> str:
    """Raises instead, if the model's own branch on a size is to blame."""
    runtime, verdict = next((runtime, each) for runtime, own in verdicts.items() for each in own if each.problems)
    failed = cases_past(1, cases, {runtime: [verdict]})
    branch = next((case.trial for case in failed if case.trial and case.trial.is_branch), None)
    if branch and all(case.trial or cases.sizes_break(case, branch.broken) for case in failed):
        raise branch_refusal(branch.broken, branch.sizes, network.source.axis_name) from None
    if precisions[verdict.format] != "float32":
        return f"This model loses too much in {network.outputs.precision}."
    if verdict.format == "tflite":
        return "The frozen graph is right, but not what TensorFlow Lite makes of the model. Leave out that format."
    if verdict.format == "tfjs":  # which comes after this TensorFlow's
        return "TensorFlow computes the model rightly. TensorFlow.js has other kernels, and no type of 64 bits."
    if verdict.is_opencvs:  # which comes after TensorFlow's
        return "TensorFlow computes the same file rightly, so OpenCV misreads one of its layers."
    return diagnose(network, failed or cases.all[:1], runtime)
