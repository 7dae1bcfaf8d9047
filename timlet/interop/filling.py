"""Put a file's arrays into a recipe's layers. Every array must find a place, and every place an array."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import TypeAlias

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.steps import Array, Draft, Step
from timlet.layers.base import Shape
from timlet.network import Network, Scaling
from timlet.network.graph import INPUT, Node
from timlet.support.messages import shape_text

Modules: TypeAlias = dict[str, dict[str, Array]]  # by the other framework's layer name: weight, bias, mean, variance

_THEIR_SLOTS = {"weights": "weight", "gamma": "weight", "beta": "bias"}


def fill_exactly(network: Network, arrays: Mapping[str, Array]) -> Draft:
    """From arrays with timlet's own names and layouts."""
    if missing := [name for name in network.parameters if name not in arrays]:
        raise TimletError(f"the file has no {', '.join(missing)}")
    return _draft(network, arrays)


def fill_channels_first(network: Network, modules: Modules) -> Draft:
    shapes = network.map_shapes()
    wanted = {node.name: _their_shapes(node, shapes[node.sources[0]]) for node in network.nodes if _slots(node)}
    chosen = _matched(wanted, modules)
    orders = {INPUT: _channels_first(network.input_shape)}
    arrays = {}
    for node in network.nodes:
        order = orders[node.sources[0]]
        for slot in _slots(node):
            values = chosen[node.name][_THEIR_SLOTS.get(slot, slot)]
            arrays[f"{node.name}/{slot}"] = _converted(node, slot, values, order)
        orders[node.name] = _order_after(node, [orders[source] for source in node.sources])
    if len(network.output_shape) == 1 and (np.diff(orders[network.nodes[-1].name]) < 0).any():
        raise TimletError("the recipe's output is a flattened image, whose order would differ; end before the flatten")
    is_planar = len(network.output_shape) == 1 and (np.diff(orders[INPUT].ravel()) < 0).any()
    return replace(_draft(network, arrays), flat_output_is_planar=bool(is_planar))


def _slots(node: Node) -> dict[str, Shape]:
    return {slot: array.shape for slot, array in {**node.spec.parameters, **node.spec.statistics}.items()}


def _their_shapes(node: Node, x: Shape) -> dict[str, Shape]:
    shapes = {_THEIR_SLOTS.get(slot, slot): shape for slot, shape in _slots(node).items()}
    if isinstance(node.layer, L.Dense):
        shapes["weight"] = (node.layer.units, prod(x))
    elif isinstance(node.layer, L.Conv2D | L.DepthwiseConv2D):
        channels = 1 if isinstance(node.layer, L.DepthwiseConv2D) else x[-1]
        shapes["weight"] = (node.spec.output[-1], channels, *shapes["weight"][: len(x) - 1])
    elif not isinstance(node.layer, L.BatchNorm | L.LayerNorm):
        raise TimletError(f"{node.name}: it is not known how the weights of a {node.layer.type} layer are laid out")
    return shapes


def _matched(wanted: dict[str, dict[str, Shape]], modules: Modules) -> Modules:
    """By name, or else by shapes that only one layer and only one module have."""
    held = {name: {slot: values.shape for slot, values in arrays.items()} for name, arrays in modules.items()}
    matches = {}
    for name, shapes in wanted.items():
        alike = [module for module in held if held[module] == shapes]
        if name in alike:
            matches[name] = name
        elif len(alike) == 1 and list(wanted.values()).count(shapes) == 1:
            matches[name] = alike[0]
    sides = {
        "the recipe's layers": {name: shapes for name, shapes in wanted.items() if name not in matches},
        "the file's": {name: shapes for name, shapes in held.items() if name not in matches.values()},
    }
    if any(sides.values()):
        listed = "; and of ".join(f"{side}: {_described(left) or 'none'}" for side, left in sides.items())
        raise TimletError(f"layers are matched by name or by distinct shapes, which leaves over, of {listed}")
    return {name: modules[module] for name, module in matches.items()}


def _described(layers: dict[str, dict[str, Shape]]) -> str:
    arrays = {
        name: ", ".join(f"{slot} {shape_text(s)}" for slot, s in shapes.items()) for name, shapes in layers.items()
    }
    return ", ".join(f"{name} ({text})" for name, text in arrays.items())


def _converted(node: Node, slot: str, values: Array, order: Array) -> Array:
    if values.dtype.kind != "f":
        raise TimletError(f"{node.name}: its weights are quantised")
    if isinstance(node.layer, L.Dense):
        return values.T[order.ravel()].reshape(_slots(node)[slot]) if slot == "weights" else values
    if isinstance(node.layer, L.Conv2D | L.DepthwiseConv2D):
        return np.moveaxis(values, (0, 1), (-1, -2)).reshape(_slots(node)[slot]) if slot == "weights" else values
    return values[order] if order.ndim == 1 else values


def _order_after(node: Node, orders: list[Array]) -> Array:
    """Where the other framework holds each value of the layer's output."""
    shape, order = node.spec.output, orders[0]
    if len(shape) == 1 and isinstance(node.layer, L.Concat):
        starts = np.cumsum([0, *map(len, orders)])
        return np.concatenate([part + start for part, start in zip(orders, starts, strict=False)])
    if len(shape) == 1 and (node.spec.view or (order.ndim == 1 and not isinstance(node.layer, L.Dense))):
        if all(np.array_equal(order, other) for other in orders):
            return order.ravel()
    elif not (node.spec.view or isinstance(node.layer, L.Permute)):
        return _channels_first(shape)
    elif node.spec.view and np.array_equal(order.reshape(shape), _channels_first(shape)):
        return order.reshape(shape)
    raise TimletError(f"{node.name}: this {node.layer.type} means something else with channels first; import ONNX")


def _channels_first(shape: Shape) -> Array:
    return np.moveaxis(np.arange(prod(shape)).reshape(shape[-1], *shape[:-1]), 0, -1)


def _draft(network: Network, arrays: Mapping[str, Array]) -> Draft:
    steps = {INPUT: Step(None, network.input_shape)}
    for node in network.nodes:
        first, *others = (steps[source] for source in node.sources)
        steps[node.name] = first.then(node.layer, *others, arrays={s: arrays[f"{node.name}/{s}"] for s in _slots(node)})
    settings = network.settings
    kept: dict[str, object] = {"name": settings.name, "seed": settings.seed, "encoding": settings.encoding}
    if isinstance(settings.target_scaling, Scaling):
        kept["target_scaling"] = settings.target_scaling
    scaling = settings.scaling if isinstance(settings.scaling, Scaling) else None
    return Draft(
        steps[node.name], classes=network.classes if settings.classes else None, scaling=scaling, settings=kept
    )
