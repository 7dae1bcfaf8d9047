"""The tables of a network's feature layers, which depend on a sample rate that the first `fit` may learn."""

from collections.abc import Mapping, Sequence

from timlet.codec.samples import Input
from timlet.errors import TimletError, at
from timlet.kernels.operands import Filterbank
from timlet.layers.features import FeatureLayer
from timlet.network.graph import Node, leading_to
from timlet.support.names import some_of


class Filterbanks(dict[str, Filterbank]):
    """Each feature layer's, by its name. The arrays change in place, since compiled passes hold their addresses."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._layers = {node.name: node.layer for node in nodes if isinstance(node.layer, FeatureLayer)}
        self._origins = {name: leading_to(nodes, [name]) for name in self._layers}
        self.sample_rates: dict[str, float | None] = {}

    def tune_to(self, inputs: Mapping[str, Input]) -> None:
        """Give each layer the tables for the sample rate of the input that it reads."""
        for name, layer in self._layers.items():
            with at(name):
                rate = _shared_rate({key: each for key, each in inputs.items() if key in self._origins[name]})
                if name in self and rate == self.sample_rates[name]:
                    continue
                new = layer.filterbank(rate)
            live, self.sample_rates[name] = self.setdefault(name, new), rate
            for old, values in zip(live.mel or (), new.mel or (), strict=True):
                old[...] = values


def _shared_rate(inputs: Mapping[str, Input]) -> float | None:
    rates = {each.sample_rate for each in inputs.values() if each.sample_rate}
    if len(rates) > 1:
        raise TimletError(f"it reads the inputs {some_of(inputs)}, which have different sample rates")
    return next(iter(rates), None)
