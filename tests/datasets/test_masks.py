from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

import timlet
from tests.support import assert_same_end, code_blocks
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
    (labels,) = Encoder(network.codec, timlet.datasets.load("data", **options)).labels(split).values()
    return np.asarray(labels)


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
        ("data/{}.png", "data/{}_mask.png", "train"),
        ("data/test/{}_sat.png", "data/test/{}_mask.png", "test"),
        ("data/Kit-SEG/imgs/img_{}.png", "data/Kit-SEG/ground_truth/mask_{}.png", "train"),
        ("data/val/{}.png", "data/val_labels/{}_L.png", "validation"),
        ("data/{}/image.png", "data/{}/label.png", "train"),
        ("data/photos/{}.bmp", "data/trimaps/{}.bmp.png", "train"),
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
        ("p00.jpg", layout(0), "p00.jpg: JPEG has blurred its labels"),
        ("p00.png", layout(0).T, "p00.png: it is 16x8 pixels and its image 8x16, so one of them is turned"),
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


PASCAL = np.zeros((256, 3), np.uint8)
PASCAL[[1, 2, 255]] = (128, 0, 0), (0, 128, 0), (224, 224, 192)
PAINTS = np.uint8([[0, 0, 0], [250, 10, 10], [10, 10, 250]])  # not in the order of their values
ALL = np.array([layout(seed) for seed in range(20)])


def write_masks(draw, name="data/masks/p{:02}.png", count=20):
    for seed in range(count):
        save(draw(layout(seed), seed), name.format(seed))


def network_for(classes, names=None, **cost):
    return timlet.Network([L.Conv2D(classes, 1), L.SoftmaxCost(**cost)], (8, 16, 3), classes=names)


def shuffled_palette(numbers, seed):
    """As an optimiser of PNG files leaves it."""
    order = np.random.default_rng(seed).permutation(3)
    return with_palette(order.argsort().astype(np.uint8)[numbers], PAINTS[order])


def test_palettes_that_differ_go_by_colour():
    write_pairs(20)
    write_masks(shuffled_palette)
    assert np.array_equal(PAINTS[[0, 2, 1]][labels_of(trained(network_for(3)))], PAINTS[ALL])


@pytest.mark.parametrize(
    "draw", [shuffled_palette, lambda n, _: Image.fromarray(PAINTS[n]), lambda n, _: Image.fromarray(n)]
)
def test_later_masks_match_however_they_were_saved(draw):
    write_pairs(20)
    write_masks(lambda numbers, _: with_palette(numbers, PAINTS))
    trained(network_for(3))
    write_masks(draw)
    assert np.array_equal(labels_of(timlet.load("model")), ALL)
    save(Image.new("RGB", (16, 8), (1, 2, 3)), "data/masks/p07.png")
    with pytest.raises(TimletError, match=r"p07\.png: it has the label #010203"):
        timlet.evaluate("model", "data")


@pytest.mark.parametrize(
    "draw", [Image.fromarray, lambda n: with_palette(n, PASCAL), lambda n: Image.fromarray(PASCAL[n])]
)
def test_pascal_voc_with_its_lists_and_its_void(draw):
    write_pairs(22, images="data/VOC/JPEGImages/{}.png", masks="data/VOC/SegmentationObject/{}.png")
    expected = ALL.copy()
    expected[:, 0] = 255
    write_masks(lambda _, seed: draw(expected[seed]), "data/VOC/SegmentationClass/p{:02}.png")
    (lists := Path("data/VOC/ImageSets/Segmentation")).mkdir(parents=True)
    (lists / "val.txt").write_bytes(b"p18\r\np19\r\n")
    with pytest.raises(TimletError, match=r"p00\.png: it has the label 255; .* ignore_label = 255"):
        trained(network_for(21))
    network = trained(network_for(21, ignore_label=255))
    assert np.array_equal(np.concatenate([labels_of(network), labels_of(network, "validation")]), expected)
    assert sum(each.count for each in timlet.evaluate("model", "data")[1].classes) == 2 * 7 * 16


def test_padding_is_ignored_where_it_can_be_and_white_never_is():
    write_pairs(1)
    network = timlet.Network([L.Conv2D(3, 1), L.SoftmaxCost(ignore_label=255)], (16, 16, 3))
    assert np.array_equal(labels_of(network, resize="pad")[0], np.pad(layout(0), [(4, 4), (0, 0)], constant_values=255))
    write_masks(lambda numbers, _: Image.fromarray(numbers > 0), count=1)
    with pytest.raises(TimletError, match="would leave one class"):
        trained(network_for(2, ignore_label=255))


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("size", [(4, 2), (48, 24), (16, 16)])
def test_a_mask_of_another_size_covers_its_image(size, resize):
    write_pairs(2)
    expected = labels_of(segmenter((8, 8, 3)), resize=resize)
    write_masks(lambda numbers, _: Image.fromarray(numbers).resize(size, Image.Resampling.NEAREST), count=2)
    assert np.array_equal(labels_of(segmenter((8, 8, 3)), resize=resize), expected)


