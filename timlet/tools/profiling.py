"""Where the time of a step goes, layer by layer."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from timlet import io
from timlet.codec.codec import Batch
from timlet.errors import at
from timlet.io.sources import is_recipe
from timlet.network import Network
from timlet.network.graph import TRAINER
from timlet.network.loading import load
from timlet.settings import Positive, checked, spelled
from timlet.support import randomness
from timlet.support.threads import thread_count
from timlet.trainer.settings import TrainingSettings

if TYPE_CHECKING:
    from timlet.kernels.schedule.timing import Label, Timer


@dataclass(frozen=True)
class Limit:
    """The least time that this machine needs for a pass's "multiplies" or for its "memory", whichever is longer.

    `share` is that time over the pass's own, so a pass at 1 is at its limit.
    """

    kind: str
    ms: float
    share: float


@dataclass(frozen=True)
class LayerTime:
    """The time of one layer's passes.

    A time is the sum over the threads, divided by their number. It is None for a pass that doesn't run.
    GFLOP/s count the plain sum's operations, so a convolution on Winograd's tiles can pass the processor's peak.
    """

    name: str
    type: str
    forward_ms: float | None
    forward_gflops: float | None
    backward_ms: float | None
    backward_gflops: float | None
    forward_limit: Limit | None = None
    backward_limit: Limit | None = None


@dataclass(frozen=True)
class Profile:
    """The times of a step. `total_ms` is taken without timers, and `idle_ms` is its share in Python and waiting."""

    batch_size: int
    threads: int
    layers: list[LayerTime]
    update_ms: float | None
    idle_ms: float
    total_ms: float
    update_limit: Limit | None = None
    peak_gflops: float | None = None  # of all the threads' multipliers


def profile(
    source: io.Source | Network, batch_size: int | None = None, *, inference: bool = False, seconds: float = 1.0
) -> Profile:
    """Time training steps, or else inference, on random samples. The source is a recipe, a checkpoint or a network.

    The batch size and the optimizer are the source's own. A network that can't train is timed in inference.
    """
    from timlet.kernels.schedule.limits import multiply_adds_per_second  # loads LLVM
    from timlet.kernels.schedule.timing import Timer

    network = source if isinstance(source, Network) else load(source)
    settings, seconds = _training_settings(source), checked("seconds", seconds, Positive)
    settings = settings if batch_size is None else replace(settings, batch_size=batch_size)
    inference |= not network.codec.scored or not all(n.layer.trainable for n in network.nodes)
    timer = Timer()
    plain, timed = ((_inference if inference else _training)(network, settings, own) for own in (None, timer))
    totals: list[float] = []
    samples = []
    end = time.perf_counter() + seconds
    while len(totals) < 3 or time.perf_counter() < end:
        totals.append(_time_of(plain))
        timed()
        timer.take_seconds()
        timed()
        samples.append(timer.take_seconds())
    ms = {label: statistics.median(s[label] for s in samples) * 1e3 / thread_count() for label in samples[0]}
    total = statistics.median(totals) * 1e3
    judge, update = _Judge(timer, ms), (TRAINER, "update")
    layers = _layer_times(network, settings, judge)
    idle = max(0, total - sum(ms.values()))
    peak = 2 * multiply_adds_per_second(thread_count()) / 1e9
    return Profile(settings.batch_size, thread_count(), layers, ms.get(update), idle, total, judge.limit(update), peak)


def _time_of(run: Callable[[], None]) -> float:
    run()  # the other copy's arrays are in the cache now
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _training_settings(source: io.Source | Network) -> TrainingSettings:
    if isinstance(source, Network):
        return TrainingSettings()
    is_text = isinstance(source, str | os.PathLike) and is_recipe(source)
    table = (io.read_recipe(source) if is_text else io.read(source, level=1).manifest).get("training", {})  # type: ignore[arg-type]
    with at("[training]"):
        keys = filter(None, (spelled(key, table) for key in ("batch_size", "optimizer", "shards", "frozen")))
        return TrainingSettings.from_table({key: table[key] for key in keys})


def _random_batch(network: Network, count: int) -> Batch:
    """Noise in each input's own units, and labels of 0."""
    batch = Batch()
    for name, each in network.inputs.items():
        noise = randomness.uniform(count * prod(each.shape), 0, "profile").reshape(count, *each.shape)
        scaling = each.applied_scaling
        batch[name] = noise * np.array(scaling.std) + np.array(scaling.mean)
    for name, head in network.codec.labelled.items():
        batch[name] = np.zeros((count, *head.target.label_shape))
    return batch


