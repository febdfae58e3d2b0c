"""Keep what fills the lookup tables that the outputs read: constants, a file among the assets, or the checkpoint."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.files.saved import Saved
from conversion.deployed.graph import Graph, constant_node, type_code_in, typed_node
from conversion.deployed.inference.freezing import Entry, read_entries, source_of, with_values
from tf_runtime.child import TensorFlow
from tf_runtime.contract import node_name

USUAL_INITIALISER = "init_all_tables"


@dataclass(frozen=True)
class Tables:
    graph: Graph
    initialiser: str | None
    assets: dict[str, Path]


def tables_of(
    saved: Saved,
    graph: Graph,
    needed: Collection[str],
    run_on_loading: Collection[str] | None,
    entries: Mapping[str, list[Entry]],
    tensorflow: TensorFlow,
) -> Tables:
    """`needed` are the nodes that the outputs come from. `run_on_loading` is None if the file names no initialiser."""
    restored = [name for name in entries if name in needed and graph.nodes[name].op not in kinds.VARIABLES]
    fillers = [
        node.name
        for node in graph
        if _runs_first(graph, node, run_on_loading)
        and (table := _table_of(graph, node)) in needed
        and table not in restored
    ]
    added = []
    for table in sorted(restored):
        assert saved.checkpoint  # which the entries are in
        added += _filling_from_checkpoint(graph.nodes[table], entries[table], saved.checkpoint, tensorflow)
        fillers.append(added[-1].name)
    name = saved.initialiser or USUAL_INITIALISER
    if not fillers and name not in graph:
        return Tables(graph, None, {})
    initialiser = NodeDef(name=name, op="NoOp", input=[f"^{filler}" for filler in fillers])
    graph = _with_asset_variables_bypassed(graph.with_nodes([*graph, *added, initialiser]), saved.assets)
    running = graph.ancestors([name]) | set(needed)
    assets = {tensor: path for tensor, path in saved.assets.items() if node_name(tensor) in running}
    is_run_by_clients = fillers or not saved.initialiser
    return Tables(graph, name if is_run_by_clients else None, assets)


def _table_of(graph: Graph, filler: NodeDef) -> str:
    return node_name(source_of(graph, graph.operands(filler)[0]))


def _runs_first(graph: Graph, node: NodeDef, run_on_loading: Collection[str] | None) -> bool:
    """Whether it fills a table before the first call. If the file does not say, all do that need no feed."""
    if not kinds.FILLS_TABLE.fullmatch(node.op):
        return False
    if run_on_loading is not None:
        return node.name in run_on_loading
    contents = graph.ancestors(graph.operands(node)[1:])
    is_fed = any(graph.nodes[name].op in {"Placeholder", "RestoreV2"} for name in contents)
    return "Insert" not in node.op and not is_fed


def _filling_from_checkpoint(
    table: NodeDef, entries: list[Entry], checkpoint: Path, tensorflow: TensorFlow
) -> list[NodeDef]:
    arrays = read_entries(entries, checkpoint, tensorflow)
    contents = [constant_node(f"{table.name}/restored_{index}", array) for index, array in enumerate(arrays)]
    operator = "LookupTableImportV2" if table.op.endswith("V2") else "LookupTableImport"
    inputs = [table.name, *(node.name for node in contents)]
    types = {"Tin": type_code_in(table, "key_dtype"), "Tout": type_code_in(table, "value_dtype")}
    return [*contents, typed_node(f"{table.name}/restore", operator, inputs, **types)]


def _with_asset_variables_bypassed(graph: Graph, assets: Collection[str]) -> Graph:
    """TensorFlow 2 stores an asset's path in a variable on loading, and fills its table from that."""
    sources = {}
    for asset in assets:
        for node in graph.readers(asset):
            if node.op == "AssignVariableOp":
                variable = node_name(graph.operands(node)[0])
                sources[variable] = typed_node(variable, "Identity", [node_name(asset)], T=types_pb2.DT_STRING)
    return with_values(graph, sources) if sources else graph