@pytest.mark.parametrize("turns", [0, 1])
def test_a_mask_fits_a_photograph_that_exif_turns(turns):
    write_pairs(1, images="data/images/{}.png")
    (exif := Image.Exif())[274] = 6
    Image.new("RGB", (8, 16)).save("data/images/p00.png", exif=exif)
    save(Image.fromarray(np.rot90(layout(0), turns)), "data/masks/p00.png")
    assert np.array_equal(labels_of(network_for(3))[0], layout(0))


@pytest.mark.parametrize(("ending", "blur"), [("jpg", 0), ("png", 1)])
def test_black_and_white_survives_jpeg_and_soft_edges(ending, blur):
    write_pairs(6, masks="unused/{}.png")

    def draw(numbers, _):
        large = Image.fromarray(numbers > 0).resize((112, 56)).convert("RGB")
        return large.filter(ImageFilter.GaussianBlur(blur))

    write_masks(draw, "data/masks/p{:02}." + ending, 6)
    assert np.array_equal(labels_of(trained(network_for(2))), ALL[:6] > 0)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nsoil:0,0,0::\nweed 2:250,10,10::\ncrop:10,10,250::\n"),
        ("class_dict.csv", 'Classes\r\nname;r;g;b\r\n\r\nsoil;0;0;0\r\n"weed 2";250;10;10\r\ncrop;10;10;250\r\n;;;'),
        ("classes.csv", "id,b,g,r,name,note\n0,0.0,0,0,soil,\n1,10,10,250.0,weed 2,rare\n2,250,10,10,crop,\n"),
        ("label_colors.txt", "0 0 0\tsoil\n250 10 10\tweed 2\n10 10 250\tcrop\n"),
        ("_classes.csv", "Pixel Value, Class\n0, soil\n2, crop\n1, weed 2\n"),
        ("class_names.txt", "soil\nweed 2\ncrop\n"),
    ],
)
def test_a_list_names_the_classes(name, text):
    write_pairs(6)
    if "250" in text:
        write_masks(lambda numbers, _: Image.fromarray(PAINTS[numbers]), count=6)
    Path("data", name).write_bytes(text.encode("utf-8-sig"))
    network = trained(network_for(3))
    assert (network.classes, labels_of(network).tolist()) == (["soil", "weed 2", "crop"], ALL[:6].tolist())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,r,g,b\nsoil,n/a,0,0\nweed,1,1,1\ncrop,2,2,2", "line 2: expected a name with a colour"),
        ("value,name\n,soil\n1,weed\n2,crop", "the label 0, which the list of classes lacks"),
        ("weed\ncrop", "the list of classes has 2 labels"),
    ],
)
def test_a_list_that_would_shift_the_names_is_refused(text, message):
    write_pairs(6)
    Path("data/classes.txt").write_text(text)
    with pytest.raises(TimletError, match=message):
        trained(network_for(3))


def test_names_are_not_dealt_to_colours_by_chance():
    write_pairs(6, "colours")
    with pytest.raises(TimletError, match="nothing says which of the colours"):
        trained(network_for(3, ["soil", "weed", "crop"]))


def test_a_class_that_is_called_mask_stays_a_class():
    write_pairs(3, images="data/plain/{}.png", masks="data/with_mask/{}.png")
    assert timlet.datasets.load("data").classes == ("plain", "with_mask")


def test_a_stray_name_makes_no_masks():
    write_pairs(5, images="data/shots/{}.png", masks="unused/{}.png")
    Path("data/shots/p01.png").rename("data/shots/p00_target.png")
    assert len(timlet.datasets.load("data").train) == 5


def test_masks_in_python(capsys):
    write_pairs(20)
    network = trained(network_for(3))
    x, y = timlet.datasets.load("data").train
    assert network.evaluate(x[:5], y[:5]).accuracy == 1
    save(Image.fromarray(np.uint8(255 * np.eye(3))[layout(1)]).resize((48, 40), 0), "new-roads/large.png")
    Path("runs").mkdir()
    network.save("runs/recipe")
    exec(code_blocks("docs/reference/images.md", "python")[0], {})
    assert "(40, 48)" in capsys.readouterr().out
    with Image.open("predicted/large.png") as mask:
        assert np.array_equal(np.asarray(mask)[2::5, 1::3], layout(1))
    (of_array,) = timlet.segment(network, np.uint8(255 * np.eye(3))[layout(2)])
    assert np.array_equal(of_array.numbers, layout(2))


def test_a_run_on_masks_resumes_cross_validates_and_is_fine_tuned(command):
    write_pairs(20, "colours")
    layers = '[[layer]]\ntype = "conv2d"\nfilters = 3\nkernel = 1\n' * 2 + '[[layer]]\ntype = "softmax_cost"\n'
    Path("r.toml").write_text("[network]\ninput_shape = [8, 16, 3]\n[training]\naugment = { flip = true }\n" + layers)
    command("train r.toml --data data --epochs 2 --out whole")
    command("train r.toml --data data --epochs 1 --out parts")
    command("resume parts --epochs 2")
    assert_same_end("whole", "parts")
    command("train r.toml --data data --epochs 1 --folds 2 --out folds")
    write_masks(lambda numbers, _: Image.fromarray(numbers > 0))
    timlet.load("whole").save("base")
    command("train base --start-from base --data data --epochs 1 --out tuned")
    assert timlet.load("tuned").classes == ["0", "255"]
