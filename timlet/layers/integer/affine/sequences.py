"""What sequence networks need besides plain layers: a table of embeddings, and the products of attention."""

import numpy as np
from numpy.typing import DTypeLike

from timlet.errors import TimletError
from timlet.kernels.integer.fixed_point import Multiplier
from timlet.layers.base import Frame, Layer, Parameter, Shape, Spec, recorded
from timlet.layers.integer.affine.base import AffineLayer, Rescaling, checked_multiplier, int8_spec
from timlet.layers.joins import inputs_text
from timlet.settings import Count


class AffineEmbedding(AffineLayer, type="affine_embedding"):
    """y[t] = weights[x[t]], which are int8 in the output's format."""

    vocabulary: Count
    size: Count

    @property
    def input_dtype(self) -> DTypeLike:
        return np.int32

    def declare(self, x: Shape, *others: Shape) -> Spec:
        weights = Parameter((self.vocabulary, self.size), axes=("vocabulary", "channels"), dtype=np.int8)
        return int8_spec((*x, self.size), statistics={"weights": weights})

    def forward(self, f: Frame) -> None:
        np.take(f.weights, f.x, 0, f.y)


class BaseMatrixProduct(Layer):
    takes_several = True

    def _spec(self, x: Shape, others: tuple[Shape, ...], dtype: type[np.generic]) -> Spec:
        if len(others) != 1 or not len(x) == len(others[0]) == 3 or others[0][:2] != x[::2]:
            wanted = "matrices x rows x terms, and matrices x terms x columns"
            raise TimletError(f"takes two inputs, of {wanted}, but {inputs_text(self, [x, *others])}")
        return Spec((*x[:2], others[0][2]), dtype=dtype, multiply_adds=x[0] * x[1] * x[2] * others[0][2])


class MatrixProduct(BaseMatrixProduct, type="matrix_product"):
    """y[i] = a[i] @ b[i]. It stands in attention while that is calibrated or fine-tuned in int8."""

    def declare(self, x: Shape, *others: Shape) -> Spec:
        return self._spec(x, others, np.float32)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.multiply_matrices(f.xs[0], f.xs[1], f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.multiply_matrices_backward(f.xs[0], f.xs[1], f.dy, f.dxs[0], f.dxs[1])


class AffineMatrixProduct(Rescaling, BaseMatrixProduct, type="affine_matrix_product"):
    """TFLite's BATCH_MATMUL: y[i] = saturate(multiplier(a[i] @ b[i], each less its zero point) + zero_point)"""

    stands_for = MatrixProduct

    @property
    def operands(self) -> int:
        return 2

    @property
    def multiplier(self) -> Multiplier:
        a, b = self.input_formats
        return checked_multiplier(a.scale * b.scale / self.format.scale)

    def declare(self, x: Shape, *others: Shape) -> Spec:
        return self._spec(x, others, np.int8)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.affine_matrix_product(f.xs[0], f.xs[1], self.input_zero_points, self.multiplier, self.zero_point, f.y)
