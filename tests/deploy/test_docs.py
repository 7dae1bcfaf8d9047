import shlex
from pathlib import Path

import numpy as np

import timlet
from tests.deploy.reference_device import device_maps
from tests.support import ROOT, code_blocks
from timlet.cli import main


def test_the_page_goes_from_a_run_to_c_and_through_a_hunt(capsys):
    Path("examples").symlink_to(ROOT / "examples")
    for line in "".join(code_blocks("docs/reference/deploy.md", "sh")).splitlines():
        program, *words = shlex.split(line)
        if program == "timlet":
            assert main(words) == (words[-1] == "device"), line
            continue
        exec(words[1], {})
        Path("device").mkdir()
        x = np.fromfile("x.bin", np.float32).reshape(-1, 8, 8, 1)
        for name, values in device_maps(timlet.load("digits8"), x, "truncation", "conv1").items():
            values.tofile(f"device/{name}.bin")
    assert code_blocks("docs/reference/deploy.md", "text")[1].splitlines()[-1] in capsys.readouterr().out
    exec(code_blocks("docs/reference/deploy.md", "python")[0], {})
    assert capsys.readouterr().out.endswith("truncation\n")