def _training(network: Network, settings: TrainingSettings, timer: "Timer | None") -> Callable[[], None]:
    from timlet.trainer.step import Stepper

    copy, frozen = Network.from_snapshot(network.snapshot()), settings.frozen_among([n.name for n in network.nodes])
    stepper = Stepper(copy, settings.optimizer, settings.batch_size, settings.shards, frozen, timer=timer)
    stepper.learning_rate = 0
    stepper.load(_random_batch(copy, settings.batch_size))
    return stepper.step


def _inference(network: Network, settings: TrainingSettings, timer: "Timer | None") -> Callable[[], None]:
    from timlet.network.plan import Plan
    from timlet.network.recording import Recording

    plan = Plan(network.nodes, network.storage, settings.batch_size, training=False)
    plan.load(_random_batch(network, settings.batch_size))
    return Recording(plan, settings.batch_size, (), timer).forward(scored=False).finish()


class _Judge:
    """Holds each timed pass against the limits of this machine."""

    def __init__(self, timer: "Timer", ms: dict["Label", float]) -> None:
        self._calls, self.ms = timer.calls_by_label(), ms

    def limit(self, label: "Label", least_bytes: int | None = None) -> Limit | None:
        """`least_bytes` is what the pass has to read and write. By default, that is all its arrays, once each."""
        from timlet.kernels.passes.loads import load_of
        from timlet.kernels.schedule import limits

        if not self._calls.get(label) or not self.ms[label]:
            return None
        load, threads = load_of(self._calls[label]), thread_count()
        moved = load.footprint if least_bytes is None else min(least_bytes, load.bytes_passed)
        seconds = {
            "multiplies": load.multiply_adds / limits.multiply_adds_per_second(threads),
            "memory": moved / limits.bytes_per_second(min(moved, load.footprint), threads),
        }
        kind = max(seconds, key=seconds.__getitem__)
        return Limit(kind, seconds[kind] * 1e3, seconds[kind] * 1e3 / self.ms[label])


def _layer_times(network: Network, settings: TrainingSettings, judge: _Judge) -> list[LayerTime]:
    frozen, samples = settings.frozen_among([node.name for node in network.nodes]), settings.batch_size
    map_bytes = {name: samples * _bytes_of(each.shape, each.dtype) for name, each in network.inputs.items()}
    map_bytes |= {node.name: samples * _bytes_of(node.spec.output, node.spec.dtype) for node in network.nodes}
    rows = []
    for name in network.inputs:
        spent, limit = judge.ms.get((name, "forward")), judge.limit((name, "forward"), 2 * map_bytes[name])
        rows.append(LayerTime(name, "scaling", spent, None, None, None, limit, None))
    learning = set[str]()  # the layers whose output has a gradient
    for node in network.nodes:
        learns, needs_dx = bool(node.spec.parameters) and node.name not in frozen, not learning.isdisjoint(node.sources)
        learning |= {node.name} if learns or needs_dx else set()
        megaflops = 2 * node.spec.multiply_adds * samples / 1e6
        figures: list[Any] = []
        for direction, products in (("forward", 1), ("backward", learns + needs_dx)):
            spent = judge.ms.get((node.name, direction))
            figures += spent, products * megaflops / spent if spent and megaflops else None
        x, y = sum(map_bytes[source] for source in node.sources), map_bytes[node.name]
        weights = sum(_bytes_of(each.shape, each.dtype) for each in node.spec.parameters.values())
        figures.append(judge.limit((node.name, "forward"), x + weights + y))
        figures.append(judge.limit((node.name, "backward"), y + x + needs_dx * (weights + x) + learns * weights))
        rows.append(LayerTime(node.name, node.layer.type, *figures))
    return rows


def _bytes_of(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    return prod(shape) * np.dtype(dtype).itemsize
