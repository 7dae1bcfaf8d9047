"""Where the first value that is not finite arose, and whether some samples are to blame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.dumps.arrays import ArraySummary, largest_by_sample, summarise
from timlet.dumps.graph import in_order_of_execution, inputs_of, phase_of
from timlet.io.snapshot import ArrayView, Snapshot
from timlet.support.messages import command, counted

_OUTLYING = 1e3  # times the other samples' values
_LARGEST_GRADIENT = 2.0**63  # the trainer refuses a larger one, since its square is not finite
_SAMPLES_NAMED = 8


@dataclass(frozen=True)
class Fault:
    """The first array of a step that is not finite. `phase` is one of `PHASES`, and `samples` are rows of the batch."""

    layer: str
    phase: str
    array: str
    samples: list[int]
    message: str


def fault_of(snapshot: Snapshot) -> Fault | None:
    return first_fault(snapshot, {name: summarise(array) for name, array in snapshot.views.items()})


def first_fault(stored: Snapshot, summaries: Mapping[str, ArraySummary]) -> Fault | None:
    faulty = [array for array in stored.views.values() if summaries[array.name].non_finite] or [
        array
        for array in stored.views.values()
        if array.slot.endswith("_gradient") and (summaries[array.name].norm or 0) >= _LARGEST_GRADIENT
    ]
    if not (ordered := in_order_of_execution(stored, faulty)):
        return None
    array = ordered[0]
    layer, phase = array.layer, phase_of(array, inputs_of(stored.manifest["network"]))
    if phase == "backward" and array.slot == "gradient":  # which a reader's backward pass wrote
        readers = [table["name"] for table in stored.manifest["layer"] if layer in table.get("inputs", ())]
        layer = readers[-1] if readers else layer
    count = summaries[array.name].non_finite or 0
    held = f"{array.name} holds {counted(count, 'value')} that {'is' if count == 1 else 'are'} not finite"
    if not count:
        held = f"{array.name} reaches {summaries[array.name].largest:.3g}, which would overflow in the update"
    samples = _samples_to_blame(stored, array, phase)
    if phase in ("forward", "backward") and stored.shown_samples < stored.traced_samples:
        shown = f"the trace shows only {stored.shown_samples:,} of the batch's {stored.traced_samples:,} samples"
        message = f"{held}. It may start earlier, as {shown}; {command('replay')} looks at them all"
    elif phase in ("forward", "backward"):
        message = f"the {phase} pass of {layer} is the first to go wrong: {held}"
        if samples:
            message += f". The cause is {samples_text(stored, samples)}, with values far beyond the other samples'"
        elif phase == "forward":
            message += _sizes_text(stored, summaries, layer)
    else:
        message = held + (f". The cause is {samples_text(stored, samples)}" if samples else "")
    return Fault(layer, phase, array.name, samples, message)


def position_of(stored: Snapshot, sample: int) -> int | None:
    """A traced sample's number in its data, where the dump records that."""
    positions = stored.manifest.get("trace", {}).get("positions")
    return positions[sample] if isinstance(positions, list) and sample < len(positions) else None


def samples_text(stored: Snapshot, samples: Sequence[int]) -> str:
    shown, more = samples[:_SAMPLES_NAMED], ", ..." if len(samples) > _SAMPLES_NAMED else ""
    plural = "" if len(samples) == 1 else "s"
    text = f"sample{plural} {', '.join(map(str, shown))}{more} of the batch"
    positions = [position_of(stored, sample) for sample in shown]
    if None not in positions:
        text += f" (number{plural} {', '.join(map(str, positions))}{more} in the data, from 0)"
    return text


def _samples_to_blame(stored: Snapshot, array: ArrayView, phase: str) -> list[int]:
    """The samples that were not finite to begin with, or that dwarf the rest of the batch and alone went wrong."""
    if phase == "input":
        return np.flatnonzero(~np.isfinite(largest_by_sample(array))).tolist()
    if phase in ("parameters", "state"):
        return []
    inputs = (stored.views.get(f"{name}/raw") for name in inputs_of(stored.manifest["network"]))
    return sorted({sample for raw in inputs if raw for sample in _outliers(largest_by_sample(raw), array)})


def _outliers(sizes: NDArray[np.float64], array: ArrayView) -> list[int]:
    if not len(sizes):
        return []
    if array.axes[:1] == ("samples",):
        wrong = ~np.isfinite(largest_by_sample(array))
    else:  # a sum over the batch, which doesn't show whose share overflowed
        wrong = sizes > _OUTLYING**2 * max(1, np.median(sizes))
    if len(sizes) != len(wrong) or wrong.all() or not wrong.any():
        return []
    return np.flatnonzero(wrong).tolist() if sizes[wrong].min() > _OUTLYING * np.median(sizes[~wrong]) else []


def _sizes_text(stored: Snapshot, summaries: Mapping[str, ArraySummary], layer: str) -> str:
    """How large the layer's operands were, which tells an overflow from a 0 / 0."""
    table: dict[str, Any] = next((table for table in stored.manifest["layer"] if table["name"] == layer), {})
    sources, owner = table.get("inputs", ()), table.get("weights_of", layer)
    inputs = [summaries[name].largest for source in sources if (name := f"{source}/feature_map") in summaries]
    weights = [summaries[a.name].largest for a in stored.views.values() if a.level == 2 and a.layer == owner]
    if not inputs:
        return ""
    return f". Its input reaches {max(inputs):.3g}" + (f", and its parameters {max(weights):.3g}" if weights else "")
