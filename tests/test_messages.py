"""Printing must never hang, whatever became of a related process."""

from tests.support import python

PRELUDE = """
import os, signal, sys, threading
from tests.support import small_trainer
from timlet.support.messages import say

class Stream:
    def __init__(self, write):
        self.write, self.flush = write, lambda: None

def train():
    signal.alarm(60)  # so that a hang fails the test
    sys.stderr = sys.__stderr__
    small_trainer().fit("digits", epochs=1)
    print("trained", flush=True)

say("started")
"""


def test_a_worker_killed_while_it_prints_does_not_hang_its_parent():
    script = """
if not os.fork():
    sys.stderr = Stream(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    say("last words")
assert os.WTERMSIG(os.wait()[1]) == signal.SIGKILL
train()
"""
    assert python("-c", PRELUDE + script)[0] == "trained\n"


def test_a_worker_forked_while_a_thread_prints_can_train():
    script = """
printing, forked = threading.Event(), threading.Event()
sys.stderr = Stream(lambda _: (printing.set(), forked.wait()))
threading.Thread(target=say, args=["slowly"]).start()
printing.wait()
if not os.fork():
    train()
    os._exit(0)
forked.set()
os.wait()
"""
    assert python("-c", PRELUDE + script)[0] == "trained\n"
