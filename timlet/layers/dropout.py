import numpy as np
from numpy.typing import NDArray

from timlet.layers.base import Frame, Layer, Shape, Spec, recorded
from timlet.settings import Share


class Dropout(Layer, type="dropout"):
    """Dropout, against overfitting.

    In training, zeroes a share `rate` of the values and divides the rest by 1 - rate (Srivastava et al., 2014).

    The mask depends on the seed, the layer's name, the step and the sample's place in the batch, so nothing is kept.
    """

    rate: Share = 0.5

    training_only = True

    def declare(self, x: Shape) -> Spec:
        return Spec(output=x)

    @recorded
    def forward(self, f: Frame) -> None:
        self._mask(f, f.x, f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        self._mask(f, f.dy, f.dx)

    def _mask(self, f: Frame, source: NDArray[np.float32], target: NDArray[np.float32]) -> None:
        if f.training:
            f.ops.drop(source, target, self.rate, f.draws)
        else:
            f.ops.copy(source, target)
