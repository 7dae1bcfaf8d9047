"""Time sequence networks: a step with Adam against PyTorch, torch.compile and JAX, and `predict` against ONNX Runtime.

    python -m benchmarks.sequences [--rounds N] [--peers torch,jax] [table | random | predict | length | NAME ...]

All start from the same weights, and must agree on their first cost. PyTorch has its fused optimizer, and malloc kept
from returning memory. JAX has one jitted step that donates its buffers. torch.compile takes up to a minute for each
network, so by default it runs only on those of the table.
"""

import statistics
from functools import partial

import numpy as np
from tabulate import tabulate

import timlet
from benchmarks import turns
from benchmarks.encoders import TransformerCase
from benchmarks.recurrent import RecurrentCase
from timlet.support.threads import thread_count

PEERS = {"torch": "PyTorch", "compile": "torch.compile", "jax": "JAX"}
RATE = 1e-3
MOST_MULTIPLY_ADDS = 1e9  # in a random case's forward pass, so that no peer takes seconds for a step
TABLE = {
    "lstm": RecurrentCase("LSTM", 128, 9, 64, 6, 64),
    "gru": RecurrentCase("GRU", 49, 10, 154, 12, 100),
    "transformer": TransformerCase(98, 40, 64, 1, 256, 4, 12, 32),
}


def random_case(seed):
    """An LSTM, a GRU or a transformer, by turns. Sizes are uniform in their logarithms."""
    rng = np.random.default_rng(seed)

    def between(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    while True:
        signal, end = (between(16, 200), between(3, 80)), (between(2, 30), between(1, 256))
        if seed % 3 < 2:
            shape = 1 + (rng.random() < 0.25), bool(rng.random() < 0.25)
            case = RecurrentCase(("LSTM", "GRU")[seed % 3], *signal, between(16, 256), *end, *shape)
        else:
            heads = int(rng.choice([1, 2, 4, 8]))
            width = heads * max(between(16, 192) // heads, 4)
            encoders = width, heads, width * int(rng.choice([2, 4])), between(1, 4)
            case = TransformerCase(*signal, *encoders, *end, causal=bool(rng.random() < 0.3))
        if case.batch * sum(node.spec.multiply_adds for node in case.network().nodes) <= MOST_MULTIPLY_ADDS:
            return case


def data(network, batch):
    rng = np.random.default_rng(0)
    return rng.normal(size=(batch, *network.input_shape)).astype(np.float32), rng.integers(2, size=batch)


def torch_step(model, x, y, compiled):
    import torch

    torch.set_num_threads(thread_count())
    torch.set_flush_denormal(True)  # as timlet does; gradients through time reach denormals
    updater, x, y = torch.optim.Adam(model.parameters(), RATE, fused=True), torch.tensor(x), torch.tensor(y)

    def batch_cost():
        return torch.nn.functional.cross_entropy(model(x), y)

    if compiled:
        torch.compiler.reset()
        batch_cost = torch.compile(batch_cost, dynamic=False)

    def step():
        updater.zero_grad()
        cost = batch_cost()
        cost.backward()
        updater.step()
        return cost.item()

    return step


def jax_step(logits, network, x, y):
    import jax
    import jax.numpy as jnp

    def batch_cost(parameters, x, y):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits(parameters, x)), y[:, None], 1).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state, x, y):
        parameters, first, second, count = state
        cost, gradients = jax.value_and_grad(batch_cost)(parameters, x, y)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradients)
        rate, unbias = RATE / (1 - 0.9**count), 1 / (1 - 0.999**count)
        moved = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v * unbias) + 1e-8), parameters, first, second)
        return (moved, first, second, count + 1), cost

    start = {name: jnp.array(values) for name, values in network.parameters.items()}
    state, x, y = (
        (start, *(jax.tree.map(jnp.zeros_like, start) for _ in "mv"), jnp.ones(())),
        jnp.array(x),
        jnp.array(y),
    )

    def step():
        nonlocal state
        state, cost = update(state, x, y)
        return float(cost)

    return step


def contenders(case, peers):
    """A function that takes a step for timlet, under None, and for each form of each peer."""
    network = case.network()
    x, y = data(network, case.batch)
    steps = {}
    for peer in peers:
        if peer == "jax":
            steps |= {(peer, n): jax_step(model, network, x, y) for n, model in enumerate(case.jax_models())}
        else:
            steps[peer, 0] = torch_step(case.torch_model(network), x, y, peer == "compile")
    ours = partial(timlet.Trainer(network, timlet.Adam(RATE), case.batch).step, x, y)
    np.testing.assert_allclose([step() for step in steps.values()], ours(), rtol=1e-4)
    return {None: ours} | steps


def compare_steps(cases, peers, rounds):
    rows = []
    for case in cases:
        times = turns.milliseconds(contenders(case, peers), rounds)
        best = [min(time for key, time in times.items() if key and key[0] == peer) for peer in peers]
        rows.append((case, case.batch, times[None], *best, min(best) / times[None]))
    show(rows, ["network", "batch", "timlet", *map(PEERS.get, peers), "ratio"], "ms a step")


def compare_predictions(cases, rounds):
    from benchmarks.predict import sessions

    rows = []
    for case in cases:
        network = case.network()
        x, _ = data(network, 1)
        theirs = {peer: partial(peer.run, None, {"input": x}) for peer in sessions(network)}
        for run in theirs.values():
            np.testing.assert_allclose(run()[0], network.predict(x), atol=1e-5)
        ours, *others = turns.milliseconds({None: partial(network.predict, x)} | theirs, rounds).values()
        rows.append((case, ours, min(others), min(others) / ours))
    show(rows, ["network", "timlet", "ONNX Runtime", "ratio"], "ms for one sample")


def compare_lengths(rounds):
    import psutil

    rows = []
    for length in (100, 1000, 10000):
        case, before = RecurrentCase("LSTM", length, 9, 64, 6, 16), psutil.Process().memory_info().rss
        step = contenders(case, [])[None]
        rows.append(
            (case, turns.milliseconds({None: step}, rounds)[None], (psutil.Process().memory_info().rss - before) / 1e6)
        )
    print(tabulate(rows, ["network", "ms a step", "MB more"], "github", floatfmt=".3g"))


def show(rows, headers, unit):
    ratios = [row[-1] for row in rows]
    print(f"{thread_count()} threads; {unit}\n{tabulate(rows, headers, 'github', floatfmt='.3g')}")
    print(f"Against the best peer: geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def main():
    turns.keep_freed_memory()
    parser = turns.parser(__doc__)
    parser.add_argument("what", nargs="*", default=["table", "random", "predict", "length"])
    parser.add_argument("--peers", type=lambda names: names.split(","))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=12, help="how many random shapes")
    arguments = parser.parse_args()
    random = {f"random{seed}": random_case(seed) for seed in range(arguments.seeds)}
    groups = {name: [case] for name, case in (TABLE | random).items()}
    groups |= {"table": TABLE.values(), "random": random.values()}
    for what in arguments.what:
        if what == "predict":
            compare_predictions((TABLE | random).values(), arguments.rounds)
        elif what == "length":
            compare_lengths(arguments.rounds)
        else:
            peers = arguments.peers or (["torch", "jax"] if what.startswith("random") else list(PEERS))
            compare_steps(groups[what], peers, arguments.rounds)


if __name__ == "__main__":
    main()
