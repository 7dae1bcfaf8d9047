import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import xxhash

import timlet
from tests.support import AVX2, assert_same_end, newest, python, start_python, wait_for_checkpoints, x86_only
from timlet import Augment, TimletError
from timlet import layers as L
from timlet.codec.codec import Codec
from timlet.datasets.augment import background
from timlet.datasets.loader import Loader, Seal
from timlet.kernels.runtime.buffers import buffer

SIGNAL = np.random.default_rng(0).normal(size=(50, 6)).astype(np.float32)
SOUND = SIGNAL[:, :1]
FOUR_LANES = AVX2 | {"NUMBA_CPU_FEATURES": "+fma"}


def augmented(augment, signal=SIGNAL, count=1000, position=0, noise=None, rate=1000, mean=0.0):
    batch = np.repeat(signal[None], count, 0)
    seal = Seal(batch, pytest.fail, np.float32)
    list(seal.taking())
    codec = Codec({"x": timlet.Input(signal.shape, scaling=timlet.Scaling(mean), sample_rate=rate)}, {})
    into = buffer(*batch.shape)
    Loader({"x": seal}, codec, augment, 0, noise)(np.arange(count), {"x": into}, 0, position)
    return into


def write_sound(path, values, rate=1000):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, values, rate, "FLOAT")


def test_gain_is_one_factor_about_the_mean_and_even_in_decibels():
    factors = (augmented(Augment(gain=12), SIGNAL + 100, mean=100.0) - 100).std(1) / SIGNAL.std(0)
    np.testing.assert_allclose(factors, factors[:, :1].repeat(6, 1), rtol=1e-4)
    counts, _ = np.histogram(20 * np.log10(factors[:, 0]), 4, (-12.01, 12.01))
    assert (counts.sum(), counts.min() > 200) == (1000, True)


@pytest.mark.parametrize("degrees", [20, 180])
def test_rotation_turns_all_triples_alike_by_up_to_the_angle_about_any_axis(degrees):
    after, before = augmented(Augment(rotation=degrees)).reshape(1000, -1, 3), SIGNAL.reshape(-1, 3)
    turns = np.linalg.pinv(before) @ after
    np.testing.assert_allclose(before @ turns, after, atol=1e-5)
    np.testing.assert_allclose(turns @ turns.transpose(0, 2, 1), np.tile(np.eye(3), (1000, 1, 1)), atol=1e-5)
    angles = np.degrees(np.arccos((turns.trace(0, 1, 2) - 1) / 2))
    assert angles.min() < degrees / 4 < 0.97 * degrees < angles.max() < degrees + 0.01
    axes = (turns - turns.transpose(0, 2, 1))[:, [1, 2, 0], [2, 0, 1]]
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    np.testing.assert_allclose(axes.T @ axes / 1000, np.eye(3) / 3, atol=0.04)
    assert np.abs(axes.mean(0)).max() < 0.06


@pytest.mark.parametrize("shape", [(5, 2), (10,)])
def test_a_signal_is_cropped_and_then_shifted_by_up_to_its_whole_length(shape):
    signal, most = np.arange(1, 11, dtype=np.float32).reshape(shape[0], -1), shape[0]

    def moved(values, by, mode):
        return np.pad(values, [(most, most), (0, 0)], mode)[by : by + most]

    ways = itertools.product(range(2 * most + 1), repeat=2)
    possible = {moved(moved(signal, crop, "constant"), shift, "edge").tobytes() for crop, shift in ways}
    found = augmented(Augment(crop=most, shift=most), signal.reshape(shape), 8000)
    assert {each.tobytes() for each in found} == possible


def test_background_is_an_excerpt_from_anywhere_at_a_ratio_in_the_range():
    noise = np.random.default_rng(1).normal(size=70).astype(np.float32)
    write_sound("noise/a.wav", noise[:30])
    write_sound("noise/street/B.WAV", noise[30:])
    Path("noise/README.md").write_text("no sound")
    added = (augmented(Augment(snr=(10, 20)), SOUND, 2000, noise="noise") - SOUND)[..., 0]
    added = added[added.any(1)]
    assert 1520 < len(added) < 1680
    decibels = 10 * np.log10(np.square(SOUND).mean() / np.square(added).mean(1))
    np.testing.assert_allclose([decibels.min(), decibels.mean(), decibels.max()], [10, 15, 20], atol=0.2)
    excerpts = np.array([np.roll(noise, -start)[:50] for start in range(70)])
    likeness = (added / np.linalg.norm(added, axis=1)[:, None]) @ (excerpts.T / np.linalg.norm(excerpts, axis=1))
    assert (likeness.max(1).min() > 0.9999, len(set(likeness.argmax(1)))) == (True, 70)


