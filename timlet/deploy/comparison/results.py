"""What `compare` reports."""

from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from timlet.deploy.comparison.explaining import Explanation

UNKNOWN = "unknown"

Verdict: TypeAlias = Literal["same", "noise", "inherited", "fault"]


@dataclass(frozen=True)
class LayerMatch:
    """How one of a device's files, or a tensor of a .tflite file, compares with the dump.

    `error` is the difference as a share of the dump's root mean square, and `largest` is in real units.
    An `inherited` difference is all due to the layer's inputs: from those, the device's result is right.
    """

    layer: str
    file: str
    verdict: Verdict
    error: float
    largest: float


@dataclass(frozen=True)
class DeviceComparison:
    """What `compare` found.

    `first_layer` is the first whose file departs, and `cause` the kind of mistake that fits, or "unknown".
    Both are None where the two agree. `faulty_layer` makes the mistake: it is an earlier one if that has no file.
    """

    first_layer: str | None
    cause: str | None
    faulty_layer: str | None
    explanation: str | None
    samples: int
    layers: list[LayerMatch]
    ignored_files: list[str]

    @classmethod
    def of(cls, layers: list[LayerMatch], found: Explanation | None, samples: int, ignored: list[str]) -> Self:
        first = next((match.layer for match in layers if match.verdict == "fault"), None)
        if found:
            return cls(first, found.cause, found.layer, found.text, samples, layers, ignored)
        return cls(first, first and UNKNOWN, None, None, samples, layers, ignored)
