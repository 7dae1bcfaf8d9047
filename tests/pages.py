"""Follow a page of the manual as a reader would, and hold what it shows against what is printed.

| A block in | Is |
|---|---|
| any language, whose first line is a comment with just a file's name | saved as that file |
| `python` | run, with the names of the page's earlier blocks |
| `text` | what the Python block before it prints |
| `console` | commands after `$ `, each with what it prints |

Shown output must be all of the real output, where `...` stands for any text. Where none is shown, any will do. Words
must be the same, but figures only close, since made-up data and int8 formats may differ in a last digit.
"""

import contextlib
import io
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.support import ROOT
from timlet.cli import main

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"(?:#|/\*) (\w+\.\w+)(?: \*/)?\n")
NUMBER = r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]?\d+)?)"


def steps_of(text):
    """Each thing that a reader does, as its kind, its text, and the output that is shown for it."""
    steps = []
    for language, body in BLOCK.findall(text):
        if FILE_NAME.match(body):
            steps.append(("file", body, ""))
        elif language == "python":
            steps.append(("python", body, ""))
        elif language == "text" and steps and steps[-1][0] == "python":
            steps[-1] = ("python", steps[-1][1], body)
        else:
            assert (language, body[:2]) == ("console", "$ "), f"nothing would run this block:\n{body}"
            steps += [("command", *step.split("\n", 1)) for step in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]]
    return steps


def take_step(kind, text, names):
    """Gives stdout and stderr together, and a command's exit status."""
    status = 0
    with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(printed):
        if kind == "file":
            Path(FILE_NAME.match(text)[1]).write_text(text)
        elif kind == "python":
            exec(text, names)
        else:
            status = run_command(*shlex.split(text, comments=True))
    return printed.getvalue(), status


def run_command(program, *words):
    """timlet and scripts run in this process, which spares each a start."""
    if program == "timlet":
        return main(list(words))
    if program == "python":
        with mock.patch.object(sys, "argv", list(words)):
            runpy.run_path(words[0], run_name="__main__")
        return 0
    command, folder = [program, *words], None
    if program == "pip":  # tests/test_examples.py installs in earnest
        offline = ["--dry-run", "--no-deps", "--no-index", "--no-build-isolation"]
        command, folder = [sys.executable, "-m", *command, *offline], ROOT
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout)
    return done.returncode


def plain(text):
    """Without times, and without the spaces and rules that follow the width of a figure."""
    text = re.sub(r" \([\d.]+ s\)|-{3,}", " ", text)
    return " ".join(text.split())


def agrees(shown, printed):
    parts = [re.split(NUMBER, part.strip()) for part in plain(shown).split("...")]
    pattern = ".*?".join(NUMBER.join(map(re.escape, part[::2])) for part in parts)
    if not (found := re.fullmatch(pattern, plain(printed))):
        return False
    expected = [float(number.replace(",", "")) for part in parts for number in part[1::2]]
    return [float(number.replace(",", "")) for number in found.groups()] == pytest.approx(expected, 0.03, 0.01)


def follow(text):
    names = {"__name__": "page"}
    for kind, step, shown in steps_of(text):
        printed, status = take_step(kind, step, names)
        assert not shown or agrees(shown, printed), f"{step}\nprinted:\n{printed}\nbut the page shows:\n{shown}"
        # A command may find a difference, or fail, only where the page shows that.
        assert not status or shown, f"{step}\n{printed}"
        assert status < 2 or re.search("^timlet: ", shown, re.MULTILINE), f"{step}\n{printed}"
