"""Tables in code pages, with sums, with a separator of their own, and images that are deep or listed in one."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import timlet
from timlet import datasets
from timlet import layers as L

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"area": RNG.uniform(50, 150, 40).round(1), "rooms": RNG.integers(1, 6, 40)})
TABLE["label"] = RNG.uniform(100, 400, 40).round(1)


def same(source, table=TABLE, **options):
    ours, theirs = datasets.load(source, **options).train, datasets.load(table).train
    return np.array_equal(np.asarray(ours.x), np.asarray(theirs.x)) and np.array_equal(ours.y, theirs.y)


def fitted(source, shape, classes=3):
    network = timlet.Network([L.Flatten(), L.Dense(classes), L.SoftmaxCost()], shape)
    timlet.Trainer(network, timlet.Adam()).fit(source, epochs=1, progress=False)
    return network


@pytest.mark.parametrize(
    ("charset", "words"), [("cp1251", "кошка собака"), ("cp1250", "kůň štěně"), ("shift_jis", "犬 猫")]
)
def test_a_code_page_is_asked_for_and_then_obeyed(charset, words):
    TABLE.assign(label=words.split() * 20).to_csv("t.csv", index=False, encoding=charset)
    with pytest.raises(timlet.TimletError, match=r"as in line 2, is not UTF-8.*charset="):
        datasets.load("t.csv")
    assert sorted(datasets.load("t.csv", charset=charset).classes) == sorted(words.split())
    for wrong in "utf-8", "klingon":
        with pytest.raises(timlet.TimletError, match="charset="):
            datasets.load("t.csv", charset=wrong)


@pytest.mark.parametrize(("written", "given"), [(":", ":"), ("\t", "tab"), ("~", "~")])
def test_a_separator_of_ones_own(written, given):
    TABLE.to_csv("t.csv", index=False, sep=written)
    assert same("t.csv", separator=given)


def test_a_later_table_whose_separator_is_not_found_is_asked_about():
    table = TABLE.assign(label=np.arange(40) % 3)
    table.to_csv("t.csv", index=False, sep="~")
    with pytest.raises(timlet.TimletError, match=r"lacks these columns.*give separator="):
        timlet.predict(fitted(datasets.load(table), (2,)), "t.csv")


def test_an_unlabelled_row_of_sums_is_left_out_but_a_large_sample_is_not(caplog):
    pd.concat([TABLE, TABLE.sum().round(1).to_frame().T]).to_csv("t.csv", index=False)
    assert same("t.csv")
    assert "line 42, which holds the sums" in caplog.text
    pd.concat([TABLE, (TABLE.sum() * [1, 0.9, 1.1]).to_frame().T]).to_csv("t.csv", index=False)
    assert len(datasets.load("t.csv").train) == 41


@pytest.mark.parametrize(
    ("header", "row"), [("label,path", "k{k},{n}.png"), ("path;label;width;note", "{n}.png;k{k};4;ok")]
)
def test_a_list_of_images_is_any_table(header, row):
    for n in range(9):
        Image.new("L", (4, 4), n).save(f"{n}.png")
    Path("list.csv").write_text("\n".join([header, *(row.format(n=n, k=n % 3) for n in range(9))]))
    network = fitted(datasets.load("list.csv"), (4, 4, 1))
    assert network.classes == ["k0", "k1", "k2"]
    expected = network.predict(np.arange(9).repeat(16).reshape(9, 4, 4, 1))
    assert np.array_equal(timlet.predict(network, "list.csv")[0].outputs, expected)


def tiff(path, pixels, bits, white_is_zero=False, sample_format=1):
    """One row of two grey values, as TIFF 6.0 lays them out."""
    tags = {256: 2, 257: 1, 258: bits, 259: 1, 262: int(not white_is_zero), 273: 8, 277: 1, 278: 1, 279: len(pixels)}
    entries = [struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in (tags | {339: sample_format}).items()]
    start = b"II*\0" + struct.pack("<I", 16) + pixels.ljust(8, b"\0")
    path.write_bytes(start + struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ((bytes.fromhex("001fff"), 12), [255 / 4095, 255]),
        ((struct.pack("<2H", 7400, 7401), 16), [7400 / 257, 7401 / 257]),
        ((struct.pack("<2H", 1, 65535), 16, True), [255 - 1 / 257, 0]),
        ((struct.pack("<2I", 70001, 3 << 30), 32), [70001, 3 << 30]),
        ((struct.pack("<2i", -5, 70001), 32, False, 2), [-5, 70001]),
        ((struct.pack("<2f", 0.25, 300.5), 32, False, 3), [0.25, 300.5]),
    ],
)
def test_a_deep_image_keeps_every_bit(written, expected):
    for name in "ab":
        Path("set", name).mkdir(parents=True)
        for number in range(10):
            tiff(Path("set", name, f"{number}.tif"), *written)
    network = fitted("set", (1, 2, 1), 2)
    x = network.codec.samples(datasets.load_samples("set"))["input"][:]
    np.testing.assert_allclose(x.reshape(20, 2), [expected] * 20, rtol=1e-6)


def test_a_zero_byte_is_found_beyond_the_head(monkeypatch):
    monkeypatch.setattr("timlet.datasets.text_files._HEAD_BYTES", 100)
    Path("t.csv").write_text("size,label\n" + "1,oak\n2,elm\n" * 50 + "3,o\0k\n")
    with pytest.raises(timlet.TimletError, match="line 102 holds a zero byte"):
        datasets.load("t.csv")


@pytest.mark.parametrize(
    ("rows", "lines"),
    [("1,a\n2,b\n3,a\n\n", [2, 3, 4]), ("1,a\n\n2,b\n3,a", [2, 4, 5]), ('1,"a\nb"\r\n2,b\r\n3,a', [2, 4, 5])],
)
def test_the_file_is_read_only_once_more_however_many_rows_are_placed(rows, lines):
    Path("t.csv").write_bytes(f"size,label\n{rows}".encode())
    table = datasets.load("t.csv").train.x
    first = table.place(0)
    Path("t.csv").unlink()
    assert [first, table.place(1), table.place(2)] == [f"line {line}" for line in lines]
