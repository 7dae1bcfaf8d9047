"""Bundles of arrays and settings that layers hand to operations. Making one loads no compiler."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.runtime.buffers import offsets
from timlet.kernels.runtime.language import Floats, Ints, Matrix

# Positions in the totals that a cost layer gives for a batch. Each counts a sample as 1, whatever its pixels.
# The mean cost is totals[COST] / totals[WEIGHT], and the accuracy totals[HITS] / totals[COUNTED].
COST, WEIGHT, HITS, COUNTED = range(TOTALS := 4)

Pads: TypeAlias = tuple[int, int, int, int]  # top, bottom, left, right


@dataclass(frozen=True, slots=True)
class Norm:
    """A batch norm: y = (x - mean) / sqrt(variance + epsilon) * gamma + beta."""

    mean: Floats
    variance: Floats
    epsilon: float
    gamma: Floats | None
    beta: Floats | None


@dataclass(frozen=True, slots=True)
class Running:
    """Running statistics: next = momentum * running + (1 - momentum) * the batch's, with its variance unbiased.

    `batches` is a count of the batches so far, and its next value. With it, the statistics are plain means over those,
    until the momentum gives a batch more weight than that. So their starting values leave no trace.
    """

    mean: Floats
    variance: Floats
    next_mean: Floats
    next_variance: Floats
    momentum: float
    batches: tuple[Floats, Floats] | None = None


class Mixing(NamedTuple):
    """Weighted sums: output i takes `weights[i, k]` of each input k from `spans[i, 0]` up to `spans[i, 1]`."""

    weights: Matrix
    spans: Ints


@dataclass(frozen=True, slots=True)
class Filterbank:
    """The tables by which frames that lie `hop` apart become features. docs/reference/features.md gives the arithmetic.

    A frame is as long as the `window`. Its transform has 2 * len(order) points, and a `cos` and a `sin` for each bin.
    The power is summed into `mel` bands, if there are any. It then becomes ln(power + floor), or with a floor of 0 its
    square root, and that goes through the `dct`, if there is one.
    """

    hop: int
    window: Floats
    order: Ints
    cos: Floats
    sin: Floats
    floor: float
    mel: Mixing | None = None
    dct: Mixing | None = None


@dataclass(frozen=True, slots=True)
class Epilogue:
    """The work of later layers that an operation does on its results before it stores them: a norm, then a ReLU.

    `ceiling` is the ReLU's, with NaN for none, which no value reaches. It is 0 where there is no ReLU.
    """

    norm: Norm | None = None
    ceiling: float = 0.0


NO_EPILOGUE = Epilogue()


@dataclass(frozen=True, slots=True)
class Targets:
    """Class labels. A pixel's target is 1 - smoothing at its label, plus smoothing / classes, times class weights.

    Soft labels are float32, with a probability for each class.
    """

    label: NDArray[Any]
    class_weights: Floats | None
    smoothing: float
    ignored: int | None

    @property
    def is_weighed(self) -> bool:
        """Whether a batch's mean cost is over its labels' weights, and not over its samples. As in PyTorch."""
        return self.label.dtype == np.int32 and (self.class_weights is not None or self.ignored is not None)


@dataclass(frozen=True, slots=True)
class Blend:
    """What changes a cross-entropy: a focal exponent, a share of Dice's cost, and a softmax's temperature."""

    focal: float = 0.0
    dice: float = 0.0
    temperature: float = 1.0


@dataclass(frozen=True, slots=True)
class RecurrentWeights:
    """A recurrent layer's parameters, or their gradients. The first axis of each is the direction."""

    input: Floats
    recurrent: Floats
    bias: Floats | None
    candidate_bias: Floats | None


RNN, LSTM, GRU_RESET_AFTER, GRU_RESET_BEFORE = range(4)  # the kinds of cell, as numbers that kernels can compare


@dataclass(frozen=True, slots=True)
class Recurrence:
    """A recurrent layer at work. The last three are what forward keeps of each step, if anything will read that."""

    cell: int
    is_relu: bool
    reverse: bool
    holds: bool  # a padded step gives the state, and not zeros
    weights: RecurrentWeights
    real_steps: Floats | None
    gates: Floats | None
    memory: Floats | None
    state: Floats | None


@dataclass(frozen=True, slots=True)
class Window:
    """The geometry of a window that slides over a channels-last image."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    pads: Pads = (0, 0, 0, 0)
    dilation: tuple[int, int] = (1, 1)
    pad_value: float = 0.0

    @property
    def reach(self) -> tuple[int, int]:
        """The rows and columns that it spans, with the gaps that dilation leaves."""
        return (self.size[0] - 1) * self.dilation[0] + 1, (self.size[1] - 1) * self.dilation[1] + 1

    def padded(self, height: int, width: int) -> tuple[int, int]:
        top, bottom, left, right = self.pads
        return top + height + bottom, left + width + right

    def output(self, height: int, width: int) -> tuple[int, int]:
        height, width = self.padded(height, width)
        return (height - self.reach[0]) // self.stride[0] + 1, (width - self.reach[1]) // self.stride[1] + 1

    def tiles(self, height: int, width: int) -> bool:
        """Whether the windows cover each pixel of the padded image just once."""
        whole = not any(extent % size for extent, size in zip(self.padded(height, width), self.size, strict=True))
        return whole and self.size == self.stride == self.reach

    def corners(self, samples: int, height: int, width: int, channels: int) -> NDArray[np.int32]:
        """Where the window starts in the padded images, by sample, row and column."""
        (rows, columns), (height, width) = self.output(height, width), self.padded(height, width)
        line = width * channels
        return offsets((samples, height * line), (rows, self.stride[0] * line), (columns, self.stride[1] * channels))

    def cells(self, width: int, channels: int) -> NDArray[np.int32]:
        """Where each pixel of the window lies from its corner, in row order."""
        line = self.padded(0, width)[1] * channels
        return offsets((self.size[0], self.dilation[0] * line), (self.size[1], self.dilation[1] * channels))

    def landings(self, height: int, width: int) -> list[tuple[NDArray[np.int32], NDArray[np.int32]]]:
        """For each cell: the output pixels for which it lies on the image and not the padding, and where it does."""
        outputs = np.indices(self.output(height, width), np.int32).reshape(2, -1).T
        found = []
        for cell in np.ndindex(self.size):
            places = outputs * self.stride + np.multiply(cell, self.dilation) - self.pads[::2]
            inside = np.flatnonzero(((places >= 0) & (places < (height, width))).all(1))
            found.append((inside.astype(np.int32), (places[inside] @ (width, 1)).astype(np.int32)))
        return found
