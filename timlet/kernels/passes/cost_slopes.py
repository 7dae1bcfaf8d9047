"""Costs whose one pass gives each sample's cost and its `slope`, the gradient of that cost, for backward to scale.

They are Huber's and the absolute error, and the cross-entropies with soft labels, a focal factor or a share of Dice.
"""

from collections.abc import Iterator

import numpy as np

from timlet.kernels.operands import WEIGHT, Blend, Targets
from timlet.kernels.passes.costs import add_scores, count_hits, label_arguments, weigh_labels
from timlet.kernels.runtime.buffers import buffer, by_pixel, constant
from timlet.kernels.runtime.language import Call, Doubles, Floats, Ints, Matrix, kernel, single
from timlet.kernels.runtime.scalars import exp, log
from timlet.kernels.runtime.vectors import dot
from timlet.kernels.schedule.recorder import Block, Recorder

_TINY = single(1e-30)


@kernel
def _means(terms: Floats, ones: Floats, cost: Floats) -> None:
    size = len(ones)
    for sample in range(len(cost)):
        cost[sample] = terms[sample] if size == 1 else dot(terms[sample * size :], ones, size) / single(size)


@kernel
def _huber(x: Floats, target: Floats, delta: float, share: float, terms: Floats, slope: Floats) -> None:
    for i in range(len(x)):
        error = x[i] - target[i]
        near = min(abs(error), delta)
        terms[i] = near * (abs(error) - single(0.5) * near) if delta else abs(error)
        size = near * share if delta else share
        slope[i] = size if error > 0 else -size if error < 0 else error


def huber(ops: Recorder, x: Floats, target: Floats, delta: float, cost: Floats, slope: Floats, totals: Doubles) -> None:
    """A `delta` of 0 gives the absolute error."""
    terms, ones = ops.transient(ops.block_size, x[0].size), constant(1, x[0].size)

    def calls(b: Block) -> Iterator[Call]:
        yield _huber(x[b.samples], target[b.samples], delta, 1 / len(ones), terms, slope[b.samples])
        yield _means(terms, ones, cost[b.samples])

    ops.for_each_block(calls)
    add_up(ops, cost, totals)


def add_up(ops: Recorder, cost: Floats, totals: Doubles, hits: Ints | None = None, values: int = 1) -> None:
    """The totals of a batch in which each sample counts as 1, and has `hits` of its `values` right."""
    ops.defer([[add_scores(cost, buffer(len(cost), dtype=np.int32) if hits is None else hits, values, False, totals)]])


@kernel
def _add_dice(
    p: Matrix, truth: Matrix, shares: Floats, is_sigmoid: bool, sums: Doubles, cost: Floats, slope: Matrix
) -> None:
    """1 - (2 overlap + 1) / (size + 1), as a mean over the channels. `slope` is by the logit, or else by ln p."""
    pixels, channels = len(p) // len(cost), p.shape[1]
    for sample in range(len(cost)):
        overlaps, sizes, share = sums[2 * sample * channels :], sums[(2 * sample + 1) * channels :], shares[sample]
        for c in range(channels):
            overlaps[c], sizes[c] = 1, 1
        for pixel in range(sample * pixels, (sample + 1) * pixels):
            for c in range(channels):
                overlaps[c] += 2 * p[pixel, c] * truth[pixel, c]
                sizes[c] += p[pixel, c] + truth[pixel, c]
        for c in range(channels):
            overlaps[c] /= sizes[c]
            sizes[c] = share / (channels * sizes[c])
            cost[sample] += share * (1 - overlaps[c]) / channels
        for pixel in range(sample * pixels, (sample + 1) * pixels):
            for c in range(channels):
                inner = p[pixel, c] * (single(1) - p[pixel, c]) if is_sigmoid else p[pixel, c]
                slope[pixel, c] += inner * sizes[c] * (overlaps[c] - 2 * truth[pixel, c])


@kernel
def _sigmoid_terms(
    x: Floats, label: Floats, no: Floats, yes: Floats, gamma: float, share: float, terms: Floats, slope: Floats
) -> None:
    for i in range(len(x)):
        small = exp(-abs(x[i]))
        soft, likelier = log(single(1) + small), single(1) / (single(1) + small)
        log_p, log_q = min(x[i], single(0)) - soft, min(-x[i], single(0)) - soft
        p, q = (likelier, small * likelier) if x[i] > 0 else (small * likelier, likelier)
        for_yes, for_no = yes[i] * label[i], no[i] * (single(1) - label[i])
        if gamma:
            for_yes, for_no = for_yes * exp(gamma * log_q), for_no * exp(gamma * log_p)
        terms[i] = -(for_yes * log_p + for_no * log_q)
        slope[i] = (for_yes * (gamma * p * log_p - q) + for_no * (p - gamma * q * log_q)) * share


