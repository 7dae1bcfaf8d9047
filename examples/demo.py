"""Train a small CNN, kill it part-way, resume it, show that it equals an unbroken run, and read its dump."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RECIPE = Path(__file__).with_name("digits.toml")
if RECIPE.is_relative_to(Path.cwd()):
    RECIPE = RECIPE.relative_to(Path.cwd())


def start(title, *arguments):
    print(f"\n== {title}\n$ timlet {' '.join(map(str, arguments))}", flush=True)
    return subprocess.Popen([sys.executable, "-m", "timlet", *map(str, arguments)])


def run(title, *arguments):
    if status := start(title, *arguments).wait():
        sys.exit(status)


Path("runs").mkdir(exist_ok=True)
folder = Path(os.path.relpath(tempfile.mkdtemp(prefix="demo-", dir="runs")))
unbroken, killed = folder / "unbroken", folder / "killed"

run("Train without a break", "train", RECIPE, "--out", unbroken, "--quiet")

command = "train", RECIPE, "--out", killed, "--save-every", 25
training = start("Train again, and kill the process part-way", *command)
while training.poll() is None and not list(killed.glob("step-00000[3-9]*")):
    time.sleep(0.001)
training.kill()
if training.wait() == 0:
    sys.exit("The training ended before it could be killed.")
print("\nKilled, with no chance to save.")

run("The same command resumes", *command)
run("Compare the two runs", "diff", unbroken, killed)
run("Read the dump", "inspect", killed)
