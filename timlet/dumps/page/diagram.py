"""Lay the network out as a column of boxes, with a lane at the side for each connection that skips a layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from timlet.dumps.order import INPUT
from timlet.support.messages import shape_text


@dataclass(frozen=True)
class Box:
    name: str
    type: str
    shape: str
    has_weights: bool


@dataclass(frozen=True)
class Edge:
    """From one row to another. Lane 0 runs straight down."""

    start: int
    end: int
    lane: int


def diagram(input_shape: Sequence[int], layers: Sequence[dict[str, Any]]) -> tuple[list[Box], list[Edge]]:
    boxes = [Box(INPUT, "", shape_text(input_shape), False)]
    boxes += [Box(t["name"], t["type"], shape_text(t["output_shape"]), bool(t["weights"])) for t in layers]
    rows = {box.name: row for row, box in enumerate(boxes)}
    edges = []
    busy_until: dict[int, int] = {}
    for end, layer in enumerate(layers, start=1):
        for start in (rows[source] for source in layer.get("inputs", ()) if source in rows):
            lane = 0 if start == end - 1 else next(lane for lane in count(1) if busy_until.get(lane, -1) <= start)
            busy_until[lane] = end
            edges.append(Edge(start, end, lane))
    return boxes, edges
