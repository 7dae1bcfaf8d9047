"""A model, not a measurement, of a step's speed-up on more cores than this machine has.

    python -m benchmarks.cores [--cores 8,16,32] [--barrier-us 1] [--inference] [standard | sequences | NAME ...]

Each task of the recorded step is timed on one thread. The launcher's rule then shares out each stage: a core starts on
its own share, and takes what others have not begun. A stage ends with its last task and a barrier, whose time is
assumed. The step's Python runs on one core. The model leaves out that cores share memory and must pass data between
their caches, so real speed-ups are lower. The last column says what the most cores wait for.
"""

import heapq
import time
from collections import Counter
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

import timlet
from benchmarks import networks, sequences, turns
from timlet.kernels.schedule.placement import tasks_of
from timlet.kernels.schedule.timing import Timer
from timlet.network.plan import Plan
from timlet.network.recording import Recording
from timlet.trainer.step import Stepper

STEPS = 7
INFERENCE_BATCH = 256


class TaskTimer(Timer):
    """Times whole tasks, by their stage and their place in it."""

    def __init__(self):
        super().__init__()
        self.sizes, self.names = [], []

    def timed_tasks(self, stage, blocks):
        number, tasks = len(self.sizes), tasks_of(stage, blocks)
        self.sizes.append(len(tasks))
        self.names.append("micro-batches" if stage[0].by != "task" else " ".join(stage[-1].label))
        return [self.around(task, (number, index)) for index, task in enumerate(tasks)]

    def as_guest(self, calls, label, host):
        return calls


class Measured(NamedTuple):
    stages: list
    names: list
    outside: float


def training(case, network, timer):
    stepper = Stepper(network, getattr(case, "optimizer", networks.ADAM), case.batch, 1, (), timer=timer)
    return partial(stepper.step_on, network.codec.batch(*sequences.data(network, case.batch)))


def inference(_, network, timer):
    plan = Plan(network.nodes, network.storage, INFERENCE_BATCH, training=False)
    batch = network.codec.samples(sequences.data(network, INFERENCE_BATCH)[0])
    return partial(plan.run_on, batch, Recording(plan, INFERENCE_BATCH, (), timer).forward(scored=False).finish())


def measure(case, record, cores):
    """In a step that is recorded for so many cores: each task's least time, by stage, and the time outside them."""
    timer = TaskTimer()
    timlet.set_threads(cores)
    step = record(case, case.network(), timer)
    step()
    timlet.set_threads(1)
    timer.take_seconds()
    samples, outside = [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        step()
        whole = time.perf_counter() - start
        samples.append(timer.take_seconds())
        outside.append(whole - sum(samples[-1].values()))
    stages = [
        [min(sample[stage, task] for sample in samples) for task in range(size)]
        for stage, size in enumerate(timer.sizes)
    ]
    return Measured(stages, timer.names, min(outside))


def stage_seconds(tasks, cores):
    """When the last core is done, if each tries the tasks in the order of `launcher.work`."""
    count, waiting, busy = len(tasks), dict(enumerate(tasks)), [(0.0, core) for core in range(cores)]
    starts = [-(-count * core // cores) for core in range(cores + 1)]
    orders = [
        iter([*range(start, stop), *((start - back) % count for back in range(1, count - (stop - start) + 1))])
        for start, stop in pairwise(starts)
    ]
    while waiting:
        now, core = busy[0]
        heapq.heapreplace(busy, (now + waiting.pop(next(t for t in orders[core] if t in waiting)), core))
    return max(busy)[0]


def model(name, case, record, counts, barrier):
    stages, _, outside = measure(case, record, 1)
    alone, speed_ups = outside + sum(map(sum, stages)), []
    for cores in counts:
        stages, names, outside = measure(case, record, cores)
        idle = Counter({"Python": outside, "barriers": barrier * len(stages)})
        for kind, tasks in zip(names, stages, strict=True):
            idle[kind] += stage_seconds(tasks, cores) - sum(tasks) / cores
        speed_ups.append(alone / (idle.total() + sum(map(sum, stages)) / cores))
    causes = ", ".join(f"{kind} {seconds / idle.total():.0%}" for kind, seconds in idle.most_common(3))
    return name, alone * 1e3, len(stages), *speed_ups, causes


def main():
    parser = turns.parser(__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", default=["standard", "sequences"])
    parser.add_argument("--cores", default="8,16,32")
    parser.add_argument("--barrier-us", type=float, default=1.0)
    parser.add_argument("--inference", action="store_true", help=f"a forward pass of {INFERENCE_BATCH} samples")
    arguments = parser.parse_args()
    counts, cases = sorted(map(int, arguments.cores.split(","))), {}
    for name in arguments.networks:
        found = {key: case for key, case in sequences.TABLE.items() if name in (key, "sequences")}
        cases |= found or networks.chosen([name])
    record = inference if arguments.inference else training
    rows = [model(*case, record, counts, arguments.barrier_us / 1e6) for case in cases.items()]
    headers = ["network", "one core, ms", "stages", *(f"{n} cores" for n in counts), f"idle on {counts[-1]}"]
    print(f"A model from tasks timed on one core, with barriers of {arguments.barrier_us:g} microseconds")
    print(tabulate(rows, headers, "github", floatfmt=".3g"))
    print("Geometric means:", *np.exp(np.log([row[3:-1] for row in rows]).mean(0)).round(1))


if __name__ == "__main__":
    main()