def test_silence_in_the_noise_or_in_the_sample_adds_nothing():
    write_sound("noise.wav", np.float32([0] * 500 + [1]))
    assert np.isfinite(augmented(None, SOUND, noise="noise.wav")).all()
    assert not augmented(None, SOUND * 0, noise="noise.wav").any()


def test_too_much_background_is_taken_from_every_file(monkeypatch):
    monkeypatch.setattr(background, "MOST_VALUES", 30)
    write_sound("noise/a.wav", np.full(100, 0.5))
    write_sound("noise/b.wav", np.full(200, 0.25))
    assert background.read_background("noise", 1000, 3, 1).ravel().tolist() == [0.5] * 10 + [0.25] * 20 + [0.5] * 2


@pytest.mark.parametrize(
    ("augment", "options", "message"),
    [
        (Augment(rotation=5), {"signal": SIGNAL[:, :4]}, "rotation is for signals whose channels are x, y and z"),
        (Augment(rotation=5), {"signal": np.zeros((4, 4, 3))}, "rotation is for signals"),
        (Augment(snr=(0, 5)), {}, "say where that is: background"),
        (None, {"noise": "absent"}, "absent: there is no such file or folder"),
        (None, {"noise": "empty"}, "empty: it holds no sound files"),
        (None, {"noise": "silent.wav"}, "the background noise is silent"),
        (None, {"noise": "silent.wav", "rate": None}, "give the network its sample_rate"),
    ],
)
def test_what_doesnt_suit_is_refused(augment, options, message):
    Path("empty").mkdir()
    write_sound("silent.wav", np.zeros(9))
    with pytest.raises(TimletError, match=message):
        augmented(augment, **options)


def digest_of_augmented_features():
    write_sound("noise.wav", SIGNAL.ravel())
    everything = {"augment": Augment(shift=9, gain=6, rotation=10), "noise": "noise.wav"}
    x = augmented(count=37, **everything)
    assert augmented(count=30, position=7, **everything).tobytes() == x[7:].tobytes()
    network = timlet.Network([L.MFCC(20, 7, 6, 4)], SIGNAL.shape, sample_rate=1000)
    return xxhash.xxh3_64_hexdigest(network.predict(x))


@x86_only
def test_the_same_bits_at_another_vector_width_and_thread_count():
    script = "from tests.datasets.test_signal_augmentation import digest_of_augmented_features as f; print(f())"
    timlet.set_threads(3)
    assert python("-c", script, **FOUR_LANES)[0].strip() == digest_of_augmented_features()


RECIPE = """
[network]
input_shape = [400]
sample_rate = 2000
[data]
source = "clips.npz"
background = "noise"
[training]
batch_size = 8
epochs = 100
optimizer = "adam"
augment = { shift = 40, gain = 6, noise = 0.01, snr = [0, 20] }
[[layer]]
type = "log_mel"
frame = 64
bands = 8
[[layer]]
type = "spec_augment"
time = 2
frequency = 2
[[layer]]
type = "dense"
units = 2
[[layer]]
type = "softmax_cost"
"""


def test_a_killed_run_resumes_to_the_same_bytes_and_only_with_the_same_background(command):
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    np.savez("clips.npz", x=np.sin(np.outer(1 + y, np.arange(400))) + rng.normal(size=(60, 400)), y=y)
    write_sound("noise/hum.wav", rng.normal(size=3000), 4000)
    Path("r.toml").write_text(RECIPE)
    command("train r.toml --out whole")
    process = start_python("-m", "timlet", "train", "r.toml", "--out", "killed", "--save-every", 5)
    wait_for_checkpoints(process, "killed", 2)
    process.kill()
    process.communicate()
    assert newest("killed").name < newest("whole").name
    assert "noise" not in (newest("killed") / "level1.toml").read_text().replace("noise = 0.01", "")
    shutil.move("noise", "moved")
    assert "say where it is now with --background" in command("resume killed", 2).err
    write_sound("other.wav", rng.normal(size=3000), 4000)
    assert "the training data is not the same" in command("resume killed --background other.wav", 2).err
    assert "The resume is exact" in command("resume killed --background moved").err
    assert_same_end("whole", "killed")
    assert np.size(timlet.load("whole").scaling.std) == 1
