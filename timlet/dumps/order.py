"""The order in which a step comes to each array."""

from collections.abc import Iterable

from timlet.io.stored import Stored, StoredArray

INPUT = "input"
PHASES = ("parameters", "input", "forward", "backward", "state")


def phase_of(array: StoredArray) -> str:
    if array.level == 2:
        return "parameters"
    if array.slot == "gradient" or array.slot.endswith("_gradient"):
        return "backward"
    if array.axes[:1] != ("samples",):
        return "state"
    return "input" if array.layer == INPUT or array.slot == "label" else "forward"


def in_order_of_execution(stored: Stored, arrays: Iterable[StoredArray]) -> list[StoredArray]:
    """Parameters, the batch, the forward pass, the backward pass from the last layer to the first, and the rest."""
    numbers = {layer["name"]: number for number, layer in enumerate(stored.manifest["layer"], start=1)}

    def place(array: StoredArray) -> tuple[int, int]:
        phase = phase_of(array)
        return PHASES.index(phase), -numbers.get(array.layer, 0) if phase == "backward" else 0

    return sorted(arrays, key=place)
