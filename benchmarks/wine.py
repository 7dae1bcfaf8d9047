"""Time a training step in this Python and in a Windows Python under Wine, in turns.

    python -m benchmarks.wine [--rounds N] [--windows-python COMMAND] [standard | others | NAME ...]

Each system has one process, which waits while the other is timed. Both must give the same cost.
"""

import contextlib
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from tabulate import tabulate

import timlet
from benchmarks import networks, turns

ROOT = Path(__file__).parents[1]


def serve(names):
    """Answer each line, which names a network, with its first cost and the milliseconds of a step."""
    cases, prepared = networks.chosen(names), {}
    for name in map(str.strip, sys.stdin):
        if name not in prepared:
            network = cases[name].network()
            trainer = timlet.Trainer(network, cases[name].optimizer, cases[name].batch)
            step = partial(trainer.step, *cases[name].data(network))
            prepared = {name: (step, step())}
        step, cost = prepared[name]
        print(float(cost), turns.milliseconds({name: step}, 1)[name], flush=True)


def start(python, path, names):
    command = [python, "-m", "benchmarks.wine", "--serve", *names]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}  # Wine needs all three
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, text=True, **pipes)


def measure(process, name, costs):
    print(name, file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        sys.exit(process.stderr.read())
    cost, milliseconds = map(float, answer.split())
    costs.add(cost)
    return milliseconds


def compare(name, processes, rounds):
    costs = set()
    times = turns.medians({each: partial(measure, each, name, costs) for each in processes}, rounds)
    assert len(costs) == 1, costs
    here, windows = times.values()
    return name, here, windows, windows / here


def main():
    parser = turns.parser(__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", default=["standard"])
    parser.add_argument("--windows-python", default=ROOT.parent / "shared" / "windows-python")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--serve", action="store_true", help="be one of the two processes")
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.networks)
        return
    with contextlib.ExitStack() as stack:
        pythons = (sys.executable, str(ROOT)), (arguments.windows_python, f"Z:{ROOT}")
        processes = [stack.enter_context(start(*each, arguments.networks)) for each in pythons]
        rows = [compare(name, processes, arguments.rounds) for name in networks.chosen(arguments.networks)]
    print(tabulate(rows, ["network", "Linux, ms", "Wine, ms", "ratio"], "github", floatfmt=".3g"))
    print(f"Wine against Linux: geometric mean {statistics.geometric_mean(row[-1] for row in rows):.2f}")


if __name__ == "__main__":
    main()
