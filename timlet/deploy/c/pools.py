"""The steps of int8 pools."""

from math import prod

import numpy as np

from timlet.deploy.c.steps import Step, Use, lead_for
from timlet.deploy.c.windows import Sliding
from timlet.layers.windows import image_shape


def max_pool(use: Use) -> Step:
    return pool(use, "max_pool", 3 if use.output[-1] % 4 == 0 else 9)


def average_pool(use: Use) -> Step:
    return pool(use, "average_pool", 6)


def global_average_pool(use: Use) -> Step:
    layer, values, channels = use.layer, prod(use.shapes[0]), use.output[-1]
    start = -layer.input_zero_points[0] * (values // channels)
    mean = use.struct("Mean", values, channels, start, *layer.multiplier(use.shapes[0]), layer.zero_point)
    return Step(f"average_channels({mean}, $x0, $y);", ["average_channels"], 5 * values + 30 * channels, lead=0)


def pool(use: Use, kernel: str, per_cell: int, settings: str | None = None) -> Step:
    """Where windows don't overlap from one row to the next, it can take its input in bands.

    The kernel takes its `settings`, or else just the window.
    """
    sliding, window = Sliding.of(use), use.layer.window(use.shapes[0])
    height, width, channels = image_shape(use.shapes[0])
    pixels, (output_height, output_width) = use.values // channels, window.output(height, width)
    lead = lead_for(np.arange(pixels) * channels, sliding.first_reads(pixels))  # a channel is read, then written
    lead *= use.inputs[0].dtype.itemsize
    instructions = use.values * per_cell * (sliding.rows * sliding.columns + 3) + 40 * pixels
    call = f"{kernel}({settings or use.struct('Window', *sliding)}, $x0, $y"
    if window.size[0] != window.stride[0] or any(window.pads[:2]) or output_height == 1:
        return Step(f"{call}, {pixels});", [kernel], instructions, lead=lead)
    band = window.size[0] * width * channels
    code = f"{call}, $values / {band} * {output_width});"
    return Step(
        code,
        [kernel],
        instructions,
        lead=lead,
        band=band,
        band_output=output_width * channels,
    )
