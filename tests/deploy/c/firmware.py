"""Build exported C and run it: on the host under the sanitizers, or on QEMU's Cortex-M4."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import timlet
from timlet.deploy.c import library
from timlet.io.layer_files import file_stems
from timlet.layers.base import CostLayer

HERE = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
M4 = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2"]
QEMU = "qemu-system-arm -M mps2-an386 -nographic -monitor none -serial none -semihosting -icount shift=0 -kernel"
_SANITIZED = ["gcc", "-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
_BOARD = [HERE / "board.c", "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0,-u,vectors"]


def call(words, folder):
    if not shutil.which(words[0]):
        pytest.skip(f"{words[0]} is not installed")
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, f"{words[0]} gave {done.returncode}\n{done.stdout}{done.stderr[:4000]}"
    return done.stdout


def build_and_run(folder, target, main=HERE / "main.c", flags=(), models=("model",)):
    """What the program prints. The target is "host" or "m4"."""
    compiler = [*(M4 if target == "m4" else _SANITIZED), *flags, "-I."]
    call([*compiler, "-std=c99", *STRICT, "-c", *(f"{model}.c" for model in models)], folder)
    objects = [f"{model}.o" for model in models]
    call([*compiler, main, *objects, *(_BOARD if target == "m4" else ()), "-o", "firmware"], folder)
    return call([*QEMU.split(), "firmware"] if target == "m4" else [Path(folder).absolute() / "firmware"], folder)


@dataclass
class Result:
    outputs: np.ndarray
    figures: dict
    trace: Path


def run(folder, x, target, flags=("-DMODEL_TRACE",)):
    """Run the model in a folder on samples, which are an array or a dict of them."""
    folder, arrays = Path(folder), list(x.values()) if isinstance(x, dict) else [x]
    np.hstack([each.reshape(len(each), -1) for each in arrays]).astype("<f4").tofile(folder / "samples.raw")
    shutil.rmtree(folder / "trace", ignore_errors=True)
    (folder / "trace").mkdir()
    figures = {
        key: int(value) for key, value in map(str.split, build_and_run(folder, target, flags=flags).splitlines())
    }
    return Result(np.fromfile(folder / "outputs.raw", "<f4").reshape(len(arrays[0]), -1), figures, folder / "trace")


def measure(folder, x):
    """The instructions of a call on the Cortex-M4, and the RAM and flash of the model with all that it links in."""
    figures = run(folder, x, "m4", flags=()).figures
    call([*M4, "-nostdlib", "-Wl,-e,model_predict", "model.o", "-lgcc", "-o", "alone"], folder)
    text, data, bss = map(int, call(["arm-none-eabi-size", "alone"], folder).splitlines()[1].split()[:3])
    return figures | {"ram": data + bss + figures["stack"], "flash": text + data}


def predicted(network, x):
    outputs = network.predict(x)
    arrays = outputs.values() if isinstance(outputs, dict) else [outputs]
    return np.hstack([each.reshape(len(each), -1) for each in arrays])


def _is_traced(node):
    """A view has no code, and neither may a head, or logits that only a cost reads."""
    is_end = isinstance(node.layer, CostLayer) or node.layer.type == "affine_dequantize"
    return not (node.spec.view or node.layer.training_only or is_end)


def _real_steps(network, mask, x):
    node = next(node for node in network.nodes if node.name == mask)
    values = x[node.sources[0]] if isinstance(x, dict) else x
    return (values != getattr(node.layer, "value", 0)).reshape(*values.shape[:2], -1).any(-1)


def assert_same_bytes(network, x, folder, targets=("host", "m4")):
    """Every layer gives timlet's bytes, and so do the outputs."""
    timlet.export(network, folder, to="c")
    maps, stems = network.feature_maps(x), file_stems(network.map_shapes())
    for target in targets:
        result = run(folder, x, target)
        for node in filter(_is_traced, network.nodes):
            expected = maps[node.name]
            found = np.fromfile(result.trace / f"{stems[node.name]}.bin", expected.dtype).reshape(expected.shape)
            if node.output_mask:  # later layers may write zeros at the padded steps
                found, expected = (each[_real_steps(network, node.mask, x)] for each in (found, expected))
            bits = f"i{found.itemsize}"
            np.testing.assert_array_equal(found.view(bits), expected.view(bits), f"{node.name} on {target}")
        np.testing.assert_array_equal(result.outputs, predicted(network, x))
        assert result.figures["self_test"] == 1


def kernel_sizes(folder):
    """The bytes of code and of stack of each piece of the library, by name."""
    pieces = library.pieces_for(library.all_pieces())
    (folder / "all.c").write_text("\n".join(["#include <stdint.h>", *(piece.text for piece in pieces)]))
    call([*M4, "-std=c99", "-fkeep-static-functions", "-fstack-usage", "-c", "all.c"], folder)
    symbols = map(str.split, call(["arm-none-eabi-nm", "-S", "--defined-only", "all.o"], folder).splitlines())
    code = {name: -(-int(size, 16) // 4) * 4 for _, size, _, name in symbols}
    stack = {name: int(size) for name, size in re.findall(r":(\w+)\t(\d+)", (folder / "all.su").read_text())}
    sizes = {}
    for piece in pieces:
        names = re.findall(r"^KERNEL [^(]*?(\w+)\(", piece.text, re.MULTILINE)
        names += re.findall(r"^static const [^=(]*?(\w+)\[", piece.text, re.MULTILINE)
        sizes[piece.name] = sum(code.get(name, 0) for name in names), sum(stack.get(name, 0) for name in names)
    return sizes
