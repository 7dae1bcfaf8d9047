"""The loops over time of a recurrent layer: a group of samples takes a run of steps, in one direction.

The arrays by sample start at the group's first sample and this direction. Step t of sample s is their place
s * length + t, and places lie `stride` values apart in `state`. Matrices of scratch have a row for each sample, or
for each sample at each step of the run. An array that is not wanted is empty.
"""

from llvmlite import ir

from timlet.kernels.matmul.tile import CONTINUE, OVERWRITE, SHORT, TALL, WIDEST, WIDEST_ROW, row_tile, tile
from timlet.kernels.operands import GRU_RESET_AFTER, GRU_RESET_BEFORE, LSTM, RNN
from timlet.kernels.passes import cells
from timlet.kernels.runtime.buffers import ceil_div
from timlet.kernels.runtime.instructions import I32, VOID, call
from timlet.kernels.runtime.language import Floats, Ints, Matrix, inline, kernel, primitive, single
from timlet.kernels.runtime.target import LANES, VECTOR_REGISTERS
from timlet.kernels.runtime.vectors import add, copy_slice, fill_slice, load, store


@inline
def count_gates(cell: int) -> int:
    return 1 if cell == RNN else 4 if cell == LSTM else 3


@inline
def _count_phases(cell: int) -> int:
    """How many recurrent products a step has. Where the reset comes before the candidate's, the gates' goes first."""
    return 2 if cell == GRU_RESET_BEFORE else 1


@primitive
def _prefetch_line(builder: ir.IRBuilder, array: Floats, index: int) -> None:
    """Into the second-level cache. The index may lie outside the array."""
    call(builder, "llvm.prefetch.p0", VOID, builder.gep(array, [index]), I32(0), I32(2), I32(1))


@inline
def _prefetch(array: Floats, start: int, count: int) -> None:
    """The samples of a group are too many streams for the processor to foresee."""
    for i in range(start, start + count, 16):
        _prefetch_line(array, i)


@inline
def _multiply(
    a: Floats,
    a_rows: Ints,
    a_columns: Ints,
    b: Floats,
    b_rows: Ints,
    c: Floats,
    c_rows: Ints,
    bias: Floats,
    mode: int,
    width: int,
    turn: int,
) -> None:
    """A `Product` of few rows. Every other turn goes right to left, and so starts with cached weights."""
    height, all_vectors = len(a_rows), ceil_div(width, LANES)
    fills_narrower_tile = VECTOR_REGISTERS == 16 and TALL[WIDEST - 1] < height <= TALL[WIDEST - 2]
    strips = ceil_div(all_vectors, WIDEST_ROW if height == 1 else WIDEST - fills_narrower_tile)
    least, wider = divmod(all_vectors, strips)
    for count in range(strips):
        strip = strips - 1 - count if turn & 1 else count
        n, vectors = (strip * least + min(strip, wider)) * LANES, least + (strip < wider)
        if height == 1:
            row_tile(
                1, vectors, a, a_rows, a_columns, b[n:], b_rows, c[n:], c_rows, bias[n:],
                mode, 1, len(a_columns), width - n, bias, 0, single(0),
            )  # fmt: skip
            continue
        tall, short, m = TALL[vectors - 1], SHORT[vectors - 1], 0
        while m < height:
            rows = height - m
            tile_height = 1 if rows == 1 else short if rows <= short or tall < rows <= 2 * short else tall
            tile(
                tile_height, vectors, a, a_rows[m:], a_columns, b[n:], b_rows, c[n:], c_rows[m:], bias[n:],
                mode, rows, len(a_columns), width - n, bias, 0, single(0),
            )  # fmt: skip
            m += tile_height


