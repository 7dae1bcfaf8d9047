"""The body of a model's self-test, with the result that timlet itself computes."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from timlet.deploy.c.program import Program
from timlet.layers.integer.affine.base import format_settings
from timlet.layers.integer.affine.ends import AffineQuantize
from timlet.network.editor import Draft, arrays_of
from timlet.network.manifest import NetworkSettings


def self_test(program: Program, name: str) -> str:
    """It runs the int8 layers on noise, and sums up every byte that they give, so it needs no stored sample."""
    fills = [f"fill_with_noise(ARENA({port.place}), {port.values});" for port in program.entries]
    passed = f"int passed = checksum == {_checksum(program)}u;"
    return "\n".join([*fills, "checksum = 1;", f"{name}_invoke();", passed, "checksum = 0;", "return passed;"])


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
    return (1 + sum(2 * int((maps[name].view(np.uint8).astype(np.int64) ** 3).sum()) for name in layers)) % 2**32
