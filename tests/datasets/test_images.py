import os
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import timlet
from tests.datasets.support import dense_network, trained, whole, write_recipe
from tests.support import native, native_pattern, needs_posix
from timlet import TimletError, datasets
from timlet.codec.encoding import ImageForm
from timlet.datasets.images import decoding

COLOURS = {"blue": (0, 0, 250), "green": (0, 250, 0), "red": (250, 0, 0)}
SHAPE = (4, 6, 3)


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return str(path)


def write_classes(folder, names=COLOURS, count=8):
    for name in names:
        for n in range(count):
            ending = ["png", "JPG", "Bmp", "webp"][n % 4]
            save(f"{folder}/{name}/{n}.{ending}", Image.new("RGB", (9 + n, 20 - n), COLOURS[name]))


def decoded(image, name="a.png", size=(2, 2), mode="RGB", resize="stretch", **options):
    return decoding.decode(save(name, image, **options), ImageForm(*size, mode, resize))


def palette(transparent):
    image = Image.new("P", (3, 3), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    image.info |= {"transparency": 1} if transparent else {}
    return image


@pytest.mark.parametrize(
    ("image", "name", "mode", "pixel"),
    [
        (Image.new("L", (3, 5), 77), "a.png", "RGB", [77, 77, 77]),
        (Image.new("1", (3, 5), 1), "a.png", "L", [255]),
        (Image.new("RGB", (3, 5), (255, 0, 0)), "a.ppm", "L", [76]),
        (palette(transparent=False), "a.gif", "RGB", [10, 20, 30]),
        (palette(transparent=True), "a.png", "RGB", [255, 255, 255]),
        (Image.new("RGBA", (3, 5), (0, 0, 200, 51)), "a.png", "RGB", [204, 204, 244]),
        (Image.new("RGBA", (2, 2), (0, 0, 200, 51)), "a.png", "RGBA", [0, 0, 200, 51]),
        (Image.new("LA", (3, 5), (0, 0)), "a.png", "L", [255]),
        (Image.new("CMYK", (3, 5), (255, 0, 255, 0)), "a.tif", "RGB", [0, 255, 0]),
        (Image.new("CMYK", (8, 8), (255, 0, 255, 0)), "a.jpg", "RGB", [0, 255, 0]),
        (Image.new("I;16", (3, 5), 257 * 100), "a.png", "L", [100]),
        (Image.new("I", (3, 5), 257 * 100), "a.pgm", "RGB", [100, 100, 100]),
        (Image.new("I;16B", (3, 5), 65535), "a.tiff", "L", [255]),
    ],
)
def test_each_colour_mode(image, name, mode, pixel):
    assert decoded(image, name, mode=mode).tolist() == [[pixel] * 2] * 2


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_the_exif_orientation_is_applied(orientation, turns, name):
    stored, exif = np.arange(6, dtype=np.uint8).reshape(2, 3), Image.Exif()
    exif[0x0112] = orientation
    upright = np.rot90(stored, turns)
    assert np.array_equal(decoded(Image.fromarray(stored), name, upright.shape, "L", exif=exif)[..., 0], upright)


def test_the_ways_to_resize():
    stripes = Image.fromarray(np.array([[10, 10, 90, 90, 10, 10]] * 2, np.uint8))
    assert decoded(stripes, mode="L", resize="crop")[..., 0].tolist() == [[90, 90]] * 2
    assert decoded(stripes, size=(4, 6), mode="L", resize="pad")[:, 2, 0].tolist() == [0, 90, 90, 0]
    assert decoded(stripes, size=(4, 6), mode="L")[:, 2, 0].tolist() == [90] * 4


def test_litter_is_not_data_and_other_files_are_counted(capsys):
    write_classes("zip/set")
    for litter in ("zip/__MACOSX/set/red/._0.png", "zip/set/.ipynb_checkpoints/0.png", "zip/set/red/Thumbs.db",
                   "zip/set/red/._0.png", "zip/set/red/notes.txt"):  # fmt: skip
        Path(litter).parent.mkdir(parents=True, exist_ok=True)
        Path(litter).write_text("x")
    x, y = whole("zip", SHAPE, 3)
    assert (x.shape, x.dtype, y.tolist()) == ((24, *SHAPE), np.uint8, [0] * 8 + [1] * 8 + [2] * 8)
    assert np.abs(x - np.array(list(COLOURS.values()))[y, None, None]).max() <= 3
    assert capsys.readouterr().err == native(
        "zip/set: left out 1 file of no known image format, such as zip/set/red/notes.txt\n"
    )


def test_classes_match_by_name_across_splits(command):
    write_classes("set/Train")
    write_classes("set/valid", ["red"], 2)
    write_classes("set/test", ["green", "red"], 3)
    write_recipe(3, more="[network]\ninput_shape = [4, 6, 3]\n")
    assert "test accuracy 1.0000" in command("train r.toml --data set --resize crop").out
    assert timlet.load("runs/r").settings.encoding.image == ImageForm(4, 6, "RGB", "crop")
    assert timlet.evaluate("runs/r", "set/test")[1].confusion == [[0, 0, 0], [0, 3, 0], [0, 0, 3]]
    assert timlet.evaluate("runs/r", "set/valid")[1].confusion == [[0, 0, 0], [0, 0, 0], [0, 0, 2]]
    lines = command("predict runs/r set/test/green/0.png set/valid").out.splitlines()
    assert [line.replace(os.sep, "/").split()[:2] for line in lines] == [
        ["set/test/green/0.png", "green"], ["set/valid/red/0.png", "red"], ["set/valid/red/1.JPG", "red"],
    ]  # fmt: skip
    Path("set/test/red").rename("set/test/rose")
    assert (
        native("set/test/rose/0.png has the label 'rose', but the classes are")
        in command("train r.toml --data set --out b", 2).err
    )


def test_a_class_may_be_called_train():
    for name in ("bus", "train", "10", "9"):
        save(f"set/{name}/0.png", Image.new("L", (2, 2)))
    assert datasets.load("set").classes == ("9", "10", "bus", "train")


def test_images_are_decoded_once_until_one_changes(monkeypatch, array_cache):
    write_classes("set")
    calls, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    first = whole("set", SHAPE, 3)[0]
    assert np.array_equal(whole("set", SHAPE, 3)[0], first)
    assert len(calls) == 24
    save("set/blue/2.Bmp", Image.new("RGB", (11, 18), (1, 2, 3)))  # the same size in bytes
    assert whole("set", SHAPE, 3)[0][2, 0, 0].tolist() == [1, 2, 3]
    (kept,) = array_cache.iterdir()
    kept.write_bytes(kept.read_bytes()[:-5])
    assert np.array_equal(whole("set", SHAPE, 3)[0][3:], first[3:])


def claiming_huge(content):
    header = b"IHDR" + struct.pack(">II", 90_000, 90_000) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("0.png", lambda content: content[:-30], "the image is damaged"),
        ("1.JPG", lambda content: content[:-12], "the image is damaged"),
        ("0.png", lambda _: b"", "it is damaged, or not an image"),
        ("0.png", claiming_huge, "it claims more than the limit"),
    ],
)
def test_a_damaged_image_is_named_and_nothing_is_cached(name, damage, message, array_cache):
    write_classes("set")
    path = Path("set/red", name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(TimletError, match=f"^{re.escape(str(path))}: {message}"):
        whole("set", SHAPE, 3)
    assert not list(array_cache.glob("*"))


def test_a_list_of_paths_and_labels():
    write_classes("set", ["blue", "red"], 1)
    Path("set/red/0.png").rename("set/red/my photo.png")
    plain = "blue/0.png 7\nred/my photo.png 3\n"
    for text in (
        plain,
        "file;label\n" + plain.replace("g ", "g;"),
        '\ufeff\r\nblue\\0.png\t7\r\n\r\n"red/my photo.png",3',
    ):
        Path("set/list.txt").write_bytes(text.encode())
        x, y = whole("set/list.txt", SHAPE, 2)
        assert (x[:, 0, 0].tolist(), y.tolist()) == ([[0, 0, 250], [250, 0, 0]], [1, 0])
    Path("set/list.txt").write_text("blue/0.png sky blue\nred/1.png brick\n")
    with pytest.raises(TimletError, match=native_pattern(r"set/list\.txt: line 2: there is no file set/red/1\.png")):
        datasets.load("set/list.txt")


def test_a_table_that_names_images_is_still_a_table():
    for text in ("file,size,label\na.png,1,x\nb.png,2,y\n", "1,x,a.png\n2,y,b.png\n"):
        Path("t.csv").write_text(text)
        assert len(datasets.load("t.csv", label=1).train.x.columns) == 3


def test_folders_that_are_no_data_set():
    Path("set/a").mkdir(parents=True)
    with pytest.raises(TimletError, match="set: no data here"):
        datasets.load("set")
    write_classes("set")
    with pytest.raises(TimletError, match="the images have no labels"):
        trained(datasets.load("set/red"), 3, input_shape=SHAPE)
    with pytest.raises(TimletError, match="can't be fitted to the input_shape 4x6x7"):
        whole("set", (4, 6, 7), 3)


@needs_posix("symbolic links")
def test_a_link_that_leads_in_a_circle():
    write_classes("set")
    Path("set/a").mkdir()
    Path("set/a/again").symlink_to("..")
    with pytest.raises(TimletError, match="does a link lead in a circle"):
        datasets.load("set")


def test_a_network_without_class_names_takes_folders_in_order(capsys):
    write_classes("set")
    network = dense_network((1, 1, 3), 3)
    network.parameters["dense1/weights"][...] = np.eye(3)[::-1].reshape(network.parameters["dense1/weights"].shape)
    assert timlet.evaluate(network, "set")[1].accuracy == 1
    assert "taken to be, in order: blue, green, red" in capsys.readouterr().err


@pytest.mark.parametrize("pattern", ["seg_{0}/seg_{0}", "{}2017", "Colours {} set"])
def test_splits_may_share_other_words(pattern):
    write_classes(f"d/{pattern.format('train')}", count=3)
    write_classes(f"d/{pattern.format('test')}", count=1)
    data = datasets.load("d")
    assert (set(data.classes), len(data.train), len(data.test)) == (set(COLOURS), 3 * len(COLOURS), len(COLOURS))


def test_classes_may_have_the_words_for_splits_in_their_names():
    for name in ("bullet train", "test tube"):
        save(f"d/{name}/images/a.png", Image.new("L", (2, 2)))
    assert datasets.load("d").classes == ("bullet train", "test tube")


def test_a_list_finds_its_images_in_the_folder_for_its_split():
    for folder, shade in (("test_images", 9), ("train_images", 200)):
        for name in "ab":
            save(f"d/{folder}/{name}.png", Image.new("L", (2, 2), shade))
    Path("d/train.csv").write_text("id,label\na.png,1\nb.png,0\n")
    x, y = whole("d", [2, 2, 1], 2)
    assert (np.unique(x).tolist(), y.tolist()) == ([200], [1, 0])


def test_options_for_other_kinds_of_data_are_named(capsys):
    for name in "ab":
        Path("set", name).mkdir(parents=True)
        Image.new("L", (2, 2)).save(f"set/{name}/0.png")
    timlet.datasets.load("set", label="species", header=False, resize="pad")
    assert capsys.readouterr().err.endswith("set: these options don't apply to such data: header, label\n")


@pytest.mark.parametrize("brightest", [1, 255])
def test_images_for_a_network_that_knows_only_small_values_get_a_note(brightest, capsys):
    x = np.linspace(0, brightest, 64).reshape(4, 16)
    network = trained(datasets.Dataset((x, [0, 0, 1, 1])), 2)
    Image.new("L", (4, 4)).save("small.png")
    Image.new("L", (6, 5)).save("large.png")
    timlet.predict(network, "small.png")
    assert ("pixels run from 0 to 255" in capsys.readouterr().err) == (brightest == 1)
    with pytest.raises(TimletError, match=r"large\.png: at 5x6 pixels"):
        timlet.predict(network, "large.png")
