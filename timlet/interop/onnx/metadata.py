"""What an export records beside its graph: each entry is JSON."""

import json
from dataclasses import replace

import msgspec
import onnx

from timlet import layers as L
from timlet.codec.encoding import Encoding
from timlet.errors import TimletError, at
from timlet.interop.building.assembly import COSTS
from timlet.interop.building.steps import Draft
from timlet.network import Network

PRODUCER = "timlet"


def metadata_of(network: Network) -> dict[str, str]:
    settings, last = network.settings, network.nodes[-1].layer
    entries: dict[str, object] = {}
    if settings.classes:
        entries["classes"] = network.classes
    if isinstance(last, L.MeanSquaredError):  # the other costs show in the graph
        entries["cost"] = "reconstruction" if last.target == "input" else last.type
    if settings.encoding:
        entries["encoding"] = replace(settings.encoding, held_out=None).table()
    return {key: msgspec.json.encode(value).decode() for key, value in entries.items() if value}


def restore_metadata(model: onnx.ModelProto, draft: Draft) -> None:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    draft.classes, draft.cost, encoding = (
        json.loads(entries.get(key, "null")) for key in ("classes", "cost", "encoding")
    )
    with at("its metadata"):
        if draft.cost is not None and draft.cost not in COSTS:
            raise TimletError(f"unknown cost {draft.cost!r}")
        draft.encoding = encoding and Encoding.from_table(encoding)
