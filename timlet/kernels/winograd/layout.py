"""Where tiles lie in an image, and how their values are stored at the points."""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from timlet.kernels.buffers import buffer, ceil_div, offsets, uncrowded
from timlet.kernels.product import Product
from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Call, Floats, Images, Ints
from timlet.kernels.tile import OVERWRITE
from timlet.kernels.winograd.transforms import MASK_BITS, OUTPUTS, WEIGHTS, transform_kernel


def point_grid(size: tuple[int, int]) -> tuple[int, int]:
    return OUTPUTS[size[0]] + size[0] - 1, OUTPUTS[size[1]] + size[1] - 1


def tile_grid(size: tuple[int, int], y: Images) -> tuple[int, int]:
    return ceil_div(y.shape[1], OUTPUTS[size[0]]), ceil_div(y.shape[2], OUTPUTS[size[1]])


class Points:
    """For each point, a matrix of `rows` rows, one for each tile, and `width` columns."""

    def __init__(self, size: tuple[int, int], rows: int, width: int, hot_in: Recorder | None = None) -> None:
        self.count, self.rows, self.width = prod(point_grid(size)), rows, width
        self.row_step = uncrowded(width)
        self.point_step = uncrowded(rows * self.row_step)
        self.values = (hot_in.transient if hot_in else buffer)(self.count * self.point_step)
        self.row_starts, self.columns = offsets((rows, self.row_step)), offsets((width, 1))
        self._zeros = buffer(width)

    def product(self, a: "Points", b: "Points", rows: int) -> Product:
        """self = a b, at each point, for the first `rows` rows of a."""
        return self._product(a, a.row_starts[:rows], a.columns, b, OVERWRITE)

    def transposed_product(self, a: "Points", b: "Points", depth: int, mode: int) -> Product:
        """self = a' b, at each point, over the first `depth` rows of both."""
        return self._product(a, a.columns, a.row_starts[:depth], b, mode)

    def _product(self, a: "Points", a_rows: Ints, a_columns: Ints, b: "Points", mode: int) -> Product:
        operands = a.values, a_rows, a_columns, b.values, b.row_starts, self.values, self.row_starts, self._zeros
        return Product(*operands, mode, repeats=self.count, steps=(a.point_step, b.point_step, self.point_step))


@dataclass(frozen=True, slots=True)
class Tiles:
    """The tiles of an input, an output or the weights."""

    size: tuple[int, int]
    side: int
    table: Ints  # for each tile, its start and its mask
    row_step: int
    column_step: int

    @classmethod
    def of_images(
        cls, size: tuple[int, int], side: int, images: Images, grid: tuple[int, int], first: tuple[int, int]
    ) -> Self:
        """The first tile starts at the row and the column `first`."""
        samples, height, width, channels = images.shape
        corners = [first[axis] + np.arange(grid[axis]) * OUTPUTS[size[axis]] for axis in (0, 1)]
        cells = [np.add.outer(starts, np.arange(MASK_BITS)) for starts in corners]
        bits = 1 << np.arange(MASK_BITS)
        down, across = (((c >= 0) & (c < extent)) @ bits for c, extent in zip(cells, (height, width), strict=True))
        table = np.empty((samples, *grid, 2), np.int32)
        table[..., 0] = np.add.outer(
            offsets((samples, images[0].size)), np.add.outer(corners[0] * width, corners[1]) * channels
        )
        table[..., 1] = np.add.outer(down, across << MASK_BITS)
        return cls(size, side, table.reshape(-1, 2), width * channels, channels)

    @classmethod
    def of_weights(cls, size: tuple[int, int], count: int, step: int, cell_step: int) -> Self:
        """`count` kernels that lie `step` apart."""
        table = np.stack([offsets((count, step)), np.full(count, (1 << 2 * MASK_BITS) - 1, np.int32)], axis=1)
        return cls(size, WEIGHTS, table, size[1] * cell_step, cell_step)

    def to_points(self, image: Floats, tiles: slice, points: Points, row: int) -> Call:
        return self._call(True, image, tiles, points, row, image, 0.0)

    def from_points(
        self, points: Points, row: int, image: Floats, tiles: slice, bias: Floats, ceiling: float = 0.0
    ) -> Call:
        return self._call(False, image, tiles, points, row, bias, ceiling)

    def _call(
        self, to_points: bool, image: Floats, tiles: slice, points: Points, row: int, bias: Floats, ceiling: float
    ) -> Call:
        in_image = image, self.table[tiles], self.row_step, self.column_step, points.width
        at_points = points.values[row * points.row_step :], points.row_step, points.point_step
        return transform_kernel(self.size, to_points)(self.side, *in_image, *at_points, bias, ceiling)
