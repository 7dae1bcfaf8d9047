"""What the benchmarks share. They time contenders in turns, so that a noisy machine slows them all alike."""

import argparse
import os
import statistics
import sys
import time
from functools import partial

_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}
_ROUND_SECONDS = 0.2


def parser(description):
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def keep_freed_memory():
    """This nearly halves PyTorch's time on some networks. glibc reads it only when the process starts."""
    if os.environ | _MALLOC != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, os.environ | _MALLOC)


def medians(measures, rounds):
    """Call each function in turn, `rounds` times, and give the median of what each returns."""
    figures = [[measure() for measure in measures.values()] for _ in range(rounds)]
    return dict(zip(measures, map(statistics.median, zip(*figures, strict=True)), strict=True))


def milliseconds(contenders, rounds):
    """For short jobs: the median over the rounds of each one's median time in a round."""
    return medians({name: partial(_round, function) for name, function in contenders.items()}, rounds)


def seconds(contenders, rounds):
    """For long jobs: the median time of one call a round, after a round that warms up."""
    for function in contenders.values():
        function()
    return medians({name: partial(seconds_of, function) for name, function in contenders.items()}, rounds)


def seconds_of(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _round(function):
    time.sleep(0.05)  # for the last contender's threads to stop spinning
    times, end = [], time.perf_counter() + _ROUND_SECONDS
    while len(times) < 5 or time.perf_counter() < end:
        times.append(seconds_of(function))
    return statistics.median(times) * 1e3
