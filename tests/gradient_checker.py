"""One check for every layer: its backward pass against central differences of its own forward pass."""

import numpy as np

import timlet
from timlet import layers as L

SAMPLES = 3


def check_gradients(layer, input_shape):
    random = np.random.default_rng(0)
    is_cost = isinstance(layer, L.CostLayer)
    # A dense layer and a cost on top give the layer a gradient that differs at every output.
    network = timlet.Network([layer] if is_cost else [layer, L.Dense(3), L.SoftmaxCost()], input_shape, scaling=None)
    name = network.nodes[0].name
    own = {key: values for key, values in network.parameters.items() if key.startswith(f"{name}/")}
    for values in own.values():
        values[...] = random.normal(0, 0.5, values.shape)

    # Inputs lie on a grid that avoids 0, and a nudge is shorter than its spacing, so none crosses a kink.
    count = SAMPLES * int(np.prod(input_shape))
    spacing = 4 / count
    x = ((random.permutation(count) - count // 2 + 0.5) * spacing).astype(np.float32).reshape(SAMPLES, *input_shape)
    labels = random.integers(network.output_shape[-1], size=(SAMPLES, *network.output_shape[:-1]))
    trainer = timlet.Trainer(network, timlet.SGD(0.0), SAMPLES)
    trainer.step(x, labels)
    trace = trainer.snapshot().arrays

    alone = timlet.Network([layer], input_shape, scaling=None)
    for key, values in own.items():
        alone.parameters[key][...] = values

    def objective():
        if is_cost:
            return alone.evaluate(x, labels).cost
        return np.sum(alone.predict(x) * trace[f"{name}/gradient"].astype(np.float64))

    for values, claimed in [(x, "input/gradient"), *((alone.parameters[key], f"{key}_gradient") for key in own)]:
        measured = _central_differences(objective, values, nudge=0.4 * spacing if values is x else 0.01)
        assert np.abs(measured).max() > 0
        np.testing.assert_allclose(trace[claimed], measured, atol=2e-3 * np.abs(measured).max(), err_msg=claimed)


def _central_differences(objective, values, nudge):
    slopes = np.empty(values.shape)
    for index in np.ndindex(values.shape):
        centre = values[index]
        values[index] = centre + nudge
        high, above = float(values[index]), objective()
        values[index] = centre - nudge
        slopes[index] = (above - objective()) / (high - float(values[index]))
        values[index] = centre
    return slopes
