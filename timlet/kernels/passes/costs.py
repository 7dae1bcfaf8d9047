"""Cost functions, as PyTorch defines them.

A softmax's cross-entropy has one label for each pixel. Squared error and sigmoid cross-entropy have a target for each
output, and are means over a sample.
"""

from collections.abc import Iterator

import numpy as np

from timlet.kernels.operands import COST, COUNTED, HITS, WEIGHT, Targets
from timlet.kernels.runtime.buffers import buffer, by_pixel, constant
from timlet.kernels.runtime.language import Call, Doubles, Floats, Ints, Matrix, kernel, single
from timlet.kernels.runtime.scalars import exp, log
from timlet.kernels.runtime.vectors import dot
from timlet.kernels.schedule.recorder import Block, Recorder


@kernel
def _costs(
    x: Matrix, largest: Floats, sums: Floats, label: Ints, weights: Floats, smoothing: float, ignored: int, cost: Floats
) -> None:
    pixels = len(x) // len(cost)
    for sample in range(len(cost)):
        total = 0.0
        for pixel in range(sample * pixels, (sample + 1) * pixels):
            true = label[pixel]
            if true != ignored:
                log_sum = log(sums[pixel])
                total += (single(1) - smoothing) * weights[true] * (log_sum + (largest[pixel] - x[pixel, true]))
                for other in range(len(weights) if smoothing else 0):
                    total += smoothing / len(weights) * weights[other] * (log_sum + (largest[pixel] - x[pixel, other]))
        cost[sample] = total / pixels


@kernel
def count_hits(y: Matrix, label: Ints, ignored: int, hits: Ints) -> None:
    pixels = len(y) // len(hits)
    for sample in range(len(hits)):
        hits[sample] = 0
        for pixel in range(sample * pixels, (sample + 1) * pixels):
            true, rivals = label[pixel], 0
            if true != ignored:
                values, own = y[pixel], y[pixel, true]
                for channel in range(len(values)):
                    rivals += (values[channel] > own) | (values[channel] == own) & (channel < true)
                hits[sample] += rivals == 0


@kernel
def weigh_labels(label: Ints, weights: Floats, ignored: int, pixels: int, totals: Doubles) -> None:
    weight, counted = 0.0, 0
    for true in label:
        if true != ignored:
            weight, counted = weight + weights[true], counted + 1
    totals[WEIGHT], totals[COUNTED] = weight / pixels, counted / pixels


@kernel
def add_scores(cost: Floats, hits: Ints, values: int, is_weighed: bool, totals: Doubles) -> None:
    """`hits` counts how many of each sample's `values` are right. Unless the labels were weighed, each sample is 1."""
    total_cost, total_hits = 0.0, 0
    for sample in range(len(cost)):
        total_cost += np.float64(cost[sample])
        total_hits += hits[sample]
    totals[COST], totals[HITS] = total_cost, total_hits / values
    if not is_weighed:
        totals[WEIGHT] = totals[COUNTED] = len(cost)


@kernel
def _backward(
    y: Matrix, label: Ints, weights: Floats, smoothing: float, ignored: int, pixels: int, weight: Doubles, dx: Matrix
) -> None:
    share = single(1 / (weight[0] * pixels)) if weight[0] else single(0)
    smoothed, all_smoothed = smoothing / single(len(weights)), single(0)
    for other in range(len(weights) if smoothing else 0):
        all_smoothed += smoothed * weights[other]
    for pixel in range(len(y)):
        true = label[pixel]
        if true == ignored:
            for channel in range(y.shape[1]):
                dx[pixel, channel] = 0
            continue
        at_label = (single(1) - smoothing) * weights[true]
        for channel in range(y.shape[1]):
            target = smoothed * weights[channel] + (at_label if channel == true else single(0))
            dx[pixel, channel] = (y[pixel, channel] * (at_label + all_smoothed) - target) * share


def label_arguments(targets: Targets, classes: int) -> tuple[Floats, float, int]:
    weights = constant(1, classes) if targets.class_weights is None else targets.class_weights
    return weights, targets.smoothing, -1 if targets.ignored is None else targets.ignored