@kernel
def forward(
    cell: int,
    is_relu: bool,
    holds: bool,
    length: int,
    stride: int,
    steps: Ints,
    sums: Matrix,
    weights: Floats,
    weight_rows: Ints,
    bias: Floats,
    columns: Ints,
    hidden: Matrix,
    memory: Matrix,
    hidden_rows: Ints,
    recurrent: Matrix,
    recurrent_rows: Ints,
    spare: Matrix,
    real_steps: Floats,
    gates: Floats,
    kept_memory: Floats,
    state: Floats,
    y: Floats,
) -> None:
    """`sums` has the input's products. `hidden` and `memory` go from the state before the steps to that after them.

    `spare` takes the gates where they are not kept.
    """
    samples, units = len(hidden_rows), len(columns)
    count = count_gates(cell)
    for number, t in enumerate(steps):
        for phase in range(_count_phases(cell)):
            first = 2 * units * phase
            width = 2 * units - units * phase if cell == GRU_RESET_BEFORE else count * units
            source = memory[0] if phase else hidden[0]
            _multiply(
                source, hidden_rows, columns, weights[first:], weight_rows,
                recurrent[0, first:], recurrent_rows, bias[first:], OVERWRITE, width, t,
            )  # fmt: skip
            for s in range(samples):
                place, own, product = s * length + t, sums[number * samples + s], recurrent[s]
                if len(real_steps) and not real_steps[place]:
                    continue
                opened = gates[place * stride * count :] if len(gates) else spare[s]
                if cell == RNN:
                    cells.rnn_forward(own, product, hidden[s], units, is_relu)
                elif cell == LSTM:
                    cells.lstm_forward(own, product, opened, hidden[s], memory[s], units, is_relu)
                else:
                    if not phase:
                        cells.gru_gates(own, product, opened, units)
                    if phase or cell == GRU_RESET_AFTER:
                        cells.gru_forward(own, product[2 * units :], opened, hidden[s], units, is_relu, not phase)
                    else:
                        cells.gru_reset(opened, hidden[s], memory[s], units)
        for s in range(samples):
            place = s * length + t
            is_real, start = not len(real_steps) or real_steps[place] != 0, place * stride
            if len(state):
                copy_slice(hidden[s], 0, state, start, units)
            if len(kept_memory):
                kept = recurrent[s, 2 * units :] if cell == GRU_RESET_AFTER else memory[s]
                copy_slice(kept, 0, kept_memory, start, units)
            if len(gates) and not is_real:
                fill_slice(gates, start * count, count * units, 0)
            if len(y) and (is_real or holds):
                copy_slice(hidden[s], 0, y, start, units)
            elif len(y):
                fill_slice(y, start, units, 0)


@kernel
def backward(
    cell: int,
    is_relu: bool,
    holds: bool,
    length: int,
    stride: int,
    steps: Ints,
    onward: int,
    units: int,
    dsums: Matrix,
    dsum_rows: Ints,
    columns: Ints,
    transposed: Floats,
    transposed_rows: Ints,
    zeros: Floats,
    dhidden: Matrix,
    dmemory: Matrix,
    hidden_rows: Ints,
    real_steps: Floats,
    gates: Floats,
    kept_memory: Floats,
    state: Floats,
    dy: Floats,
    x: Matrix,
    factors: Matrix,
) -> None:
    """`steps` are in the order of the backward pass, and the forward pass added `onward` to reach its next step.

    A row of `dsums` gets the gradient of each gate's sum, and `columns` picks those of the recurrent product from it.
    A row of `factors` gets what the weights were multiplied by: x, 1, the state before, and a GRU's reset state.
    """
    samples, channels = len(hidden_rows), x.shape[1]
    count = count_gates(cell)
    for number, t in enumerate(steps):
        is_first = not 0 <= t - onward < length
        for phase in range(_count_phases(cell)):
            for s in range(samples):
                place, own, dh = s * length + t, dsums[number * samples + s], dhidden[s]
                is_real, start = not len(real_steps) or real_steps[place] != 0, place * stride
                opened, before = gates[start * count :], zeros if is_first else state[start - onward * stride :]
                if phase:
                    if is_real:
                        cells.gru_reset_before_backward(opened, before, dmemory[s], dh, own, units)
                    continue
                following = start - onward * stride
                _prefetch(gates, following * count, count * units)
                _prefetch(kept_memory, following - onward * stride * (cell == LSTM), units)
                _prefetch(state, following - onward * stride, units)
                if len(factors):
                    row = factors[number * samples + s]
                    copy_slice(x[place], 0, row, 0, channels)
                    row[channels] = 1
                    copy_slice(before, 0, row, channels + 1, units)
                    if cell == GRU_RESET_BEFORE:
                        copy_slice(kept_memory, start, row, channels + 1 + units, units)
                if len(dy) and (is_real or holds):
                    for i in range(0, units, LANES):
                        store(dh, i, add(load(dh, i), load(dy, start + i)), LANES)
                if not is_real:
                    fill_slice(own, 0, len(own), 0)
                elif cell == RNN:
                    cells.rnn_backward(state[start:], dh, own, units, is_relu)
                elif cell == LSTM:
                    earlier = zeros if is_first else kept_memory[start - onward * stride :]
                    cells.lstm_backward(opened, kept_memory[start:], earlier, dh, dmemory[s], own, units, is_relu)
                else:
                    cells.gru_backward(opened, before, dh, own, units, is_relu)
                    if cell == GRU_RESET_AFTER:
                        drecalled = own[columns[2 * units] :]
                        cells.gru_reset_after_backward(opened, kept_memory[start:], own, drecalled, units)
            is_candidate = cell == GRU_RESET_BEFORE and not phase
            first, end = 2 * units * is_candidate, 2 * units if phase else count * units
            target, mode = (dmemory[0], OVERWRITE) if is_candidate else (dhidden[0], CONTINUE)
            _multiply(
                dsums[number * samples], dsum_rows, columns[first:end], transposed, transposed_rows[first:],
                target, hidden_rows, zeros, mode, units, t,
            )  # fmt: skip
