"""Write the made-up files that the manual's guides train on: `python examples/make_data.py pumps`."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from PIL import Image, ImageDraw

SHAPES = "circle", "square", "triangle"
SOUND_RATE = 8000


def place(name):
    """The path, with its folders made."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return name


def pumps(random):
    """A table of inspections, with an id, a column of words and some gaps."""
    count = 603
    wear = random.integers(3, size=count)
    model = random.choice(["compact", "heavy"], count)
    table = pd.DataFrame(
        {
            "id": 1000 + np.arange(count),
            "model": model,
            "temperature": (50 + 8 * wear + 6 * (model == "heavy") + random.normal(0, 3, count)).round(1),
            "vibration": (2 + wear + random.normal(0, 0.4, count)).round(2),
            "state": np.array(["fine", "worn", "broken"])[wear],
        }
    )
    table.loc[5::40, "vibration"] = None
    table[:-3].to_csv("pumps.csv", index=False)
    table[-3:].drop(columns="state").to_csv("new_pumps.csv", index=False)


def draw_shape(random, shape):
    """A bright shape on a dark ground, and its mask."""
    circle = *random.integers(12, 20, 2).tolist(), int(random.integers(8, 12))
    corners = {"circle": 24, "square": 4, "triangle": 3}[shape]
    mask = Image.new("L", (32, 32))
    ImageDraw.Draw(mask).regular_polygon(circle, corners, fill=255)
    bright, dark = random.integers(150, 256, 3), random.integers(0, 100, (32, 32, 3))
    return Image.fromarray(np.where(np.array(mask)[..., None], bright, dark).astype(np.uint8)), mask


def shapes(random):
    """A folder of images for each class, and images with masks."""
    for number in range(300):
        shape = SHAPES[number % 3]
        image, mask = draw_shape(random, shape)
        image.save(place(f"shapes/{shape}/{number}.png"))
        if number < 100:
            image.save(place(f"scenes/images/{number}.png"))
            mask.save(place(f"scenes/masks/{number}.png"))
    draw_shape(random, "triangle")[0].save("photo.png")


def write_log(random, name, activity, seconds):
    pace, strength = {"resting": (0, 0), "walking": (1.8, 0.3), "running": (2.8, 0.9)}[activity]
    time = np.arange(26 * seconds) / 26
    swing = strength * np.sin(2 * np.pi * (pace * random.uniform(0.95, 1.05) * time + random.random()))
    readings = np.outer(swing, [0.5, 0.2, 1]) + np.array([0, 0, 1]) + random.normal(0, 0.03, (len(time), 3))
    pd.DataFrame(readings, time, [*"xyz"]).to_csv(place(name), index_label="time", float_format="%.3f")


def motion(random):
    """Logs of an accelerometer at 26 Hz, in a folder for each activity."""
    for activity in ("resting", "walking", "running"):
        for number in range(10):
            write_log(random, f"motion/{activity}/{number}.csv", activity, 20)
    write_log(random, "today.csv", "running", 3)


def power(random):
    """One long log of a building's load, hour by hour."""
    hours = np.arange(3000)
    load = 500 + 100 * np.sin(2 * np.pi * hours / 24) + random.normal(0, 5, len(hours))
    time = pd.date_range("2024-01-01", periods=len(hours), freq="h")
    table = pd.DataFrame({"time": time, "load": load, "temperature": random.normal(10, 3, len(hours))})
    table.to_csv("power.csv", index=False, float_format="%.1f")


def write_tones(random, name, *tones):
    """One second, in noise. Each tone is its loudness, its first pitch and its last."""
    sound = random.normal(0, 0.02, SOUND_RATE)
    for loudness, first, last in tones:
        turns = random.random() + np.linspace(first, last, SOUND_RATE).cumsum() / SOUND_RATE
        sound += loudness * np.sin(2 * np.pi * turns)
    soundfile.write(place(name), sound, SOUND_RATE)


def whistles(random):
    """Three whistled commands from five people, with both in each file's name."""
    for person in range(5):
        for word, rise in {"up": 2, "down": 0.5, "stop": 1}.items():
            for take in range(6):
                pitch = random.uniform(900, 1400)
                write_tones(random, f"whistles/{word}_person{person}_{take}.wav", (0.3, pitch, pitch * rise))
    write_tones(random, "whistle.wav", (0.3, 1000, 2000))


def fans(random):
    """The hum of a fan. A worn one also whines."""
    for number, folder in enumerate(["train/normal"] * 12 + ["test/normal", "test/anomaly"] * 2):
        whine = 0.03 if "anomaly" in folder else 0
        write_tones(random, f"fans/{folder}/{number}.wav", (0.3, 300, 300), (whine, 2500, 2500))


if __name__ == "__main__":
    makers = {maker.__name__: maker for maker in (pumps, shapes, motion, power, whistles, fans)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=makers)
    makers[parser.parse_args().name](np.random.default_rng(0))
