from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import timlet
from timlet import TimletError
from timlet import layers as L
from timlet.codec.encoder import Encoder

COLOURS = np.uint8([[0, 0, 0], [0, 0, 128], [128, 128, 128]])


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("timlet.datasets.cache.folder", lambda: tmp_path / "cache")


def layout(seed, classes=3):
    """8 x 16 class numbers, in blocks of 4 x 4."""
    return np.random.default_rng(seed).integers(0, classes, (2, 4)).repeat(4, 0).repeat(4, 1).astype(np.uint8)


def with_palette(numbers, palette):
    image = Image.fromarray(numbers)
    image.putpalette(np.uint8(palette).tobytes())
    return image


FORMS = {
    "numbers": Image.fromarray,
    "levels": lambda numbers: Image.fromarray(np.uint8([0, 100, 255])[numbers]),
    "sixteen bits": lambda numbers: Image.fromarray(np.uint16([0, 7, 1000])[numbers]),
    "indices": lambda numbers: with_palette(numbers, COLOURS),
    "grey palette": lambda numbers: with_palette(2 - numbers, [[255] * 3, [100] * 3, [0] * 3]),
    "colours": lambda numbers: Image.fromarray(np.uint8([[0, 0, 0], [128, 128, 128], [0, 0, 128]])[numbers]),
    "transparent": lambda numbers: Image.fromarray(np.uint8([[9, 9, 9, 0], [9, 9, 9, 255], [0, 9, 0, 255]])[numbers]),
}


def save(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_pairs(count, form="numbers", images="data/images/{}.bmp", masks="data/masks/{}.png", classes=3):
    for seed in range(count):
        save(Image.fromarray(np.uint8(255 * np.eye(3))[layout(seed, classes)]), images.format(f"p{seed:02}"))
        save(FORMS[form](layout(seed, classes)), masks.format(f"p{seed:02}"))


def segmenter(shape=(4, 8, 3), *front):
    return timlet.Network([*front, L.Conv2D(3, 1), L.SoftmaxCost()], shape)


def labels_of(network, split="train", **options):
    return np.asarray(Encoder(network.codec, timlet.datasets.load("data", **options)).cut(split).y)


def trained(network, **options):
    timlet.Trainer(network, timlet.Adam(0.2), 8).fit(timlet.datasets.load("data", **options), epochs=10, progress=False)
    network.save("model")
    return network


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_mask_trains_alike_and_comes_back_as_it_was(form, command):
    write_pairs(20, form)
    trained(segmenter())
    assert timlet.evaluate("model", "data")[1].accuracy == 1
    assert "Wrote 20 masks" in command("predict model data/images --out predicted").err
    mode = {"colours": "RGB", "transparent": "RGB", "grey palette": "L"}.get(form)
    for seed in range(20):
        with Image.open(f"predicted/p{seed:02}.png") as ours:
            theirs = FORMS[form](layout(seed))
            expected = np.asarray(theirs.convert(mode) if mode else theirs)
            expected = expected * (layout(seed) > 0)[..., None] if form == "transparent" else expected
            assert np.array_equal(ours, expected)


@pytest.mark.parametrize(
    ("images", "masks", "split"),
    [
        ("data/Images/a/{}.BMP", "data/Annotations/a/{}_Mask.PNG", "train"),
        ("data/test/images/{}.png", "data/test/labels/{}.png", "test"),
        ("data/images/val/{}.png", "data/masks/val/{}.png", "validation"),
        ("data/train_images/{}.png", "data/train_masks/{}.tif", "train"),
    ],
)
def test_the_usual_layouts(images, masks, split):
    write_pairs(1, images=images.replace("test", "train"), masks=masks.replace("test", "train"))
    write_pairs(3, images=images, masks=masks)
    assert np.array_equal(labels_of(segmenter((8, 16, 3)), split), [layout(seed) for seed in range(3)])


def test_masks_are_fitted_as_their_images_are_and_then_to_the_output():
    write_pairs(1)
    assert np.array_equal(labels_of(segmenter((8, 8, 3), L.MaxPool(2)), resize="crop")[0], layout(0)[::2, 4:12:2])
    assert np.array_equal(labels_of(segmenter((16, 16, 3)), resize="pad")[0], np.pad(layout(0), [(4, 4), (0, 0)]))


@pytest.mark.parametrize(
    ("resize", "shape", "columns"), [("pad", (16, 16, 3), slice(None)), ("crop", (8, 8, 3), slice(4, 12))]
)
def test_a_predicted_mask_lies_on_its_image(resize, shape, columns, command):
    write_pairs(20)
    trained(segmenter(shape), resize=resize)
    command("predict model data/images/p01.bmp --out one.png")
    with Image.open("one.png") as mask:
        assert (mask.size, np.asarray(mask)[:, columns].tolist()) == ((16, 8), layout(1)[:, columns].tolist())


def test_a_lone_sigmoid_takes_black_and_white(command):
    write_pairs(20, classes=2)
    for seed in range(20):
        Image.fromarray(layout(seed, 2).astype(bool)).save(f"data/masks/p{seed:02}.png")
    trained(timlet.Network([L.Conv2D(1, 1), L.SigmoidCost()], (8, 16, 3)))
    command("predict model data --out predicted")
    with Image.open("predicted/images/p03.png") as mask:
        assert np.array_equal(mask.convert("L"), 255 * layout(3, 2))
    assert not Path("predicted/masks").exists()


def test_predict_prints_a_line_for_an_image_and_replaces_only_its_own_masks(command):
    write_pairs(20)
    trained(segmenter())
    shares = sorted((-(layout(1) == n).mean(), n) for n in np.unique(layout(1)))
    line = "  ".join(["data/images/p01.bmp", *(f"{n}: {-share:.1%}" for share, n in shares)])
    assert command("predict model data/images/p01.bmp").out.replace("\\", "/") == line + "\n"
    for _ in range(2):
        command("predict model data/images/p01.bmp data/images/p01.bmp --out twice")
    assert sorted(path.name for path in Path("twice").iterdir()) == ["p01-2.png", "p01.png"]
    truth = Path("data/masks/p00.png").read_bytes()
    assert "p00.png" in command("predict model data/images --out data/masks", 2).err
    assert Path("data/masks/p00.png").read_bytes() == truth
    assert "name a folder" in command("predict model data/images --out one.png", 2).err
    assert "Wrote 32 predictions" in command("predict model data/images/p01.bmp --out pixels.csv").err


@pytest.mark.parametrize(
    ("name", "mask", "message"),
    [
        ("other.png", layout(0), "p00.bmp: it has no mask of its name"),
        ("p00.jpg", layout(0), "p00.jpg: a mask can't be a JPEG"),
        ("p00.png", layout(0).T, "p00.png: it has 16x8 pixels, but its image has 8x16"),
        ("p00.png", np.dstack([layout(0) * 0, layout(0) * 127]), "both black and transparent"),
    ],
)
def test_a_mask_that_cant_be_trusted_is_named(name, mask, message):
    write_pairs(1)
    Path("data/masks/p00.png").unlink()
    save(Image.fromarray(mask), f"data/masks/{name}")
    with pytest.raises(TimletError, match=message):
        labels_of(segmenter())


def test_a_classifier_is_not_trained_on_masks():
    write_pairs(2)
    with pytest.raises(TimletError, match=r"masks are for a network that gives \[height, width, classes\]"):
        labels_of(timlet.Network([L.Dense(2), L.SoftmaxCost()], (8, 16, 3)))
