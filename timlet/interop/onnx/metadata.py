"""What an export records beside its graph, and an import reads back. Each entry is JSON."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import onnx

from timlet.codec.codec import HeadSettings
from timlet.codec.encoding import Encoding
from timlet.codec.samples import Input
from timlet.errors import TimletError, at
from timlet.interop.building.assembly import COSTS
from timlet.interop.building.steps import Imported, ImportedHead
from timlet.interop.onnx.features import describe_features, fuse_features
from timlet.layers import MeanSquaredError
from timlet.layers.base import CostLayer, Layer
from timlet.layers.own_costs import NumPyCost
from timlet.network import Network

PRODUCER = "timlet"
OUTPUT = "output"  # the graph's name for a lone head

_ENTRIES = ("classes", "cost", "encoding", "inputs", "heads", "frozen")


def metadata_of(network: Network, outputs: Mapping[str, str]) -> dict[str, str]:
    """The entries for a network whose heads the graph calls `outputs`. Shapes and scalings are in the graph."""
    settings, layers = network.settings, {node.name: node.layer for node in network.nodes}
    inputs = {name: _only(each.table(), "columns", "encoding", "sample_rate") for name, each in network.inputs.items()}
    heads = {}
    for name, head in network.heads.items():
        heads[outputs[name]] = _only(head.settings().table(), "classes", "label_values", "columns", "class_counts")
        if isinstance(cost := layers[name], CostLayer):
            cost = cost.built_in() if isinstance(cost, NumPyCost) else cost
            heads[outputs[name]]["cost"] = {key: value for key, value in cost.table().items() if key != "inputs"}
        if name in network.codec.threshold_rules:
            heads[outputs[name]]["cost"]["threshold"] = network.storage.threshold(name).item()
    entries = {
        "classes": settings.classes,
        "cost": _regression_cost(network),
        "encoding": settings.encoding and replace(settings.encoding, held_out=None).table(),
        "inputs": inputs,
        "heads": heads,
        "frozen": settings.frozen,
        "features": describe_features(network),
    }
    return {key: msgspec.json.encode(value).decode() for key, value in entries.items() if value}


def restore_features(model: onnx.ModelProto) -> None:
    for entry in model.metadata_props:
        if entry.key == "features" and model.producer_name == PRODUCER:
            fuse_features(model.graph, json.loads(entry.value))


def restore_metadata(model: onnx.ModelProto, imported: Imported) -> None:
    texts = {entry.key: entry.value for entry in model.metadata_props}
    entries = {key: json.loads(texts.get(key, "null")) for key in _ENTRIES}
    imported.is_ours = True
    with at("its metadata"):
        if entries["heads"] is None:
            entries |= _from_short_entries(entries, next(iter(imported.inputs)))
        for name, each in imported.inputs.items():
            each.settings = Input.from_table(each.settings.table() | entries["inputs"].get(name, {}))
        for name, head in imported.heads.items():
            _restore_head(head, dict(entries["heads"].get(name, {})))
    for step in imported.steps():
        step.frozen = step.name in (entries["frozen"] or ())


def _restore_head(head: ImportedHead, table: dict[str, Any]) -> None:
    if "cost" in table:
        if not isinstance(cost := Layer.from_table(table.pop("cost")), CostLayer):
            raise TimletError(f"{cost.type} is no cost layer")
        head.cost, head.weight = cost, cost.weight
    head.settings = HeadSettings.from_table(table)


def _from_short_entries(entries: dict[str, Any], input_name: str) -> dict[str, Any]:
    """`inputs` and `heads` for a file that has only `classes`, `cost` and `encoding`, as those of 0.2.0 do."""
    encoding = Encoding.from_table(entries["encoding"] or {})
    head = {"classes": entries["classes"], "label_values": encoding.label_values}
    if entries["cost"] is not None:
        if entries["cost"] not in COSTS:
            raise TimletError(f"unknown cost {entries['cost']!r}")
        head["cost"] = COSTS[entries["cost"]].table()
    return {"inputs": {input_name: {"encoding": encoding.of_input().table() or None}}, "heads": {OUTPUT: head}}


def _regression_cost(network: Network) -> str | None:
    """What `--cost` calls a lone head's squared error. The other costs show in the graph."""
    last = network.nodes[-1].layer
    if len(network.heads) > 1 or not isinstance(last, MeanSquaredError):
        return None
    return MeanSquaredError.type if last.target == "labels" else "reconstruction"


def _only(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: table[key] for key in keys if table.get(key)}
