"""Time int8 `predict` against LiteRT with XNNPACK on the same .tflite file, at batch 1 and at batch 256.

    python -m benchmarks.tflite [--rounds N] [--threads N] [--cpu-time] [NAME ...]

A name is a recipe in examples/, which is quantised and exported, or a .tflite file, which is imported. `predict` takes
and gives real values. LiteRT is given int8 samples, so it has less to do.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from tabulate import tabulate

import timlet
from benchmarks import turns
from timlet import deploy
from timlet.support.threads import thread_count

EXAMPLES = Path(__file__).parents[1] / "examples"
BATCHES = 1, 256


def network_and_file(name):
    if name.endswith(".tflite"):
        return timlet.import_model(name), Path(name).read_bytes()
    network = timlet.load(EXAMPLES / f"{name}.toml")
    x = np.random.default_rng(0).integers(256, size=(16, *network.input_shape)).astype(np.float32)
    network = deploy.freeze(deploy.simulate(network, x).network)
    with tempfile.TemporaryDirectory() as folder:
        return network, timlet.export(network, Path(folder) / "m.tflite").path.read_bytes()


def litert_for(content, steps):
    interpreter = Interpreter(model_content=content, num_threads=thread_count())
    given, output = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    interpreter.resize_tensor_input(given["index"], steps.shape)
    interpreter.allocate_tensors()

    def run():
        interpreter.set_tensor(given["index"], steps)
        interpreter.invoke()
        return interpreter.get_tensor(output["index"])

    return run


def cpu_milliseconds(function):
    function()
    calls, start = 0, time.process_time()
    while (spent := time.process_time() - start) < 0.05:
        function()
        calls += 1
    return 1e3 * spent / calls


def compare(name, rounds, is_cpu_time):
    network, content = network_and_file(name)
    row = [Path(name).stem]
    for batch in BATCHES:
        steps = np.random.default_rng(0).integers(-128, 128, (batch, *network.input_shape), np.int8)
        x = network.nodes[0].layer.format.real(steps)
        contenders = {"litert": litert_for(content, steps), "timlet": partial(network.predict, x)}
        if is_cpu_time:
            times = turns.medians({key: partial(cpu_milliseconds, run) for key, run in contenders.items()}, rounds)
        else:
            times = turns.milliseconds(contenders, rounds)
        row += times["litert"], times["timlet"], times["litert"] / times["timlet"]
    return row


def main():
    parser = turns.parser(__doc__)
    parser.add_argument(
        "networks", nargs="*", metavar="NAME", default=["resnet8", "ds_cnn", "mobilenet", "autoencoder"]
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; give one thread too")
    arguments = parser.parse_args()
    if arguments.threads:
        timlet.set_threads(arguments.threads)
    rows = [compare(name, arguments.rounds, arguments.cpu_time) for name in arguments.networks]
    headers = [title for batch in BATCHES for title in (f"LiteRT, {batch}", f"timlet, {batch}", "ratio")]
    print(f"{thread_count()} threads; ms a call")
    print(tabulate(rows, ["network", *headers], "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
