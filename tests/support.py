"""Networks, checks and child processes that many tests share."""

import gzip
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import timlet
from timlet import layers as L
from timlet.io.runs import checkpoints_of

ROOT = Path(__file__).parents[1]
DIGITS_RECIPE = ROOT / "examples" / "digits.toml"
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "TIMLET_EMULATED_FEATURES": ""}
x86_only = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86-64 processor")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, or a call that only Linux has")


def needs_posix(what):
    """Marks a test of something that Windows lacks, or allows only to administrators."""
    return pytest.mark.skipif(sys.platform == "win32", reason=f"needs {what}, as on Linux and macOS")


def native(text):
    """Text with this system's separator in its paths."""
    return text.replace("/", os.sep)


def native_pattern(pattern):
    return pattern.replace("/", re.escape(os.sep))


def small_network(**options):
    layers = [L.Conv2D(6, 3, padding="same"), L.ReLU(), L.MaxPool(2), L.Flatten(), L.Dense(10), L.SoftmaxCost()]
    return timlet.Network(layers, (8, 8, 1), **options)


def small_trainer(run_dir=None, optimizer=None, batch_size=100, **options):
    """On `digits`, an epoch is 13 steps, and the last has 61 samples."""
    return timlet.Trainer(small_network(**options), optimizer or timlet.Adam(0.01), batch_size, run_dir)


def code_blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def newest(run):
    return list(checkpoints_of(Path(run)).values())[-1]


def files_of(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def assert_same_files(a, b):
    first, second = files_of(a), files_of(b)
    assert first
    assert [name for name in first | second if first.get(name) != second.get(name)] == []


def assert_same_end(run, other):
    assert_same_files(newest(run), newest(other))
    assert Path(run, "metrics.csv").read_text() == Path(other, "metrics.csv").read_text()


def flip_bit(path, position=0):
    content = bytearray(Path(path).read_bytes())
    content[position] ^= 1
    Path(path).write_bytes(content)


def write_idx(path, array):
    code = {"uint8": 8, "int16": 11, "int32": 12, "float32": 13}[array.dtype.name]
    content = bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    content += array.astype(array.dtype.newbyteorder(">")).tobytes()
    Path(path).write_bytes(gzip.compress(content) if str(path).lower().endswith(".gz") else content)


def start_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    ours = {"PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "utf-8"}
    return subprocess.Popen(command, env=os.environ | ours | environment, **pipes)


def python(*arguments, **environment):
    """Run to success in a process of its own, and give stdout and stderr."""
    process = start_python(*arguments, **environment)
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0, err
    return out, err


def wait_for_checkpoints(process, run, count):
    while len(list(Path(run).glob("step-*"))) < count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)
