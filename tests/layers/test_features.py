from fractions import Fraction

import numpy as np
import pytest

import timlet
from timlet import TimletError
from timlet import layers as L
from timlet.dumps.evidence import followed_arrays
from timlet.support.trigonometry import cosine_of_turns, sine_of_turns


def sound(samples, length, channels=1, seed=0):
    """Tones in noise, of several loudnesses."""
    rng = np.random.default_rng(seed)
    tones = np.sin(rng.uniform(0.05, 3, (samples, 1, channels)) * np.arange(length)[:, None])
    return ((tones + 0.3 * rng.normal(size=tones.shape)) * rng.uniform(0.01, 1, (samples, 1, 1))).astype(np.float32)


def features(layer, x, rate=None):
    return timlet.Network([layer], x.shape[1:], sample_rate=rate).predict(x)


@pytest.fixture(scope="module")
def librosa():
    return pytest.importorskip("librosa", reason="librosa is not installed; `make peers` installs it")


def power_by_librosa(librosa, x, layer):
    """As (samples, channels, bins, frames). librosa centres a short window in the transform's length."""
    before = (layer.points - layer.frame) // 2
    padded = np.pad(x.astype(float), [(0, 0), (before, layer.points - layer.frame - before), (0, 0)])
    settings = {"n_fft": layer.points, "win_length": layer.frame, "hop_length": layer.hop, "center": False}
    return np.abs(librosa.stft(padded.transpose(0, 2, 1), **settings)) ** 2


