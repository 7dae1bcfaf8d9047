"""Time contenders in turns, so that a noisy machine slows them all alike."""

import os
import statistics
import sys
import time

_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}
_ROUND_SECONDS = 0.2


def keep_freed_memory():
    """This nearly halves PyTorch's time on some networks. glibc reads it only when the process starts."""
    if os.environ | _MALLOC != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, os.environ | _MALLOC)


def milliseconds(contenders, rounds):
    """For each function, the median over the rounds of its median time in a round."""
    times = [[_round(function) for function in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, map(statistics.median, zip(*times, strict=True)), strict=True))


def _round(function):
    time.sleep(0.05)  # for the last contender's threads to stop spinning
    times, end = [], time.perf_counter() + _ROUND_SECONDS
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3
