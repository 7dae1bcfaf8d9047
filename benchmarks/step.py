"""Time a training step in timlet, eager PyTorch, torch.compile and JAX.

    python -m benchmarks.step [--rounds N] [--peers torch,compile,jax] [standard | others | random | NAME ...]

All start from the same weights, and must agree on the cost of their first steps. PyTorch runs in both memory layouts,
with its fused optimizer and with malloc kept from returning memory, and its better time counts.
Use `taskset` for fewer cores.
"""

import statistics

import numpy as np
import torch
from tabulate import tabulate

import timlet
from benchmarks import networks, turns
from tests.torch_twin import Twin, to_torch, to_torch_labels, torch_optimizer
from timlet.support.threads import thread_count

PEERS = {"torch": "PyTorch", "compile": "torch.compile", "jax": "JAX"}


def torch_step(network, optimizer, x, y, layout, compiled):
    model = Twin(network, torch.float32).to(memory_format=layout)
    updater = torch_optimizer(optimizer, model.parameters(), fused=True)
    inputs, labels = to_torch(x), to_torch_labels(network, x, y)
    inputs = inputs.contiguous(memory_format=layout if inputs.ndim == 4 else torch.contiguous_format)

    def batch_cost(inputs, labels):
        return model.cost(model(inputs), labels)

    if compiled:
        batch_cost = torch.compile(batch_cost, fullgraph=True, dynamic=False)

    def step():
        updater.zero_grad()
        cost = batch_cost(inputs, labels)
        cost.backward()
        updater.step()
        return cost.item()

    return step


def peers_steps(peers, network, optimizer, x, y):
    torch.compiler.reset()
    steps = {}
    layouts = [torch.contiguous_format, *[torch.channels_last] * (x.ndim > 2)]
    for peer in peers:
        if peer == "jax":
            from benchmarks.jax_twin import jax_step

            steps[peer, None] = jax_step(network, optimizer, x, y)
        else:
            steps |= {(peer, form): torch_step(network, optimizer, x, y, form, peer == "compile") for form in layouts}
    return steps


def compare(name, case, peers, rounds):
    network = case.network()
    x, y = case.data(network)
    theirs = peers_steps(peers, network, case.optimizer, x, y)
    trainer = timlet.Trainer(network, case.optimizer, case.batch)
    for _ in range(3):
        ours = trainer.step(x, y)
        np.testing.assert_allclose([step() for step in theirs.values()], ours, rtol=5e-3, atol=1e-3)
    times = turns.milliseconds({"timlet": lambda: trainer.step(x, y)} | theirs, rounds)
    best = [min(times[key] for key in theirs if key[0] == peer) for peer in peers]
    return name, case.batch, times["timlet"], *best, min(best) / times["timlet"]


def main():
    turns.keep_freed_memory()
    parser = turns.parser(__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", default=["standard"])
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    peers = arguments.peers.split(",")
    torch.set_num_threads(thread_count())
    torch.set_flush_denormal(True)  # as timlet does; a repeated batch drives gradients down to denormals
    print(
        f"{thread_count()} threads; PyTorch {torch.__version__} on {torch.backends.cpu.get_cpu_capability()}; ms a step"
    )
    rows = [compare(*case, peers, arguments.rounds) for case in networks.chosen(arguments.networks).items()]
    print(tabulate(rows, ["network", "batch", "timlet", *map(PEERS.get, peers), "ratio"], "github", floatfmt=".3g"))
    print(f"Against the best peer: geometric mean {statistics.geometric_mean(row[-1] for row in rows):.2f}")


if __name__ == "__main__":
    main()
