"""A checkpoint's graph, from its tables alone: its inputs and heads, its paths, and the order of a step's arrays."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from timlet.io.snapshot import ArrayView, Snapshot
from timlet.support.names import column_stems

PHASES = ("parameters", "input", "forward", "backward", "state")
# A user's own is known by its traced cost.
_COSTS = ("softmax_cost", "sigmoid_cost", "mean_squared_error", "mean_absolute_error", "huber")


@dataclass(frozen=True)
class Head:
    """An output that has a cost or, where none has, the last layer."""

    name: str
    classes: Any  # as level 1 has them, unchecked
    is_alone: bool
    stem: str = ""  # what stands for it in the history's columns
    label_values: Any = None  # also unchecked

    def column(self, split: str, metric: str) -> str:
        """The name of one of its metrics in the run's history."""
        own = "" if self.is_alone else f"{self.stem}_"
        return f"{split}_{own}{metric}"


def inputs_of(network: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each input's table, by name, from the [network] table of either format."""
    lone = {"shape": network.get("input_shape", []), "scaling": network.get("scaling")}
    return network.get("inputs") or {"input": lone}


def heads_of(stored: Snapshot) -> list[Head]:
    network, layers = stored.manifest["network"], stored.manifest["layer"]
    names = [t["name"] for t in layers if t["type"] in _COSTS or f"{t['name']}/cost" in stored.views]
    tables, stems = network.get("heads", {}), column_stems(names)
    encoding = network.get("encoding")
    lone = network | (encoding if isinstance(encoding, dict) else {})
    found = {name: tables.get(name, lone) for name in names or [layers[-1]["name"]]}
    return [
        Head(name, table.get("classes"), len(names) < 2, stems.get(name, ""), table.get("label_values"))
        for name, table in found.items()
    ]


def upstream(stored: Snapshot, name: str) -> set[str]:
    """A layer's name, and those of the layers and inputs that its output depends on."""
    found = {name}
    for table in reversed(stored.manifest["layer"]):
        if table["name"] in found:
            found.update(table.get("inputs", ()))
    return found


def downstream(stored: Snapshot, name: str) -> set[str]:
    """An input's name, and those of the layers that it reaches."""
    found = {name}
    for table in stored.manifest["layer"]:
        if not found.isdisjoint(table.get("inputs", ())):
            found.add(table["name"])
    return found


def inputs_reaching(stored: Snapshot, layer: str) -> list[str]:
    before = upstream(stored, layer)
    return [name for name in inputs_of(stored.manifest["network"]) if name in before]


def phase_of(array: ArrayView, inputs: Collection[str] = ()) -> str:
    """Which of `PHASES` makes this array, given the names of the network's inputs."""
    if array.level == 2:
        return "parameters"
    if array.slot == "gradient" or array.slot.endswith("_gradient"):
        return "backward"
    if array.axes[:1] != ("samples",):
        return "state"
    return "input" if array.layer in inputs or array.slot == "label" else "forward"


def in_order_of_execution(stored: Snapshot, arrays: Iterable[ArrayView]) -> list[ArrayView]:
    """Sort arrays: parameters, the batch, the forward pass, the backward pass from its start, and the rest."""
    numbers = {layer["name"]: number for number, layer in enumerate(stored.manifest["layer"], start=1)}
    inputs = inputs_of(stored.manifest["network"])

    def place(array: ArrayView) -> tuple[int, int]:
        phase = phase_of(array, inputs)
        return PHASES.index(phase), -numbers.get(array.layer, 0) if phase == "backward" else 0

    return sorted(arrays, key=place)