@kernel
def _repeat_weights(weights: Matrix, factor: float, no: Matrix, yes: Matrix) -> None:
    for c in range(no.shape[1]):
        for_no, for_yes = weights[0, c] * factor, weights[1, c] * factor
        for pixel in range(len(no)):
            no[pixel, c], yes[pixel, c] = for_no, for_yes


@kernel
def _count_sides(x: Floats, label: Floats, hits: Ints) -> None:
    size = len(x) // len(hits)
    for sample in range(len(hits)):
        right = 0
        for i in range(sample * size, (sample + 1) * size):
            right += (x[i] > 0) == (label[i] > 0.5)
        hits[sample] = right


def sigmoid_blend(
    ops: Recorder,
    x: Floats,
    y: Floats,
    label: Floats,
    weights: Floats,
    blend: Blend,
    cost: Floats,
    slope: Floats,
    totals: Doubles,
) -> None:
    """`weights` has a row for no and a row for yes, with a value for each channel."""
    size, hits, sums = x[0].size, buffer(len(x), dtype=np.int32), buffer(len(x), 2, x.shape[-1], dtype=np.float64)
    terms, ones, shares = ops.transient(ops.block_size, size), constant(1, size), constant(blend.dice, len(x))
    no, yes = (buffer(ops.block_size, *x.shape[1:]) for _ in range(2))
    ops.prepare([[_repeat_weights(weights, 1 - blend.dice, by_pixel(no), by_pixel(yes))]])

    def calls(b: Block) -> Iterator[Call]:
        own = b.samples
        yield _sigmoid_terms(x[own], label[own], no, yes, blend.focal, 1 / size, terms, slope[own])
        yield _means(terms, ones, cost[own])
        yield _count_sides(x[own], label[own], hits[own])
        if blend.dice:
            p, truth = by_pixel(y[own]), by_pixel(label[own])
            yield _add_dice(p, truth, shares[own], True, sums[own], cost[own], by_pixel(slope[own]))

    ops.for_each_block(calls)
    add_up(ops, cost, totals, hits, size)


@kernel
def _one_hot(label: Ints, ignored: int, truth: Matrix) -> None:
    for pixel in range(len(label)):
        for c in range(truth.shape[1]):
            truth[pixel, c] = (c == label[pixel]) & (c != ignored)


@kernel
def _likeliest(soft: Matrix, label: Ints) -> None:
    for pixel in range(len(label)):
        best, most = 0, soft[pixel, 0]
        for c in range(1, soft.shape[1]):
            best, most = c if soft[pixel, c] > most else best, max(most, soft[pixel, c])
        label[pixel] = best


@kernel
def _soften(soft: Floats, exponent: float, result: Floats) -> None:
    for i in range(len(soft)):
        power = exp(log(max(soft[i], _TINY)) * exponent)
        result[i] = power if soft[i] > _TINY else single(0)


@kernel
def _shift_rows(x: Matrix, offsets: Floats, factor: float, result: Matrix) -> None:
    """(x - its row's offset) * factor."""
    for pixel in range(len(x)):
        offset = offsets[pixel]
        for c in range(x.shape[1]):
            result[pixel, c] = (x[pixel, c] - offset) * factor


@kernel
def _exps(x: Floats, result: Floats) -> None:
    for i in range(len(x)):
        result[i] = exp(x[i])


@kernel
def _normalise(p: Matrix, log_sums: Floats) -> None:
    for pixel in range(len(p)):
        total = single(0)
        for c in range(p.shape[1]):
            total += p[pixel, c]
        log_sums[pixel], share = total, single(1) / total
        for c in range(p.shape[1]):
            p[pixel, c] *= share
    for pixel in range(len(p)):
        log_sums[pixel] = log(log_sums[pixel])


@kernel
def _focal_terms(p: Floats, gamma: float, log_p: Floats, slope: Floats) -> None:
    """In the place of ln p goes the term -(1 - p)^gamma ln p, and in `slope` its derivative by ln p."""
    for i in range(len(p)):
        rest = max(single(1) - p[i], -log_p[i] * single(0.5) * p[i], _TINY)  # also where p has been rounded to 1
        factor = exp(gamma * log(rest)) if gamma else single(1)
        slope[i] = factor * (gamma * p[i] * log_p[i] / rest - single(1))
        log_p[i] *= -factor


