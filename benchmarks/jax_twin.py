"""A network's whole training step as one jitted JAX function. It knows only the layers that the benchmarks use."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import timlet
from timlet import layers as L


def jax_step(network, optimizer, x, y):
    trained = {f"{node.name}/{slot}" for node in network.nodes for slot in node.spec.parameters}
    arrays = {name: jnp.array(np.array(values)) for name, values in network.parameters.items()}
    parameters = {name: values for name, values in arrays.items() if name in trained}
    statistics = {name: values for name, values in arrays.items() if name not in trained}
    moments = [jax.tree.map(jnp.zeros_like, parameters) for _ in optimizer.moment_names()]
    state, x, y = (parameters, statistics, moments, jnp.zeros(())), jnp.array(x), jnp.array(y)

    @partial(jax.jit, donate_argnums=0)
    def update(state, x, y):
        parameters, statistics, moments, count = state
        (cost, statistics), gradients = jax.value_and_grad(partial(_cost, network), has_aux=True)(
            parameters, statistics, x, y
        )
        parameters, moments = _optimize(optimizer, parameters, gradients, moments, count + 1)
        return (parameters, statistics, moments, count + 1), cost

    def step():
        nonlocal state
        state, cost = update(state, x, y)
        return float(cost)

    return step


def _optimize(o, parameters, gradients, moments, count):
    each = jax.tree.map
    if isinstance(o, timlet.SGD):
        velocity = each(lambda v, g: o.momentum * v + g, moments[0], gradients)
        return each(lambda p, v: p - o.learning_rate * v, parameters, velocity), [velocity]
    first = each(lambda m, g: o.beta1 * m + (1 - o.beta1) * g, moments[0], gradients)
    second = each(lambda v, g: o.beta2 * v + (1 - o.beta2) * g * g, moments[1], gradients)
    rate, unbias = o.learning_rate / (1 - o.beta1**count), 1 / (1 - o.beta2**count)
    stepped = each(lambda p, m, v: p - rate * m / (jnp.sqrt(v * unbias) + o.epsilon), parameters, first, second)
    return stepped, [first, second]


def _cost(network, parameters, statistics, x, y):
    maps, following = {"input": x}, {}
    for node in network.nodes[:-1]:
        own = {slot: parameters[f"{node.name}/{slot}"] for slot in node.spec.parameters}
        inputs = [maps[source] for source in node.sources]
        if isinstance(node.layer, L.BatchNorm):
            maps[node.name] = _batch_norm(node, inputs[0], statistics, following, **own)
        else:
            maps[node.name] = _apply(node, *inputs, **own).reshape(len(x), *node.spec.output)
    outputs = maps[network.nodes[-1].sources[0]]
    if isinstance(network.cost, L.MeanSquaredError):
        return jnp.mean((outputs - x) ** 2), following
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(outputs), y[..., None], -1)), following


def _batch_norm(node, x, statistics, following, gamma, beta):
    axes, count, kept = tuple(range(x.ndim - 1)), x.size // x.shape[-1], node.layer.momentum
    mean = x.mean(axes)
    variance = (x * x).mean(axes) - mean * mean  # in one pass, as Flax does
    for slot, value in (("mean", mean), ("variance", variance * count / (count - 1))):
        following[f"{node.name}/{slot}"] = kept * statistics[f"{node.name}/{slot}"] + (1 - kept) * value
    return (x - mean) * (lax.rsqrt(variance + node.layer.epsilon) * gamma) + beta


def _apply(node, x, *others, weights=None, bias=0):
    layer = node.layer
    match layer:
        case L.Dense():
            return x.reshape(len(x), -1) @ weights.reshape(-1, layer.units) + bias
        case L.ReLU():
            return jax.nn.relu(x)
        case L.Add():
            return sum(others, x)
        case L.GlobalAvgPool():
            return x.mean(tuple(range(1, x.ndim - 1)))
    window, images = layer.window(x.shape[1:]), x if x.ndim == 4 else x[:, :, None]
    pads = window.pads[:2], window.pads[2:]
    sliding = (1, *window.size, 1), (1, *window.stride, 1), ((0, 0), *pads, (0, 0))
    match layer:
        case L.MaxPool():
            return lax.reduce_window(images, -jnp.inf, lax.max, *sliding)
        case L.AvgPool():
            return lax.reduce_window(images, 0.0, lax.add, *sliding) / layer.divisors(x.shape[1:])[..., None]
        case L.Conv2D():
            layout = "NHWC", "HWIO", "NHWC"
            return lax.conv_general_dilated(images, weights, window.stride, pads, dimension_numbers=layout) + bias
    # XLA's grouped convolution is many times slower on a CPU than this sum of shifted images.
    padded, (rows, columns), (down, across) = jnp.pad(images, sliding[2]), node.spec.output[:2], window.stride
    return bias + sum(
        padded[:, r : r + (rows - 1) * down + 1 : down, c : c + (columns - 1) * across + 1 : across]
        * weights[r, c, :, 0]
        for r, c in np.ndindex(window.size)
    )
