"""Compare `quantize` and `export` with TFLite's converter: the outputs' error on other samples, and the CPU time.

    python -m benchmarks.calibration FOLDER [--peer PYTHON] [--threads N] [NAME ...]

FOLDER has a Keras model, NAME.keras or NAME.h5, for each NAME.npz, which holds the samples `calibration` and `test`.
TensorFlow is no dependency of timlet: install `tensorflow-cpu` in a venv of its own, and give its Python as --peer.
The converter's files and times are kept in FOLDER, and without --peer those are used. LiteRT runs the files of both.
Each time is from reading the model to writing the file, without imports; timlet's kernels are compiled beforehand.
"""

import subprocess
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from tabulate import tabulate

import timlet
from benchmarks import turns

CONVERTER = Path(__file__).with_name("tflite_converter.py")


def outputs_of(path, x):
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    given, output = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    if given["dtype"] == np.int8:
        scale, zero_point = given["quantization"]
        x = np.rint(x / scale + zero_point).clip(-128, 127).astype(np.int8)
    results = []
    for sample in x:
        interpreter.set_tensor(given["index"], sample.reshape(given["shape"]))
        interpreter.invoke()
        results.append(interpreter.get_tensor(output["index"])[0])
    scale, zero_point = output["quantization"]
    return (np.array(results, np.float32) - zero_point) * scale


def convert(model, x, out):
    start = time.process_time()
    result = timlet.quantize(timlet.import_model(model), timlet.datasets.Dataset((x, None)))
    timlet.export(result.network, out, force=True)
    return time.process_time() - start


def compare(samples, peer):
    model = next(path for suffix in (".keras", ".h5") if (path := samples.with_suffix(suffix)).exists())
    ours, theirs, record = map(samples.with_suffix, (".timlet.tflite", ".converter.tflite", ".converter.seconds"))
    if peer:
        printed = subprocess.run([peer, CONVERTER, model, samples, theirs], check=True, capture_output=True, text=True)
        record.write_text(printed.stdout.split()[-1])
    arrays = np.load(samples)
    calibration, test = arrays["calibration"], arrays["test"]
    convert(model, calibration[:4], ours)
    our_time, their_time = convert(model, calibration, ours), float(record.read_text())
    exact = timlet.import_model(model).predict(test)
    errors = [np.linalg.norm(outputs_of(path, test) - exact) / np.linalg.norm(exact) for path in (theirs, ours)]
    return samples.stem, *errors, errors[1] / errors[0], their_time, our_time, our_time / their_time


def main():
    parser = turns.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--threads", type=int, default=1, help="idle threads spin, which counts as CPU time")
    arguments = parser.parse_intermixed_args()
    timlet.set_threads(arguments.threads)
    files = [arguments.folder / f"{name}.npz" for name in arguments.names] or sorted(arguments.folder.glob("*.npz"))
    rows = [compare(samples, arguments.peer) for samples in files]
    headers = ["model", "converter's error", "timlet's", "ratio", "converter's CPU seconds", "timlet's", "ratio"]
    print(tabulate(rows, headers, "github", floatfmt=".3g"))
    print(f"Mean ratio of the errors: {np.mean([row[3] for row in rows]):.2f}")


if __name__ == "__main__":
    main()
