"""Padding affects no result; embeddings; and predicting step by step."""

import numpy as np
import pytest

import timlet
from timlet import TimletError
from timlet import layers as L

BODIES = {
    "lstm": [L.LSTM(7, True, True), L.Dropout(0.2), L.GRU(5)],
    "mean": [L.Conv1D(6, 3, padding="same"), L.ReLU(), L.Residual(L.Conv1D(6, 5, padding="same")), L.GlobalAvgPool()],
    "attention": [L.Conv1D(4, 1), L.TransformerEncoder(4, 2), L.Attention(1, causal=True), L.GlobalAvgPool()],
    "max": [L.RNN(19, True, holds_output=True), L.LayerNorm(), L.Rescale(offset=-5), L.GlobalMaxPool()],
}


def padded(length, value=-1.0, lengths=(1, 4, 6, 3, 5, 2)):
    rng, x = np.random.default_rng(0), np.full((len(lengths), length, 3), value, np.float32)
    for sequence, count in zip(x, lengths, strict=True):
        sequence[:count] = rng.normal(40, 9, (count, 3))
    return x


def classifier(body, x, value=-1.0):
    return timlet.Network([L.Masking(value), body, L.Dense(2), L.SoftmaxCost()], x.shape[1:])


@pytest.mark.parametrize("body", BODIES)
def test_training_is_the_same_with_any_amount_and_value_of_padding(body):
    results = []
    for length, value in ((6, -1.0), (17, 1e30)):
        network = classifier(BODIES[body], x := padded(length, value), value)
        timlet.Trainer(network, timlet.SGD(0.1), 3).fit(x, np.arange(6) % 2, epochs=3)
        results.append((network.scaling, network.predict(x), *network.parameters.values()))
    (scaling, *short), (other_scaling, *long) = results
    real = x[x[..., 0] != value]
    np.testing.assert_allclose([scaling.mean, scaling.std], [real.mean(0), real.std(0)], rtol=1e-5)
    assert scaling == other_scaling
    for ours, theirs in zip(short, long, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("body", BODIES)
def test_a_padded_sequence_gives_what_it_gives_alone(body):
    x = padded(1000, lengths=(4, 0, 9))  # so many values are read where they lie
    layers = [BODIES[body], L.Dense(2), L.SoftmaxCost()]
    settings = {"scaling": timlet.Scaling(40.0, 9.0)}
    found = timlet.Network([L.Masking(-1), layers], (1000, 3), **settings).predict(x)
    np.testing.assert_allclose(found[:1], timlet.Network(layers, (4, 3), **settings).predict(x[:1, :4]), atol=1e-6)
    assert found[1].tolist() == [0.5, 0.5]  # nothing but padding


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([L.MaxPool(2)], "can't leave out the padding that masking1 marks"),
        ([L.Conv1D(2, 3)], "loses track of the padding"),
        ([L.BatchNorm(), L.GlobalAvgPool()], "statistics of batch_norm1 would count the padding"),
    ],
)
def test_what_padding_would_sway_is_refused_unless_the_mask_is_ended(layers, message):
    def step(*start):
        network = timlet.Network([*start, *layers, L.MeanSquaredError()], (6, 3))
        return timlet.Trainer(network, timlet.SGD(0.1), 6).step(padded(6), np.zeros((6, *network.output_shape)))

    with pytest.raises(TimletError, match=message):
        step(L.Masking(-1))
    assert step(L.Masking(-1), L.Unmask()) > 0


def test_a_cost_that_would_count_padding_is_refused():
    network = timlet.Network([L.Masking(-1), L.Conv1D(2, 1), L.SigmoidCost()], (6, 3))
    with pytest.raises(TimletError, match="would count the padding that masking1 marks"):
        timlet.Trainer(network, timlet.SGD(0.1), 6).step(padded(6), np.zeros((6, 6, 2)))


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(
    "cost",
    [
        L.SoftmaxCost(),
        L.SoftmaxCost(class_weights="balanced"),
        L.MeanSquaredError(),
        L.Huber(),
        L.MeanSquaredError("input", threshold="none"),  # so that all samples train
    ],
)
def test_a_cost_at_every_step_leaves_out_the_labels_of_padding(cost, shards):
    results = []
    for length, filler in ((6, 0), (17, 2)):
        x = padded(length)
        labels = (x > 40).sum(-1) % 3 if cost.type == "softmax_cost" else x[..., ::-1] / 4
        labels[x[..., 0] == -1] = filler
        labels = None if getattr(cost, "target", "") == "input" else labels
        for epochs in (2, 3):  # the second is a resume
            network = timlet.Network([L.Masking(-1), L.GRU(4, True), L.Conv1D(3, 1), cost], x.shape[1:])
            trainer = timlet.Trainer(network, timlet.SGD(0.1), 4, f"run{length}", shards=shards)
            last = trainer.fit(x, labels, epochs=epochs).history[-1]
        scores = network.evaluate(x, labels)
        figures = [last.train_cost, scores.cost, scores.accuracy or scores.mean_absolute_error, scores.samples]
        results.append(np.concatenate([figures, *(values.ravel() for values in network.parameters.values())]))
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("class_weights", [None, (1, 2, 5)])
def test_shards_weigh_several_heads_by_their_real_steps(class_weights):
    x, results = padded(9), []
    labels = {"tags": (x > 40).sum(-1) % 3, "kind": np.arange(6) % 2}
    for shards in (1, 3):
        layers = [L.Masking(-1), L.GRU(4, True, name="body")]
        layers += [L.Conv1D(3, 1), L.SoftmaxCost(class_weights=class_weights, name="tags")]
        layers += [L.GlobalAvgPool(inputs=["body"]), L.Dense(2), L.SoftmaxCost(name="kind")]
        network = timlet.Network(layers, (9, 3), scaling=timlet.Scaling(40.0, 9.0))
        cost = timlet.Trainer(network, timlet.SGD(0.5), 6, shards=shards).step(x, labels)
        results.append(np.concatenate([[cost], *(values.ravel() for values in network.parameters.values())]))
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-6)


