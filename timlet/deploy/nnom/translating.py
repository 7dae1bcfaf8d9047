"""An int8 network as NNoM's layers. Where NNoM would compute something else, this goes another way or refuses."""

from math import prod
from string import Template

import numpy as np

from timlet import layers as L
from timlet.deploy import c_text
from timlet.deploy.nnom import weighted, weightless
from timlet.deploy.nnom.device_layers import DeviceLayer, DeviceModel, as_image
from timlet.errors import TimletError, at
from timlet.layers import Flatten
from timlet.layers.integer import int8
from timlet.layers.integer.int8 import Dequantize
from timlet.layers.integer.int8_weighted import Int8Conv2D, Int8Dense, Int8DepthwiseConv2D, Int8Weighted
from timlet.layers.windows import pair_for
from timlet.network import Network
from timlet.network.editor import arrays_of, readers_of
from timlet.network.graph import Node

MOST_TERMS = 8
_ONE = 32767  # so that twice the sum over NNoM's most outputs fits a uint32

_SOFTMAX = Template("""
/* Each class's probability times 127. A single output is the chance of yes, and is 64 or more for a logit above 0. */
static int8_t timlet_probabilities[TIMLET_OUTPUT_SIZE];
$exponentials

/* The logits go to nnom_output_data, and their softmax stays in the tensor that nnom_predict reads. */
static nnom_status_t timlet_output_run(nnom_layer_t *layer)
{
    const int8_t *logits = nnom_output_data;
    const bool yes_or_no = TIMLET_OUTPUT_SIZE == 1; /* the logit of no is 0 */
    int top = yes_or_no ? 0 : -128;
    output_run(layer);
    for (size_t i = 0; i < TIMLET_OUTPUT_SIZE; i++)
        top = logits[i] > top ? logits[i] : top;
    uint32_t sum = yes_or_no ? timlet_exponentials[top] : 0;
    for (size_t i = 0; i < TIMLET_OUTPUT_SIZE; i++)
        sum += timlet_exponentials[top - logits[i]];
    uint32_t highest = (254 * (uint32_t)timlet_exponentials[0] + sum - 1) / (2 * sum);
    highest = highest ? highest : 1;
    for (size_t i = 0; i < TIMLET_OUTPUT_SIZE; i++) { /* rounding must not let a lower logit draw level */
        uint32_t share = (254 * (uint32_t)timlet_exponentials[top - logits[i]] + sum - 1) / (2 * sum);
        timlet_probabilities[i] = (int8_t)(logits[i] == top ? highest : share < highest ? share : highest - 1);
    }
    memcpy(layer->out->tensor->p_data, timlet_probabilities, TIMLET_OUTPUT_SIZE);
    return NN_SUCCESS;
}""")


def translate(network: Network) -> DeviceModel:
    return _Translation(network).model