@kernel
def _weigh_terms(
    terms: Matrix,
    truth: Matrix,
    label: Ints,
    weights: Floats,
    smoothing: float,
    ignored: int,
    scale: float,
    dice: float,
    p: Matrix,
    shares: Floats,
    cost: Floats,
    slope: Matrix,
) -> None:
    """An ignored pixel's p becomes 0. A sample's share of Dice goes by its labels' weights."""
    pixels, classes = len(p) // len(cost), p.shape[1]
    factor, smoothed = scale * (single(1) - dice) / single(pixels), smoothing / single(classes)
    for sample in range(len(cost)):
        total, weight = 0.0, 0.0
        for pixel in range(sample * pixels, (sample + 1) * pixels):
            counts, own = single(label[pixel] != ignored), single(0)
            for c in range(classes):
                wanted = weights[c] * ((single(1) - smoothing) * truth[pixel, c] + smoothed * counts) * factor
                own += wanted * terms[pixel, c]
                slope[pixel, c] *= wanted
            total += own
            for c in range(classes if dice else 0):
                weight += weights[c] * truth[pixel, c]
            for c in range(0 if counts else classes):
                p[pixel, c] = 0
        cost[sample], shares[sample] = total, dice * weight / pixels


@kernel
def _through_softmax(p: Matrix, factor: float, slope: Matrix) -> None:
    for pixel in range(len(p)):
        total = single(0)
        for c in range(p.shape[1]):
            total += slope[pixel, c]
        for c in range(p.shape[1]):
            slope[pixel, c] = (slope[pixel, c] - p[pixel, c] * total) * factor


def softmax_blend(
    ops: Recorder,
    x: Floats,
    y: Floats,
    largest: Floats,
    targets: Targets,
    blend: Blend,
    cost: Floats,
    slope: Floats,
    totals: Doubles,
) -> None:
    """The labels are class numbers, or else probabilities. A temperature softens those as it does the outputs."""
    classes, pixels, heat = x.shape[-1], x[0].size // x.shape[-1], blend.temperature
    weights, smoothing, ignored = label_arguments(targets, classes)
    given, is_soft = targets.label, targets.label.dtype == np.float32
    label = buffer(len(x), pixels, dtype=np.int32) if is_soft else given
    hits, shares, sums = buffer(len(x), dtype=np.int32), buffer(len(x)), buffer(len(x), 2, classes, dtype=np.float64)
    rooms = [ops.transient(ops.block_size * pixels, classes) for _ in range(3)]
    log_sums = ops.transient(ops.block_size * pixels)
    if targets.is_weighed:
        ops.prepare([[weigh_labels(label, weights, ignored, pixels, totals)]])

    def calls(b: Block) -> Iterator[Call]:
        own, slopes = b.samples, by_pixel(slope[b.samples])
        p, terms, truth = (room[: len(slopes)] for room in rooms)
        if not is_soft:
            yield _one_hot(label[own], ignored, truth)
        else:
            yield _likeliest(by_pixel(given[own]), label[own])
            if heat == 1:
                truth = by_pixel(given[own])
            else:
                yield from (_soften(given[own], 1 / heat, truth), _normalise(truth, log_sums))
        yield from (_shift_rows(by_pixel(x[own]), largest[own], 1 / heat, terms), _exps(terms, p))
        yield from (_normalise(p, log_sums), _shift_rows(terms, log_sums, 1, terms))
        yield _focal_terms(p, blend.focal, terms, slopes)
        settings = weights, smoothing, ignored, heat * heat, blend.dice
        yield _weigh_terms(terms, truth, label[own], *settings, p, shares[own], cost[own], slopes)
        if blend.dice:
            yield _add_dice(p, truth, shares[own], False, sums[own], cost[own], slopes)
        yield _through_softmax(p, 1 / heat, slopes)
        yield count_hits(by_pixel(y[own]), label[own], ignored, hits[own])

    ops.for_each_block(calls)
    ops.defer([[add_scores(cost, hits, pixels, targets.is_weighed, totals)]])


@kernel
def _divide(slope: Floats, weight: Doubles, dx: Floats) -> None:
    share = single(1 / weight[0]) if weight[0] else single(0)
    for i in range(len(dx)):
        dx[i] = slope[i] * share


def backward(ops: Recorder, slope: Floats, dx: Floats, totals: Doubles | None = None) -> None:
    """The gradient of the batch's mean cost. `totals` are needed where the labels were weighed."""
    weight = np.array([len(dx)], np.float64) if totals is None else totals[WEIGHT:]
    ops.for_each_block(lambda b: [_divide(slope[b.samples], weight, dx[b.samples])])
