"""Real ranks under a real mpiexec."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import timlet
from tests.support import ROOT, assert_same_end, assert_same_files, newest, python, start_python
from timlet.support.system import cpu_quota

RECIPE = Path(__file__).with_name("recipe.toml")
TRAIN = "-m", "timlet", "train", RECIPE, "--out", "run"
SCRIPT = """
import os, signal, sys
import numpy as np, timlet
from timlet import layers as L
rank = timlet.rank()
x, y = timlet.datasets.load("digits").train
network = timlet.Network([L.Dense(9), L.BatchNorm(), L.Dense(10), L.SoftmaxCost(range(1, 11))], [64])
def trainer(*callbacks, shards=2, optimizer=timlet.Adam()):
    return timlet.Trainer(network, optimizer, 64, "run", shards=shards, callbacks=callbacks)
class Trouble(timlet.Callback, type="trouble"):
    def after_step(self, run):
        if run.step == 25:
            trouble(run)
"""


@pytest.fixture(autouse=True)
def _needs_mpi():
    if not shutil.which("mpiexec"):
        pytest.skip("there is no mpiexec; Debian's openmpi-bin has one")


def launch(ranks, *arguments):
    options = (
        "--allow-run-as-root",
        "--oversubscribe",
        "--quiet",
        "--bind-to",
        "none",
        "--mca",
        "odls_base_sigkill_timeout",
        "0",
    )
    command = ["mpiexec", *options, "-n", str(ranks), sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes)


def run(ranks, *arguments, status=0):
    with launch(ranks, *arguments) as job:
        try:
            out, err = job.communicate(timeout=200)
        finally:
            job.terminate()
    assert job.returncode == status, err
    return out, err


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return Path(timlet.train(RECIPE, out=tmp_path_factory.mktemp("alone")).run_dir)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_the_rank_count_changes_no_byte_and_one_rank_speaks(alone, ranks):
    out, err = run(ranks, *TRAIN, "--json")
    assert_same_end(alone, "run")
    assert json.loads(out)["test"]["accuracy"] == timlet.evaluate(alone, "digits")[1].accuracy
    assert err.count("Epoch 2/3") == 1


def test_killed_on_two_ranks_and_resumed_on_four():
    timlet.train(RECIPE, out="whole", epochs=12)
    hook = "import os, timlet\nopen(f'pid{timlet.rank()}', 'w').write(str(os.getpid()))"
    Path("pids.py").write_text(hook)
    with launch(2, *TRAIN, "--epochs", 12, "--save-every", 5, "--import", "pids") as job:
        while not Path("run/metrics.csv").exists() or Path("run/metrics.csv").read_text().count("\n") < 2:
            assert job.poll() is None, job.communicate()
            time.sleep(0.002)
        os.kill(int(Path("pid1").read_text()), signal.SIGKILL)
        job.communicate(timeout=200)
    assert job.returncode
    assert 0 < timlet.io.read("run").step < 12 * 43
    assert "The resume is exact" in run(4, *TRAIN, "--epochs", 12)[1]
    assert_same_end("whole", "run")


def test_a_script_with_steps_fits_and_saves_just_works():
    script = f"""{SCRIPT}
t = trainer(shards=7)
costs = [t.step(x[:n], y[:n]) for n in (64, 2, 100)]
t.save(sys.argv[1])
t = timlet.Trainer.load(sys.argv[1])
costs.append(t.fit(x, y, epochs=2, validation=(x, y)).history[-1].validation_cost)
if rank == 0:
    t.network.save(sys.argv[1] + "-lead")
costs.append(t.fit(x, y, epochs=3, validation=(x, y)).history[-1].train_cost)
t.save(sys.argv[1])
if rank == 0:
    print(costs)
    t.network.save(sys.argv[1] + "-lead")
"""
    assert run(3, "-c", script, "three")[0] == python("-c", script, "one")[0]
    assert_same_files("three", "one")


def test_the_rank_count_changes_no_byte_of_sequence_networks():
    script = """
import timlet
from tests.kernels.test_sequence_bits import NETWORKS, digest_after_steps
found = [digest_after_steps(*network, shards=3) for network in NETWORKS if network[-1] >= 3]
if timlet.rank() == 0:
    print(*found)
"""
    alone = python("-c", script)[0]
    assert len(alone.split()) == 3
    assert run(2, "-c", script)[0] == run(3, "-c", script)[0] == alone


def test_a_signal_to_one_rank_stops_all_with_a_save():
    script = f"""{SCRIPT}
