"""The feature layers against librosa, and an epoch of a DS-CNN from sound files against one from features.

python -m benchmarks.features [--threads N] [--clips N]
"""

import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from tabulate import tabulate

import timlet
from benchmarks import turns
from timlet import layers as L

RECIPE = Path(__file__).parents[1] / "examples" / "ds_cnn.toml"


def against_librosa(rounds):
    """librosa gets a whole batch of float32, and its mel bands are made beforehand."""
    import librosa

    rows = []
    for rate, frame in ((8000, 256), (16000, 512)):
        x = np.random.default_rng(0).normal(size=(64, rate)).astype(np.float32)
        mel = librosa.filters.mel(sr=rate, n_fft=frame, n_mels=40, htk=True, norm=None)
        stft = partial(librosa.stft, x, n_fft=frame, hop_length=160, center=False)

        def log_mel(mel=mel, stft=stft):
            return np.log(mel @ np.abs(stft()) ** 2 + 1e-6)

        for layer, theirs in [
            (L.Spectrum(frame, 160), lambda stft=stft: np.abs(stft())),
            (L.LogMel(frame, 160), log_mel),
            (L.MFCC(frame, 160), lambda log_mel=log_mel: librosa.feature.mfcc(S=log_mel(), n_mfcc=13)),
        ]:
            ours = partial(timlet.Network([layer], (rate,), sample_rate=rate).predict, x)
            difference = np.abs(ours()[..., 0] - theirs().transpose(0, 2, 1)).max()
            ms = turns.milliseconds({"timlet": ours, "librosa": theirs}, rounds)
            rows.append((f"{layer.type}, {rate} Hz", *ms.values(), ms["librosa"] / ms["timlet"], f"{difference:.1e}"))
    headers = ["64 clips of 1 s", "timlet, ms", "librosa, ms", "times as fast", "largest difference"]
    print(tabulate(rows, headers, floatfmt=".2f", disable_numparse=[4]))


def epoch_from_files(clips, rounds, clock):
    """Each fit's first epoch is left out, with the reading before it."""
    recipe, random = tomllib.loads(RECIPE.read_text()), np.random.default_rng(0)
    front, masks, body = L.MFCC(256, 160, 40, 10), L.SpecAugment(8, 2, 2), [*map(L.Layer.from_table, recipe["layer"])]
    x, y = random.normal(0, 0.1, (clips, 8000, 1)).astype(np.float32), np.arange(clips) % 12
    ready = timlet.Network([front], (8000, 1), sample_rate=8000).predict(x)

    def epoch(layers, shape, *data, augment=None):
        def measure():
            ends, trainer = [], timlet.Trainer(timlet.Network(layers, shape), timlet.Adam(), 100, augment=augment)
            trainer.fit(*data, epochs=3, progress=False, callbacks=[lambda _: ends.append(clock())])
            return (ends[-1] - ends[0]) / 2

        return measure

    with tempfile.TemporaryDirectory() as folder:
        for number, (clip, label) in enumerate(zip(x, y, strict=True)):
            soundfile.write(f"{folder}/{label}_{number}.wav", clip, 8000)
        files = timlet.datasets.load(folder, names="{label}_*.wav", hold_out=0)
        augment = timlet.Augment(shift=800, gain=20, noise=0.02)
        epochs = {
            "from ready features": epoch(body, ready.shape[1:], ready, y),
            "from sound files": epoch([front, body], (8000, 1), files),
            "from sound files, augmented": epoch([front, masks, body], (8000, 1), files, augment=augment),
        }
        seconds = turns.medians(epochs, rounds)
    rows = [(name, each, each / seconds["from ready features"]) for name, each in seconds.items()]
    print(tabulate(rows, [f"an epoch of {clips:,} clips", "seconds", "multiple"], floatfmt=".3f"))


def main():
    parser = turns.parser(__doc__)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--clips", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for the epochs, on a busy machine, with one thread")
    a = parser.parse_args()
    turns.keep_freed_memory()
    timlet.set_threads(1)  # librosa's transform has one
    against_librosa(a.rounds)
    print()
    timlet.set_threads(a.threads)
    epoch_from_files(a.clips, a.rounds, time.process_time if a.cpu_time else time.perf_counter)


if __name__ == "__main__":
    main()
