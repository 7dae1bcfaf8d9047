"""Time `predict` against ONNX Runtime on timlet's own export, at batch 1 and at batch 256.

    python -m benchmarks.predict [--rounds N] [standard | others | random | NAME ...]

ONNX Runtime runs with all its graph optimisations, on one thread and on all, and its better time counts.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from tabulate import tabulate

import timlet
from benchmarks import networks, turns
from timlet.support.threads import thread_count


def sessions(network):
    with tempfile.TemporaryDirectory() as folder:
        timlet.export(network, file := Path(folder, "model.onnx"))
        for threads in {1, thread_count()}:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            yield onnxruntime.InferenceSession(file, options)


def compare(name, case, rounds):
    network, row = case.network(), [name]
    peers = list(sessions(network))
    for batch in (1, 256):
        x, _ = case.data(network, batch)
        theirs = {peer: partial(peer.run, None, {peer.get_inputs()[0].name: x}) for peer in peers}
        for run in theirs.values():
            np.testing.assert_allclose(run()[0], network.predict(x), atol=1e-4)
        ours, *others = turns.milliseconds({"timlet": partial(network.predict, x)} | theirs, rounds).values()
        row += ours, min(others), min(others) / ours
    return row


def main():
    parser = turns.parser(__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", default=["standard"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rows = [compare(*case, arguments.rounds) for case in networks.chosen(arguments.networks).items()]
    headers = [title for batch in (1, 256) for title in (f"timlet, {batch}", f"ONNX Runtime, {batch}", "ratio")]
    print(f"{thread_count()} threads; ONNX Runtime {onnxruntime.__version__}; ms a call")
    print(tabulate(rows, ["network", *headers], "github", floatfmt=".3g"))
    print("Geometric means:", *(f"{statistics.geometric_mean(row[n] for row in rows):.2f}" for n in (3, 6)))


if __name__ == "__main__":
    main()
