"""Choose every format, and build the float32 network that computes what the int8 one will."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from timlet.codec.codec import Batch
from timlet.codec.samples import check_finite
from timlet.deploy.calibration import Calibration
from timlet.deploy.candidates import BATCH, Candidate, LayerLoss, Method
from timlet.deploy.equalising import equalise_inputs, equalise_outputs, equalise_weights
from timlet.deploy.folding import fold
from timlet.deploy.fronts import with_front, without_front
from timlet.deploy.sampling import SampleBudget, without_wild_samples
from timlet.deploy.schemes import DEFAULT_SCHEME, Scheme, scheme_named
from timlet.deploy.tails import split_off_tails
from timlet.errors import TimletError
from timlet.layers import Reshape
from timlet.network import Network
from timlet.network.editor import Draft
from timlet.support import randomness

_FOR_FITTING = SampleBudget(values=1 << 22, least=BATCH, most=512)
_FOR_CHOOSING = SampleBudget(values=1 << 27, least=32, most=4096)


@dataclass(frozen=True)
class Simulation:
    """A float network with int8's arithmetic, which trains like any other. `losses` has the worst layer first.

    With `corrected_biases`, the weights' rounding is fitted to the samples too. `wild_samples` were left out.
    """

    network: Network
    equalised: bool
    corrected_biases: bool
    per_channel: bool
    wild_samples: int
    losses: list[LayerLoss]


def simulate(
    network: Network, x: Any, *, scheme: str = DEFAULT_SCHEME, per_channel: bool = False, thorough: bool = False
) -> Simulation:
    """Make a float network that rounds as its int8 form will, and can be trained.

    The network is folded, and calibrated on the samples `x`, which need no labels.
    If `thorough`, it tries every method that it has, and keeps the one whose outputs come closest on these samples.
    """
    rules = scheme_named(scheme)
    x = network.codec.samples(x).take(slice(None))
    if not x.size:
        raise TimletError("there are no samples to calibrate on")
    whole = rules.lowered(network)
    folded = _with_float_heads(fold(without_front(whole, rules.ends_front)))
    body, _ = split_off_tails(folded)
    if not body:
        raise TimletError("the network has no layer to quantise")
    for name, values in x.items():
        with network.codec.naming(name):
            check_finite(values)
    if folded.inputs.keys() != x.keys():
        made = whole.run_batch(x, [name for name in folded.inputs if name not in x])
        x = Batch({name: made[name] if name in made else x[name] for name in folded.inputs})
    x = x.take(randomness.permutation(x.size, 0, "calibration", 0))  # some steps take only the first few
    usual = without_wild_samples(folded, x)
    starts = [(folded, usual)]
    if thorough and (even := equalise_inputs(folded, usual)) is not folded:
        starts.append((even, usual))
    if thorough and usual is not x:
        starts.append((folded, x))
    candidates = [each for start in starts for each in _candidates(*start, rules, per_channel, thorough)]
    best = candidates[0] if len(candidates) == 1 else min(candidates, key=partial(_error, folded, x))
    return Simulation(
        with_front(best.draft.network(), whole),
        equalised=best.method.equalised,
        corrected_biases=best.method.fitted,
        per_channel=best.method.per_channel or rules.scales_each_filter,
        wild_samples=x.size - best.calibration.samples,
        losses=best.losses(),
    )


def _candidates(folded: Network, x: Batch, scheme: Scheme, per_channel: bool, thorough: bool) -> Iterator[Candidate]:
    """One for each method that is worth a try. With a scale for each filter, one is all but always the best."""
    plain = scheme.prepared(folded, x)
    fitted = _FOR_FITTING.take(x, plain)
    calibration = Calibration(plain, x, scheme, fitted.size)
    if scheme.scales_each_filter:
        even, factors = equalise_outputs(plain, calibration.channel_shares())
        starts = {even: calibration.scaled(factors)}
    else:
        even = equalise_weights(plain)
        starts = {even: calibration if even is plain else Calibration(even, x, scheme, fitted.size)}
    fittings = [True]
    if thorough or not scheme.scales_each_filter:
        starts[plain], fittings = calibration, [False, True]
    may_refine = thorough and not (per_channel or scheme.scales_each_filter)
    for start, is_fitted, by_filter in product(starts, fittings, [False, True] if may_refine else [per_channel]):
        yield Candidate(start, starts[start], fitted, scheme, Method(start is not plain, is_fitted, by_filter))


def _error(folded: Network, x: Batch, candidate: Candidate) -> float:
    """The mean of the samples' errors, as shares of the usual output. None counts for over 1, so no few decide."""
    simulated, total = candidate.draft.network(), 0.0
    x = _FOR_CHOOSING.take(x, folded)
    before, after = (network.run_batch(x, list(network.heads)) for network in (folded, simulated))
    for exact, found in zip(before.values(), after.values(), strict=True):
        errors, sizes = (np.square(v, dtype=np.float64).reshape(x.size, -1).sum(1) for v in (found - exact, exact))
        total += float(np.minimum(errors / (np.median(sizes) or 1), 1).mean())
    return total


def _with_float_heads(folded: Network) -> Network:
    """The network with its named heads last. One that the device computes leaves its name to a view of its floats."""
    draft, shapes = Draft.of(folded), folded.map_shapes()
    tails = {node.name for node in split_off_tails(folded)[1]}
    for head in draft.heads:
        if head in tails:
            draft.layers[head] = draft.layers.pop(head)
        else:
            draft.rename(head, name := draft.unused_name(f"{head}_int8"))
            draft.add(head, Reshape(shapes[head]), [name])
    return draft.network() if draft.heads else folded
