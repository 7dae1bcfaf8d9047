"""Turn a simulated network into the int8 one that it stands for."""

from timlet.deploy.schemes import SCHEMES
from timlet.deploy.schemes.base import Formats
from timlet.deploy.tails import device_outputs, split_off_tails
from timlet.errors import TimletError
from timlet.layers.integer.formats import Format
from timlet.layers.integer.simulated import Rounder
from timlet.network import Network
from timlet.network.editor import Draft, arrays_of, readers_of
from timlet.network.graph import Node


def is_simulated(network: Network) -> bool:
    return any(isinstance(node.layer, Rounder) for node in network.nodes)


def freeze(simulated: Network) -> Network:
    """Turn a network from `simulate` into an int8 one.

    Each layer takes over the rounding that follows it.
    """
    if not is_simulated(simulated):
        raise TimletError("this network doesn't simulate int8; `simulate` makes one that does")
    rounder = next(node.layer for node in simulated.nodes if isinstance(node.layer, Rounder))
    scheme = next(each for each in SCHEMES.values() if isinstance(rounder, each.rounder_type))
    draft, readers, (body, tails) = Draft.after(simulated), readers_of(simulated), split_off_tails(simulated)
    now: dict[str, str] = {}
    formats: Formats = {}
    for node in body:
        layer, arrays, first = node.layer, arrays_of(simulated, node), node.sources[0]
        if not formats.keys() & node.sources:  # the front, and the layers that end it
            if isinstance(layer, Rounder):
                formats[node.name] = layer.format
                layer = scheme.quantizer(layer.format)
            now[node.name] = draft.add(node.name, layer, node.sources, arrays)
            continue
        if any(source not in formats for source in node.sources):
            raise TimletError(f"the inputs of the layer {node.name} are not rounded to one format")
        if isinstance(layer, Rounder):
            formats[node.name] = layer.format
            if layer.format == formats[first]:
                now[node.name] = now[first]
                continue
        else:
            formats[node.name] = _format_after(node, readers[node.name]) if scheme.rounding_of(node) else formats[first]
        if not node.spec.view:
            layer, arrays = scheme.frozen(node, arrays, [formats[name] for name in node.sources], formats[node.name])
        now[node.name] = draft.add(node.name, layer, [now[source] for source in node.sources], arrays)
    if unrounded := [name for name in device_outputs(simulated) if name not in formats]:
        raise TimletError(f"the inputs of the layer {unrounded[0]} are not rounded to one format")
    floats = {
        name: draft.add(draft.unused_name("dequantize"), scheme.dequantizer(formats[name]), [now[name]])
        for name in device_outputs(simulated)
    }
    for node in tails:
        draft.add(node.name, node.layer, [floats[node.sources[0]]], arrays_of(simulated, node))
    scheme.finish(draft)
    return draft.network()


def _format_after(node: Node, readers: list[Node]) -> Format:
    match [reader.layer for reader in readers]:
        case [Rounder(format=format)]:
            return format
    raise TimletError(
        f"a layer that rounds, such as round_to_format, and nothing else, must read the layer {node.name}"
    )
