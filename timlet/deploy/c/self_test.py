"""The body of a model's self-test, with the result that timlet itself computes."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Batch
from timlet.deploy.c.program import Program
from timlet.deploy.c.steps import WORD
from timlet.deploy.c.trial import Trial
from timlet.layers.integer.affine.base import format_settings
from timlet.layers.integer.affine.ends import AffineQuantize
from timlet.network import Network
from timlet.network.editor import Draft, arrays_of, readers_of, scaling_of
from timlet.network.manifest import NetworkSettings


def self_test(program: Program, name: str) -> str:
    """It runs the network on noise, and sums up the bytes that come of it, so it needs no stored sample."""
    if program.trial:
        lines, expected = trial_lines(program, program.trial, name), _trial_checksum(program, program.trial)
    else:
        lines = [f"fill_with_noise(ARENA({port.place}), {port.values});" for port in program.entries]
        lines, expected = [*lines, f"{name}_invoke();"], _checksum(program)
    passed = f"int passed = checksum == {expected}u;"
    return "\n".join(["checksum = 1;", *lines, passed, "checksum = 0;", "return passed;"])


def trial_lines(program: Program, trial: Trial, name: str) -> list[str]:
    network, stream = program.network, program.stream if trial.streams else None
    sample = trial.sample + (stream.bytes if stream else 0)
    lines = [f"float *sample = floats_at(ARENA({sample})), *outputs = floats_at(ARENA({trial.outputs}));"]
    if stream:
        (scaling,) = trial.scalings.values()
        return [
            *lines,
            f"{name}_stream *stream = ({name}_stream *)(void *)ARENA({trial.sample});",
            f"{name}_start(stream, {stream.rows * stream.hop});",
            f"for (int32_t first = 0, is_done = 0; !is_done; first += {stream.channels}) {{",
            f"    fill_with_sample({scaling}, 0, sample, first, {stream.channels});",
            f"    is_done = {name}_push(stream, sample, outputs);",
            "}",
            f"check(outputs, {WORD * stream.outputs});",
        ]
    start = 0
    for key, each in network.inputs.items():
        arguments = trial.scalings[key], _vocabulary(network, key), f"sample + {start}", 0, prod(each.shape)
        lines.append(f"fill_with_sample({', '.join(map(str, arguments))});")
        start += prod(each.shape)
    return [*lines, f"{name}_predict(sample, outputs);", f"check(outputs, {WORD} * {name.upper()}_OUTPUTS_SIZE);"]


def _vocabulary(network: Network, name: str) -> int:
    """How many ids an input can take, or 0 if it has real values."""
    return min((getattr(node.layer, "vocabulary", 0) for node in readers_of(network)[name]), default=0)


def _trial_checksum(program: Program, trial: Trial) -> int:
    """Of the outputs. Where there are int8 layers, whose outputs are coarse, it is of every layer too."""
    network, batch = program.network, {}
    for name, each in network.inputs.items():
        noise, vocabulary = _noise(prod(each.shape)).reshape(1, *each.shape), _vocabulary(network, name)
        mean, std = np.array(scaling_of(each), np.float32)
        batch[name] = ((noise + 128) % vocabulary if vocabulary else noise / 64 * std + mean).astype(each.dtype)
    layers = [call.name for call in program.calls] if program.entries else []
    maps = network.run_batch(Batch(batch), list(dict.fromkeys([*layers, *network.heads])))
    by_step = program.stream.by_step if program.stream and trial.streams else ()
    outputs = [maps[name][0, -1] if name in by_step else maps[name] for name in network.heads]
    return _sum_of([*outputs, *(maps[name] for name in layers)])


def _sum_of(arrays: Iterable[NDArray[Any]]) -> int:
    """As the C's `check`."""
    return (1 + sum(2 * int((np.ravel(each).view(np.uint8).astype(np.int64) ** 3).sum()) for each in arrays)) % 2**32


def _noise(count: int) -> NDArray[np.int64]:
    mixed = np.arange(1, count + 1, dtype=np.uint32) * np.uint32(2654435761)
    return ((mixed ^ mixed >> 15) * np.uint32(2246822519) >> 24).astype(np.int64) - 128


def _checksum(program: Program) -> int:
    network, shapes = program.network, program.network.map_shapes()
    layers = [call.name for placed in program.core for call in placed.stage.calls]
    if not layers:
        return 1
    ports = {f"{port.layer} as reals": port for port in program.entries}
    inputs = {name: {"shape": shapes[port.layer]} for name, port in ports.items()}
    draft = Draft(NetworkSettings(inputs=inputs, scaling="none"))
    for name, port in ports.items():
        draft.add(port.layer, AffineQuantize(**format_settings(port.format)), [name])
    for node in network.nodes:
        if node.spec.dtype == np.int8 and node.name not in draft.layers and draft.layers.keys() >= {*node.sources}:
            draft.add(node.name, replace(node.layer, weights_of=None), node.sources, arrays_of(network, node))
    draft.settings = replace(draft.settings, heads=tuple(draft.layers))
    x = {name: port.format.real(_noise(port.values)).reshape(1, *shapes[port.layer]) for name, port in ports.items()}
    maps = draft.network().feature_maps(x)
    return _sum_of(maps[name] for name in layers)
