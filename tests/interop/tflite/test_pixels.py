"""What an int8 file takes, if its network was trained on image files."""

import numpy as np
import pytest
from PIL import Image

import timlet
from timlet import layers as L


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_images_of_low_contrast_are_taken_as_bytes(padding, tmp_path):
    pixels = np.random.default_rng(0).integers(140, 160, (40, 6, 6, 1), np.uint8)
    pixels[::2, 3] -= 30
    for n, each in enumerate(pixels):
        folder = tmp_path / "parts" / ("good" if n % 2 else "cracked")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(each[..., 0]).save(folder / f"{n}.png")
    data = timlet.datasets.load(tmp_path / "parts")
    net = timlet.Network([L.Conv2D(4, 3, padding=padding), L.ReLU(), L.Dense(2), L.SoftmaxCost()], (6, 6, 1))
    timlet.Trainer(net, timlet.Adam(0.01)).fit(data, epochs=3, progress=False)
    small = timlet.quantize(net, data).network
    assert "1x6x6x1 int8, real = (q + 128) * 1\n" in str(timlet.export(small, tmp_path / "m.tflite").details)
    assert np.abs(small.predict(pixels) - net.predict(pixels)).max() < 0.03