def score(
    ops: Recorder, x: Floats, y: Floats, largest: Floats, sums: Floats, targets: Targets, cost: Floats, totals: Doubles
) -> None:
    """Each sample's cost, as the mean over its pixels, and the batch's totals. The labels must be in range."""
    label, pixels, hits = targets.label, targets.label.size // len(x), buffer(len(x), dtype=np.int32)
    settings = weights, _, ignored = label_arguments(targets, x.shape[-1])
    if targets.is_weighed:
        ops.prepare([[weigh_labels(label, weights, ignored, pixels, totals)]])

    def calls(b: Block) -> Iterator[Call]:
        own = b.samples
        yield _costs(by_pixel(x[own]), largest[own], sums[own], label[own], *settings, cost[own])
        yield count_hits(by_pixel(y[own]), label[own], ignored, hits[own])

    ops.for_each_block(calls)
    ops.defer([[add_scores(cost, hits, pixels, targets.is_weighed, totals)]])


def backward(ops: Recorder, y: Floats, targets: Targets, totals: Doubles, dx: Floats) -> None:
    """The gradient of the batch's mean cost with respect to the softmax's input."""
    weight = totals[WEIGHT:] if targets.is_weighed else np.array([len(y)], np.float64)
    settings = *label_arguments(targets, y.shape[-1]), targets.label.size // len(y), weight
    ops.for_each_block(
        lambda b: [_backward(by_pixel(y[b.samples]), targets.label[b.samples], *settings, by_pixel(dx[b.samples]))]
    )


@kernel
def _squared_errors(x: Floats, target: Floats, errors: Floats, cost: Floats) -> None:
    size = len(x) // len(cost)
    for i in range(len(x)):
        errors[i] = x[i] - target[i]
    for sample in range(len(cost)):
        cost[sample] = dot(errors[sample * size :], errors[sample * size :], size) / single(size)


@kernel
def _sigmoid_costs(x: Floats, target: Floats, terms: Floats, ones: Floats, cost: Floats, hits: Ints) -> None:
    size = len(ones)
    for i in range(len(x)):
        terms[i] = (x[i] if x[i] > 0 else single(0)) - x[i] * target[i] + log(single(1) + exp(-abs(x[i])))
    for sample in range(len(cost)):
        outputs, wanted, right = x[sample * size :], target[sample * size :], 0
        for i in range(size):
            right += (outputs[i] > 0) == (wanted[i] > 0.5)
        cost[sample], hits[sample] = dot(terms[sample * size :], ones, size) / single(size), right


@kernel
def _scaled_difference(a: Floats, b: Floats, factor: float, result: Floats) -> None:
    for i in range(len(a)):
        result[i] = (a[i] - b[i]) * factor


def squared_error(ops: Recorder, x: Floats, target: Floats, cost: Floats, totals: Doubles) -> None:
    errors = ops.transient(ops.block_size, x[0].size)
    ops.for_each_block(lambda b: [_squared_errors(x[b.samples], target[b.samples], errors, cost[b.samples])])
    ops.defer([[add_scores(cost, buffer(len(x), dtype=np.int32), 1, False, totals)]])


def sigmoid_cross_entropy(ops: Recorder, x: Floats, target: Floats, cost: Floats, totals: Doubles) -> None:
    terms, ones, hits = ops.transient(ops.block_size, x[0].size), constant(1, x[0].size), buffer(len(x), dtype=np.int32)
    ops.for_each_block(
        lambda b: [_sigmoid_costs(x[b.samples], target[b.samples], terms, ones, cost[b.samples], hits[b.samples])]
    )
    ops.defer([[add_scores(cost, hits, len(ones), False, totals)]])


def scaled_difference(ops: Recorder, x: Floats, target: Floats, factor: float, result: Floats) -> None:
    """result = (x - target) * factor, which is the gradient of either cost."""
    ops.for_each_block(lambda b: [_scaled_difference(x[b.samples], target[b.samples], factor, result[b.samples])])
