"""Choose every format, and build the float32 network that computes what the int8 one will."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from timlet.deploy.calibration import Calibration, channel_means
from timlet.deploy.draft import Array, Arrays, Draft, arrays_of, readers_of, runner, unused_name
from timlet.deploy.equalising import equalise
from timlet.deploy.folding import fold, fold_byte_scaling
from timlet.deploy.formats import energy, least_error_decs, rounded
from timlet.deploy.int8_types import SIMULATED, rounding_of, split_off_tail
from timlet.errors import TimletError
from timlet.layers import Dense, Layer
from timlet.layers.integer.base import recast
from timlet.layers.integer.int8_weighted import MAX_SHIFT
from timlet.layers.integer.simulated import RoundToFormat
from timlet.network import Network
from timlet.network.graph import INPUT, Node
from timlet.network.samples import as_samples, check_finite

_MOST_OUTPUT_SHIFT = 16  # finer weights than that change nothing
_SAMPLES_FOR_LOSSES = 32


@dataclass(frozen=True)
class LayerLoss:
    """`error` is what this layer's rounding alone does to its output, as a share of that output's root mean square."""

    layer: str
    dec: int
    error: float


@dataclass(frozen=True)
class Simulation:
    """`network` trains like any other. `losses` has the worst layer first."""

    network: Network
    equalised: bool
    corrected_biases: bool
    losses: list[LayerLoss]


def simulate(network: Network, x: ArrayLike, *, per_channel: bool = False) -> Simulation:
    """Fold the network and calibrate it on the samples `x`, which need no labels.

    Equalising channels and correcting biases are each kept only if they bring the outputs closer on these samples.
    """
    x = np.asarray(as_samples(x, network.input_shape))
    if not len(x):
        raise TimletError("there are no samples to calibrate on")
    check_finite(x)
    folded = fold(network)
    body, _ = split_off_tail(folded)
    if not body:
        raise TimletError("the network has no layer to quantise")
    if _are_bytes(x):
        folded = fold_byte_scaling(folded)
    logits = folded.feature_maps(x, [body[-1].name])[body[-1].name]
    trials = []
    for start in dict.fromkeys([folded, equalise(folded)]):
        builder = _Builder(start, x, per_channel)
        for correcting in (False, True):
            draft, outputs = builder.build(correcting)
            trials.append((energy(outputs - logits), builder, draft, start is not folded, correcting))
    _, builder, draft, equalised, corrected = min(trials, key=lambda trial: trial[0])
    return Simulation(draft.network(), equalised, corrected, builder.losses(draft))


def _are_bytes(x: Array) -> bool:
    """Whether the samples fill the range of 8-bit pixels, whatever their dtype."""
    return bool(x.min() >= 0 and 240 <= x.max() <= 255 and (x == np.floor(x)).all() and x.ndim > 2)


class _Builder:
    def __init__(self, folded: Network, x: Array, per_channel: bool) -> None:
        self._folded, self._x, self._shapes = folded, x, folded.map_shapes()
        self._body, self._tail = split_off_tail(folded)
        self._calibration = Calibration(folded, x)
        self._weights_decs = {}
        for node in self._body:
            if type(node.layer) in SIMULATED:  # NNoM's dense layer has one shift for all its units
                columns = node.spec.output[-1] if per_channel and not isinstance(node.layer, Dense) else 1
                weights = arrays_of(folded, node)["weights"]
                self._weights_decs[node.name] = least_error_decs(weights.reshape(-1, columns))
        self._decs = self._calibration.decs(self._weights_decs)

    def build(self, correcting: bool) -> tuple[Draft, Array]:
        """The simulated network, and its logits for the samples.

        Layer by layer, a correction gives each channel the mean that it has in the float network.
        """
        folded, draft, readers = self._folded, Draft.after(self._folded), readers_of(self._folded)
        now = {INPUT: draft.add(unused_name("int8_input", folded), RoundToFormat(self._decs[INPUT]), [INPUT])}
        maps = {INPUT: rounded(folded.feature_maps(self._x, [INPUT])[INPUT], self._decs[INPUT])}
        for node in self._body:
            layer, arrays, xs = node.layer, arrays_of(folded, node), [maps[source] for source in node.sources]
            if node.name in self._weights_decs:
                if correcting:
                    unbiased = self._simulated(node, arrays | {"bias": arrays["bias"] * 0})
                    means = channel_means(self._run(node, *unbiased, xs))
                    arrays["bias"] = (self._calibration.means[node.name] - means).astype(np.float32)
                layer, arrays = self._simulated(node, arrays)
            now[node.name] = draft.add(node.name, layer, [now[source] for source in node.sources], arrays)
            maps[node.name] = self._run(node, layer, arrays, xs)
            if rounding := rounding_of(node):
                rounder = RoundToFormat(self._decs[node.name], rounding)  # type: ignore[arg-type]
                now[node.name] = draft.add(unused_name(f"{node.name}_rounded", folded), rounder, [node.name])
                maps[node.name] = runner(rounder, {}, node.spec.output)(maps[node.name])
            for source in set(node.sources):
                if readers[source][-1] is node:
                    del maps[source]
        for node in self._tail:
            draft.add(node.name, node.layer, [now[node.sources[0]]])
        return draft, maps[self._body[-1].name]

    def losses(self, draft: Draft) -> list[LayerLoss]:
        maps = self._folded.feature_maps(self._x[:_SAMPLES_FOR_LOSSES])
        outputs = {INPUT: rounded(maps[INPUT], self._decs[INPUT])}
        for node in self._body:
            if rounding := rounding_of(node):
                xs = [maps[source] for source in node.sources]
                alone = self._run(node, draft.layers[node.name], draft.arrays[node.name], xs)
                outputs[node.name] = rounded(alone, self._decs[node.name], rounding)
        losses = []
        for name, values in outputs.items():
            read = self._calibration.as_read(name)
            exact = read(maps[name])
            error = (energy(read(values) - exact) / (energy(exact) or 1)) ** 0.5
            losses.append(LayerLoss(next(iter(draft.layers)) if name == INPUT else name, self._decs[name], error))
        return sorted(losses, key=lambda loss: -loss.error)

    def _simulated(self, node: Node, arrays: Arrays) -> tuple[Layer, Arrays]:
        input_dec, decs = self._decs[node.sources[0]], self._weights_decs[node.name]
        coarsest = self._decs[node.name] - input_dec
        weights_dec = decs.clip(coarsest, coarsest + _MOST_OUTPUT_SHIFT)
        sums_dec = input_dec + weights_dec
        bias_dec = least_error_decs(arrays["bias"].reshape(-1, len(decs))).clip(sums_dec - MAX_SHIFT, sums_dec)
        formats = {"weights_dec": weights_dec, "bias_dec": bias_dec}
        settings = {key: value.item() if value.size == 1 else value for key, value in formats.items()}
        layer = recast(node.layer, SIMULATED[type(node.layer)], **settings)
        return layer, layer.as_shares(arrays)

    def _run(self, node: Node, layer: Layer, arrays: Arrays, xs: list[Array]) -> Array:
        return runner(layer, arrays, self._shapes[node.sources[0]])(*xs)
