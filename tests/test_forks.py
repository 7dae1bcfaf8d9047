"""A forked child has the caller's signal handlers, and no lock of ours stays held in it."""

import pytest

from tests.support import python

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import timlet
from tests.support import small_network

def in_child(job):
    if not (child := os.fork()):
        signal.alarm(60)  # so that a hang fails the test
        job()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def fit_with(action):
    class Forking(timlet.Callback):
        def after_step(self, run):
            if run.step == 5:
                action()
    trainer = timlet.Trainer(small_network(), timlet.Adam(), 100, "run", callbacks=[Forking()])
    trainer.fit("digits", epochs=1, save_every=99)
"""


def test_a_worker_ends_on_a_signal_even_just_after_the_fork():
    script = """
def terminate_workers():
    for number in [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1] * 5:
        if not (child := os.fork()):
            time.sleep(5)
            os._exit(0)
        os.kill(child, number)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -number
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, ())
fit_with(terminate_workers)
"""
    python("-c", PRELUDE + script)


def test_a_worker_that_leaves_through_fit_saves_nothing_and_keeps_the_lock_in_place():
    script = """
def fork_and_exit():
    assert in_child(lambda: sys.exit(7)) == 7
    print(*sorted(os.listdir("run")))
fit_with(fork_and_exit)
"""
    assert python("-c", PRELUDE + script)[0] == ".lock .writer log.jsonl metrics.csv\n"


@pytest.mark.parametrize(
    "place",
    [
        "timlet.kernels.runtime.cache._object_code",
        "timlet.kernels.runtime.program.POOL.wake",  # with the pool's lock and that of inference, on a batch in place
        "timlet.network.inference.Inference",  # within a cached property
    ],
)
def test_a_fork_while_another_thread_predicts(place):
    script = f"""
import pkgutil
timlet.set_threads(2)
network = timlet.Network([timlet.layers.Dense(256), timlet.layers.Dense(2)], [4096], scaling=None)
x = np.random.default_rng(0).normal(size=(128, 4096)).astype("f4")
owner, name = "{place}".rsplit(".", 1)
owner, is_inside, has_forked = pkgutil.resolve_name(owner), threading.Event(), threading.Event()
real = getattr(owner, name)

def paused(*arguments):
    setattr(owner, name, real)
    is_inside.set()
    has_forked.wait(0.5)  # a fork may wait for this thread
    return real(*arguments)

setattr(owner, name, paused)
(thread := threading.Thread(target=network.predict, args=[x])).start()
assert is_inside.wait(60)
assert in_child(lambda: np.save("child.npy", network.predict(x[-1:]))) == 0
has_forked.set()
thread.join()
assert np.array_equal(np.load("child.npy"), network.predict(x[-1:]))
"""
    python("-c", PRELUDE + script)
