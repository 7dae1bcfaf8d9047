"""An int8 network as NNoM's layers. Where NNoM would compute something else, this goes another way or refuses."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from timlet.deploy.draft import arrays_of, readers_of, shapes_of
from timlet.errors import TimletError, at
from timlet.interop.nnom import c_text, weights
from timlet.kernels.window import Window
from timlet.layers import Flatten
from timlet.layers.base import Shape
from timlet.layers.integer import int8
from timlet.layers.integer.int8_weighted import Int8Conv2D, Int8Dense, Int8DepthwiseConv2D
from timlet.layers.windows import pair_for
from timlet.messages import shape_text
from timlet.network import Network
from timlet.network.graph import INPUT, Node

MOST_EXTENT, MOST_POOLED_EXTENT, MOST_WINDOW, MOST_TERMS = 65535, 32767, 127, 8


@dataclass(eq=False)
class DeviceLayer:
    """`create` is a C expression, and `adjust` statements on its result, `{0}`. `scratch` counts bytes."""

    create: str
    sources: list["DeviceLayer"]
    shape: Shape
    in_place: bool = False
    scratch: int = 0
    adjust: list[str] = field(default_factory=list)
    name: str | None = None  # of the network's layer whose output this is


class Graph:
    """`layers` starts with the input and ends with the output. `constants` declares what they refer to."""

    def __init__(self, network: Network) -> None:
        self.layers: list[DeviceLayer] = []
        self.constants: list[str] = []
        self.flash_bytes = 0
        self._network, self._shapes, self._readers = network, shapes_of(network), readers_of(network)
        self._nodes = {node.name: node for node in network.nodes}
        self._made: dict[str, DeviceLayer] = {}
        for node in network.nodes:
            if isinstance(node.layer, int8.Dequantize):
                self.last = self._nodes[node.sources[0]]
                output = f"Output(shape{as_image(node.spec.output)}, nnom_output_data)"
                self._add(output, [self._made[self.last.name]], None, in_place=True)
                break
            with at(f"the layer {node.name} ({node.layer.type})"):
                self._made[node.name] = made = self._translate(node)
            made.name = node.name

    def _translate(self, node: Node) -> DeviceLayer:
        layer, source, shape = node.layer, node.sources[0], as_image(node.spec.output)
        match layer:
            case int8.Int8Input() if source == INPUT and not self.layers:
                self.constants += weights.tensor("timlet_input", "nnom_input_data", shape, [layer.dec])
                config = '{{"input"}, (nnom_tensor_t *)&timlet_input}'
                self.constants.append(f"static const nnom_io_config_t timlet_input_config = {config};")
                return self._add("input_s(&timlet_input_config)", [], shape, in_place=True)
            case Flatten():
                return self._add("Flatten()", [self._made[source]], node.spec.output, in_place=True)
            case _ if node.spec.view:
                return self._reshape(self._made[source], shape)
            case Int8Conv2D() | Int8DepthwiseConv2D():
                return self._convolution(node, layer, self._image(source), layer.window(self._shapes[source]))
            case Int8Dense():
                return self._dense(node, layer)
            case int8.Int8ReLU() | int8.Int8Lookup():
                return self._activation(node)
            case int8.Int8Pool():
                return self._pool(self._image(source), layer.window(self._shapes[source]), bool(layer.rounding), shape)
            case int8.Int8ZeroPad():
                return self._pad(self._image(source), layer.window(self._shapes[source]).pads)
            case int8.Int8Upsample():
                down, across = pair_for(self._shapes[source], layer.size)
                if down != across and shape[1] > across:
                    raise TimletError("NNoM's upsampling is right only with one size for rows and columns")
                return self._add(f"UpSample(kernel({down}, {across}))", [self._image(source)], shape)
            case int8.Int8Add():
                if len(node.sources) > MOST_TERMS:
                    raise TimletError(f"NNoM adds at most {MOST_TERMS} inputs")
                return self._add(f"Add({layer.shift})", self._several(node), None)
            case int8.Int8Concat() if len(node.spec.output) <= 3:
                axis = -1 if layer.axis == len(node.spec.output) - 1 else layer.axis - 3
                return self._add(f"Concat({axis})", self._several(node), shape)
        raise TimletError("NNoM has no such layer")

    def _add(self, create: str, sources: list[DeviceLayer], shape: Shape | None, **details: Any) -> DeviceLayer:
        self.layers.append(DeviceLayer(create, sources, shape or sources[0].shape, **details))
        _check_extents(self.layers[-1].shape, MOST_EXTENT)
        return self.layers[-1]

    def _prefix(self, name: str) -> str:
        return c_text.identifier(len(self.layers), name)

    def _image(self, name: str) -> DeviceLayer:
        """A layer's output with three axes, as most of NNoM's layers take for granted."""
        made, shape = self._made[name], as_image(self._shapes[name])
        return made if made.shape == shape else self._reshape(made, shape)

    def _reshape(self, source: DeviceLayer, shape: Shape) -> DeviceLayer:
        name = self._prefix("reshape")
        self.constants += [
            c_text.array("nnom_shape_data_t", f"{name}_dim", shape),
            f'static const nnom_reshape_config_t {name}_config = {{{{"reshape"}}, (nnom_shape_data_t *){name}_dim, 3}};',
        ]
        return self._add(f"reshape_s(&{name}_config)", [source], shape, in_place=True)

    def _pad(self, image: DeviceLayer, pads: tuple[int, int, int, int] = (0, 0, 0, 0)) -> DeviceLayer:
        """With no pads, it is a copy."""
        shape = (*Window((1, 1), pads=pads).padded(*image.shape[:2]), image.shape[2])
        return self._add(f"ZeroPadding(border{pads})", [image], shape)

    def _several(self, node: Node) -> list[DeviceLayer]:
        """NNoM would schedule a layer twice if it read one input twice."""
        get = self._image if isinstance(node.layer, int8.Int8Concat) else self._made.__getitem__
        return [self._pad(self._image(s)) if s in node.sources[:i] else get(s) for i, s in enumerate(node.sources)]

    def _activation(self, node: Node) -> DeviceLayer:
        """It overwrites its input, so it gets a copy if another layer reads that memory."""
        owner = source = node.sources[0]
        while len(self._readers[owner]) == 1 and self._nodes[owner].spec.view:
            owner = self._nodes[owner].sources[0]
        given = self._made[source] if len(self._readers[owner]) == 1 else self._pad(self._image(source))
        name, made = self._prefix(node.name), self._add("ReLU()", [given], None, in_place=True)
        if isinstance(node.layer, int8.Int8Lookup):
            self.constants += [
                c_text.array("int8_t", f"{name}_table", arrays_of(self._network, node)["table"]),
                f"static nnom_status_t {name}_run(nnom_activation_t *activation)\n{{\n"
                "    int8_t *values = (int8_t *)activation->tensor->p_data;\n"
                "    for (size_t i = 0, count = tensor_size(activation->tensor); i < count; i++)\n"
                f"        values[i] = {name}_table[values[i] + 128];\n    return NN_SUCCESS;\n}}",
            ]
            self.flash_bytes += 256
            made.adjust = [f"((nnom_activation_layer_t *){{0}})->act->run = {name}_run;"]
        return made

    def _convolution(self, node: Node, layer: Any, image: DeviceLayer, window: Window) -> DeviceLayer:
        if max(*window.size, *window.stride, *window.dilation) > MOST_WINDOW:
            raise TimletError(f"NNoM takes a kernel, a stride and a dilation of at most {MOST_WINDOW}")
        shape, (rows, columns) = as_image(node.spec.output), window.reach
        is_same = window.pads[::2] == ((rows - 1) // 2, (columns - 1) // 2) and _fills_as_same(image, window, shape)
        if any(window.pads) and not is_same:  # NNoM's "same" differs from Keras's at a stride of 2
            image, window = self._pad(image, window.pads), replace(window, pads=(0, 0, 0, 0))
        arrays = arrays_of(self._network, node)
        hwio = arrays["weights"].reshape(*window.size, image.shape[2], -1)
        is_depthwise = isinstance(layer, Int8DepthwiseConv2D)
        ordered = hwio if is_depthwise else np.moveaxis(hwio, -1, 0)
        geometry = weights.geometry_of(window, hwio.shape[-1], "PADDING_SAME" if any(window.pads) else "PADDING_VALID")
        config = self._declare(node, ordered, hwio.shape, geometry)
        return self._add(f"{'dw_' if is_depthwise else ''}conv2d_s({config})", [image], shape)

    def _dense(self, node: Node, layer: Int8Dense) -> DeviceLayer:
        source, inputs = self._made[node.sources[0]], prod(self._shapes[node.sources[0]])
        _check_extents((inputs,), MOST_EXTENT)
        # NNoM's portable dense loop gives the units after the last group of four the biases of the first ones.
        if (layer.units > 4 and layer.units % 4) or np.ndim(layer.weights_dec) or np.ndim(layer.bias_dec):
            return self._convolution(node, layer, self._reshape(source, (1, 1, inputs)), Window((1, 1)))
        rows = arrays_of(self._network, node)["weights"].reshape(inputs, -1).T
        config = self._declare(node, weights.interleaved(rows), rows.T.shape, "")
        shape = (1, layer.units) if len(source.shape) == 3 else (layer.units,)
        return self._add(f"dense_s({config})", [source], shape, scratch=2 * inputs)

    def _declare(self, node: Node, ordered: Any, shape: Shape, geometry: str) -> str:
        name, bias = self._prefix(node.name), arrays_of(self._network, node)["bias"]
        lines, size = weights.constants(name, node.layer, ordered, shape, bias, geometry)  # type: ignore[arg-type]
        self.constants += lines
        self.flash_bytes += size
        return f"&{name}_config"

    def _pool(self, image: DeviceLayer, window: Window, is_average: bool, shape: Shape) -> DeviceLayer:
        """A global pool goes this way too, since NNoM's own reserves 2 x channels^2 bytes that it never uses."""
        _check_extents(image.shape, MOST_POOLED_EXTENT)
        is_valid = shape[:2] == Window(window.size, window.stride).output(*image.shape[:2])
        if not is_valid and not _fills_as_same(image, window, shape):
            raise TimletError(f'NNoM pools to the size that "valid" or "same" gives, not to {shape_text(shape[:2])}')
        geometry = f"kernel{window.size}, stride{window.stride}, PADDING_{'VALID' if is_valid else 'SAME'}"
        adjust = ["{0}->comp->size = 4;"]  # NNoM gives no memory to the blocks after an empty one
        if any(window.pads):
            adjust.append(f"((nnom_maxpool_layer_t *){{0}})->pad = shape({window.pads[0]}, {window.pads[2]}, 0);")
        return self._add(f"{'Avg' if is_average else 'Max'}Pool({geometry})", [image], shape, scratch=4, adjust=adjust)


def as_image(shape: Shape) -> Shape:
    return (shape[0], 1, shape[1]) if len(shape) == 2 else (prod(shape[:-2]), prod(shape[-2:-1]), shape[-1])


def _fills_as_same(image: DeviceLayer, window: Window, shape: Shape) -> bool:
    return all(shape[axis] == -(-image.shape[axis] // window.stride[axis]) for axis in (0, 1))


def _check_extents(shape: Shape, most: int) -> None:
    if max(shape) > most:
        raise TimletError(f"NNoM takes at most {most:,} values along an axis here, not {max(shape):,}")
