"""The exported C on QEMU's Cortex-M4, beside TFLite Micro with CMSIS-NN. A busy machine doesn't change the figures.

python -m benchmarks.c_export FOLDER     # which has the four MLPerf Tiny files
python -m benchmarks.c_export --kernels  # measure each kernel's code and stack, and write them in its heading
"""

import argparse
import re
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from tabulate import tabulate

import timlet
from tests.deploy.c import firmware
from timlet.deploy.c import library
from timlet.deploy.c.fitting import size

# Instructions, RAM and flash of TFLite Micro with CMSIS-NN and only the operators that each needs, by the same method.
TFLITE_MICRO = {
    "pretrainedResnet_quant": (29_863_790, 56_308, 148_340),
    "kws_ref_model": (7_697_632, 24_132, 105_980),
    "vww_96_int8": (24_101_470, 102_020, 385_332),
    "ad01_int8": (582_858, 3_428, 303_668),
}


def compare(files, folder):
    rows, shares = [], []
    for name, theirs in TFLITE_MICRO.items():
        network = timlet.import_model(files / f"{name}.tflite")
        timlet.export(network, folder, to="c")
        steps = np.random.default_rng(0).integers(-128, 128, (1, *network.input_shape))
        x = network.nodes[0].layer.format.real(steps)
        found, said = firmware.measure(folder, x), size(network)
        portable = firmware.run(folder, x, "m4", ["-DTIMLET_PORTABLE"]).figures["invoke"]
        ours = found["invoke"], found["ram"], found["flash"]
        shares.append(np.divide(ours, theirs))
        errors = np.divide((said.instructions, said.ram, said.flash), (found["predict"], *ours[1:])) - 1
        figures = [f"{figure:,} ({share:.2f})" for figure, share in zip(ours, shares[-1], strict=True)]
        rows.append([name, *figures, f"{portable:,}", ", ".join(f"{error:+.1%}" for error in errors)])
    print(tabulate(rows, ["model", "instructions", "RAM", "flash", "without DSP", "errors of `size`"]))
    means = ", ".join(f"{geometric_mean(column):.3f}" for column in np.transpose(shares[:3]))
    print(f"Geometric means of the convolutional models' shares of TFLite Micro's: {means}")


def record_kernels(folder):
    measured = firmware.kernel_sizes(folder)

    def heading(match):
        flash, stack = measured[match[2]]
        return f"{match[1]} flash={flash} stack={stack}"

    for path in library.FOLDER.glob("*.c"):
        path.write_text(re.sub(r"(//: (\w+).*) flash=\d+ stack=\d+", heading, path.read_text()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("files", nargs="?", type=Path)
    what.add_argument("--kernels", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        record_kernels(Path(scratch)) if arguments.kernels else compare(arguments.files, Path(scratch))
