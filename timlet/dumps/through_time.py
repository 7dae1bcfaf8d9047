"""How the gradient at a recurrent layer's input changes from step to step of the sequence."""

from dataclasses import dataclass

import numpy as np

from timlet.dumps.evidence import median
from timlet.io.snapshot import ArrayView

RECURRENT = ("rnn", "lstm", "gru")
FAINT = 1e-3  # of a sequence's strongest step


@dataclass(frozen=True)
class Fading:
    """Medians over the traced sequences. Steps with no gradient at all, as padding has, don't count.

    `reach` counts the steps whose gradient is not faint. `span` is the strongest step's over the weaker end's.
    """

    steps: float
    reach: float
    span: float


@np.errstate(all="ignore")
def fading_of(gradient: ArrayView | None) -> Fading | None:
    if gradient is None or len(gradient.shape) < 3 or not all(gradient.real_shape):
        return None
    figures = []
    for sequence in gradient.view():
        sizes = np.abs(sequence.reshape(len(sequence), -1)).max(1).astype(np.float64)
        if len(sizes := sizes[sizes > 0]):
            figures.append((len(sizes), (sizes > FAINT * sizes.max()).sum(), sizes.max() / min(sizes[0], sizes[-1])))
    return Fading(*median(np.array(figures)).tolist()) if figures else None
