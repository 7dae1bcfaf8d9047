"""A run of 0.2.0 keeps its columns and its rows, where today's rules would choose others.

Version 0.2.0 made format1_columns/ with the script below: `run` with one epoch, and `end` with two. The table has a
counter, words that differ only by case, and a last row of sums.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import timlet
from timlet import layers as L
from timlet.codec.encoding import Column, Encoding, ImageForm


def script(rate=0.01):
    shutil.copytree(Path(__file__).with_name("format1_columns"), ".", dirs_exist_ok=True)
    data = timlet.datasets.load("t.csv")
    network = timlet.Network([L.Dense(1), L.MeanSquaredError()], data.input_shape)
    return timlet.Trainer(network, timlet.Adam(rate), 8, "run"), data


def test_its_script_resumes_although_load_gives_another_shape():
    trainer, data = script()
    network = trainer.network
    trainer.fit(data, epochs=2)
    assert (data.input_shape, network.input_shape) == ((5,), (4,))
    assert not timlet.diff("run", "end", atol=0).arrays
    assert np.array_equal(timlet.predict(network, "t.csv")[0].outputs, timlet.predict("end", "t.csv")[0].outputs)


def test_a_network_that_the_run_refuses_is_left_as_it_was():
    trainer, data = script(rate=0.5)
    before = trainer.network.settings
    with pytest.raises(timlet.TimletError, match="learning_rate"):
        trainer.fit(data, epochs=2)
    assert trainer.network.settings == before
    trainer.run_dir = "other"
    assert trainer.fit(data, epochs=1).step


def test_a_run_on_8_bits_of_deep_images_stays_at_8():
    for number in range(10):
        Path("set", str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((2, 2), 1000 * number, np.uint16)).save(f"set/{number % 2}/{number}.png")
    for epochs, encoding in (1, Encoding(image=ImageForm(2, 2, "L"))), (2, None):
        network = timlet.Network([L.Flatten(), L.Dense(2), L.SoftmaxCost()], (2, 2, 1), encoding=encoding)
        timlet.Trainer(network, timlet.Adam(), 8, "run").fit("set", epochs=epochs)
    assert not network.settings.encoding.image.deep


def test_its_command_resumes_on_a_table_whose_code_page_would_now_be_asked_for(command):
    """Its names were taken for Western text, in which some of these bytes have no letter."""
    rows = "".join(f"{n / 7:.2f},{'猫、' if n % 3 else '魚新'}\n" for n in range(30))
    Path("t.csv").write_bytes(f"a,label\n{rows}".encode("shift_jis"))
    Path("r.toml").write_text('[[layer]]\ntype = "dense"\nunits = 2\n[[layer]]\ntype = "softmax_cost"\n')
    encoding = Encoding((Column("a", fill=2.0), Column("label", "label")))
    network = timlet.Network([L.Dense(2), L.SoftmaxCost()], (1,), encoding=encoding)
    timlet.Trainer(network, timlet.Adam(), run_dir="run").fit("t.csv", epochs=1)
    assert "”L\x81A" in network.classes
    command("train r.toml --data t.csv --out run --epochs 2")
    assert len(timlet.Trainer.load("run").history) == 2
