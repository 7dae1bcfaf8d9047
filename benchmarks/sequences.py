"""Time sequence networks: a step with Adam against PyTorch, torch.compile and JAX, and `predict` against ONNX Runtime.

    python -m benchmarks.sequences [--rounds N] [--peers torch,jax] [table | random | predict | length | NAME ...]

All start from the same weights, and must agree on their first cost. PyTorch has its own LSTM and GRU, its fused
optimizer, and malloc kept from returning memory. JAX scans a cell whose input products are made beforehand, in one
jitted step that donates its buffers; it is also tried unrolled four times, and its better time counts.
"""

import statistics
from dataclasses import dataclass
from functools import partial

import numpy as np
from tabulate import tabulate

import timlet
from benchmarks import turns
from timlet import layers as L
from timlet.support.threads import thread_count

PEERS = {"torch": "PyTorch", "compile": "torch.compile", "jax": "JAX"}
RATE = 1e-3


@dataclass(frozen=True)
class RecurrentCase:
    """Stacked recurrent layers, and a dense one on their last state. It gives its network and its peers' models."""

    cell: str
    length: int
    channels: int
    units: int
    classes: int
    batch: int
    depth: int = 1
    bidirectional: bool = False

    def __str__(self):
        cells = f"{self.depth} x " * (self.depth > 1) + "Bi" * self.bidirectional + f"{self.cell} {self.units}"
        return f"{self.length} x {self.channels}, {cells}"

    def network(self):
        cells = [getattr(L, self.cell)(self.units, n < self.depth - 1, self.bidirectional) for n in range(self.depth)]
        layers = [*cells, L.Dense(self.classes), L.SoftmaxCost()]
        return timlet.Network(layers, (self.length, self.channels), scaling=None)

    def torch_model(self, network):
        """A module from samples to logits, with the network's weights."""
        import torch

        sizes = self.channels, self.units, self.depth
        cells = getattr(torch.nn, self.cell)(*sizes, batch_first=True, bidirectional=self.bidirectional)
        dense = torch.nn.Linear(self.units * (1 + self.bidirectional), self.classes)
        order, arrays = [0, 1, 2, 3] if self.cell == "LSTM" else [1, 0, 2], network.parameters
        slots = {"weight_ih": "weights", "weight_hh": "recurrent_weights", "bias_ih": "bias"}
        for name, parameter in cells.named_parameters():
            kind, _, place = name.partition("_l")
            parameter.data.zero_()
            if kind in slots:
                ours = arrays[f"{self.cell.lower()}{int(place[0]) + 1}/{slots[kind]}"][int("reverse" in place)]
                parameter.data[...] = torch.tensor(np.concatenate(np.take(np.split(ours.T, len(order)), order, 0)))
        dense.load_state_dict({"weight": torch.tensor(arrays["dense1/weights"].T), "bias": torch.zeros(self.classes)})

        def forward(model, x):
            state = model["cells"](x)[1]
            last = (state[0] if self.cell == "LSTM" else state)[-1 - self.bidirectional :]
            return model["dense"](last.transpose(0, 1).flatten(1))

        return type("Model", (torch.nn.ModuleDict,), {"forward": forward})({"cells": cells, "dense": dense})

    def jax_models(self):
        """Functions from the network's parameters and samples to logits."""
        return [partial(self._jax_logits, unroll) for unroll in (1, 4)]

    def _jax_logits(self, unroll, parameters, x):
        import jax.numpy as jnp

        x = x.swapaxes(0, 1)
        for number in range(1, self.depth + 1):
            prefix = f"{self.cell.lower()}{number}/"
            own = {name.removeprefix(prefix): a for name, a in parameters.items() if name.startswith(prefix)}
            ways = [self._jax_scan(own, way, x, unroll) for way in range(1 + self.bidirectional)]
            last, x = (jnp.concatenate(halves, -1) for halves in zip(*ways, strict=True))
        return last @ parameters["dense1/weights"] + parameters["dense1/bias"]

    def _jax_scan(self, arrays, direction, x, unroll):
        import jax
        import jax.numpy as jnp

        own = {slot: values[direction] for slot, values in arrays.items()}

        def lstm(state, sums):
            enter, forget, candidate, leave = jnp.split(sums + state[0] @ own["recurrent_weights"], 4, -1)
            cell = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
            return (h := jax.nn.sigmoid(leave) * jnp.tanh(cell), cell), h

        def gru(state, sums):
            (z, r, n), (hz, hr, hn) = jnp.split(sums, 3, -1), jnp.split(state[0] @ own["recurrent_weights"], 3, -1)
            candidate = jnp.tanh(n + jax.nn.sigmoid(r + hr) * (hn + own["candidate_bias"]))
            return (h := candidate + jax.nn.sigmoid(z + hz) * (state[0] - candidate),), h

        cell, count = (lstm, 2) if self.cell == "LSTM" else (gru, 1)
        start, sums = (jnp.zeros((x.shape[1], self.units)),) * count, x @ own["weights"] + own["bias"]
        state, outputs = jax.lax.scan(cell, start, sums, reverse=bool(direction), unroll=unroll)
        return state[0], outputs


def random_case(seed):
    rng = np.random.default_rng(seed)

    def between(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    sizes = between(16, 200), between(3, 80), between(16, 256), between(2, 30), between(1, 256)
    return RecurrentCase(("LSTM", "GRU")[seed % 2], *sizes, 1 + (rng.random() < 0.25), bool(rng.random() < 0.25))


TABLE = {"lstm": RecurrentCase("LSTM", 128, 9, 64, 6, 64), "gru": RecurrentCase("GRU", 49, 10, 154, 12, 100)}
RANDOM = {f"random{seed}": random_case(seed) for seed in range(12)}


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
    parser.add_argument("what", nargs="*", default=["table"])
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    groups = {name: [case] for name, case in (TABLE | RANDOM).items()}
    groups |= {"table": TABLE.values(), "random": RANDOM.values()}
    for what in arguments.what:
        if what == "predict":
            compare_predictions((TABLE | RANDOM).values(), arguments.rounds)
        elif what == "length":
            compare_lengths(arguments.rounds)
        else:
            compare_steps(groups[what], arguments.peers.split(","), arguments.rounds)


if __name__ == "__main__":
    main()
