import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import xxhash

import timlet
from tests.support import AVX2, DIGITS_RECIPE, assert_same_end, newest, python, x86_only
from timlet import TimletError
from timlet import layers as L
from timlet.codec.codec import Codec
from timlet.datasets import Augment, Dataset
from timlet.datasets.loader import Loader, Seal
from timlet.kernels.runtime.buffers import buffer
from timlet.trainer.feed import Feed

IMAGE = np.arange(1, 5 * 7 * 3 + 1, dtype=np.uint8).reshape(5, 7, 3)
EVERYTHING = "augment = { crop = 1, flip = true, shift = 1, cutout = 2, noise = 0.1 }"


def augmented(augment, image=IMAGE, count=1000, epoch=0, position=0, seed=0, mean=0.0, std=1.0):
    batch = np.repeat(image[None], count, 0)
    seal = Seal(batch, pytest.fail, np.float32)
    list(seal.taking())
    codec = Codec({"x": timlet.Input(image.shape, scaling=timlet.Scaling(mean, std))}, {})
    into = buffer(*batch.shape)
    Loader({"x": seal}, codec, augment, seed)(np.arange(len(batch)), {"x": into}, epoch, position)
    return into


def windows(image, most, mode):
    padded, (height, width) = np.pad(image, [(most, most), (most, most), (0, 0)], mode), image.shape[:2]
    return [padded[i : i + height, j : j + width] for i, j in itertools.product(range(2 * most + 1), repeat=2)]


def counts_of(images):
    return Counter(np.float32(image).tobytes() for image in images)


@pytest.mark.parametrize(
    ("augment", "possible"),
    [
        (Augment(crop=2), windows(IMAGE, 2, "constant")),
        (Augment(shift=1), windows(IMAGE, 1, "edge")),
        (Augment(flip=True), [IMAGE, IMAGE[:, ::-1]]),
    ],
)
def test_each_outcome_is_equally_likely(augment, possible):
    counts = counts_of(augmented(augment, count=400 * len(possible)))
    assert counts.keys() == counts_of(possible).keys()
    assert 320 < min(counts.values()) <= max(counts.values()) < 480


def test_the_changes_combine_in_order():
    flipped = [image for cropped in windows(IMAGE, 1, "constant") for image in (cropped, cropped[:, ::-1])]
    possible = [shifted for image in flipped for shifted in windows(image, 1, "edge")]
    assert counts_of(augmented(Augment(1, True, 1), count=4000)).keys() == counts_of(possible).keys()


def test_cutout_sets_a_square_to_the_mean():
    possible = []
    for row, column in np.ndindex(5, 7):
        possible.append(image := np.float32(IMAGE))
        image[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = [-1, -2, -3]
    assert counts_of(augmented(Augment(cutout=3), mean=(-1, -2, -3))).keys() == counts_of(possible).keys()


def test_noise_follows_each_channels_spread():
    noise = (augmented(Augment(noise=0.5), count=4000, std=(1, 10, 100)) - IMAGE) / [0.5, 5, 50]
    assert np.abs(noise.mean((0, 1, 2))).max() < 0.01
    assert np.abs(noise.std((0, 1, 2)) - 1).max() < 0.01
    assert np.abs(np.corrcoef(noise.reshape(4000, -1).T) - np.eye(IMAGE.size)).max() < 0.08


def test_a_signal_moves_only_along_its_length():
    possible = windows(IMAGE[:, :1], 2, "edge")
    assert counts_of(augmented(Augment(shift=2), IMAGE[:, 0])).keys() == counts_of(possible).keys()


def test_it_depends_on_seed_epoch_and_position_alone():
    augment = Augment(1, True, 1, 2, 0.1)
    timlet.set_threads(1)
    expected = augmented(augment, count=300, epoch=2)
    timlet.set_threads(3)
    assert augmented(augment, count=200, epoch=2, position=100).tobytes() == expected[100:].tobytes()
    for other in (augmented(augment, count=300, epoch=3), augmented(augment, count=300, epoch=2, seed=1)):
        assert not (other == expected).all((1, 2, 3)).any()


def digest_of_a_batch():
    return xxhash.xxh3_64_hexdigest(augmented(Augment(1, True, 1, 2, 0.1), std=3.0))


@x86_only
def test_the_same_bits_at_another_vector_width():
    script = "from tests.datasets.test_augmentation import digest_of_a_batch as digest; print(digest())"
    assert python("-c", script, **AVX2)[0].strip() == digest_of_a_batch()


@pytest.mark.parametrize(("cost", "padding"), [(L.SoftmaxCost(ignore_label=-7), -7), (L.MeanSquaredError(), None)])
def test_masks_move_with_their_images(cost, padding):
    x = np.random.default_rng(0).integers(1, 4, (40, 5, 7, 1))
    network = timlet.Network([L.Conv2D(4 if padding else 1, 1), cost], (5, 7, 1))
    images = buffer(40, *network.input_shape)
    target = network.codec.head.target
    masks = buffer(40, *target.label_shape, dtype=target.label_dtype)
    into = dict(zip([*network.inputs, *network.heads], (images, masks), strict=True))
    Feed(Dataset((x, x)), network, augment=Augment(2, True, 1)).load(0, 0, 40, into)
    masks = masks.reshape(images.shape)
    assert (images == 0).any()
    assert np.array_equal(masks[images > 0], images[images > 0])
    assert set(masks[images == 0]) == ({padding} if padding else {1, 2, 3})


@pytest.mark.parametrize(
    ("augment", "shape", "message"),
    [
        (Augment(shift=1), (9,), "only noise suits it"),
        (Augment(flip=True), (9, 2), "no left and right"),
        (Augment(crop=32), (8, 8, 1), "more than the input 8x8x1 has"),
    ],
)
def test_what_doesnt_suit_the_input_is_refused(augment, shape, message):
    with pytest.raises(TimletError, match=message):
        augmented(augment, np.zeros(shape))


def test_an_augmented_run_resumes_exactly_and_validates_on_plain_samples(command):
    Path("r.toml").write_text(DIGITS_RECIPE.read_text().replace("[training]", f"[training]\n{EVERYTHING}"))
    command("train r.toml --epochs 2 --out whole --save-every 17 --keep-last all")
    command("resume whole/step-00000051 --out branch")
    assert_same_end("whole", "branch")
    history = timlet.Trainer.load("whole").history
    assert timlet.evaluate("whole", "digits", "validation")[1].cost == pytest.approx(history[-1].validation_cost)
    timlet.train(DIGITS_RECIPE, out="plain", epochs=2)
    assert (newest("plain") / "level2.bin").read_bytes() != (newest("whole") / "level2.bin").read_bytes()
