"""Start a network from another's parameters, matched by layer name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from timlet import io
from timlet.codec.codec import HeadSettings
from timlet.codec.encoding import Encoding
from timlet.codec.samples import Input
from timlet.codec.targets import Numbers
from timlet.errors import TimletError, at
from timlet.network import Network, Scaling
from timlet.network.graph import leading_to
from timlet.network.manifest import NetworkSettings
from timlet.support.messages import abridged, counted, option, say, shape_text

_some = partial(abridged, most=8)
T = TypeVar("T")
_Layers = dict[str, dict[str, NDArray[Any]]]


@dataclass(frozen=True)
class Transfer:
    """What `load_parameters` did.

    Of the layers that have parameters, it has those `loaded`, those left `fresh` and why, and the source's `unused`.
    `heads` has the source's settings for each head whose last layer was loaded: they say what its outputs stand for.
    """

    source: str
    loaded: list[str]
    fresh: dict[str, str]
    unused: list[str]
    keeps_scaling: bool
    heads: dict[str, HeadSettings]

    def lines(self) -> list[str]:
        lines = [f"Starting from {self.source}: loaded {counted(len(self.loaded), 'layer')} ({_some(self.loaded)})."]
        lines += [f"  {name} starts anew: {reason}." for name, reason in self.fresh.items()]
        if self.unused:
            lines.append(f"  Not used: {_some(self.unused)}.")
        scaling = "is the source's" if self.keeps_scaling else "is not the one that these weights were trained with"
        return [*lines, f"  The input scaling {scaling}."]


def load_parameters(network: Network, source: io.Source | Network, frozen: Collection[str] = ()) -> Transfer:
    """Load another network's weights into this one, for fine-tuning.

    Copy each layer whose name and arrays' shapes are the same in `source`. Nothing changes if it raises.

    A network that would learn its input scaling takes the source's. A `frozen` layer must be among those loaded.
    """
    snapshot = source_snapshot(source)
    ours = _by_layer(network.parameters)
    theirs = _by_layer({name: record.values for name, record in snapshot.records.items() if record.level == 2})
    fresh = {name: reason for name, arrays in ours.items() if (reason := _mismatch(arrays, theirs.get(name)))}
    loaded = [name for name in ours if name not in fresh]
    with at(snapshot.place):
        if not loaded:
            reasons = _some([f"{name}: {reason}" for name, reason in fresh.items()], separator="; ")
            raise TimletError(f"none of its layers ({_some(theirs)}) fits this network ({reasons})")
        if stuck := [name for name in fresh if name in frozen]:
            raise TimletError(f"{stuck[0]} is frozen, so it would stay untrained, as {fresh[stuck[0]]}")
    learned = settings_of(snapshot)
    sources = _counterparts(network.inputs, learned.named_inputs())
    codec, heads = network.codec, _loaded_heads(network, learned, ours, loaded)
    inputs = {name: _inherited(each, sources.get(name)) for name, each in codec.inputs.items()}
    targets = {}
    for name, given in list(heads.items()):
        target = codec.heads[name].target
        if target.scaling is not None:
            heads[name] = replace(given, target_scaling=None)
        elif isinstance(target, Numbers):
            targets[name] = replace(target, scaling=given.target_scaling)
    codec = replace(codec, inputs=inputs, held_out=(learned.encoding or Encoding()).held_out)
    settings = network.settings.with_codec(codec.with_targets(targets))
    still_frozen = tuple(name for name in loaded if name in (settings.frozen or learned.frozen or ()))
    network.adopt(replace(settings, frozen=still_frozen or None, imported=learned.imported if heads else None))
    for name in loaded:
        for slot, values in ours[name].items():
            values[...] = theirs[name][slot]
    keeps_scaling = all(
        name in sources and _as_applied(each.scaling) == _as_applied(sources[name].scaling)
        for name, each in network.inputs.items()
    )
    place = snapshot.place + ("" if snapshot.best_step is None else f" (its best weights, from step {snapshot.step:,})")
    unused = [name for name in theirs if name not in ours]
    return Transfer(place, loaded, fresh, unused, keeps_scaling, heads)


def frozen_by_default(network: Network) -> list[str]:
    """The layers that its imported model had frozen, but for any that folding has since removed."""
    names = [node.name for node in network.nodes if node.name in (network.settings.frozen or ())]
    if names:
        say(f"Frozen, as in the imported model: {_some(names)}. To train them too, give {option('frozen', [])}.")
    return names


def source_snapshot(source: io.Source | Network) -> io.Snapshot:
    snapshot = source.live_snapshot(2) if isinstance(source, Network) else io.read(source, level=2)
    snapshot.require_level(2, "fine-tuning")
    return snapshot


def settings_of(snapshot: io.Snapshot) -> NetworkSettings:
    with at(snapshot.place):
        return NetworkSettings.from_table(snapshot.manifest["network"])


def _counterparts(ours: Collection[str], theirs: Mapping[str, T]) -> dict[str, T]:
    """The source's input or head for each of ours: the one of that name, or the only one."""
    if len(ours) == len(theirs) == 1:
        return dict(zip(ours, theirs.values(), strict=True))
    return {name: theirs[name] for name in ours if name in theirs}


def _loaded_heads(
    network: Network, source: NetworkSettings, layers: Collection[str], loaded: Collection[str]
) -> dict[str, HeadSettings]:
    """The source's settings for each head whose last layer with parameters is among those `loaded`."""
    found = _counterparts(network.heads, source.heads or source.named_heads([""]))
    for head in list(found):
        before = leading_to(network.nodes, [head])
        owners = [node.owner for node in network.nodes if node.name in before and node.owner in layers]
        if not owners or owners[-1] not in loaded:
            del found[head]
    return found


def _inherited(ours: Input, theirs: Input | None) -> Input:
    """With what the loaded weights presume, wherever our input leaves it to be learned."""
    if not theirs or ours.shape[-1] != theirs.shape[-1]:
        return ours
    if ours.scaling == "standardize":
        ours = replace(ours, scaling=theirs.scaling)
    if theirs.encoding and not ours.encoding:
        encoding = theirs.encoding if ours.shape == theirs.shape else Encoding(image=theirs.encoding.image)
        ours = replace(ours, encoding=encoding)
    return replace(ours, sample_rate=ours.sample_rate or theirs.sample_rate)


def _as_applied(scaling: Any) -> Any:
    return Scaling() if scaling == "none" else scaling


def _by_layer(arrays: Mapping[str, NDArray[Any]]) -> _Layers:
    layers: _Layers = {}
    for name, values in arrays.items():
        layer, _, slot = name.rpartition("/")
        layers.setdefault(layer, {})[slot] = values
    return layers


def _mismatch(ours: dict[str, NDArray[Any]], theirs: dict[str, NDArray[Any]] | None) -> str | None:
    if theirs is None:
        return "the source has no layer of that name with parameters"
    if set(ours) != set(theirs):
        return f"it has {_some(ours)} here, but {_some(theirs)} there"
    for slot, values in ours.items():
        other = theirs[slot]
        if other.shape != values.shape:
            return f"its {slot} array is {shape_text(values.shape)} here, but {shape_text(other.shape)} there"
        if other.dtype != values.dtype or not np.isfinite(other).all():
            return f"its {slot} array there is not of finite {values.dtype} values"
    return None
