"""Take chosen samples out of a data set, as float32."""

from typing import Annotated, Any

import numpy as np

from timlet.kernels.runtime.language import ArrayType, Floats, Kernel, Words


def _taker(dtype: type[np.generic]) -> Kernel[...]:
    def take(x: Any, rows: Words, batch: Floats) -> None:
        size = len(batch) // len(rows)
        for sample, row in enumerate(rows):
            source, target = x[row * size :], batch[sample * size :]
            for i in range(size):
                target[i] = source[i]

    take.__annotations__["x"] = Annotated[Any, ArrayType(dtype, 1)]
    return Kernel(take, f"take_{dtype.__name__}")


TAKERS: dict[np.dtype[Any], Kernel[...]] = {np.dtype(dtype): _taker(dtype) for dtype in (np.uint8, np.float32)}
