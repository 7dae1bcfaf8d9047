"""Time ResNet-8 on one rank and on two, and PyTorch's DistributedDataParallel on gloo, all with one thread a rank.

    mpiexec -n 2 -x MALLOC_MMAP_THRESHOLD_=1073741824 -x MALLOC_TRIM_THRESHOLD_=2147483648 python -m benchmarks.ranks

The batch is 32 samples in two shards. The ranks take turns to be timed alone, while the other sleeps.
"""

import statistics
import tempfile
import time
from functools import partial
from itertools import cycle

import numpy as np
import torch
import torch.distributed
from mpi4py import MPI

import timlet
from benchmarks import networks, turns
from tests.torch_twin import Twin, to_torch, torch_optimizer
from timlet import ranks
from timlet.trainer.step import Stepper

CASE, WORLD, ROUNDS, STEPS = networks.STANDARD["resnet8"], MPI.COMM_WORLD, 12, 20


def timlet_step(x, y, world):
    stepper = Stepper(CASE.network(), CASE.optimizer, CASE.batch, WORLD.size, world=world)

    def fetch(rows, into):
        for room, values in zip(into.values(), (x, y), strict=True):
            room[: rows.stop - rows.start] = values[rows]

    def step():
        stepper.load_from(fetch, len(x))
        stepper.step()
        return stepper.totals[0] / len(x)

    return step


def torch_step(x, y, layout):
    model = Twin(CASE.network(), torch.float32).to(memory_format=layout)
    parallel = torch.nn.parallel.DistributedDataParallel(
        model, forward_sync_buffers=False, gradient_as_bucket_view=True
    )
    updater = torch_optimizer(CASE.optimizer, model.parameters(), fused=True)
    x, y = (np.array_split(values, WORLD.size)[WORLD.rank] for values in (x, y))
    inputs, labels = to_torch(x).contiguous(memory_format=layout), torch.tensor(y)

    def step():
        updater.zero_grad()
        cost = model.cost(parallel(inputs), labels)
        cost.backward()
        updater.step()
        return cost.item()

    return step


def milliseconds(step, only_rank=None):
    WORLD.Barrier()
    times = [turns.seconds_of(step) for _ in range(STEPS if only_rank in (None, WORLD.rank) else 0)]
    waiting = WORLD.Ibarrier()
    while not waiting.Test():
        time.sleep(0.01)
    return max(WORLD.allgather(statistics.median(times or [0]))) * 1e3


def main():
    timlet.set_threads(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    x, y = CASE.data(CASE.network())
    with tempfile.TemporaryDirectory() as folder:
        meeting = f"file://{WORLD.bcast(folder)}/ranks"
        torch.distributed.init_process_group("gloo", meeting, rank=WORLD.rank, world_size=WORLD.size)
        alone, together = timlet_step(x, y, None), timlet_step(x, y, ranks.world())
        peers = [torch_step(x, y, layout) for layout in (torch.contiguous_format, torch.channels_last)]
        for _ in range(3):
            cost = together()
            assert alone() == cost
            np.testing.assert_allclose([WORLD.allreduce(step()) / WORLD.size for step in peers], cost, rtol=5e-3)
        measures = {step: partial(milliseconds, step) for step in (together, *peers)}
        whose_turn = cycle(range(WORLD.size))
        times = turns.medians({alone: lambda: milliseconds(alone, next(whose_turn))} | measures, ROUNDS)
        torch.distributed.destroy_process_group()
    one, several, *theirs = times.values()
    if WORLD.rank == 0:
        print(f"ms a step: one rank {one:.2f}, {WORLD.size} ranks {several:.2f}, PyTorch {min(theirs):.2f}")
        print(f"{one / several:.2f} times one rank, and {min(theirs) / several:.2f} times PyTorch")


if __name__ == "__main__":
    main()
