from pathlib import Path

import numpy as np

import timlet
from timlet import layers as L
from timlet.trainer.feed import Feed


def dense_network(input_shape, outputs, cost=None, **options):
    return timlet.Network([L.Dense(outputs), cost or L.SoftmaxCost()], input_shape, **options)


def trained(data, outputs, cost=None, input_shape=None, epochs=1, **options):
    network = dense_network(input_shape or data.input_shape, outputs, cost, **options)
    timlet.Trainer(network, timlet.Adam(0.05), 16).fit(data, epochs=epochs, progress=False)
    return network


def whole(source, input_shape, outputs, **options):
    """All the training samples and labels, as a new network takes them."""
    feed = Feed(timlet.datasets.load(source, hold_out=0, **options), dense_network(input_shape, outputs))
    return tuple(map(np.asarray, feed.train.values()))


def write_recipe(outputs, cost="softmax_cost", more="", path="r.toml"):
    training = '[training]\nbatch_size = 32\nepochs = 20\noptimizer = { type = "adam", learning_rate = 0.02 }\n'
    layers = ['type = "dense"\nunits = 16', 'type = "relu"', f'type = "dense"\nunits = {outputs}', f'type = "{cost}"']
    Path(path).write_text(training + more + "".join(f"\n[[layer]]\n{layer}\n" for layer in layers))
