"""docs/python.md and docs/graph.md."""

from __future__ import annotations

import ast
import itertools

from tools.reference.definitions import Undescribed, exports_of, find, imports_of, parsed
from tools.reference.entries import entry
from tools.reference.markdown import anchor, page

_PYTHON = """
A path may be a string or a `Path`, and may begin with `~`. [Concepts](concepts.md) says what a run, a recipe, a
contract and a bundle are.
"""
_GRAPH = """
The library that [rules](rules.md) are written in, as `from conversion import graph as g`. An axis may be negative, and
a size may be a [`Dim`](#dim).
"""

# Each path, with the methods and properties to show of it.
_RESULTS = {
    "conversion.summary.Report": ["verified"],
    "tf_runtime.manifest.Manifest": [],
    "tf_runtime.manifest.Verdict": [],
    "tf_runtime.contract.Contract": [],
    "tf_runtime.contract.TensorSpec": [],
    "torch_models.importing.ImportReport": ["layers", "fields"],
    "conversion.comparing.results.Comparison": ["passed", "fields"],
    "conversion.comparing.contract.ContractCheck": [],
    "conversion.comparing.results.Agreement": [],
    "conversion.comparing.results.Scores": [],
    "conversion.comparing.results.Accuracy": [],
    "conversion.comparing.results.Confidence": [],
    "conversion.comparing.results.Disagreement": [],
    "torch_models.run.Run": ["best", "parent_score", "outcome"],
    "torch_models.run.Measurement": [],
    "torch_models.evaluation.metrics.Evaluation": ["accuracy", "calibration_error", "summary"],
    "torch_models.evaluation.metrics.Summary": [],
    "torch_models.evaluation.metrics.ClassScores": [],
    "torch_models.evaluation.metrics.Mistake": [],
    "tf_runtime.Model": ["run", "predict"],
    "tf_runtime.Prediction": [],
}
_SECTIONS = {
    "Converting": [
        "torch2pb.convert",
        "torch2pb.Signature",
        "tf_runtime.preprocessing.Preprocessing",
        "torch2pb.verify",
    ],
    "Replacing a deployed model": ["torch2pb.import_graph", "torch2pb.compare"],
    "Training": ["torch2pb.train", "torch2pb.evaluate", "torch2pb.load"],
    "Serving": ["tf_runtime.load", "tf_runtime.child.TensorFlow"],
    "Lowering ONNX": ["conversion.lower", "conversion.lowers"],
    "Errors": ["torch2pb.Torch2pbError", "torch2pb.InputError", "torch2pb.VerificationError", "conversion.Unsupported"],
}
_GRAPH_MEMBERS = {
    "Tensor": ["rank", "static_shape", "is_constant", "is_float", "limits", "largest_finite", "value", "item"],
    "Recurrence": ["emit"],
    "Window": ["extent", "steps"],
}


def python_page() -> str:
    paths = list(itertools.chain(*_SECTIONS.values()))
    if lacking := [name for name in exports_of("torch2pb") if f"torch2pb.{name}" not in paths]:
        raise Undescribed(f"{__name__} has no section for: {', '.join(lacking)}")
    results = {find(path).name: path for path in _RESULTS}

    blocks = [_PYTHON, "\n".join(f"- {title}: {_links(names)}" for title, names in _SECTIONS.items())]
    for title, names in _SECTIONS.items():
        blocks.append(f"## {title}")
        for path in names:
            blocks += entry(path, find(path), linked=results)
    blocks.append("## Results")
    for name, path in results.items():
        blocks += entry(name, find(path), _RESULTS[path], linked=results)
    return page("Python reference", blocks)


def graph_page() -> str:
    by_module: dict[str, list[str]] = {"conversion.graph.tensor": []}  # it comes first
    for name, module in imports_of("conversion.graph").items():
        by_module.setdefault(module, []).append(name)

    blocks = [_GRAPH, "\n".join(f"- `{_file(module)}`: {_links(names)}" for module, names in by_module.items())]
    for module, names in by_module.items():
        summary = ast.get_docstring(parsed(module)).partition("\n")[0]
        blocks += [f"## {_file(module)}", summary]
        for name in names:
            blocks += entry(name, find(f"{module}.{name}"), _GRAPH_MEMBERS.get(name, ()))
    return page("conversion.graph", blocks)


def _file(module: str) -> str:
    return module.rpartition(".")[2] + ".py"


def _links(titles: list[str]) -> str:
    return ", ".join(f"[`{title.rpartition('.')[2]}`](#{anchor(title)})" for title in titles)
