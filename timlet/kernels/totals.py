"""What cost layers hand to the kernels, and what they get back."""

from dataclasses import dataclass

from timlet.kernels.runtime.language import Ints

# Positions in a batch's totals. Each counts a whole sample as 1, however many pixels it has.
# The mean cost is totals[COST] / totals[WEIGHT], and the accuracy totals[HITS] / totals[COUNTED].
COST, WEIGHT, HITS, COUNTED = range(TOTALS := 4)


@dataclass(frozen=True, slots=True)
class Targets:
    """A pixel's target is 1 - smoothing at its label, plus smoothing / classes everywhere, times the class weights."""

    label: Ints
    class_weights: tuple[float, ...] | None
    smoothing: float
    ignored: int | None
