"""Sound files, and the windows that are cut from them."""

import tracemalloc
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile

import timlet
from tests.support import assert_same_end, python, start_python, wait_for_checkpoints
from timlet import datasets
from timlet import layers as L
from timlet.datasets.recordings import sounds
from timlet.datasets.recordings.sound_files import SoundFile
from timlet.errors import TimletError
from timlet.support import mapped_files
from timlet.trainer.feed import Feed

RECIPE = """
[network]
input_shape = [400, 1]
[training]
batch_size = 8
epochs = 40
augment = { noise = 0.1, shift = 20 }
[[layer]]
type = "conv1d"
filters = 2
kernel = 9
[[layer]]
type = "global_max_pool"
[[layer]]
type = "softmax_cost"
"""


def tone(hertz, seconds, rate=8000):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def write_sound(path, values, rate=8000, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, values, rate, **options)


def write_speakers(seconds=0.1):
    for number, speaker in enumerate(["ann", "bob"]):
        for label, hertz in ("low", 200), ("high", 2000):
            for take in range(3):
                write_sound(f"clips/{label}_{speaker}_{take}.wav", tone(hertz + 30 * number + 7 * take, seconds))


def network(shape=(400, 1), **options):
    return timlet.Network([L.Flatten(), L.Dense(2), L.SoftmaxCost()], shape, **options)


def windows(source, shape=(400, 1), sample_rate=8000, **options):
    return np.asarray(
        network(shape, sample_rate=sample_rate).codec.samples(datasets.load_samples(source, **options))["input"]
    )


def test_whole_numbers_become_shares_of_full_scale():
    values = np.random.default_rng(0).integers(-(2**15), 2**15, (1000, 2), np.int16)
    with wave.open("a.wav", "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(values.astype("<i2").tobytes())
    assert np.array_equal(windows("a.wav", (400, 2), hop=300), [values[n : n + 400] / 2**15 for n in (0, 300, 600)])
    assert np.array_equal(windows("a.wav", (1000,))[0], values.mean(axis=1) / 2**15)
    with pytest.raises(TimletError, match=r"a\.wav: it has 2 channels, but the network takes 3"):
        windows("a.wav", (400, 3))


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "error"),
    [
        ("a.wav", "PCM_U8", 8000, 0.01),
        ("a.WAV", "PCM_24", 44100, 1e-3),
        ("a.wav", "FLOAT", 4000, 1e-3),
        ("a.wav", "ULAW", 8000, 0.02),
        ("a.flac", "PCM_16", 48000, 1e-3),
        ("a.aiff", "PCM_32", 11025, 1e-3),
        ("a.ogg", "VORBIS", 22050, 0.05),
        ("a.mp3", "MPEG_LAYER_III", 16000, 0.05),
    ],
)
def test_any_encoding_and_rate_gives_the_same_sound(name, subtype, rate, error):
    too_high = tone(6000, 1, rate) / 2 if rate > 40000 else 0  # it must not come back as 2,000 Hz
    write_sound(name, tone(440, 1, rate) + too_high, rate, subtype=subtype)
    found = windows(name, (8000,))
    assert np.abs(found[0] - tone(440, 1))[500:-500].max() < error


def test_a_short_clip_lies_in_the_middle_of_silence(caplog):
    write_sound("a.wav", values := tone(440, 0.0125).astype(np.float32), subtype="FLOAT")
    assert np.array_equal(windows("a.wav").ravel(), np.pad(values, 150))
    assert "padded 1 recording to a window of 400 steps; the shortest, a.wav, has 100" in caplog.text


