"""A classifier's probabilities, which `nnom_predict` expects to find in the model's last tensor."""

from math import prod
from string import Template

import numpy as np

from timlet import layers as L
from timlet.deploy.nnom import c_text
from timlet.deploy.nnom.device_layers import DeviceModel
from timlet.layers.integer.int8 import Dequantize
from timlet.layers.integer.int8_weighted import Int8Weighted
from timlet.network import Network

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


def has_probabilities(network: Network) -> bool:
    """Whether the device's outputs are the logits of one choice: among classes, or between yes and no."""
    *_, before, last = (node.layer for node in network.nodes if not node.spec.view)
    outputs = prod(network.output_shape)
    if isinstance(last, Dequantize):  # an imported classifier may end at its logits
        is_choice = isinstance(before, Int8Weighted) and (outputs == 1 or bool(network.settings.classes))
    elif isinstance(last, L.Sigmoid | L.SigmoidCost):
        is_choice = outputs == 1
    else:
        is_choice = isinstance(last, L.Softmax | L.LogSoftmax | L.SoftmaxCost)
    return is_choice and outputs == network.output_shape[-1]


def add_probabilities(model: DeviceModel, dec: int) -> None:
    """Make the model's output layer compute them from logits in this format."""
    exponentials = (_ONE * np.exp(-np.ldexp(np.arange(256.0), -dec))).astype(np.uint16)
    model.define(_SOFTMAX.substitute(exponentials=c_text.array("uint16_t", "timlet_exponentials", exponentials)))
    model.flash_bytes += exponentials.nbytes
    model.buffer_bytes += prod(model.layers[-1].shape)
    model.layers[-1].adjust.append("{0}->run = timlet_output_run;")
