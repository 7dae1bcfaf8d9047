"""A moving average of the weights, as the last stage of an update."""

from timlet.kernels.passes.updates import APPLIED, STEP
from timlet.kernels.runtime.buffers import blocks
from timlet.kernels.runtime.language import Call, Doubles, Floats, kernel, single
from timlet.kernels.runtime.scalars import fma

_VALUES_IN_TASK = 1 << 15


@kernel
def _average(averages: Floats, values: Floats, decay: Doubles, control: Doubles) -> None:
    """The first steps decay faster, so that the average soon forgets the untrained weights."""
    if control[APPLIED]:
        kept = single(min(decay[0], (control[STEP] - 1) / (control[STEP] + 9)))
        for i in range(len(values)):
            averages[i] = fma(kept, averages[i] - values[i], values[i])


def average(averages: Floats, values: Floats, decay: Doubles, control: Doubles) -> list[list[Call]]:
    return [[_average(averages[span], values[span], decay, control)] for span in blocks(len(values), _VALUES_IN_TASK)]
