"""Fuzz the checkpoint reader with atheris, under a memory cap. Only timlet's own error may come out.

    pip install atheris
    python -m tests.fuzz_reader -max_total_time=300

An input either edits the values of a genuine `level1.toml` or splices bytes into its text. One that fails is kept as
`crash-...` in the current folder, and runs again when given as an argument.
"""

import resource
import sys
import tempfile

import atheris

with atheris.instrument_imports(include=["timlet.io", "timlet.settings", "timlet.trainer", "timlet.network"]):
    from tests.forging import ODD_VALUES, Forger, make_genuine

MEMORY_CAP = 3 << 30


def try_one(data):
    draw = atheris.FuzzedDataProvider(data)
    if draw.ConsumeIntInRange(0, 3):
        forger.write([edit(draw) for _ in range(draw.ConsumeIntInRange(1, 3))])
    else:
        start = draw.ConsumeIntInRange(0, len(text))
        end = start + draw.ConsumeIntInRange(0, 40)
        forger.write_text(text[:start] + draw.ConsumeBytes(400) + text[end:])
    forger.open_in_every_way()


def edit(draw):
    where, how = draw.ConsumeIntInRange(0, 1023), draw.PickValueInList(["set", "set", "number", "delete", "repeat"])
    return where, how, draw.ConsumeInt(3) if how == "number" else draw.PickValueInList(ODD_VALUES)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        forger = Forger(make_genuine(folder))
        text = (forger.folder / "level1.toml").read_bytes()
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        atheris.Setup([*sys.argv, "-timeout=20", "-len_control=0", "-max_len=64"], try_one)
        atheris.Fuzz()
