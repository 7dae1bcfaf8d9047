"""Turn a simulated network into the int8 one that it stands for."""

import numpy as np

from timlet.deploy.formats import activation_of, device_outputs, int8_type, rounding_of, split_off_tails, to_steps
from timlet.errors import TimletError
from timlet.layers import Layer, Multiply
from timlet.layers.integer.base import recast
from timlet.layers.integer.int8 import Dequantize, Int8Add, Int8Average, Int8Input, Int8Lookup, Int8Multiply
from timlet.layers.integer.simulated import RoundToFormat, Simulated
from timlet.network import Network
from timlet.network.editor import Arrays, Draft, arrays_of, readers_of
from timlet.network.graph import Node


def is_simulated(network: Network) -> bool:
    return isinstance(network.nodes[0].layer, RoundToFormat)


def freeze(simulated: Network) -> Network:
    """The int8 network, which gives the same outputs. Each layer takes over the rounding that follows it."""
    if not is_simulated(simulated):
        raise TimletError("this network doesn't simulate int8; `simulate` makes one that does")
    draft, readers, (body, tails) = Draft.after(simulated), readers_of(simulated), split_off_tails(simulated)
    now: dict[str, str] = {}
    decs: dict[str, int] = {}
    for node in body:
        if isinstance(node.layer, RoundToFormat):
            if node.sources[0] in simulated.inputs:
                now[node.sources[0]] = draft.add(node.name, Int8Input(dec=node.layer.dec), node.sources)
            now[node.name], decs[node.name] = now[node.sources[0]], node.layer.dec
            continue
        input_decs = [decs[source] for source in node.sources if source in decs]
        if len(input_decs) < len(node.sources) or (len(set(input_decs)) > 1 and not isinstance(node.layer, Multiply)):
            raise TimletError(f"the inputs of the layer {node.name} are not rounded to one format")
        dec = _dec_after(node, readers[node.name]) if rounding_of(node) else input_decs[0]
        layer, arrays = _in_int8(node, arrays_of(simulated, node), input_decs, dec)
        now[node.name], decs[node.name] = draft.add(node.name, layer, [now[s] for s in node.sources], arrays), dec
    floats = {
        name: draft.add(draft.unused_name("dequantize"), Dequantize(decs[name]), [now[name]])
        for name in device_outputs(simulated)
    }
    for node in tails:
        draft.add(node.name, node.layer, [floats[node.sources[0]]], arrays_of(simulated, node))
    return draft.network()


def _dec_after(node: Node, readers: list[Node]) -> int:
    match [reader.layer for reader in readers]:
        case [RoundToFormat(dec=dec)]:
            return dec
    raise TimletError(f"a round_to_format, and nothing else, must read the layer {node.name}")


def _in_int8(node: Node, arrays: Arrays, input_decs: list[int], dec: int) -> tuple[Layer, Arrays]:
    layer, kind, input_dec = node.layer, int8_type(node), input_decs[0]
    if kind is None:
        return layer, {}
    if kind is Int8Lookup:
        inputs = np.ldexp(np.arange(-128, 128, dtype=np.float32), -input_dec)
        return Int8Lookup(dec=dec), {"table": to_steps(activation_of(layer, arrays)(inputs), dec)}
    if kind is Int8Multiply:
        return Int8Multiply(dec=dec, input_dec=input_dec, gate_dec=input_decs[1]), {}
    if isinstance(layer, Simulated):
        steps = {slot: to_steps(shares, 7) for slot, shares in arrays.items()}
        return recast(layer, kind, dec=dec, input_dec=input_dec), steps
    if node.spec.parameters:
        raise TimletError(f"the weights of the layer {node.name} have no format")
    if issubclass(kind, Int8Add | Int8Average):
        return recast(layer, kind, dec=dec, input_dec=input_dec), {}
    return recast(layer, kind, dec=dec), {}
