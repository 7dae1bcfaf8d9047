"""Sequence networks train to the same bytes at any thread count and vector width. `tests/ranks` has the ranks."""

import numpy as np

import timlet
from tests.kernels.widths import OTHER_WIDTHS, WIDEST_OTHER
from tests.support import python, x86_only
from timlet import layers as L
from timlet.support.arrays import digest_of

# Each is its layers, its input's shape and its batch size.
NETWORKS = [
    ([L.Masking(), L.LSTM(21, True, True), L.GRU(35, True), L.RNN(9, reverse=True)], (33, 5), 29),
    ([L.GRU(70, True, reset_after=False), L.LSTM(67)], (20, 3), 1),
    ([L.Embedding(900, 12, True), L.PositionEmbedding(), L.TransformerEncoder(12, 2), L.GlobalAvgPool()], (37,), 19),
    ([L.Masking(), L.Conv1D(18, 3, padding="same"), L.Attention(1, causal=True), L.GlobalMaxPool()], (53, 4), 6),
]


def digest_after_steps(layers, shape, samples, shards=1):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(samples, *shape)) if shape[1:] else rng.integers(1, 900, (samples, *shape))
    x[rng.random(x.shape[:2]) < 0.3] = 0
    network = timlet.Network([layers, L.Dense(3), L.SoftmaxCost()], shape)
    trainer = timlet.Trainer(network, timlet.Adam(0.01), samples, shards=shards)
    for _ in range(3):
        trainer.step(x, np.arange(samples) % 3)
    arrays = [*trainer.snapshot().arrays.values(), network.predict(x), network.predict(x[:1])]
    return digest_of([values.ravel() for values in arrays])


def digests():
    return [digest_after_steps(*network) for network in NETWORKS]


def test_the_thread_count_changes_no_bit():
    found = []
    for count in (1, 2, 5):
        timlet.set_threads(count)
        found.append(digests())
    assert found[0] == found[1] == found[2]


@x86_only
def test_the_vector_width_changes_no_bit():
    script = "from tests.kernels.test_sequence_bits import digests; print(*digests())"
    assert python("-c", script, **OTHER_WIDTHS[WIDEST_OTHER])[0].split() == digests()
