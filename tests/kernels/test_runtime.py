import ctypes
import ctypes.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.kernels.widths import OTHER_WIDTHS
from tests.random_networks import random_network
from tests.support import ROOT, flip_bit, needs_posix, python, small_trainer, x86_only
from timlet.kernels.passes.elementwise import add_values
from timlet.kernels.runtime.buffers import buffer
from timlet.network.plan import Plan
from timlet.network.recording import Recording

PREDICT = """
import sys, timlet
print(timlet.Network([timlet.layers.ReLU()], [2]).predict([[-1, 3]]).tolist(), "numba" in sys.modules)
"""

RANDOM_NETWORKS = """
import numpy as np, timlet, xxhash
from tests.random_networks import random_network
from timlet.kernels.runtime.target import LANES
print(LANES)
optimizers = timlet.AdamW(), timlet.SGD(0.01, 0.9, clip_norm=0.1), timlet.SGD(), timlet.RMSprop(momentum=0.5)
for seed in range(40):
    network, x, y = random_network(np.random.default_rng(seed))
    trainer = timlet.Trainer(network, optimizers[seed % 4], len(x))
    for _ in range(2):
        trainer.step(x, y)
    print(xxhash.xxh3_64_hexdigest(b"".join(array.tobytes() for array in trainer.snapshot().arrays.values())))
"""


def state_bytes(trainer):
    return {name: array.tobytes() for name, array in trainer.snapshot().arrays.items()}


def trained_bytes(digits):
    trainer = small_trainer()
    trainer.fit(digits, epochs=3, progress=False)
    return state_bytes(trainer)


@pytest.mark.parametrize("seed", range(25))
def test_the_thread_count_changes_no_bit(seed):
    results = []
    for count in (1, 2, 5):
        timlet.set_threads(count)
        network, x, y = random_network(np.random.default_rng(seed))
        trainer = timlet.Trainer(network, timlet.Adam(), len(x))
        for _ in range(3):
            trainer.step(x, y)
        results.append(state_bytes(trainer))
    assert results[0] == results[1] == results[2]


@x86_only
@pytest.mark.parametrize("lanes", OTHER_WIDTHS)
def test_the_vector_width_changes_no_bit(lanes):
    _, *native = python("-c", RANDOM_NETWORKS)[0].split()
    used, *other = python("-c", RANDOM_NETWORKS, **OTHER_WIDTHS[lanes])[0].split()
    assert int(used) == lanes
    assert len(native) == 40
    assert other == native


def test_python_threads_can_train_at_once(digits):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(trained_bytes, [digits] * 3)) == [trained_bytes(digits)] * 3


@needs_posix("fork")
def test_a_forked_child_can_train():
    script = """
import multiprocessing, timlet
from tests.support import small_trainer
def train(_):
    timlet.set_threads(2)
    return small_trainer().fit("digits", epochs=1, progress=False).test.cost
before = train(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(train, [0]) == [before])
"""
    assert python("-c", script)[0] == "True\n"


@x86_only
def test_kernels_neither_use_nor_change_the_callers_float_mode():
    network, x, _ = random_network(np.random.default_rng(1))
    expected = network.predict(x)
    library, round_upward = ("ucrtbase", 0x200) if sys.platform == "win32" else (ctypes.util.find_library("m"), 0x800)
    libm = ctypes.CDLL(library)
    libm.fesetround(round_upward)
    try:
        got, sum_afterwards = network.predict(x), np.float32(1) + np.float32(1e-10)
    finally:
        libm.fesetround(0)
    assert got.tobytes() == expected.tobytes()
    assert sum_afterwards > 1
    assert np.float32(1e-38) * np.float32(0.01) > 0


def test_the_cache_spares_numba_and_heals_itself(tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path)}
    assert python("-c", PREDICT, **cache)[0] == "[[0.0, 3.0]] True\n"
    assert python("-c", PREDICT, **cache) == ("[[0.0, 3.0]] False\n", "")
    first, second, *_ = tmp_path.rglob("timlet.kernels.*")
    flip_bit(first, 200)
    second.write_bytes(b"")
    assert python("-c", PREDICT, **cache)[0] == "[[0.0, 3.0]] True\n"
    assert python("-c", PREDICT, **cache)[0] == "[[0.0, 3.0]] False\n"


UNGUARDED = """
import subprocess, sys, timlet, numpy as np
from timlet import layers as L
from timlet.kernels.runtime import cache, compiler

class HeadStart(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.wait()

subprocess.Popen = HeadStart
print("started")
timlet.set_threads(2)
sys.executable = {executable}
here, compile_object = [], compiler.compile_object
compiler.compile_object = lambda kernel: (here.append(kernel), compile_object(kernel))[1]
network = timlet.Network([L.Dense(4), L.Tanh(), L.Dense(3), L.Softmax()], [2], scaling=None)
print(network.predict(np.ones((1, 2))).tobytes().hex(), len(list(cache.cache_folder().iterdir())) - len(here))
"""


def test_a_script_without_a_main_guard_compiles_in_several_processes_or_else_alone(tmp_path):
    found = []
    for name, executable in ("shared", "sys.executable"), ("alone", "'no-such-folder/python'"):
        Path("script.py").write_text(UNGUARDED.format(executable=executable))
        started, outputs, compiled_elsewhere = python("script.py", XDG_CACHE_HOME=str(tmp_path / name))[0].split()
        found.append((started, outputs, int(compiled_elsewhere) > 0))
    assert found == [("started", outputs, True), ("started", outputs, False)]


def test_a_cache_that_cant_be_written_only_costs_time_even_with_numba_switched_off():
    Path("file").touch()
    assert (
        python("-c", PREDICT, XDG_CACHE_HOME=str(Path("file").absolute()), NUMBA_DISABLE_JIT="1")[0]
        == "[[0.0, 3.0]] True\n"
    )


@pytest.mark.parametrize("wrong", [np.zeros(4), buffer(8)[::2]], ids=["dtype", "strided"])
def test_a_kernel_refuses_an_array_that_it_would_misread(wrong):
    with pytest.raises(TypeError, match="takes a contiguous"):
        add_values(wrong, buffer(4), buffer(4), 0)


def test_other_processors_dont_get_each_others_code_from_a_shared_cache(tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path)}
    processors = {}, {"NUMBA_CPU_NAME": "generic"}, {"TIMLET_EMULATED_FEATURES": "+avx512f"}
    compiled = [python("-c", PREDICT, **cache, **processor)[0].split()[-1] for processor in processors * 2]
    assert compiled == ["True"] * 3 + ["False"] * 3


@pytest.mark.parametrize("name", ["lenet", "resnet8", "ds_cnn"])
def test_a_large_step_has_tasks_for_sixteen_cores(name):
    network = timlet.load(ROOT / "examples" / f"{name}.toml")
    recording = Recording(Plan(network.nodes, network.storage, 64, training=True), 64, keeping=())
    tasks = np.diff(recording.forward(scored=True).backward().finish()._stage_starts)
    assert np.median(tasks[tasks > 1]) >= 16