class _Translation:
    def __init__(self, network: Network) -> None:
        self.model = DeviceModel(buffer_bytes=prod(network.input_shape) + prod(network.output_shape))
        self._network, self._shapes, self._readers = network, network.map_shapes(), readers_of(network)
        self._nodes = {node.name: node for node in network.nodes}
        self._made: dict[str, DeviceLayer] = {}
        for node in network.nodes:
            if isinstance(node.layer, int8.Dequantize):
                output = f"Output(shape{as_image(node.spec.output)}, nnom_output_data)"
                self.model.add(output, [self._made[node.sources[0]]], in_place=True)
                if _has_probabilities(network):
                    _add_probabilities(self.model, node.layer.input_dec)
                break
            with at(f"the layer {node.name} ({node.layer.type})"):
                self._made[node.name] = self._translate(node)
            self._made[node.name].name = node.name

    def _translate(self, node: Node) -> DeviceLayer:
        model, layer, source, arrays = self.model, node.layer, node.sources[0], arrays_of(self._network, node)
        x, shape = self._shapes[source], as_image(node.spec.output)
        match layer:
            case int8.Int8Input() if source in self._network.inputs and not model.layers:
                config = '{{"input"}, (nnom_tensor_t *)&timlet_input}'
                model.constants += weighted.tensor("timlet_input", "nnom_input_data", shape, [layer.dec])
                model.constants.append(f"static const nnom_io_config_t timlet_input_config = {config};")
                return model.add("input_s(&timlet_input_config)", [], shape, in_place=True)
            case Flatten() if source in self._made:
                return model.add("Flatten()", [self._made[source]], node.spec.output, in_place=True)
            case _ if node.spec.view and source in self._made:
                return model.reshaped(self._made[source], shape)
            case Int8Conv2D() | Int8DepthwiseConv2D():
                return weighted.convolution(model, layer, arrays, self._image(source), layer.window(x))
            case Int8Dense():
                return weighted.dense(model, layer, arrays, self._made[source])
            case int8.Int8ReLU() | int8.Int8Lookup():
                return weightless.activation(model, node.name, arrays.get("table"), self._to_overwrite(source))
            case int8.Int8Pool():
                return weightless.pool(model, layer, self._image(source), layer.window(x), self._has_one_reader(source))
            case int8.Int8ZeroPad():
                return model.padded(self._image(source), layer.window(x).pads)
            case int8.Int8Upsample():
                down, across = pair_for(x, layer.size)
                if down != across and shape[1] > across:  # NNoM's own is right only with one size
                    places = layer.places(x).reshape(-1, down, shape[1] // across, across, shape[2])
                    return weightless.gathered(model, node.name, places, self._made[source], shape)
                return model.add(f"UpSample(kernel({down}, {across}))", [self._image(source)], shape)
            case int8.Int8Permute() | int8.Int8Slice():
                return weightless.gathered(model, node.name, layer.places(x), self._made[source], shape)
            case int8.Int8Multiply():
                return weightless.product(model, layer, *self._images(node.sources))
            case int8.Int8Add():
                if len(node.sources) > MOST_TERMS:
                    raise TimletError(f"NNoM adds at most {MOST_TERMS} inputs")
                return model.add(f"Add({layer.shift})", self._images(node.sources))
            case int8.Int8Concat() if len(x) <= 3:
                axis = -1 if layer.axis == len(x) - 1 else layer.axis - 3
                return model.add(f"Concat({axis})", self._images(node.sources), shape)
        raise TimletError("NNoM has no such layer")

    def _image(self, name: str) -> DeviceLayer:
        made, shape = self._made[name], as_image(self._shapes[name])
        return made if made.shape == shape else self.model.reshaped(made, shape)

    def _images(self, names: tuple[str, ...]) -> list[DeviceLayer]:
        """NNoM would schedule a layer twice if it read one input twice."""
        return [self.model.copied(self._image(n)) if n in names[:i] else self._image(n) for i, n in enumerate(names)]

    def _to_overwrite(self, name: str) -> DeviceLayer:
        """An activation works in place, so it gets a copy if another layer reads that memory."""
        return self._made[name] if self._has_one_reader(name) else self.model.copied(self._image(name))

    def _has_one_reader(self, name: str) -> bool:
        """Whether just one layer reads this output's memory, which views share."""
        owner = name
        while len(self._readers[owner]) == 1 and self._nodes[owner].spec.view:
            owner = self._nodes[owner].sources[0]
        return len(self._readers[owner]) == 1


def _has_probabilities(network: Network) -> bool:
    """Whether the device's outputs are the logits of one choice: among classes, or between yes and no."""
    *_, before, last = (node.layer for node in network.nodes if not node.spec.view)
    outputs = prod(network.output_shape)
    if isinstance(last, Dequantize):  # an imported classifier may end at its logits
        is_choice = isinstance(before, Int8Weighted) and (outputs == 1 or bool(network.codec.head.target.classes))
    elif isinstance(last, L.Sigmoid | L.SigmoidCost):
        is_choice = outputs == 1
    else:
        is_choice = isinstance(last, L.Softmax | L.LogSoftmax | L.SoftmaxCost)
    return is_choice and outputs == network.output_shape[-1]


def _add_probabilities(model: DeviceModel, dec: int) -> None:
    """Make the output layer turn logits in this format into probabilities, which `nnom_predict` expects there."""
    exponentials = (_ONE * np.exp(-np.ldexp(np.arange(256.0), -dec))).astype(np.uint16)
    model.define(_SOFTMAX.substitute(exponentials=c_text.array("uint16_t", "timlet_exponentials", exponentials)))
    model.flash_bytes += exponentials.nbytes
    model.buffer_bytes += prod(model.layers[-1].shape)
    model.layers[-1].adjust.append("{0}->run = timlet_output_run;")
