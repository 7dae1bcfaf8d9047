"""The product of two feature maps, or of a feature map and one factor for each of its channels."""

from timlet.kernels import numerics
from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Floats, Matrix, kernel
from timlet.kernels.runtime.target import LANES
from timlet.kernels.vectors import add_wide, fused, load, narrow, splat, store, widen


@kernel
def _multiply(x: Floats, gate: Matrix, y: Floats) -> None:
    """Each sample's gate repeats along its values."""
    width, size = gate.shape[1], len(x) // len(gate)
    for sample in range(len(gate)):
        factors = gate[sample]
        for start in range(sample * size, (sample + 1) * size, width):
            source, target = x[start:], y[start:]
            for i in range(width):
                target[i] = source[i] * factors[i]


@kernel
def _gate_gradient(x: Floats, dy: Floats, dgate: Matrix) -> None:
    width, size = dgate.shape[1], len(x) // len(dgate)
    block_size = width * numerics.SUM_BLOCK
    for sample in range(len(dgate)):
        end = (sample + 1) * size
        for i in range(0, width, LANES):
            total = widen(splat(0))
            for first in range(sample * size, end, block_size):
                block = splat(0)
                for start in range(first, min(first + block_size, end), width):
                    block = fused(load(x, start + i), load(dy, start + i), block)
                total = add_wide(total, block)
            store(dgate[sample], i, narrow(total), width - i)


def multiply(ops: Recorder, x: Floats, gate: Floats, y: Floats) -> None:
    ops.for_each_group(lambda g: [_multiply(x[g.samples], gate[g.samples].reshape(g.size, -1), y[g.samples])])


def grad_gate(ops: Recorder, x: Floats, dy: Floats, dgate: Floats) -> None:
    ops.for_each_group(lambda g: [_gate_gradient(x[g.samples], dy[g.samples], dgate[g.samples].reshape(g.size, -1))])
