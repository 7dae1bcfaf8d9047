"""Time `predict` of int8 and packed networks against their float forms, at batch 1 and at batch 256.

    python -m benchmarks.deploy [--rounds N] [NAME ...]

The names are recipes in examples/. A binary one is packed, and the others are quantised.
"""

from functools import partial
from pathlib import Path

import numpy as np
from tabulate import tabulate

import timlet
from benchmarks import turns
from timlet import deploy
from timlet.deploy.packing import is_binary
from timlet.support.threads import thread_count

EXAMPLES = Path(__file__).parents[1] / "examples"
BATCHES = 1, 256


def compare(name, rounds):
    network = timlet.load(EXAMPLES / f"{name}.toml")
    x = np.random.default_rng(0).integers(256, size=(max(BATCHES), *network.input_shape)).astype(np.float32)
    is_packed = is_binary(network)
    small = deploy.pack(network) if is_packed else deploy.freeze(deploy.simulate(network, x[:16]).network)
    row = [name, "packed" if is_packed else "int8"]
    for batch in BATCHES:
        contenders = {form: partial(form.predict, x[:batch]) for form in (network, small)}
        in_float, ours = turns.milliseconds(contenders, rounds).values()
        row += in_float, ours, in_float / ours
    return row


def main():
    parser = turns.parser(__doc__)
    names = ["lenet", "resnet8", "ds_cnn", "mobilenet", "autoencoder", "binary"]
    parser.add_argument("networks", nargs="*", metavar="NAME", default=names)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rows = [compare(name, arguments.rounds) for name in arguments.networks]
    headers = [title for batch in BATCHES for title in (f"float, {batch}", f"this form, {batch}", "ratio")]
    print(f"{thread_count()} threads; ms a call")
    print(tabulate(rows, ["network", "form", *headers], "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
