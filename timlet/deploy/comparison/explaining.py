"""Tell noise from a fault, and try each known mistake on the data."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from timlet.deploy.comparison.mistakes import CAUSES, SLIGHT_CAUSES, wrong_scale
from timlet.deploy.comparison.steps import Step, run, unchanged
from timlet.deploy.values import energy
from timlet.errors import TimletError
from timlet.network.editor import Array

FLOAT_NOISE = 0.01  # as a share of the root mean square; sums in bfloat16 come near that
QUANTISATION_NOISE = 0.15  # where a device's integers are compared with a float network
MOST_LAYERS_SEARCHED = 32
_MOST_SAMPLES = 4
_LEFT_BY_A_FIT = 0.25  # the most of the difference that an explanation may leave
_LEFT_AMONG_STEPS = 0.15  # likewise, where no value is over a step off. That is one miss in 45
_CLEAR_LEAD = 1.5  # how many times as much every other cause must leave


@dataclass(frozen=True)
class Explanation:
    """A mistake in a layer. `left` is the share of the difference that it doesn't account for."""

    cause: str
    layer: str
    text: str
    left: float


def relative_error(found: Array, expected: Array) -> float:
    difference = energy(differences(found, expected))
    if difference == np.inf:
        return np.inf
    return (difference / (energy(np.nan_to_num(expected)) or difference or 1)) ** 0.5


def differences(found: Array, expected: Array) -> Array:
    """found - expected, but 0 where both are NaN or the same infinity, and infinite where only one is."""
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(
        same, 0, np.nan_to_num(found - expected.astype(np.float64), nan=np.inf, posinf=np.inf, neginf=np.inf)
    )


def is_noise(found: Array, expected: Array, step: Step, device_step: float, after_a_gap: bool) -> bool:
    """Whether rounding alone can explain the difference. `device_step` is that of a device's own integers, or 0."""
    difference, error = differences(found, expected), relative_error(found, expected)
    largest = np.abs(difference).max()
    if step.format:  # layers with no file let single steps add up
        steps = 4 if after_a_gap and error < QUANTISATION_NOISE else 1
        is_even = abs(difference.mean()) <= (0.25 + 2 / difference.size**0.5) * step.format.step
        return bool(largest <= steps * step.format.step and is_even)
    if device_step:
        return bool(largest <= device_step or error <= QUANTISATION_NOISE)
    return bool(error <= FLOAT_NOISE and largest <= 10 * FLOAT_NOISE * np.abs(expected).max())


def explain(
    path: Sequence[Step],
    values: Mapping[str, Array],
    found: Array,
    device_step: float | Array,
    is_slight: bool,
    stored: Callable[[Array], Array] = unchanged,
) -> Explanation | None:
    """The mistake in one of these steps that turns the last one's output into `found`, if the data singles one out.

    `values` has the inputs and the outputs of all the steps. `stored` is what the device does to any result.
    """
    last = path[-1]
    wrong = np.abs(differences(found, values[last.name])).reshape(len(found), -1).sum(1)
    worst = np.sort(np.argsort(-wrong, kind="stable")[:_MOST_SAMPLES])
    needed = {name for step in path for name in (step.name, *step.sources)}
    values, found = {name: values[name][worst] for name in needed}, found[worst]
    before = differences(found, stored(values[last.name]))
    fits: dict[str, tuple[Explanation, Array]] = {}  # each cause's best, with what it predicts
    for cause, position, text, mistaken in _trials(path, values, found, is_slight):
        with contextlib.suppress(TimletError):  # a mistake that the layer can't even be set up with
            predicted = stored(run([mistaken, *path[position + 1 :]], values))
            left = _share_left(found, predicted, before, device_step)
            if left < (fits[cause][0].left if cause in fits else np.inf):
                fits[cause] = Explanation(cause, path[position].name, text, left), predicted
            if left < 1e-4 and not np.any(device_step):
                break
    best = _singled_out(list(fits.values()))
    # Among few integers, a near miss means nothing.
    return None if best and is_slight and last.format and best.left > _LEFT_AMONG_STEPS else best


def _singled_out(fits: Sequence[tuple[Explanation, Array]]) -> Explanation | None:
    """The best fit, unless another cause comes near it with other values. With the same, it is the same mistake."""
    best, predicted = min(fits, key=lambda fit: fit[0].left, default=(None, None))
    if not best or predicted is None or best.left >= _LEFT_BY_A_FIT:
        return None
    rivals = [other for fit, other in fits if fit.left <= _CLEAR_LEAD * best.left]
    return best if all(np.allclose(other, predicted, 1e-4, equal_nan=True) for other in rivals) else None


def _trials(
    path: Sequence[Step], values: Mapping[str, Array], found: Array, is_slight: bool
) -> Iterator[tuple[str, int, str, Step]]:
    for position in range(len(path))[::-1][:MOST_LAYERS_SEARCHED]:
        for cause in SLIGHT_CAUSES if is_slight else CAUSES:
            for text, mistaken in cause(path[position]):
                yield cause.__name__, position, text, mistaken
    last = path[-1]
    expected = values[last.name]
    if last.format:  # saturated values say nothing of the scale
        low, high = last.format.target.real([-127, 127])
        inside = ((np.minimum(found, expected) > low) & (np.maximum(found, expected) < high)).nonzero()
        found, expected = found[inside], expected[inside]
    if expected.size < 3 or not np.isfinite(found).all() or not np.isfinite(expected).all() or np.ptp(expected) == 0:
        return
    factor = float(np.sum(found * expected, dtype=np.float64) / energy(expected))
    if factor > 0 and abs(factor - 1) > 2 * FLOAT_NOISE:
        text = f"its output is {factor:.4g} times what it should be"
        yield wrong_scale.__name__, len(path) - 1, text, last.around(after=partial(np.multiply, factor))
    if path[0].is_input and len(path) <= 2 and not last.arrays and not is_slight:
        slope, offset = np.polyfit(expected.ravel().astype(np.float64), found.ravel(), 1)
        if slope > 0:
            text = f"the scaled input is {slope:.4g} times what it should be, plus {offset:.4g}: check the mean and std"
            yield wrong_scale.__name__, 0, text, path[0].then(lambda x: x * slope + offset)


def _share_left(found: Array, predicted: Array, before: Array, device_step: float | Array) -> float:
    """The share of the difference that a prediction leaves. Its NaNs say nothing, and half a step is rounding."""
    known = ~np.isnan(predicted)
    if known.mean() < 0.25 or not 0 < (total := energy(before[known])) < np.inf:
        return np.inf
    excess = (np.abs(differences(found, predicted)) - device_step / 2)[known]
    return (energy(excess.clip(0)) / total) ** 0.5
