"""The steps of float pools, and of resizing."""

from math import prod

from timlet.deploy.c.floats.masks import real_steps
from timlet.deploy.c.pools import pool
from timlet.deploy.c.steps import Definition, Step, Use
from timlet.deploy.c.windows import Sliding
from timlet.layers.windows import image_shape


def max_pool(use: Use) -> Step:
    if use.mask:
        return _of_real_steps(use, "max_of_real_steps", 14)
    return pool(use, "max_pool_floats", 16, use.struct("FloatPool", Sliding.of(use), 0, 0, 0))


def average_pool(use: Use) -> Step:
    if use.mask:
        return _of_real_steps(use, "mean_of_real_steps", 80)
    sliding, counting = Sliding.of(use), (0, 0, 0)
    if getattr(use.layer, "count_padding", False):
        _, bottom, _, right = use.layer.padding
        counting = (1, right, bottom) if Sliding.is_turned(use) else (1, bottom, right)
    return pool(use, "average_pool_floats", 18, use.struct("FloatPool", sliding, *counting))


def resize(use: Use) -> Step:
    names = [f"{use.prefix}_{slot}" for slot in ("rows", "columns")]
    for name, places in zip(names, use.layer.places(use.shapes[0]), strict=True):
        text = f"static const double {name}[{len(places)}] = {{{', '.join(map(repr, places.tolist()))}}};"
        use.definitions.append(Definition(text, places.nbytes + 4))
    layer = use.struct("Resizing", *image_shape(use.shapes[0])[1:], *image_shape(use.output)[:2], *names)
    return Step(f"resize({layer}, $x0, $y);", ["resize"], use.values * (32 + 1800 / use.output[-1]))


def _of_real_steps(use: Use, kernel: str, per_value: int) -> Step:
    steps, channels = use.shapes[0]
    code = f"{kernel}({real_steps(use)}, $x0, $y, {steps}, {channels});"
    return Step(code, [kernel], per_value * prod(use.shapes[0]), lead=0)