def trouble(run):
    if rank == 1:
        os.kill(os.getpid(), signal.SIGUSR1)
trainer(Trouble()).fit(x, y, epochs=3)
"""
    _, err = run(2, "-c", script, status=128 + signal.SIGUSR1)
    assert (err.count("Stopped at step 26, and saved in run."), newest("run").name) == (1, "step-00000026")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("trainer(shards=1).fit(x, y, epochs=1)", "2 ranks need a shard each, but there are only 1"),
        ("trainer().fit(x + rank, y, epochs=1)", "ranks 0 and 1 don't have the same training data"),
        ("trainer().fit(x, y, epochs=1 + rank)", "don't have the same epochs"),
        ("network.parameters['dense1/bias'][0] = rank\ntrainer().step(x, y)", "don't have the same weights"),
        ("trainer().step(x[rank::2][:9], y[rank::2][:9])", "went different ways before step 1"),
        ("trainer().fit(x, y[rank:], epochs=1)", "rank 1: the train data: there are 1,261 samples but 1,260"),
        ("trainer(optimizer=timlet.SGD(1e25)).fit(x, y, epochs=1)", "is not finite, so it was not applied"),
        ("def trouble(run): 1 / (1 - rank)\ntrainer(Trouble()).fit(x, y, epochs=3)", "ZeroDivisionError: division"),
        ("def trouble(run): rank and sys.exit()\ntrainer(Trouble()).fit(x, y, epochs=3)", "rank 1 has ended"),
        (
            "def trouble(run): os.fsync = lambda _: os.write(os.open('/dev/full', os.O_WRONLY), b'x')\n"
            "trainer(Trouble()).fit(x, y, epochs=3, save_every=10)",
            "No space left on device. The run is whole up to step 20",
        ),
    ],
    ids=["shards", "data", "epochs", "weights", "batches", "labels", "diverging", "bug", "exit", "full disk"],
)
def test_trouble_ends_the_job_with_one_message(body, message):
    _, err = run(2, "-c", SCRIPT + body, status=1)
    last_lines = [line for line in err.splitlines() if line.startswith(("timlet.errors.", "ZeroDivisionError"))]
    assert message in last_lines[-1]
    assert len([line for line in last_lines if message in line]) == 1


@pytest.mark.parametrize("option", ["--data", "--no-such-option"])
def test_a_command_gives_one_message_and_its_status(option):
    assert run(2, *TRAIN, option, "missing", status=2)[1].count("timlet: ") == 1


def test_a_launched_process_never_trains_alone_in_silence():
    launched = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}
    without_mpi4py = "import sys; sys.modules['mpi4py'] = None; import timlet.cli; sys.exit(timlet.cli.main())"
    for start, message in ((TRAIN[:2], "but MPI joins only 1"), (("-c", without_mpi4py), "timlet[mpi]")):
        process = start_python(*start, *TRAIN[2:], **launched)
        assert message in process.communicate()[1]
        assert (process.returncode, Path("run").exists()) == (2, False)
    python("-c", without_mpi4py, *TRAIN[2:], TIMLET_MPI="0", **launched)


@pytest.mark.parametrize(
    ("options", "threads", "is_said"), [((), None, True), ((), 1, False), (("--bind-to", "none"), None, False)]
)
def test_a_rank_that_mpiexec_binds_unasked_says_so_once(options, threads, is_said):
    if min(len(os.sched_getaffinity(0)), cpu_quota()) < 2:
        pytest.skip("it takes two cores")
    script = f"""
import os, timlet.ranks
timlet.set_threads({threads})
before = os.sched_getaffinity(0)
timlet.ranks.world(), timlet.ranks.world()
assert os.sched_getaffinity(0) == before
"""
    command = [
        "mpiexec",
        "--allow-run-as-root",
        "--use-hwthread-cpus",
        *options,
        "-n",
        "1",
        sys.executable,
        "-c",
        script,
    ]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True, check=True
    )
    assert done.stderr.count("give mpiexec --bind-to none") == is_said


def test_ranks_on_one_host_divide_its_cores():
    script = """
from timlet import ranks
from timlet.support import threads
counts = ranks.world().all_gather("counting", threads.thread_count())
if ranks.rank() == 0:
    print(sum(counts))
"""
    assert int(run(2, "-c", script)[0]) <= max(2, len(os.sched_getaffinity(0)))
