"""What a healthy conversion to int8 does to a block: the noise of its steps, and factors on its channels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from timlet.deploy.comparison.matching import Graph
from timlet.deploy.comparison.steps import Step, run, unchanged
from timlet.deploy.folding import times_outputs
from timlet.deploy.values import channel_ranges
from timlet.network.editor import Array
from timlet.support import randomness

_DRAWS = 2
_WILD = 10  # standard deviations
_PROBE_VALUES, _PROBE_SAMPLES = 1 << 14, (2, 64)


def noise_of(path: Sequence[Step], graph: Graph, channels: int) -> Array:
    """Each channel's standard deviation, from moving every weight and result by up to half of its own step."""
    last, squares = path[-1], np.zeros(channels)
    for draw in range(_DRAWS if any(step.format for step in path) else 0):
        moved = run([_dithered(step, graph, draw) for step in path], graph.values) - graph.values[last.name]
        squares += np.square(moved, dtype=np.float64).reshape(-1, channels).mean(0) / _DRAWS
    steps = [step.format.step for step in path[-2:] if step.format]
    return np.sqrt(np.maximum(squares, steps[-1] ** 2 / 12 if steps else 0))


def exceeds(differences: Array, noise: Array) -> bool:
    """Whether (values, channels) differ by more than noise: all by a little, some by much, or one channel does."""
    sizes = np.abs(np.where(differences == 0, 0, differences / noise))
    squares = np.square(np.minimum(sizes, 2 * _WILD))
    is_off = np.minimum(squares, _WILD**2).mean() > 3**2 or (sizes > _WILD).mean() > 0.02
    return bool(is_off or (len(sizes) > 1 and squares.mean(0).max() > 1.5 * _WILD**2))


def linear(path: Sequence[Step]) -> list[Step]:
    """The steps without their activations and their rounding."""
    return [replace(step, compute=unchanged if step.is_activation else step.function, format=None) for step in path]


def channel_factors(respond: Callable[[Array], tuple[Array, Array]], like: Array, channels: int) -> Array:
    """How much larger each channel of a block's conversion is. `respond` gives the outputs of both for one input.

    Equalising leaves the widest channel as it is, so a factor that they all have is none of its doing.
    """
    shape = int(np.clip(_PROBE_VALUES // like[0].size, *_PROBE_SAMPLES)), *like.shape[1:]
    sizes = np.abs(channel_ranges(like)).max(0)
    probe = (_uniform(shape, "probe", 0) * 4 * sizes).astype(np.float32)
    original, converted = (values.reshape(-1, channels).astype(np.float64) for values in respond(probe))
    factors, fits = _slopes(original - original.mean(0), converted - converted.mean(0))
    least = min(factors[fits > 0.99], default=1)
    sizes = np.sqrt(np.square(converted).sum(0) / np.square(original).sum(0))  # for a constant channel or a faulty one
    factors = np.where(fits > 0.5, factors, np.nan_to_num(sizes, posinf=1).clip(least))
    return factors / (1 if abs(least - 1) < 0.05 else least)


def _slopes(x: Array, y: Array) -> tuple[Array, Array]:
    """For each column, the slope of least squares, and the share of y that it explains if it is above 0."""
    products = (x * y).sum(0)
    slopes = products / np.square(x).sum(0)
    return slopes, np.where(slopes > 0, products * slopes / np.square(y).sum(0), 0)


def _dithered(step: Step, graph: Graph, draw: int) -> Step:
    if scales := graph.network.storage.records.get(f"{step.name}/weight_scales"):
        weights = step.arrays["weights"]
        moves = times_outputs(_uniform(weights.shape, step.name, draw), scales.values)
        step = replace(step, arrays=step.arrays | {"weights": weights + moves})
    if not step.format:
        return step
    size = step.format.step
    return step.around(after=lambda values: values + (_uniform(values.shape, step.name, draw + _DRAWS) * size))


def _uniform(shape: tuple[int, ...], name: str, draw: int) -> Array:
    return (randomness.uniform(int(np.prod(shape)), 0, name, draw).reshape(shape) - 0.5).astype(np.float32)