def test_labels_are_not_counted_where_their_padding_is_not_known_yet():
    layers = [L.ReLU(name="early"), L.Masking(), L.Conv1D(2, 1), L.SoftmaxCost(class_weights="balanced")]
    with pytest.raises(TimletError, match="only found after early; put the masking layer first"):
        timlet.Trainer(timlet.Network(layers, (6, 3)), timlet.SGD(0.1), 3).fit(
            padded(6), np.eye(6, dtype=int), epochs=1
        )


@pytest.mark.parametrize("change", [{"noise": 0.1}, {"gain": 3}, {"mixup": 0.2}])
def test_augmentation_may_not_make_real_steps_of_padding(change):
    x, augment = padded(6), timlet.Augment(**change)
    with pytest.raises(TimletError, match="it would change the padding of input"):
        timlet.Trainer(classifier(L.GRU(2), x), timlet.SGD(0.1), 3, augment=augment).fit(x, np.arange(6) % 2, epochs=1)


def test_a_padded_sample_costs_what_it_costs_alone():
    def cost(x, *start):
        settings = {"scaling": timlet.Scaling(40.0, 9.0), "target_scaling": timlet.Scaling(30.0, 5.0)}
        network = timlet.Network([*start, L.GRU(3, True), L.MeanSquaredError()], x.shape[1:], **settings)
        return timlet.Trainer(network, timlet.SGD(0.1), 1).step(x, x), network.parameters["gru1/bias"]

    x = padded(9, lengths=(4,))
    for ours, alone in zip(cost(x, L.Masking(-1)), cost(x[:, :4]), strict=True):
        np.testing.assert_allclose(ours, alone, rtol=1e-5)


def tagger():
    layers = [L.Embedding(9, 5, mask_zero=True), L.LSTM(6, True), L.GRU(4, True, reset_after=False), L.Conv1D(3, 1)]
    return timlet.Network([layers, L.SoftmaxCost(ignore_label=2)], (7,))


def test_an_embedding_takes_ids_and_names_one_that_it_lacks(tmp_path):
    network = timlet.load(tagger().save(tmp_path / "net"))
    assert (network.inputs["input"].dtype, network.scaling) == ("int32", "none")
    for wrong, dtype in ((9, np.int32), (-1, np.int64)):
        (x := np.ones((3, 7), dtype))[1, 4] = wrong
        with pytest.raises(
            TimletError, match=rf"sample 1 holds {wrong} at \[4\], but the embedding's ids go from 0 to 8"
        ):
            network.predict(x)
        with pytest.raises(TimletError, match="ids go from 0 to 8"):
            timlet.Trainer(network, timlet.SGD(0.1), 3).fit(x, np.zeros((3, 7), int), epochs=1)


def test_a_stream_gives_what_predict_gives_at_each_step():
    network, x = tagger(), np.random.default_rng(0).integers(9, size=(3, 7))
    stream = timlet.Stream(network, samples=3)
    for _ in range(2):
        assert np.stack([stream.predict(step) for step in x.T], 1).tobytes() == network.predict(x).tobytes()
        stream.reset()


def test_a_stream_can_start_one_of_its_sequences_anew():
    x = padded(6, lengths=(6, 6))
    network = timlet.Network([L.GRU(5), L.Dense(2), L.MeanSquaredError()], (6, 3), scaling=timlet.Scaling(40.0, 9.0))
    stream = timlet.Stream(network, 2)
    stream.predict(x[:, 0])
    stream.reset([1])
    last = [stream.predict(x[:, t]) for t in range(6)][-1]
    assert (last == network.predict(x)).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    "layers", [[L.LSTM(2, bidirectional=True)], [L.Conv1D(2, 3), L.GRU(2)], [L.GRU(2, True), L.Dense(2)]]
)
def test_a_stream_refuses_a_layer_that_needs_other_steps(layers):
    with pytest.raises(TimletError, match="can't go step by step"):
        timlet.Stream(timlet.Network(layers, (6, 3)))