@pytest.mark.parametrize(
    ("frame", "hop", "length", "channels", "rate", "edges"),
    [(256, 160, 4000, 1, 8000, {}), (400, 160, 2001, 2, 16000, {"low": 20, "high": 7600}), (51, 7, 130, 3, 26, {})],
)
def test_the_features_agree_with_librosa(librosa, frame, hop, length, channels, rate, edges):
    x, bands = sound(5, length, channels), min(40, frame // 5)
    power = power_by_librosa(librosa, x, spectrum := L.Spectrum(frame, hop))
    limits = {"fmin": edges.get("low", 0), "fmax": edges.get("high")}
    mel = librosa.filters.mel(sr=rate, n_fft=spectrum.points, n_mels=bands, htk=True, norm=None, **limits)
    log_mel = np.log(mel @ power + 1e-6)
    for layer, expected in [
        (spectrum, np.sqrt(power)),
        (L.Spectrum(frame, hop, log=True, floor=0.01), np.log(power + 0.01)),
        (L.LogMel(frame, hop, bands, **edges), log_mel),
        (L.MFCC(frame, hop, bands, 9, **edges), librosa.feature.mfcc(S=log_mel, n_mfcc=9)),
    ]:
        np.testing.assert_allclose(features(layer, x, rate), expected.transpose(0, 3, 2, 1), atol=1e-4, rtol=0)


def fma(a, b, c):
    """Rounded once. Rounding to float64 first could move a result across a tie."""
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    near = np.float32(float(exact))
    around = near, np.nextafter(near, np.float32(np.inf)), np.nextafter(near, np.float32(-np.inf))
    return min(around, key=lambda value: abs(Fraction(float(value)) - exact))


def ln(x):
    f32 = np.float32
    n = (int(x.view(np.int32)) - 0x3F3504F3) >> 23
    m = np.int32(int(x.view(np.int32)) - (n << 23)).view(f32)
    s, series = (m - f32(1)) / (m + f32(1)), f32(0)
    for odd in (9, 7, 5, 3):
        series = fma(series, s * s, f32(2 / odd))
    return fma(f32(n), f32(0.693145751953125), fma(f32(n), f32(1.4286068203094173e-06), fma(series, s * s * s, s + s)))


def documented_features(bank, frame):
    """One frame, operation for operation as docs/reference/features.md lists them."""
    zero, half, pairs = np.float32(0), np.float32(0.5), len(bank.order)

    def rotate(re, im, k):
        return fma(bank.cos[k], re, bank.sin[k] * im), fma(bank.cos[k], im, -bank.sin[k] * re)

    def mix(table, values):
        totals = [zero] * len(table.weights)
        for row, span in enumerate(table.spans):
            for k in range(*span):
                totals[row] = fma(table.weights[row, k], values[k], totals[row])
        return totals

    z = np.zeros((pairs, 2), np.float32)
    for n, value in enumerate(frame):
        z[bank.order[n // 2], n % 2] = value * bank.window[n]
    for size in (1 << stage for stage in range(pairs.bit_length() - 1)):
        for i in (i for i in range(pairs) if not i & size):
            t = np.array(rotate(*z[i + size], i % size * pairs // size))
            z[i], z[i + size] = z[i] + t, z[i] - t
    values = []
    for k in range(pairs + 1):
        (ar, ai), (br, bi) = z[k % pairs], z[-k % pairs]
        tr, ti = rotate(ai + bi, br - ar, k)
        re, im = (ar + br + tr) * half, (ai - bi + ti) * half
        values.append(fma(re, re, im * im))
    values = mix(bank.mel, values) if bank.mel else values
    values = [ln(value + np.float32(bank.floor)) if bank.floor else np.sqrt(value) for value in values]
    return mix(bank.dct, values) if bank.dct else values


@pytest.mark.parametrize("layer", [L.Spectrum(4, 9), L.Spectrum(27, 9), L.MFCC(50, 30, 8, 5)])
def test_the_documented_scalar_arithmetic_gives_the_same_bits(layer):
    x = sound(2, 90, 2)
    network = timlet.Network([layer], x.shape[1:], sample_rate=8000)
    ((name, bank),) = network.storage.filterbanks.items()
    mean, variance = network.parameters[f"{name}/mean"], network.parameters[f"{name}/variance"]
    mean[...], variance[...] = sound(2, *mean.shape, seed=1) ** 2
    y, scale = network.predict(x), np.float32(1) / np.sqrt(variance + np.float32(2**-10))
    for sample, frame, channel in np.ndindex(2, y.shape[1], 2):
        unscaled = documented_features(bank, x[sample, frame * layer.hop :][: layer.frame, channel])
        assert y[sample, frame, :, channel].tolist() == ((unscaled - mean[:, channel]) * scale[:, channel]).tolist()


def test_the_sines_and_cosines_of_the_tables_are_right_and_exact_at_right_angles():
    steps = np.arange(-30, 60)
    np.testing.assert_allclose(cosine_of_turns(steps, 27), np.cos(2 * np.pi * steps / 27), atol=1e-14)
    np.testing.assert_allclose(sine_of_turns(steps, 27), np.sin(2 * np.pi * steps / 27), atol=1e-14)
    assert cosine_of_turns(range(4), 4).tolist() == [1, 0, -1, 0]


def classifier(*front, **settings):
    return timlet.Network(
        [*front, L.Conv2D(4, 3), L.GlobalAvgPool(), L.Dense(2), L.SoftmaxCost()], (600, 1), **settings
    )


@pytest.mark.parametrize("layer", [L.Spectrum(32), L.LogMel(64, bands=8), L.MFCC(64, bands=8, coefficients=5)])
@pytest.mark.parametrize("scaling", ["standardize", None])
def test_features_are_standardised_after_a_few_steps_whatever_the_units(layer, scaling):
    x, network = sound(64, 600) * 3000, classifier(layer, scaling=scaling)
    timlet.Trainer(network, timlet.Adam(), 32).fit(x, np.arange(64) % 2, epochs=1, progress=False)
    (y,) = network.feature_maps(x, network.nodes[0].name).values()
    assert np.abs(y.mean((0, 1))).max() < 0.15
    assert np.abs(y.std((0, 1)) - 1).max() < 0.3


def test_the_statistics_are_not_taken_for_weights_that_move_too_fast():
    network = classifier(L.LogMel(64, bands=8))
    assert followed_arrays(network.snapshot().records) == ["conv1/weights", "dense1/weights"]


def test_features_are_in_the_dump_the_checkpoint_and_the_onnx_file():
    onnxruntime = pytest.importorskip("onnxruntime")
    x = sound(9, 600)
    network = classifier(L.MFCC(50, 20, 8, 5), L.SpecAugment(3, 1), sample_rate=4000)
    trainer = timlet.Trainer(network, timlet.Adam(), 9)
    trainer.step(x, np.arange(9) % 2)
    arrays = trainer.snapshot().arrays
    assert (arrays["mfcc1/features"] == features(L.MFCC(50, 20, 8, 5), x, 4000)).all()
    assert np.abs(arrays["input/gradient"]).max() > 0
    assert (timlet.load(network.save("saved")).predict(x) == network.predict(x)).all()
    timlet.export(network, "model.onnx")
    (theirs,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": x})
    np.testing.assert_allclose(theirs, network.predict(x), atol=1e-5)


@pytest.mark.parametrize("layer", [L.Spectrum(20, 7), L.LogMel(32, 9, 5), L.MFCC(32, 9, 5, 3)])
@pytest.mark.parametrize("shape", [(100,), (100, 3)])
def test_onnx_runtime_gives_the_same_features(layer, shape):
    onnxruntime = pytest.importorskip("onnxruntime")
    x, network = sound(4, *shape).reshape(4, *shape), timlet.Network([layer], shape, sample_rate=100)
    timlet.export(network, "model.onnx")
    (theirs,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": x})
    np.testing.assert_allclose(theirs, network.predict(x), atol=1e-4)


@pytest.mark.parametrize(
    ("front", "shape"),
    [
        ([L.MFCC(32, 9, 5, 3, low=20, floor=0.01)], (100, 1)),
        ([L.Spectrum(20, 7)], (100,)),
        ([L.Conv1D(2, 3), L.LogMel(32, 9, 5)], (100, 3)),
    ],
)
def test_an_onnx_file_with_features_imports_again(front, shape):
    x, body = 9 * sound(8, *shape).reshape(8, *shape), [L.Conv2D(2, 2), L.Dense(2), L.SoftmaxCost()]
    network = timlet.Network([front, body], shape, sample_rate=300)
    timlet.Trainer(network, timlet.Adam(), 4).fit(x, np.arange(8) % 2, epochs=2, progress=False)
    timlet.export(network, "model.onnx")
    again = timlet.import_model("model.onnx")
    np.testing.assert_allclose(again.predict(x), network.predict(x), atol=1e-6)
    assert again.parameters.keys() == network.parameters.keys()
    for name, values in network.parameters.items():
        np.testing.assert_allclose(again.parameters[name].ravel(), values.ravel(), rtol=1e-6)


def test_a_sample_rate_that_is_learned_later_retunes_the_compiled_passes():
    x, layer = sound(2, 300), L.LogMel(64, bands=6)
    network = timlet.Network([layer], (300, 1))
    assert (network.predict(x) == features(layer, x, 16000)).all()
    network.adopt(timlet.Network([layer], (300, 1), sample_rate=2000).settings)
    assert (network.predict(x) == features(layer, x, 2000)).all()
    assert (network.predict(x) != features(layer, x, 16000)).any()


def test_spec_augment_zeroes_one_stripe_each_way_of_every_width_and_only_in_training():
    network = timlet.Network([L.SpecAugment(4, 2), L.Dense(2), L.SoftmaxCost()], (12, 6, 2), scaling=None)
    x, trainer = np.ones((200, 12, 6, 2)), timlet.Trainer(network, timlet.SGD(0.0), 200)
    trainer.step(x, np.zeros(200, int))
    is_masked = trainer.snapshot().arrays["spec_augment1/feature_map"] == 0
    frames, bins = is_masked.all((2, 3)), is_masked.all((1, 3))
    assert (is_masked == (frames[:, :, None] | bins[:, None, :])[..., None]).all()
    for stripes, widest in ((frames, 4), (bins, 2)):
        assert set(stripes.sum(1)) == set(range(widest + 1))
        assert np.abs(np.diff(stripes.astype(int), prepend=0, append=0)).sum(1).max() == 2
        assert stripes.any(0).all()
    assert network.feature_maps(x, "spec_augment1")["spec_augment1"].all()


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (L.Spectrum(64), (1, 800), r"a frame of 64 samples is longer than its input .*\[length, channels\]"),
        (L.Spectrum(8), (20, 20, 1), "takes a signal"),
        (L.MFCC(64, bands=10), (800,), "10 bands have only as many coefficients, not 13"),
        (L.LogMel(64, high=5000), (800,), "log_mel1: high is 5000 Hz, but a sample rate of 8000 holds only up to 4000"),
        (L.LogMel(64, low=4000), (800,), "low is 4000 Hz, but must be below high"),
        (L.SpecAugment(), (9, 9, 1), "it masks nothing"),
        (L.SpecAugment(frequency=9), (20, 9, 1), "could mask all the bins"),
    ],
)
def test_settings_that_make_no_sense_are_refused(layer, shape, message):
    with pytest.raises(TimletError, match=message):
        timlet.Network([layer], shape, sample_rate=8000)


@pytest.mark.parametrize("options", [{"shards": 2}, {"frozen": ["log_mel1"]}, {"batch_size": 1}])
def test_the_statistics_are_counted_in_shards_and_left_alone_where_frozen_or_of_one_value(options):
    layers = [L.LogMel(600 if "batch_size" in options else 64, bands=8), L.Dense(2), L.SoftmaxCost()]
    network = timlet.Network(layers, (600, 1))
    timlet.Trainer(network, timlet.Adam(), **{"batch_size": 4} | options).fit(sound(12, 600), [0, 1] * 6, epochs=1)
    batches, mean = network.parameters["log_mel1/batches"].item(), network.parameters["log_mel1/mean"]
    assert (batches, mean.any()) == ((3, True) if "shards" in options else (0, False))