@pytest.mark.parametrize("ending", ["wav", "aiff", "au", "w64", "mp3", "flac", "ogg"])
def test_a_truncated_file_is_named(ending, caplog):
    write_sound(path := Path(f"a.{ending}"), np.random.default_rng(0).uniform(-0.5, 0.5, 16000))
    whole, content = windows(path), path.read_bytes()
    assert "cut short" not in caplog.text
    path.write_bytes(content[: len(content) // 2])
    if ending in ("flac", "ogg"):
        with pytest.raises(TimletError, match=rf"a\.{ending}: it is cut short"):
            windows(path)
    else:
        half = windows(path)
        assert 15 < len(half) <= 20
        assert np.allclose(half, whole[: len(half)], atol=1e-6)
        assert f"a.{ending}: it is cut short, so only its first" in caplog.text
    for length in 0, 20:
        path.write_bytes(content[:length])
        with pytest.raises(TimletError, match=rf"a\.{ending}: it "):
            windows(path)


def test_a_network_that_knows_no_rate_says_which_it_gets(caplog):
    write_sound("a.wav", tone(440, 0.1, 4000), 4000)
    assert len(windows("a.wav", sample_rate=None)) == 1
    assert "the network has no sample_rate, so it gets this sound at 4,000 Hz" in caplog.text


def test_sound_that_the_network_can_not_take():
    write_sound("a.wav", np.full(500, np.nan), subtype="FLOAT")
    with pytest.raises(TimletError, match=r"a\.wav: it holds values that are not finite"):
        windows("a.wav")
    with pytest.raises(TimletError, match="start with a layer such as mfcc"):
        windows("a.wav", (49, 10, 1))


def test_validation_is_by_speaker_and_the_rate_is_learned(command):
    write_speakers()
    write_sound("clips/low_ann_9.wav", tone(200, 0.1, 16000), 16000)
    Path("r.toml").write_text(RECIPE)
    notes = command("train r.toml --data clips --names {label}_{group}_*.wav --epochs 1 --out run").err
    assert "by group (1 of 2)" in notes
    assert "resampling 1 file to 8,000 Hz" in notes
    assert timlet.load("run").settings.sample_rate == 8000
    assert "of the validation split" in command("eval run --data clips").out
    write_sound("meeting.flac", tone(200, 0.16, 44100), 44100)
    lines = command("predict run meeting.flac").out.splitlines()
    assert [line.split()[:3] for line in lines] == [[f"meeting.flac[{n}]", f"{n / 20:.3f}", "s"] for n in range(3)]


def test_splits_in_folders_and_in_lists():
    for number, name in enumerate(["no/a", "no/b", "no/c", "yes/a", "yes/b", "yes/c", "_background_noise_/hum"]):
        write_sound(f"listed/{name}.wav", tone(100 + number, 0.05))
    Path("listed/validation_list.txt").write_text("no/b.wav\nyes/b.wav\n")
    Path("listed/testing_list.txt").write_text("yes/c.wav\n")
    for name in "training/no.1", "training/no.2", "training/yes.1", "testing/yes.2", "testing/yes.3", "testing/no.3":
        write_sound(f"folders/{name}.wav", tone(100, 0.05))
    for source, labels in ("listed", [[0, 0, 1], [0, 1], [1]]), ("folders", [[0, 0, 1], [0, 1, 1]]):
        data = datasets.load(source)
        assert (data.classes, [split.y.tolist() for split in data.splits.values()]) == (("no", "yes"), labels)


def test_much_sound_stays_on_the_disk(monkeypatch, array_cache):
    rng = np.random.default_rng(0)
    for name in "a/1", "a/2", "b/1", "b/2":
        write_sound(f"long/{name}.wav", rng.integers(-9999, 9999, 2_000_000, np.int16))
    in_memory = Feed(datasets.load("long"), network((4000, 1)))
    for module in sounds, mapped_files:
        monkeypatch.setattr(module, "BYTES_IN_MEMORY", 1 << 20)
    tracemalloc.start()
    on_disk = Feed(datasets.load("long"), network((4000, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # of 32 MB as float32
    assert (on_disk.digest, len(list(array_cache.iterdir()))) == (in_memory.digest, 1)


def test_a_killed_run_resumes_to_the_same_bytes():
    write_speakers(seconds=0.5)
    Path("r.toml").write_text(RECIPE)
    train = ["-m", "timlet", "train", "r.toml", "--data", "clips", "--names", "{label}_{group}_*", "--hop", "100"]
    process = start_python(*train, "--out", "killed", "--save-every", "7")
    wait_for_checkpoints(process, Path("killed"), 2)
    process.kill()
    process.communicate()
    assert "Resuming from" in python("-m", "timlet", "resume", "killed", "--save-every", "9999")[1]
    timlet.train("r.toml", datasets.DataSettings("clips", names="{label}_{group}_*", hop=100), "whole", progress=False)
    assert_same_end(Path("killed"), Path("whole"))


@pytest.mark.parametrize("riff_size", [0, 36])
def test_a_file_whose_recorder_never_wrote_its_sizes_is_read_to_its_end(riff_size):
    soundfile.write("whole.wav", tone(440, 0.5), 8000)
    content = bytearray(Path("whole.wav").read_bytes())
    content[4:8], content[40:44] = riff_size.to_bytes(4, "little"), bytes(4)
    Path("open.wav").write_bytes(content)
    assert np.array_equal(SoundFile.open("open.wav").read(8000), SoundFile.open("whole.wav").read(8000))
