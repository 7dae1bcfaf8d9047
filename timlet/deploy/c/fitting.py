"""`size`: what a checkpoint will need on a device, or a recipe before it is trained."""

import os
from dataclasses import replace
from math import prod

import numpy as np

from timlet import io
from timlet import layers as L
from timlet.codec.samples import Input
from timlet.codec.targets.base import Numbers
from timlet.deploy.c.program import program_of
from timlet.deploy.c.sizing import Size, size_of
from timlet.deploy.freezing import freeze, is_simulated
from timlet.deploy.packing import is_binary, pack
from timlet.deploy.simulation import simulate
from timlet.io.sources import is_recipe
from timlet.network import Network, Scaling
from timlet.network.editor import Draft
from timlet.network.loading import load

_NAME_BYTES = 20  # of a class that has no name yet, with its pointer


def size(source: io.Source | Network, *, quantized: bool | None = None) -> Size:
    """The RAM, the flash and the work of the C that `export` writes, on a Cortex-M4.

    A checkpoint counts as it is, and a recipe as it will be after `quantize`, unless `quantized` says otherwise.
    """
    if isinstance(source, str | os.PathLike) and is_recipe(source):
        network, is_trained = load(source), False
    else:
        snapshot = source.snapshot() if isinstance(source, Network) else io.read(source, 2)
        is_trained = snapshot.level > 1
        network = Network.from_snapshot(snapshot) if is_trained else Network.from_manifest(snapshot.manifest)
    is_float = all(node.layer.trainable for node in network.nodes)
    quantizes = is_float and (not is_trained if quantized is None else quantized)
    more_flash, multiply_adds = 0, sum(node.spec.multiply_adds for node in network.nodes)
    if not is_trained:
        more_flash += _bytes_for_heads(network)
        _unsettle(network)
        _scale_targets(network)
    if is_simulated(network):
        network = freeze(network)
    elif is_float and (quantizes or not is_trained):
        scaled = [name for name, each in network.inputs.items() if _is_scaled(each, is_trained)]
        by_channel = [name for name in scaled if not network.codec.is_flat_signal(name)]
        more_flash += sum(8 * network.inputs[name].shape[-1] for name in by_channel)
        network = _with_plain_scaling(network, scaled)
        if quantizes:
            network = pack(network) if is_binary(network) else freeze(simulate(network, _noise(network)).network)
    found = size_of(program_of(network))
    return replace(found, flash=found.flash + more_flash, multiply_adds=multiply_adds)


def _is_scaled(given: Input, is_trained: bool) -> bool:
    is_to_be_learned = not is_trained and isinstance(given.scaling, str) and given.scaling != "none"
    return is_to_be_learned or given.applied_scaling != Scaling()


def _with_plain_scaling(network: Network, inputs: list[str]) -> Network:
    """Data decide whether a scaling becomes an int8 layer, which takes more room. This one always does."""
    draft = Draft.of(network)
    for name in inputs:
        draft.set_scaling(name, Scaling(0.5, 2))
    return draft.network()


def _scale_targets(network: Network) -> None:
    """Training will learn a scaling for them, which the C then has to undo."""
    targets = {name: head.target for name, head in network.heads.items()}
    scaled = {
        name: replace(target, scaling=Scaling(0.5, 2))
        for name, target in targets.items()
        if isinstance(target, Numbers) and target.scaling is None and target.reconstructs in (None, *network.inputs)
    }
    network.adopt(network.settings.with_codec(network.codec.with_targets(scaled)))


def _bytes_for_heads(network: Network) -> int:
    """The constants that come from the labels: means, spreads and class names."""
    total = 0
    for node in network.nodes:
        if isinstance(node.layer, L.MeanSquaredError):
            total += 8 * prod(node.spec.output)
        elif node.name in network.codec.scored and not network.heads[node.name].settings().classes:
            total += _NAME_BYTES * max(node.spec.output[-1], 2)
    return total


def _unsettle(network: Network) -> None:
    """Weights that start out equal would take less room than trained ones."""
    random = np.random.default_rng(0)
    for name, values in network.parameters.items():
        if name.endswith("/weight_scales"):
            values[...] = random.uniform(0.001, 0.002, values.shape)
        elif values.dtype == np.float32:
            values += random.uniform(0, 0.01, values.shape)


def _noise(network: Network) -> dict[str, np.ndarray]:
    """Two samples to calibrate on. The formats that come of them take the same room as any."""
    random, x = np.random.default_rng(0), {}
    for name, each in network.inputs.items():
        shape, scaling = (2, *each.shape), each.applied_scaling
        real = random.normal(scaling.mean, scaling.std, shape).astype(np.float32)
        x[name] = random.integers(each.vocabulary or 2, size=shape) if each.dtype == "int32" else real
    return x
