"""The project's commands, for any system. Each first installs what it needs in .venv. The Makefile calls these.

python tasks.py demo
python tasks.py test [ARGUMENTS FOR PYTEST]
python tasks.py peers        PyTorch and Keras, which are large. Without them, the tests against them skip
python tasks.py benchmark
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if sys.platform == "win32" else "bin")


def call(*command):
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def run(program, *arguments):
    print(program, *arguments, flush=True)
    call(PROGRAMS / program, *arguments)


def install(extra=None):
    """Install timlet and one of its extras, unless that has been done since pyproject.toml last changed."""
    stamp = VENV / f"has-{extra or 'timlet'}"
    if stamp.exists() and stamp.stat().st_mtime >= (ROOT / "pyproject.toml").stat().st_mtime:
        return
    if not any(PROGRAMS.glob("pip*")):
        call(sys.executable, "-m", "venv", VENV)
    run("python", "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]" if extra else ".")
    stamp.touch()


def demo():
    install()
    run("python", "examples/demo.py")


def test(*arguments):
    install("dev")
    run("ruff", "check")
    run("ruff", "format", "--check")
    run("mypy")
    run("lint-imports")
    run("pytest", "--numprocesses", "auto", "--maxprocesses", "4", *arguments)


def peers():
    install("peers")


def benchmark(*arguments):
    install("benchmarks")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    run("python", "-m", "benchmarks.step", *arguments)


TASKS = {task.__name__: task for task in (demo, test, peers, benchmark)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    TASKS[sys.argv[1]](*sys.argv[2:])
